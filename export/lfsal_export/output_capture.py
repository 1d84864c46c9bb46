"""Redirection of the converters' console output to a log file."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TextIO

_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2


@contextlib.contextmanager
def capture_output(log_path: Path) -> Iterator[None]:
    """Append stdout, stderr and Python warnings to `log_path` inside the `with` block.

    The converters print from both Python and C++, so the file descriptors are redirected as well
    as `sys.stdout` and `sys.stderr`. The redirection applies to every thread of the process.
    """
    with (
        log_path.open("ab", buffering=0) as log_file,
        _redirect_descriptor(_STDOUT_DESCRIPTOR, log_file) as stdout,
        _redirect_descriptor(_STDERR_DESCRIPTOR, log_file) as stderr,
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        warnings.catch_warnings(record=True, action="default") as recorded_warnings,
    ):
        try:
            yield
        finally:
            for warning in recorded_warnings:
                stderr.write(
                    warnings.formatwarning(
                        warning.message, warning.category, warning.filename, warning.lineno
                    )
                )


@contextlib.contextmanager
def _redirect_descriptor(descriptor: int, target_file: IO[bytes]) -> Iterator[TextIO]:
    """Point `descriptor` at `target_file` inside the `with` block.

    Yields:
        A text stream that writes to `descriptor`. It stays open after the block: a library that
        is imported inside the block may keep it in a logging handler, which must then follow
        `descriptor` to its next target.
    """
    _flush_standard_streams()
    original_descriptor = os.dup(descriptor)
    try:
        os.dup2(target_file.fileno(), descriptor)
        stream = os.fdopen(
            descriptor, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False
        )
        try:
            yield stream
        finally:
            stream.flush()
            _flush_standard_streams()
    finally:
        os.dup2(original_descriptor, descriptor)
        os.close(original_descriptor)


def _flush_standard_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        if stream is not None:
            stream.flush()
