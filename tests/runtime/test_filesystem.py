"""Overwrite protection, atomic writes and directory locks."""

import errno
import signal

import pytest
from PIL import Image

from lfsal import LfsalError
from lfsal.filesystem import (
    create_staging_directory,
    is_replaceable,
    lock_directory,
    publish_output,
    validate_outputs,
    write_atomically,
    write_output,
)
from lfsal.image.encoding import save_image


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


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP"])
def test_termination_deletes_temporary_files(tmp_path, signal_name):
    signal_number = getattr(signal, signal_name)
    previous_handler = signal.signal(signal_number, signal.SIG_DFL)
    with (
        pytest.raises(SystemExit, match=str(128 + signal_number)),
        create_staging_directory(tmp_path) as directory,
        write_atomically(tmp_path / "output.txt") as temporary_path,
    ):
        (directory / "staged.txt").touch()
        temporary_path.touch()
        signal.raise_signal(signal_number)
    assert list(tmp_path.iterdir()) == []
    assert signal.signal(signal_number, previous_handler) == signal.SIG_DFL


def test_ignored_signal_stays_ignored(tmp_path):
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with write_atomically(tmp_path / "output.txt") as temporary_path:
        signal.raise_signal(signal.SIGHUP)
        temporary_path.touch()
    assert signal.signal(signal.SIGHUP, previous_handler) == signal.SIG_IGN


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".tif", ".csv"])
def test_output_is_replaceable_until_it_is_edited(tmp_path, suffix):
    path = tmp_path / f"output{suffix}"
    if suffix == ".csv":
        write_output(path, b"a,b")
    else:
        save_image(Image.new("RGB", (8, 8)), path)
        Image.open(path).verify()
        assert list(tmp_path.iterdir()) == [path]
    validate_outputs([path, tmp_path / "missing"])
    path.write_bytes(path.read_bytes() + b"edit")
    with pytest.raises(LfsalError, match="or was edited since; pass --overwrite"):
        validate_outputs([path])
    validate_outputs([path], overwrite=True)
    with pytest.raises(LfsalError, match="would overwrite the input file"):
        validate_outputs([path], [path], overwrite=True)


def test_published_package_replaces_the_previous_one(tmp_path):
    path = tmp_path / "model.mlpackage"
    for name in ("first", "second"):
        with create_staging_directory(tmp_path) as directory:
            (directory / path.name).mkdir()
            (directory / path.name / name).write_text(name)
            publish_output(directory / path.name, path)
        assert list(path.iterdir()) == [path / name]
        assert is_replaceable(path)
    (path / "notes.txt").write_text("added")
    assert not is_replaceable(path)
