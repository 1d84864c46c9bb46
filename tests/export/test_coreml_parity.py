"""The Core ML backend's compute units, with a mock in place of Apple's runtime."""

from types import SimpleNamespace

import numpy as np
import pytest

from helpers import ROOT
from lfsal.metadata import INPUT_NAME, METADATA_KEY, OUTPUT_NAME
from lfsal_export import parity
from lfsal_export.formats.coreml_evaluator import read_package

coremltools = pytest.importorskip("coremltools")

PACKAGE_PATH = ROOT / "tests" / "fixtures" / "format_v1" / "exports" / "student-fp16.mlpackage"
PROBABILITY_BY_UNITS = {"CPU_ONLY": 0.5, "CPU_AND_GPU": 0.25, "CPU_AND_NE": 0.75, "ALL": 1}
PIXELS = np.zeros((4, 4, 3), np.uint8)


@pytest.fixture
def mock_runtime(monkeypatch):
    """Replace `MLModel` with a model whose constant output identifies its compute units."""
    model_info, _ = read_package(PACKAGE_PATH)

    class MockModel:
        def __init__(self, path, compute_units):
            self.user_defined_metadata = {METADATA_KEY: model_info.to_json()}
            self._probability = PROBABILITY_BY_UNITS[compute_units.name]

        def predict(self, inputs):
            return {OUTPUT_NAME: np.full((1, 1, *inputs[INPUT_NAME].size), self._probability)}

    monkeypatch.setattr(coremltools.models, "MLModel", MockModel)


def test_parity_on_macos_judges_cpu_only(mock_runtime, monkeypatch):
    monkeypatch.setattr(parity, "sys", SimpleNamespace(platform="darwin"))

    backend, other_backends = parity.open_parity_backends(PACKAGE_PATH)

    np.testing.assert_array_equal(backend.run(PIXELS), np.full((4, 4), 0.5, np.float32))
    outputs = {name: other.run(PIXELS).mean() for name, other in other_backends.items()}
    assert outputs == {"CPU_AND_GPU": 0.25, "CPU_AND_NE": 0.75}


def test_prediction_uses_all_compute_units(mock_runtime):
    from lfsal.backends.coreml import CoreMLBackend

    assert CoreMLBackend(PACKAGE_PATH, None).run(PIXELS).mean() == PROBABILITY_BY_UNITS["ALL"]


def test_parity_elsewhere_has_no_other_compute_units(monkeypatch):
    monkeypatch.setattr(parity, "sys", SimpleNamespace(platform="linux"))

    backend, other_backends = parity.open_parity_backends(PACKAGE_PATH)

    assert backend.info.precision == "fp16"
    assert other_backends == {}
