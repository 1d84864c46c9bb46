"""Atomic file writes and directory locks."""

import errno
import os
import subprocess
import sys

import pytest

from lfsal import LfsalError
from lfsal.filesystem import lock_directory, write_atomically

LOCK_HOLDER_SCRIPT = """
import pathlib, sys
from lfsal.filesystem import lock_directory, write_atomically
directory = pathlib.Path(sys.argv[1])
with lock_directory(directory), write_atomically(directory / "model") as temporary_path:
    temporary_path.write_text("partial")
    print("locked", flush=True)
    sys.stdin.read()
"""


def test_interrupted_atomic_write_preserves_existing_file(tmp_path):
    path = tmp_path / "output.txt"
    path.write_text("original")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "original"


@pytest.mark.parametrize("names_temporary_path", [False, True])
def test_full_disk_error_names_destination(tmp_path, names_temporary_path):
    path = tmp_path / "output.txt"
    with pytest.raises(OSError) as error_info, write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        filename = str(temporary_path) if names_temporary_path else None
        raise OSError(errno.ENOSPC, "No space left on device", filename)
    assert (error_info.value.errno, error_info.value.filename) == (errno.ENOSPC, str(path))
    assert list(tmp_path.iterdir()) == []


def test_atomic_write_preserves_error_about_another_file(tmp_path):
    missing_path = tmp_path / "missing.txt"
    with pytest.raises(FileNotFoundError) as error_info, write_atomically(tmp_path / "output.txt"):
        missing_path.read_text()
    assert error_info.value.filename == str(missing_path)


def test_directory_lock_is_exclusive_and_released_on_error(tmp_path):
    directory = tmp_path / "nested" / "run"
    with (
        pytest.raises(LfsalError, match="run is locked"),
        lock_directory(directory),
        lock_directory(directory),
    ):
        pass
    with lock_directory(directory):
        assert directory.is_dir()


def test_directory_lock_recovers_after_holder_is_killed(tmp_path):
    command = [sys.executable, "-c", LOCK_HOLDER_SCRIPT, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline().strip() == b"locked"
        with pytest.raises(LfsalError) as error_info, lock_directory(tmp_path):
            pass
        assert str(tmp_path) in str(error_info.value)
        holder.kill()
        holder.wait()
    (temporary_path,) = tmp_path.glob(".*.part")
    with lock_directory(tmp_path):
        assert temporary_path.exists()  # Another command could be writing it.
    os.utime(temporary_path, (0, 0))
    with lock_directory(tmp_path):
        assert list(tmp_path.glob(".*.part")) == []
