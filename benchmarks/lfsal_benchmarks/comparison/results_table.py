"""Assembly of the results of `lfsal evaluate` and the papers' rows into one table."""

from collections.abc import Iterator, Sequence

from lfsal_benchmarks.comparison.table import DECIMAL_COUNT, ComparisonRow, ComparisonTable
from lfsal_benchmarks.published.identification import LFSD
from lfsal_benchmarks.published.tables import (
    CITATIONS,
    COMPARISON_TABLE_IDS,
    QUOTED_ROWS_NOTE,
    THRESHOLD_NOTE,
    load_published_rows,
)
from lfsal_benchmarks.result_types import ResultRow


def build_comparison_table(
    results: Sequence[ResultRow], table_ids: Sequence[str] = COMPARISON_TABLE_IDS
) -> ComparisonTable:
    """Build a table of `results`, followed by the published rows for the same test sets."""
    scores_by_method: dict[str, dict[str, ResultRow]] = {}
    for result in results:
        scores_by_method.setdefault(result["method"], {})[result["data"]] = result
    measured_rows = [ComparisonRow(method, scores) for method, scores in scores_by_method.items()]
    published_names = {row["data"]: row["published_as"] for row in results if "published_as" in row}
    quoted_rows = load_published_rows(table_ids, published_names)

    notes = list(_describe_measurements(results))
    if quoted_rows:
        notes.append(QUOTED_ROWS_NOTE)
        notes += [
            f"{dataset} was identified as the test set of {name} by its name and sample count only."
            for dataset, name in published_names.items()
            if name != LFSD
        ]
    if any(row.citation == CITATIONS["dut-lfsaliency-6"] for row in quoted_rows):
        notes.append(THRESHOLD_NOTE)
    return ComparisonTable([*measured_rows, *quoted_rows], notes=notes)


def _describe_measurements(results: Sequence[ResultRow]) -> Iterator[str]:
    datasets = dict.fromkeys(f"{row['data']} ({row['images']:,} images)" for row in results)
    yield f"Scores on {', '.join(datasets)}."
    yield f"The best in each column, at {DECIMAL_COUNT} decimals, is marked."
    for row in results:
        if row.get("stacks", "real") != "real":
            yield (
                f"{row['method']} ran on focal stacks {row['stacks']} on {row['data']}, "
                "so its scores are not comparable with scores on real stacks."
            )
