"""Fixtures shared by all tests."""

import functools
import gc
import os
import re
from typing import NamedTuple

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # pytest-xdist already runs tests in parallel.
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # The tests expect the CPU's deterministic results.
# `import lfsal` also sets this. Setting it here keeps the tests offline if that regresses.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import lfsal
from helpers import TEST_REFINER_SIZE, create_dataset
from lfsal.cli import main

EXPORTED_NAME_PATTERN = re.compile(
    r"(?P<model>\w+)(?P<matte>-matte)?-(?P<precision>\w+(-full)?)(?P<float_input>-float-input)?"
    r"(?P<suffix>\.\w+)"
)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests marked `exhaustive`")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        deselected = [item for item in items if item.get_closest_marker("exhaustive")]
        config.hook.pytest_deselected(items=deselected)
        items[:] = [item for item in items if item not in deselected]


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
    """Return a function from a file name, such as `mobile-int8.onnx`, to its `ExportResult`.

    A worker traces each model once per format and `size`, and exports each file once, so tests that
    use the same model belong in one `xdist_group`. A failed parity check fails the test.
    """
    from lfsal_export import formats, pipeline
    from lfsal_training.checkpoint import load_checkpoint

    directory = tmp_path_factory.mktemp("exports")
    load_checkpoint_once = functools.cache(load_checkpoint)
    create_converter_once = functools.cache(formats.create_converter)
    create_graph_once = functools.cache(pipeline.create_graph)
    create_checker_once = functools.cache(pipeline.create_parity_checker)
    format_names = {suffix: name for name, suffix in formats.FORMAT_SUFFIXES.items()}

    @functools.cache
    def export_file_once(file_name, size):
        match = EXPORTED_NAME_PATTERN.fullmatch(file_name)
        if format_names[match["suffix"]] not in formats.AVAILABLE_FORMATS:
            pytest.skip(f"the converter for {file_name} is not installed")
        if match["matte"] or match["model"] == "refiner":
            size = size or TEST_REFINER_SIZE
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(pipeline, "load_checkpoint", load_checkpoint_once)
            monkeypatch.setattr(pipeline, "create_graph", create_graph_once)
            monkeypatch.setattr(
                pipeline,
                "create_parity_checker",
                lambda graph, size, paths: create_checker_once(graph, size, tuple(paths)),
            )
            monkeypatch.setattr(pipeline, "create_converter", create_converter_once)
            (result,) = pipeline.export(
                match["model"],
                directory / str(size or "default"),
                [format_names[match["suffix"]]],
                [match["precision"]],
                size=size,
                input_type="float32" if match["float_input"] else "uint8",
                matte=bool(match["matte"]),
            )
        assert (result.path.name, result.failures) == (file_name, [])
        # The cached traces hold many objects, which every full collection would scan again.
        gc.collect()
        gc.freeze()
        return result

    yield lambda file_name, size=None: export_file_once(file_name, size)
    gc.unfreeze()  # Otherwise, extension modules report the frozen objects as leaks at exit.
