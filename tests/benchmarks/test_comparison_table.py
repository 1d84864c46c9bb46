"""The comparison table, its three file formats, and the directory that they are written to."""

import csv
import io

import pytest

from lfsal_benchmarks.comparison.table import ComparisonRow, ComparisonTable
from lfsal_benchmarks.comparison.table_formats import render_csv, render_latex, render_markdown

TABLE = ComparisonTable(
    [
        ComparisonRow("a", {"X": {"s_measure": 0.9004, "mae": 0.05}, "Y": {"s_measure": 0.5}}),
        ComparisonRow("b", {"X": {"s_measure": 0.8, "mae": 0.04}}),
        ComparisonRow("c", {"X": {"s_measure": 0.9}}, citation="Paper, Table 1"),
    ],
    metrics=("s_measure", "mae"),
    notes=["100% of the images."],
)


def create_table(name):
    return ComparisonTable([ComparisonRow(name, {name: {"mae": 0.1}})])


def test_markdown_marks_maximum_scores_minimum_errors_and_ties():
    assert render_markdown(TABLE).splitlines() == [
        "| Method | Scores | X S ↑ | X MAE ↓ | Y S ↑ |",
        "| --- | --- | ---: | ---: | ---: |",
        "| a | measured | **0.900** | 0.050 | 0.500 |",
        "| b | measured | 0.800 | **0.040** | - |",
        "| c | quoted: Paper, Table 1 | **0.900** | - | - |",
        "",
        "100% of the images.",
    ]


def test_latex_groups_columns_by_dataset_and_marks_best_scores():
    lines = render_latex(TABLE).splitlines()
    assert r"\caption{100\% of the images.}" in lines
    assert r"\begin{tabular}{lrrr}" in lines
    assert r" & \multicolumn{2}{c}{X} & \multicolumn{1}{c}{Y} \\" in lines
    assert r"\cmidrule(lr){2-3}\cmidrule(lr){4-4}" in lines
    assert r"b & 0.800 & \textbf{0.040} & - \\" in lines
    heading_index = lines.index(r"\multicolumn{4}{l}{\emph{quoted: Paper, Table 1}} \\")
    assert lines[heading_index + 1] == r"c & \textbf{0.900} & - & - \\"


def test_csv_has_unrounded_scores_and_lists_best_metrics():
    assert render_csv(TABLE).splitlines() == [
        "data,method,scores,s_measure,mae,best",
        "X,a,measured,0.9004,0.05,s_measure",
        "X,b,measured,0.8,0.04,mae",
        'X,c,"quoted: Paper, Table 1",0.9,,s_measure',
        "Y,a,measured,0.5,,",
    ]


def test_markdown_escapes_names():
    line = render_markdown(create_table("<b>|\n[a](b)*_`")).splitlines()[-1]
    assert line == r"| \<b\>\| \[a\](b)\*\_\` | measured | 0.100 |"


def test_latex_escapes_names():
    latex = render_latex(create_table("[\\input{a}\n\n_%&#$~^"))
    expected = r"{[}\textbackslash{}input\{a\} \_\%\&\#\$\textasciitilde{}\textasciicircum{}"
    assert latex.count(expected) == 2
    assert r"\input" not in latex


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a", "\t=a"])
def test_csv_escapes_formulas(name):
    (record,) = csv.DictReader(io.StringIO(render_csv(create_table(name))))
    assert record["data"] == record["method"] == f"'{name}"
