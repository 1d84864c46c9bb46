"""Writing benchmark runs to stdout, `bench.json` and `report.html`."""

import json
from pathlib import Path

from filelock import FileLock

from lfsal.console import console, print_table
from lfsal.errors import LfsalError, ModelError
from lfsal.filesystem import validate_outputs, write_output
from lfsal.metadata import parse_versioned_json
from lfsal_benchmarks.reporting.html import render_html
from lfsal_benchmarks.reporting.tables import BENCHMARK_COLUMNS, format_system_info, format_table
from lfsal_benchmarks.result_types import BenchmarkRun

REPORT_FORMAT_VERSION = 1
_LOCK_FILE_NAME = ".bench.lock"


class BenchmarkReport:
    """The `bench.json` and `report.html` files in a directory. Runs are stored newest first.

    Create it before benchmarking, so that an unusable directory fails early. Several processes
    can add to one report: each locks the directory only while it reads and rewrites the files.
    """

    def __init__(self, output_directory: Path, overwrite: bool = False) -> None:
        self._json_path = output_directory / "bench.json"
        self._html_path = output_directory / "report.html"
        self._lock = FileLock(output_directory / _LOCK_FILE_NAME)
        _read_runs(self._json_path)
        validate_outputs([self._html_path], overwrite=overwrite)

    def add_run(self, run: BenchmarkRun) -> None:
        """Prepend `run` to the runs that are stored now, and rewrite both files."""
        with self._lock:
            runs = [run, *_read_runs(self._json_path)]
            json_text = json.dumps({"format_version": REPORT_FORMAT_VERSION, "runs": runs})
            write_output(self._json_path, json_text.encode())
            write_output(self._html_path, render_html(runs).encode(errors="replace"))
        console.print(f"Report: {self._html_path}")


def print_run(run: BenchmarkRun, as_json: bool) -> None:
    """Print `run` to stdout as a table or, if `as_json` is true, as JSON without thumbnails."""
    if as_json:
        rows = [
            {key: value for key, value in row.items() if key != "masks"} for row in run["models"]
        ]
        print(json.dumps({"machine": run["machine"], "models": rows}))
    else:
        console.print(format_system_info(run["machine"]))
        print_table(*format_table(run["models"], [*BENCHMARK_COLUMNS, "note"]))


def _read_runs(path: Path) -> list[BenchmarkRun]:
    if not path.exists():
        return []
    try:
        return parse_versioned_json(path.read_bytes(), REPORT_FORMAT_VERSION)["runs"]
    except (ModelError, ValueError, KeyError, TypeError) as error:
        raise LfsalError(
            f"{path} is not an lfsal benchmark report with format_version {REPORT_FORMAT_VERSION}"
        ) from error
