"""The papers' tables of scores. Each is a CSV file in this directory, named by its identifier.

An empty cell is a score that the paper does not report, or that was illegible in the source text.
In Table 6 of DUT-LFSaliency, the student's weighted F, F and MAE are from its Tables 2 and 4.
"""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path

from lfsal_benchmarks.comparison.table import ComparisonRow

CITATIONS = {
    "dut-lfsaliency-3": "DUT-LFSaliency, Table 3",
    "dut-lfsaliency-4": "DUT-LFSaliency, Table 4",
    "dut-lfsaliency-5": "DUT-LFSaliency, Table 5",
    "dut-lfsaliency-6": "DUT-LFSaliency, Table 6",
    "gfrnet-1": "GFRNet, Table I",
}
"""The citation of each table, by its identifier."""

COMPARISON_TABLE_IDS = ("dut-lfsaliency-4", "dut-lfsaliency-5", "dut-lfsaliency-6", "gfrnet-1")
"""The tables that `lfsal evaluate` and `lfsal claims` quote."""

QUOTED_ROWS_NOTE = (
    "Quoted rows are copied from the papers, and were not measured here. The papers' own models "
    "were trained on light-field datasets, and lfsal's pretrained models on DUTS-TR."
)
THRESHOLD_NOTE = (
    "DUT-LFSaliency does not state the thresholds of its F and E; they are listed as adaptive."
)


def load_published_rows(
    table_ids: Iterable[str], published_names: Mapping[str, str]
) -> list[ComparisonRow]:
    """Return the rows of the tables `table_ids` that have a score on one of the given test sets.

    `published_names` maps the dataset names to use in the rows to the papers' names.
    """
    rows = []
    for table_id in table_ids:
        with Path(__file__).with_name(f"{table_id}.csv").open(encoding="utf-8") as file:
            records = list(csv.DictReader(file))
        scores_by_method: dict[str, dict[str, dict[str, float]]] = {}
        for record in records:
            published_name = record.pop("dataset")
            method_scores = scores_by_method.setdefault(record.pop("method"), {})
            for dataset, name in published_names.items():
                if name == published_name:
                    method_scores[dataset] = {
                        metric: float(text) for metric, text in record.items() if text
                    }
        rows += [
            ComparisonRow(method, scores, CITATIONS[table_id])
            for method, scores in scores_by_method.items()
            if scores
        ]
    return rows
