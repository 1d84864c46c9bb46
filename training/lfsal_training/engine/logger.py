"""The Lightning logger that produces `log.jsonl`, and queries of its rows."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

from lfsal.filesystem import write_atomically

type LogRow = dict[str, Any]
"""`step`, the mean losses since the previous row, and the scores. Step 0 has no losses."""


def get_score_prefix(row: LogRow) -> str:
    """Return the prefix of the scores on true masks, or else of those on the teacher's masks."""
    return "" if "s_measure" in row else "teacher_"


def find_best_row(rows: Sequence[LogRow]) -> LogRow | None:
    """Return the row after step 0 with the best S-measure, or None if there are no scores."""
    key = f"{get_score_prefix(rows[-1])}s_measure" if rows else ""
    scored_rows = [row for row in rows if key in row and row["step"] > 0]
    return max(scored_rows, key=lambda row: row[key], default=None)


class JsonLinesLogger(Logger):
    """Collects one row of metrics for each call, and writes them as JSON Lines.

    The file is written only with the training state, so it never runs ahead of a resumed run.

    Args:
        path: The file.

    Attributes:
        rows: The rows so far.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.rows: list[LogRow] = []

    @property
    def name(self) -> str:
        """The name of the run directory."""
        return self.path.parent.name

    @property
    def version(self) -> None:
        """None, since a run directory holds one run."""

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Do nothing, since `run.json` has the hyperparameters."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Append `metrics` as the row of `step`."""
        self.rows.append({"step": step, **metrics})

    def write_rows(self) -> None:
        """Replace the file with `rows`."""
        with write_atomically(self.path) as temporary_path:
            temporary_path.write_text("".join(json.dumps(row) + "\n" for row in self.rows))
