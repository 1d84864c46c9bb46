"""Formatting result rows as text, for the terminal, the HTML report and the docs."""

import json
from collections.abc import Mapping, Sequence

from lfsal.console import print_table
from lfsal_benchmarks.result_types import SystemInfo

BENCHMARK_COLUMNS = {
    "model": "The model file.",
    "runtime": "The library that ran the model.",
    "size_mb": "The file size, in millions of bytes.",
    "parameters_m": "Millions of parameters.",
    "gmac": "Billions of multiply-accumulate operations per image.",
    "load_ms": "The time to load the model in a new process.",
    "first_run_ms": "The latency of the first inference, which includes one-time preparation.",
    "p50_ms": "The median latency of the model alone, after a warm-up. Lower is better.",
    "p95_ms": "The latency that 95% of the runs do not exceed.",
    "fps": "Frames per second: 1000 divided by p50.",
    "photo_to_mask_ms": "The median time from a 512 x 512 JPEG to its mask, with decoding and "
    "resizing.",
    "peak_mb": "The peak memory of the whole process that ran the model.",
    "model_mb": "The part of the peak memory that loading and running the model added.",
    "s_measure": "S-measure: how well the mask's regions and overall shape match the ground truth, "
    "from 0 to 1. Higher is better.",
    "weighted_f": "Weighted F-measure: precision and recall in one score, in which errors far from "
    "the object count more, from 0 to 1. Higher is better.",
    "mae": "Mean absolute error: the mean difference from the ground truth per pixel, from 0 to 1. "
    "Lower is better.",
    "delegated_percent": "The percentage of the graph's ops that the GPU delegate, or XNNPACK on "
    "the CPU, ran.",
    "thermal": "The device's thermal status. A throttled device is slower.",
}
"""The description of each key of a benchmark row that the terminal and HTML tables show."""

_SCORE_KEYS = ("s_measure", "weighted_f", "max_f", "max_e", "mae")
_COLUMN_TITLES = {"s_measure": "S", "weighted_f": "weighted F", "max_f": "max F", "max_e": "max E"}
_ABBREVIATIONS = {"mb": "MB", "fps": "FPS", "mae": "MAE", "gmac": "GMAC", "m": "M", "f": "F"}


def format_table(
    rows: Sequence[Mapping[str, object]], keys: Sequence[str] = ()
) -> tuple[list[str], list[list[str]]]:
    """Return the titles and the cells of the columns `keys`, by default all, except empty ones."""
    keys = keys or list(dict.fromkeys(key for row in rows for key in row))
    keys = [key for key in keys if any(row.get(key) not in (None, "") for row in rows)]
    titles = [format_title(key) for key in keys]
    cells = [[_format_cell(key, row.get(key)) for key in keys] for row in rows]
    return titles, cells


def format_number(value: float) -> str:
    """Return `value` in fixed-point notation: two decimals below 10, one below 100, else none."""
    if value >= 99.95:
        return f"{value:,.0f}"
    if value >= 9.995:
        return f"{value:.1f}"
    return f"{value:,.2f}"


def format_system_info(system_info: SystemInfo) -> str:
    """Return `system_info` as one line: `name: key value, key value`."""
    details = (f"{key} {value}" for key, value in system_info.items() if key != "name")
    return f"{system_info['name']}: {', '.join(details)}"


def print_rows(rows: Sequence[Mapping[str, object]], as_json: bool = False) -> None:
    """Print `rows` to stdout as a table, or as a JSON array if `as_json` is true."""
    if as_json:
        print(json.dumps(rows))
    else:
        print_table(*format_table(rows))


def format_title(key: str) -> str:
    """Return the column title for the key `key` of a row."""
    if key in _COLUMN_TITLES:
        return _COLUMN_TITLES[key]
    return " ".join(_ABBREVIATIONS.get(word, word) for word in key.split("_"))


def _format_cell(key: str, value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if key in _SCORE_KEYS else format_number(value)
    return "-" if value in (None, "") else str(value)
