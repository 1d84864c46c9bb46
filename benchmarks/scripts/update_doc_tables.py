"""Regenerate the tables in the Markdown files from the JSON files in `benchmarks/results`.

Usage: python benchmarks/scripts/update_doc_tables.py

A marker line `<!-- FILE.json ...: COLUMN ... -->` precedes each table, which extends to the next
blank line. A column is `KEY`, or `KEY=VALUE,VALUE` to keep only the rows with one of those values.
Without columns, all are shown. In place of the columns, `machine` selects the system information,
and `export-loss` summarizes each file as the S-measure that a checkpoint's exports lose.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lfsal.arguments import command
from lfsal_benchmarks.reporting.tables import format_system_info, format_table
from lfsal_benchmarks.result_types import ResultRow
from lfsal_export.formats import PRECISIONS

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
RESULTS_DIRECTORY = REPOSITORY_ROOT / "benchmarks" / "results"
MARKDOWN_PATHS = [
    REPOSITORY_ROOT / "README.md",
    *sorted(REPOSITORY_ROOT.glob("docs/*.md")),
    *sorted(REPOSITORY_ROOT.glob("weights/*.md")),
]

_TABLE_PATTERN = re.compile(
    r"^(?P<marker><!-- (?P<file_names>.+\.json):(?P<columns>.*) -->\n)(?:.+\n)*", re.MULTILINE
)


def update_tables(markdown: str) -> str:
    """Return `markdown` with the table after each marker regenerated."""
    return _TABLE_PATTERN.sub(lambda match: match["marker"] + _render_table(match), markdown)


def summarize_export_loss(rows: Sequence[ResultRow]) -> ResultRow:
    """Return a checkpoint's S-measure, and its largest decrease among each precision's exports."""
    (checkpoint_row,) = (row for row in rows if row["model"].endswith(".safetensors"))
    export_rows = [row for row in rows if row is not checkpoint_row]
    checkpoint_score = checkpoint_row["s_measure"]
    summary: ResultRow = {
        "model": Path(checkpoint_row["model"]).stem,
        "s_measure": checkpoint_score,
    }
    for precision in PRECISIONS:
        lowest_score = min(row["s_measure"] for row in export_rows if row["precision"] == precision)
        summary[f"{precision}_loss"] = f"{max(checkpoint_score - lowest_score, 0):.4f}"
    return summary


def _render_table(match: re.Match[str]) -> str:
    paths = [RESULTS_DIRECTORY / name for name in match["file_names"].split()]
    results = [json.loads(path.read_text("utf-8")) for path in paths]
    columns = match["columns"].split()
    if columns == ["machine"]:
        return f"{format_system_info(results[0]['machine'])}.\n"

    if columns == ["export-loss"]:
        rows = [summarize_export_loss(_get_rows(result)) for result in results]
        keys = []
    else:
        rows = _filter_rows([row for result in results for row in _get_rows(result)], columns)
        keys = [column.partition("=")[0] for column in columns]
    titles, cell_rows = format_table(rows, keys)
    lines = (titles, ["---"] * len(titles), *cell_rows)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _get_rows(result: list[ResultRow] | dict[str, Any]) -> list[ResultRow]:
    """Return the rows in the JSON output of a script, `lfsal claims` or `lfsal bench`."""
    if isinstance(result, list):
        return result
    if "gpu" in result["machine"]:  # The CPU rows come from the reference machine instead.
        return [row for row in result["claims"] if "(GPU)" in row["claim"]]
    if "claims" in result:
        return result["claims"]
    return [result["machine"] | row for row in result["models"]]


def _filter_rows(rows: list[ResultRow], columns: Sequence[str]) -> list[ResultRow]:
    """Apply the `KEY=VALUE,VALUE` filters. A value that matches no row would go unnoticed."""
    for column in columns:
        key, separator, value_list = column.partition("=")
        if not separator:
            continue
        values = set(value_list.split(","))
        rows = [row for row in rows if row.get(key) in values]
        if missing_values := values - {row[key] for row in rows}:
            raise ValueError(f"no row has {key} in {sorted(missing_values)}")
    return rows


@command()
def main() -> None:
    """Regenerate the tables in the Markdown files from benchmarks/results."""
    for path in MARKDOWN_PATHS:
        markdown = path.read_text("utf-8")
        updated_markdown = update_tables(markdown)
        if updated_markdown != markdown:
            path.write_text(updated_markdown, "utf-8")


if __name__ == "__main__":
    main.run()
