"""Rendering a `ComparisonTable` as Markdown, CSV, LaTeX and plain text.

Method and dataset names come from users' file names, so each format escapes them.
"""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from lfsal.console import print_table
from lfsal_benchmarks.comparison.table import (
    DECIMAL_COUNT,
    METRIC_TITLES,
    Column,
    ComparisonRow,
    ComparisonTable,
)

_FORMULA_PREFIXES = ("=", "+", "-", "@")
_MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*_\[\]<>|&~$]")
_LATEX_SYMBOLS = {
    "s_measure": r"S_\alpha",
    "weighted_f": r"F_\beta^w",
    "max_f": r"F_\beta^{\max}",
    "adaptive_f": r"F_\beta^{\mathrm{adp}}",
    "max_e": r"E_\phi^{\max}",
    "adaptive_e": r"E_\phi^{\mathrm{adp}}",
    "mae": r"\mathrm{MAE}",
}
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, these would be read as arguments of the preceding `\\`.
        "[": "{[}",
        "*": "{*}",
    }
)


def render_table_files(table: ComparisonTable) -> dict[str, bytes]:
    """Return the contents of `table.md`, `table.csv` and `table.tex`, by file name."""
    return {name: render(table).encode() for name, render in _RENDERERS.items()}


def render_markdown(table: ComparisonTable) -> str:
    """Return a pipe table with the best scores in bold, and a paragraph for each note."""
    titles = ["Method", "Scores"]
    for column in table.columns:
        prefix = f"{_escape_markdown(column.dataset)} " if len(table.datasets) > 1 else ""
        arrow = "↑" if column.is_higher_better else "↓"
        titles.append(f"{prefix}{METRIC_TITLES[column.metric]} {arrow}")
    cell_rows = [titles, ["---", "---", *["---:"] * len(table.columns)]]
    for row in table.rows:
        labels = map(_escape_markdown, (row.method, row.origin))
        cell_rows.append([*labels, *_format_scores(table, row, "**{}**")])
    lines = [f"| {' | '.join(cells)} |" for cells in cell_rows]
    for note in table.notes:
        lines += ["", _escape_markdown(note)]
    return "\n".join(lines) + "\n"


def render_latex(table: ComparisonTable) -> str:
    """Return a `table*` environment with the best scores in bold and the notes as its caption."""
    group_titles = [""]
    group_rules = ""
    last_index = len(group_titles)
    for dataset, columns in itertools.groupby(table.columns, lambda column: column.dataset):
        width = len(list(columns))
        group_titles.append(rf"\multicolumn{{{width}}}{{c}}{{{_escape_latex(dataset)}}}")
        group_rules += rf"\cmidrule(lr){{{last_index + 1}-{last_index + width}}}"
        last_index += width
    titles = ["Method"]
    for column in table.columns:
        arrow = r"\uparrow" if column.is_higher_better else r"\downarrow"
        titles.append(f"${_LATEX_SYMBOLS[column.metric]}{arrow}$")

    lines = [
        r"% Requires \usepackage{booktabs,graphicx}.",
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{_escape_latex(' '.join(table.notes))}}}",
        r"\scriptsize\setlength{\tabcolsep}{3pt}\renewcommand{\arraystretch}{0.9}",
        r"\resizebox{\ifdim\width>\linewidth \linewidth \else \width \fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}",
        r"\toprule",
        _join_latex_cells(group_titles),
        group_rules,
        _join_latex_cells(titles),
    ]
    for origin, rows in itertools.groupby(table.rows, lambda row: row.origin):
        heading = rf"\multicolumn{{{len(titles)}}}{{l}}{{\emph{{{_escape_latex(origin)}}}}}"
        lines += [r"\midrule", _join_latex_cells([heading])]
        for row in rows:
            scores = _format_scores(table, row, r"\textbf{{{}}}")
            lines.append(_join_latex_cells([_escape_latex(row.method), *scores]))
    lines += [r"\bottomrule", r"\end{tabular}}", r"\end{table*}"]
    return "\n".join(lines) + "\n"


def render_csv(table: ComparisonTable) -> str:
    """Return the records of `list_records` as CSV text."""
    return format_csv(list_records(table))


def list_records(table: ComparisonTable) -> list[dict[str, object]]:
    """Return one unrounded record per dataset and method. `best` lists the metrics it leads in."""
    records = []
    for dataset, row, columns in _iterate_dataset_rows(table):
        record: dict[str, object] = {"data": dataset, "method": row.method, "scores": row.origin}
        record |= {column.metric: row.get_score(column) for column in columns}
        record["best"] = " ".join(column.metric for column in columns if table.is_best(row, column))
        records.append(record)
    return records


def print_comparison_table(table: ComparisonTable) -> None:
    """Print one line per dataset and method, then the notes. The best scores start with `*`."""
    titles = ["data", "method", "scores", *(METRIC_TITLES[metric] for metric in table.metrics)]
    cell_rows = []
    for dataset, row, columns in _iterate_dataset_rows(table):
        scores = [_format_score(table, row, column, "*{}") for column in columns]
        cell_rows.append([dataset, row.method, row.origin, *scores])
    print_table(titles, cell_rows)
    print(*table.notes, sep="\n")


def format_csv(records: Sequence[Mapping[str, object]]) -> str:
    """Return CSV text in which a string that a spreadsheet would evaluate starts with `'`."""
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, list(records[0]))
    writer.writeheader()
    for record in records:
        writer.writerow({key: _escape_formula(value) for key, value in record.items()})
    return buffer.getvalue()


_RENDERERS = {"table.md": render_markdown, "table.csv": render_csv, "table.tex": render_latex}
TABLE_FILE_NAMES = tuple(_RENDERERS)
"""The keys of the result of `render_table_files`."""


def _iterate_dataset_rows(
    table: ComparisonTable,
) -> Iterator[tuple[str, ComparisonRow, list[Column]]]:
    """Yield each dataset with each row that has scores on it, and the dataset's columns."""
    for dataset in table.datasets:
        columns = [Column(dataset, metric) for metric in table.metrics]
        yield from ((dataset, row, columns) for row in table.rows if dataset in row.scores)


def _format_scores(table: ComparisonTable, row: ComparisonRow, best_template: str) -> list[str]:
    return [_format_score(table, row, column, best_template) for column in table.columns]


def _format_score(
    table: ComparisonTable, row: ComparisonRow, column: Column, best_template: str
) -> str:
    score = row.get_score(column)
    if score is None:
        return "-"
    text = f"{score:.{DECIMAL_COUNT}f}"
    return best_template.format(text) if table.is_best(row, column) else text


def _join_latex_cells(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escape_formula(value: object) -> object:
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES)
    return f"'{value}" if is_formula else value


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX_ESCAPES)
