"""The error for an invalid dataset."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from lfsal.errors import LfsalError

_MAX_REPORTED_PROBLEMS = 50


class DatasetError(LfsalError):
    """A dataset has an unrecognized directory structure, or missing or invalid files."""

    @classmethod
    def from_problems(cls, dataset_path: Path, problems: Sequence[str]) -> Self:
        """Return an error that counts the `problems` of a dataset, and lists the first 50."""
        noun = "problem" if len(problems) == 1 else "problems"
        lines = [f"{dataset_path} has {len(problems)} {noun}:", *problems[:_MAX_REPORTED_PROBLEMS]]
        omitted_count = len(problems) - _MAX_REPORTED_PROBLEMS
        if omitted_count > 0:
            lines.append(f"and {omitted_count} more")
        return cls("\n  ".join(lines))
