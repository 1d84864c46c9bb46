"""A table of scores with one row per method, and one group of columns per dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

METRIC_TITLES = {
    "s_measure": "S",
    "weighted_f": "weighted F",
    "max_f": "max F",
    "adaptive_f": "adaptive F",
    "max_e": "max E",
    "adaptive_e": "adaptive E",
    "mae": "MAE",
}
"""The title of each metric, by its key in `SaliencyMetrics.compute`."""

DECIMAL_COUNT = 3
"""The precision of published scores. Scores are shown and ranked at this precision."""


class Column(NamedTuple):
    """One metric on one dataset."""

    dataset: str
    metric: str

    @property
    def is_higher_better(self) -> bool:
        """Whether the best score in this column is the maximum."""
        return self.metric != "mae"


@dataclass(frozen=True)
class ComparisonRow:
    """The scores of one method, by dataset and metric. Only a quoted row has a `citation`."""

    method: str
    scores: Mapping[str, Mapping[str, float]]
    citation: str = ""

    @property
    def origin(self) -> str:
        """`measured`, or `quoted: ` followed by `citation`."""
        return f"quoted: {self.citation}" if self.citation else "measured"

    def get_score(self, column: Column) -> float | None:
        """Return the score in `column`, or None if there is none."""
        return self.scores.get(column.dataset, {}).get(column.metric)


@dataclass(frozen=True)
class ComparisonTable:
    """Measured and quoted rows, the `metrics` to show for each dataset, and plain-text `notes`."""

    rows: Sequence[ComparisonRow]
    metrics: Sequence[str] = tuple(METRIC_TITLES)
    notes: Sequence[str] = ()

    @cached_property
    def datasets(self) -> list[str]:
        """The datasets, in order of first occurrence."""
        return list(dict.fromkeys(dataset for row in self.rows for dataset in row.scores))

    @cached_property
    def columns(self) -> list[Column]:
        """The columns that contain a score, grouped by dataset."""
        columns = (Column(dataset, metric) for dataset in self.datasets for metric in self.metrics)
        return [column for column in columns if self._list_scores(column)]

    def is_best(self, row: ComparisonRow, column: Column) -> bool:
        """Return whether `row` ties with the best of two or more scores, at `DECIMAL_COUNT`."""
        score = row.get_score(column)
        scores = self._list_scores(column)
        if score is None or len(scores) < 2:
            return False
        best_score = max(scores) if column.is_higher_better else min(scores)
        return round(score, DECIMAL_COUNT) == round(best_score, DECIMAL_COUNT)

    def _list_scores(self, column: Column) -> list[float]:
        return [score for row in self.rows if (score := row.get_score(column)) is not None]
