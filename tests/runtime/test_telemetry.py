"""Importing lfsal disables ONNX Runtime's telemetry."""

import os
import subprocess
import sys

import pytest

from helpers import ASTRONAUT

PRINT_SETTING_AT_IMPORT_SCRIPT = """
import importlib, os, sys

class ImportInterceptor:
    def find_spec(self, name, path, target=None):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)

sys.meta_path.insert(0, ImportInterceptor())
importlib.import_module(sys.argv[1])
"""


@pytest.fixture
def home_directory(tmp_path):
    directory = tmp_path / "home"
    directory.mkdir()
    return directory


@pytest.fixture
def environment(home_directory):
    """Return a minimal environment, without `ORT_DISABLE_TELEMETRY`, XDG or CI variables."""
    inherited_names = ("PATH", "PYTHONPATH", "PYTHONPYCACHEPREFIX", "LD_LIBRARY_PATH")
    inherited = {name: os.environ[name] for name in inherited_names if name in os.environ}
    return inherited | {"HOME": str(home_directory)}


def get_setting_at_onnxruntime_import(module_name, environment):
    """Return `ORT_DISABLE_TELEMETRY` as it is when `module_name` starts to import onnxruntime.

    The subprocess exits at that point, so ONNX Runtime is never initialized.
    """
    command = [sys.executable, "-c", PRINT_SETTING_AT_IMPORT_SCRIPT, module_name]
    return subprocess.check_output(command, env=environment, text=True).strip()


@pytest.mark.parametrize("module_name", ["lfsal.backends.onnx", "lfsal_export.formats.onnx"])
def test_telemetry_is_disabled_before_onnxruntime_import(module_name, environment):
    assert get_setting_at_onnxruntime_import(module_name, environment) == "1"


def test_import_overrides_inherited_telemetry_setting(environment):
    environment["ORT_DISABLE_TELEMETRY"] = "0"
    assert get_setting_at_onnxruntime_import("lfsal.backends.onnx", environment) == "1"


def test_predict_writes_nothing_to_home_directory(tmp_path, home_directory, environment):
    # On a regression, fail here instead of running ONNX Runtime with telemetry enabled.
    assert get_setting_at_onnxruntime_import("lfsal.backends.onnx", environment) == "1"

    output_path = tmp_path / "mask.png"
    command = [sys.executable, "-m", "lfsal", "predict", ASTRONAUT, "-o", output_path]
    subprocess.run(command, env=environment, cwd=home_directory, check=True)
    assert output_path.is_file()
    assert list(home_directory.iterdir()) == []
