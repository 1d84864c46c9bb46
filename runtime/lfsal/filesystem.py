"""Atomic writes, directory locks, file sizes and overwrite detection."""

import errno
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lfsal.errors import LfsalError

LOCK_FILE_NAME = ".lfsal.lock"
"""The file that `lock_directory` creates. Its existence does not mean that the lock is held."""

_TEMPORARY_NAME_PATTERN = r"\.[0-9a-f]{12}\.part"
_STALE_AGE_SECONDS = 600
_NO_SPACE_ERROR_NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Write a file through a temporary path, so that readers never see partial content.

    Args:
        path: The destination. Missing parent directories are created.

    Yields:
        A temporary path in the same directory. It is renamed to `path` if the block succeeds, and
        deleted otherwise.

    Raises:
        OSError: Writing failed. Its `filename` is `path`, not the temporary path or None.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{os.urandom(6).hex()}.part")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        is_write_error = error.filename is None and error.errno in _NO_SPACE_ERROR_NUMBERS
        if is_write_error or str(error.filename) == str(temporary_path):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):  # On a read-only file system this would hide the original error.
            temporary_path.unlink()


def remove_stale_temporary_files(directory: Path) -> None:
    """Delete the temporary files that `write_atomically` left in processes that were killed.

    Recently modified files are kept, as a process may be writing them.

    Args:
        directory: The directory to search, non-recursively. Errors, such as a missing directory,
            are ignored.
    """
    for path in directory.glob(".*.part"):
        if re.fullmatch(_TEMPORARY_NAME_PATTERN, path.name):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime >= _STALE_AGE_SECONDS:
                    path.unlink()


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on an output directory for the duration of the block.

    The operating system releases the lock when the process dies, so it never becomes stale. The
    lock is not reentrant. Stale temporary files in `directory` are deleted.

    Args:
        directory: The directory to lock. It is created if it does not exist.

    Raises:
        LfsalError: The lock is already held.
    """
    import filelock  # Deferred: `lfsal predict` takes no lock.

    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory / LOCK_FILE_NAME, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise LfsalError(
            f"{directory} is locked by another lfsal process; "
            "wait for it to exit or use a different output directory"
        ) from None
    try:
        remove_stale_temporary_files(directory)
        yield
    finally:
        lock.release()


def get_size_bytes(path: Path) -> int:
    """Get the size of a file, or of a directory such as an `.mlpackage`.

    Args:
        path: A file or a directory.

    Returns:
        The size in bytes, summed recursively for a directory.
    """
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def find_overwritten_inputs(output_paths: Iterable[Path], input_paths: Iterable[Path]) -> set[Path]:
    """Find the output paths that refer to an input file, including through hard or symbolic links.

    Args:
        output_paths: The paths to be written.
        input_paths: The paths to be read.

    Returns:
        The subset of `output_paths` that conflicts with `input_paths`.
    """
    input_file_ids = set(map(_get_file_id, input_paths)) - {None}
    return {path for path in output_paths if _get_file_id(path) in input_file_ids}


def _get_file_id(path: Path) -> tuple[int, int] | None:
    """Return the device and inode numbers of `path`, or None if `stat` fails."""
    try:
        stat_result = path.stat()
    except OSError:
        return None
    return stat_result.st_dev, stat_result.st_ino
