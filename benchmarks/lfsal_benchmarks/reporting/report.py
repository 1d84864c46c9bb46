"""Writing benchmark runs to stdout, `bench.json` and `report.html`."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lfsal.console import console, print_table
from lfsal.errors import LfsalError, ModelError
from lfsal.filesystem import lock_directory, write_atomically
from lfsal.metadata import parse_versioned_json
from lfsal_benchmarks.reporting.html import DOCUMENT_PREFIX, render_html
from lfsal_benchmarks.reporting.tables import BENCHMARK_COLUMNS, format_system_info, format_table
from lfsal_benchmarks.result_types import BenchmarkRun

REPORT_FORMAT_VERSION = 1
LOCK_TIMEOUT_SECONDS = 30
"""Maximum time to wait for another process to release the output directory."""

_LOCK_POLL_INTERVAL_SECONDS = 0.05


class BenchmarkReport:
    """The `bench.json` and `report.html` files in a directory. Runs are stored newest first.

    Create it before benchmarking, so that an unusable directory fails early. Several processes
    can add to one report: each locks the directory only while it reads and rewrites the files.

    Args:
        output_directory: The directory, which may contain an earlier report.

    Raises:
        LfsalError: If adding a run would overwrite a file that is not a supported report, or if
            the directory stays locked for `LOCK_TIMEOUT_SECONDS`, as during training.
    """

    def __init__(self, output_directory: Path) -> None:
        self._directory = output_directory
        self._json_path = output_directory / "bench.json"
        self._html_path = output_directory / "report.html"
        if output_directory.exists():
            with _wait_for_lock(output_directory):
                self._read_stored_runs()

    def add_run(self, run: BenchmarkRun) -> None:
        """Prepend `run` to the runs that are stored now, and rewrite both files."""
        with _wait_for_lock(self._directory):
            runs = [run, *self._read_stored_runs()]
            json_text = json.dumps({"format_version": REPORT_FORMAT_VERSION, "runs": runs})
            contents = {self._json_path: json_text, self._html_path: render_html(runs)}
            for path, text in contents.items():
                with write_atomically(path) as temporary_path:
                    temporary_path.write_text(text, encoding="utf-8", errors="replace")
        console.print(f"Report: {self._html_path}")

    def _read_stored_runs(self) -> list[BenchmarkRun]:
        """Return the runs in `bench.json`.

        Raises:
            LfsalError: If either file exists and cannot be rewritten without loss.
        """
        runs = _read_runs(self._json_path) if self._json_path.exists() else []
        if not self._html_path.exists():
            return runs
        if not self._json_path.exists():
            raise LfsalError(
                f"--out would overwrite {self._html_path}, which has no accompanying bench.json"
            )
        if not self._html_path.read_bytes().startswith(DOCUMENT_PREFIX.encode()):
            raise LfsalError(
                f"--out would overwrite {self._html_path}, which was not written by lfsal"
            )
        return runs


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


@contextmanager
def _wait_for_lock(directory: Path) -> Iterator[None]:
    """Hold the lock on `directory` for the duration of the block.

    Raises:
        LfsalError: If the lock is still held after `LOCK_TIMEOUT_SECONDS`.
    """
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    with ExitStack() as exit_stack:
        while True:
            try:
                exit_stack.enter_context(lock_directory(directory))
                break
            except LfsalError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(_LOCK_POLL_INTERVAL_SECONDS)
        yield


def _read_runs(path: Path) -> list[BenchmarkRun]:
    try:
        return parse_versioned_json(path.read_bytes(), REPORT_FORMAT_VERSION)["runs"]
    except (ModelError, ValueError, KeyError, TypeError) as error:
        raise LfsalError(
            f"{path} is not an lfsal benchmark report with format_version {REPORT_FORMAT_VERSION}"
        ) from error
