"""Fixtures shared by all tests."""

import functools
import os
from typing import NamedTuple

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # pytest-xdist already runs tests in parallel.
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # The tests expect the CPU's deterministic results.
# `import lfsal` also sets this. Setting it here keeps the tests offline if that regresses.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import lfsal
from helpers import create_dataset
from lfsal.cli import main


class CliResult(NamedTuple):
    """The exit status, stdout and stderr of one `lfsal` invocation."""

    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Set `XDG_CACHE_HOME` to an empty directory for each test, and return that directory."""
    cache_directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_directory))
    return cache_directory


@pytest.fixture
def cli(capfd):
    """Return a function that runs `lfsal` in this process and returns a `CliResult`."""

    def run_cli(*arguments):
        capfd.readouterr()  # Discard earlier output.
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        stdout, stderr = capfd.readouterr()
        exit_code = exit_info.value.code
        if isinstance(exit_code, str):
            # For `sys.exit(message)`, the interpreter prints the message and exits with status 1.
            return CliResult(1, stdout, f"{stderr}{exit_code}\n")
        return CliResult(exit_code, stdout, stderr)

    return run_cli


@pytest.fixture(scope="session")
def predictor():
    """Return a single-threaded predictor for the bundled ONNX model."""
    return lfsal.load(threads=1)


@pytest.fixture
def data(tmp_path):
    """Return the root directory of a synthetic dataset with 10 images and masks."""
    return create_dataset(tmp_path / "data")


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """Return a memoized function from a pretrained model name to `{file name: ExportResult}`."""
    from lfsal_export.pipeline import export

    @functools.cache
    def export_pretrained_model(model_name):
        results = export(model_name, tmp_path_factory.mktemp(model_name))
        return {result.path.name: result for result in results}

    return export_pretrained_model
