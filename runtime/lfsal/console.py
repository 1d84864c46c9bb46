"""Terminal output: messages and progress on stderr, results on stdout.

Rich's markup is disabled, so a file name that contains brackets is printed verbatim.
"""

import json
from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def create_progress_bar() -> Progress:
    """Create a progress bar on stderr that is erased on exit, and hidden without a terminal."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not console.is_terminal,
    )


def print_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a table on stdout, without truncating cells. Numeric columns are right-aligned."""
    table = Table(box=None, pad_edge=False)
    for index, header in enumerate(columns):
        is_text_column = index == 0 or any(row[index][:1].isalpha() for row in rows)
        table.add_column(header, justify="left" if is_text_column else "right")
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False, width=1000).print(table)


def print_fields(fields: Mapping[str, object], as_json: bool) -> None:
    """Print `fields` on stdout, as one line per key or as one JSON object."""
    if as_json:
        print(json.dumps(fields))
        return
    key_width = max(map(len, fields))
    for key, value in fields.items():
        formatted_value = f"{value:.4f}" if isinstance(value, float) else value
        print(f"{key:<{key_width}}  {formatted_value}")
