"""Short names for files and directories, in tables and figures."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from lfsal_training.data.file_names import normalize_name


def to_display_path(path: Path) -> Path:
    """Make `path` absolute without resolving symbolic links, and remove a checkpoint's suffix."""
    absolute_path = os.path.abspath(path)  # noqa: PTH100
    return Path(normalize_name(absolute_path).removesuffix(".safetensors"))


def make_unique_names(paths: Sequence[Path]) -> list[str]:
    """Return each path's last component, with as many parents as distinguish it.

    For example, `a/student` and `b/student`. A repeated path is numbered.
    """
    names = []
    occurrence_counts: Counter[str] = Counter()
    for path in paths:
        length = 1
        other_paths = [other for other in paths if other != path]
        while any(other.parts[-length:] == path.parts[-length:] for other in other_paths):
            length += 1
        name = Path(*path.parts[-length:]).as_posix()
        occurrence_counts[name] += 1
        names.append(
            name if occurrence_counts[name] == 1 else f"{name} ({occurrence_counts[name]})"
        )
    return names
