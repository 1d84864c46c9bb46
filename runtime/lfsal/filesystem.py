"""Safe writing of outputs.

Every command follows one rule. An input is never replaced. Any other existing file is replaced only
if it still has the checksum with which lfsal wrote it, or if the user passes `--overwrite`. Images
and videos contain their checksum. Other files are listed in a manifest in their directory.
"""

import mmap
import os
import re
import signal
import sys
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lfsal.errors import LfsalError

CHECKSUM_PLACEHOLDER = "lfsal crc32=00000000"
"""The metadata text that `embed_checksum` completes. At least four bytes must follow it."""
MANIFEST_FILE_NAME = ".lfsal-outputs.sha256"
LOCK_FILE_NAME = ".lfsal.lock"

# The checksum also excludes the next four bytes, which in a PNG are the text chunk's own CRC.
_CHECKSUM_PATTERN = re.compile(rb"lfsal crc32=([0-9a-f]{8}).{4}", re.DOTALL)
_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


def validate_outputs(
    output_paths: Iterable[Path], input_paths: Iterable[Path] = (), overwrite: bool = False
) -> None:
    """Raise an `LfsalError` for the first of `output_paths` that must not be replaced."""
    for message in find_output_conflicts(output_paths, input_paths, overwrite).values():
        raise LfsalError(message)


def find_output_conflicts(
    output_paths: Iterable[Path], input_paths: Iterable[Path] = (), overwrite: bool = False
) -> dict[Path, str]:
    """Return the error message of `validate_outputs` for each output that is protected."""
    input_file_ids = set(map(_get_file_id, input_paths)) - {None}  # This also matches links.
    conflicts = {}
    for path in filter(os.path.lexists, output_paths):
        if _get_file_id(path) in input_file_ids:
            conflicts[path] = f"the output would overwrite the input file {path}"
        elif not (overwrite or is_replaceable(path)):
            conflicts[path] = (
                f"{path} exists and was not written by lfsal, or was edited since; "
                "pass --overwrite to replace it"
            )
    return conflicts


def is_replaceable(path: Path) -> bool:
    """Return whether nothing is at `path`, or an output that is unchanged since it was written."""
    if not os.path.lexists(path):
        return True
    with suppress(OSError, ValueError):  # `mmap` raises ValueError for an empty file.
        if path.is_file():  # Opening a FIFO would block.
            with (
                path.open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
            ):
                match = _CHECKSUM_PATTERN.search(content)
                if match and match[1] == _compute_checksum(content, match):
                    return True
    with suppress(OSError):
        manifest_lines = path.with_name(MANIFEST_FILE_NAME).read_bytes().splitlines(keepends=True)
        return _create_manifest_line(path, path.name) in manifest_lines
    return False


def embed_checksum(content: memoryview | mmap.mmap) -> int:
    """Replace the digits of the `CHECKSUM_PLACEHOLDER` in `content`, and return their end."""
    match = _CHECKSUM_PATTERN.search(content)
    assert match is not None
    content[match.start(1) : match.end(1)] = _compute_checksum(content, match)
    return match.end(1)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block succeeds, and else deleted.

    Missing parent directories are created.

    Raises:
        OSError: Writing failed. Its `filename` is `path`, not the temporary path or None.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{os.urandom(6).hex()}.part")
    with exit_on_termination():
        try:
            yield temporary_path
            temporary_path.replace(path)
        except OSError as error:
            if error.errno and str(error.filename or temporary_path) == str(temporary_path):
                raise OSError(error.errno, error.strerror, str(path)) from error
            raise
        finally:
            with suppress(OSError):  # On a read-only file system this would hide the first error.
                temporary_path.unlink()


def write_output(path: Path, content: bytes) -> None:
    """Write a file atomically, and list it in its directory's manifest."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
        _append_to_manifest(temporary_path, path)


@contextmanager
def create_staging_directory(output_directory: Path) -> Iterator[Path]:
    """Yield a new hidden directory in `output_directory`, and delete it after the block."""
    import tempfile  # Deferred to reduce start-up time.

    output_directory.mkdir(parents=True, exist_ok=True)
    with exit_on_termination(), tempfile.TemporaryDirectory(".part", ".", output_directory) as name:
        yield Path(name)


def publish_output(staged_path: Path, path: Path) -> None:
    """Move a file or a package from a staging directory to `path`, and list it in the manifest."""
    _append_to_manifest(staged_path, path)
    if staged_path.is_dir() and os.path.lexists(path):
        # A rename cannot replace a directory. The old one is deleted with the staging directory.
        path.replace(staged_path.with_name(f"replaced-{staged_path.name}"))
    staged_path.replace(path)


@contextmanager
def exit_on_termination() -> Iterator[None]:
    """Raise `SystemExit` on SIGTERM and SIGHUP, so that temporary files are deleted.

    A signal that is handled already or ignored, as under `nohup`, is left alone. Only the main
    thread can set handlers, so a command whose other threads write files must call this itself.
    """
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in _TERMINATION_SIGNALS:
                if signal.getsignal(signal_number) == signal.SIG_DFL:
                    stack.callback(signal.signal, signal_number, signal.SIG_DFL)
                    signal.signal(signal_number, lambda number, _: sys.exit(128 + number))
        yield


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`, or fail if it is locked. The lock ends with the process."""
    import filelock  # Deferred: `lfsal predict` takes no lock.

    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / LOCK_FILE_NAME).acquire(blocking=False)
    except filelock.Timeout:
        raise LfsalError(
            f"{directory} is locked by another lfsal process; "
            "wait for it to exit or use a different output directory"
        ) from None
    with lock:
        yield


def get_size_bytes(path: Path) -> int:
    """Return the size of a file, or the total size of a directory such as an `.mlpackage`."""
    return sum(file.stat().st_size for file in _list_files(path))


def _list_files(path: Path) -> list[Path]:
    return [file for file in (path, *sorted(path.rglob("*"))) if file.is_file()]


def _get_file_id(path: Path) -> tuple[int, int] | None:
    """Return the device and inode numbers of `path`, or None if `stat` fails."""
    try:
        stat_result = path.stat()
    except OSError:
        return None
    return stat_result.st_dev, stat_result.st_ino


def _compute_checksum(content: memoryview | mmap.mmap, excluded: re.Match[bytes]) -> bytes:
    with memoryview(content) as view:
        return b"%08x" % zlib.crc32(view[excluded.end() :], zlib.crc32(view[: excluded.start()]))


def _append_to_manifest(staged_path: Path, path: Path) -> None:
    with path.with_name(MANIFEST_FILE_NAME).open("ab") as file:
        file.write(_create_manifest_line(staged_path, path.name))


def _create_manifest_line(content_path: Path, name: str) -> bytes:
    import hashlib  # Deferred to reduce start-up time.

    digest = hashlib.sha256()
    for file in _list_files(content_path):
        digest.update(file.read_bytes())
    return os.fsencode(f"{digest.hexdigest()}  {name}\n")
