"""Provenance and accuracy of the pretrained models. The accuracy tests need research data."""

import hashlib
import json

import numpy as np
import pytest
from bundle_models import BUNDLED_FILES, GRAPH_MODELS

import lfsal
from helpers import ROOT, require_research_data
from lfsal.backends import open_backend
from lfsal.model_registry import resolve_model_path
from lfsal_export.formats import AVAILABLE_FORMATS, FORMAT_SUFFIXES
from lfsal_export.formats.onnx_external_weights import write_checkpoint_graph
from lfsal_export.parity import PARITY_TOLERANCES
from lfsal_export.pipeline import create_parity_checker
from lfsal_training.checkpoint import load_checkpoint
from lfsal_training.inference.export_wrappers import create_graph

MIN_S_MEASURES = {
    "large": 0.93,
    "mobile": 0.93,
    "resnet18": 0.92,
    "vgg16": 0.91,
    "shufflenet": 0.88,
    "focal-light": 0.9,
    "gfrnet-light": 0.9,
}
MAX_S_MEASURE_LOSSES = {"fp32": 1e-4, "fp16": 1e-3, "int8": 5e-3}


@pytest.fixture(scope="module")
def s_measure_cache():
    return {}


@pytest.fixture
def compute_s_measure(cli, s_measure_cache):
    """Return a function that evaluates a model file on ecssd-100, once per path."""
    data_directory = require_research_data("ecssd-100")

    def evaluate_model(model_path):
        if model_path not in s_measure_cache:
            run = cli("evaluate", data_directory, "--model", model_path, "--json")
            assert run.code == 0, run.err
            s_measure_cache[model_path] = json.loads(run.out)["s_measure"]
        return s_measure_cache[model_path]

    return evaluate_model


@pytest.mark.parametrize(
    ("model_name", "relative_path"),
    [
        *((name, file.path) for name, files in BUNDLED_FILES.items() for file in files),
        *((name, f"weights/{name}.onnx") for name in GRAPH_MODELS),
    ],
)
def test_bundled_file_is_from_current_checkpoint(model_name, relative_path):
    with resolve_model_path(model_name).open("rb") as file:
        expected = hashlib.file_digest(file, "sha256").hexdigest()
    assert open_backend(ROOT / relative_path).info.checkpoint_sha256 == expected, (
        "run `make bundle`"
    )


@pytest.mark.parametrize(
    "relative_path",
    [
        "runtime/lfsal/mobile.onnx",
        "runtime/lfsal/refiner-frame.onnx",
        "weights/mobile-int8.tflite",
        "weights/refiner-frame.tflite",
        "weights/shufflenet.onnx",
        pytest.param("weights/large.onnx", marks=pytest.mark.exhaustive),
    ],
)
def test_bundled_file_passes_parity_check(relative_path):
    info = open_backend(ROOT / relative_path).info
    checker = create_parity_checker(create_graph(load_checkpoint(info.name).model), info.input_size)
    metrics = checker.check_file(ROOT / relative_path).metrics
    assert metrics.list_failures(PARITY_TOLERANCES[info.precision]) == []


def test_checkpoint_graph_runs_only_with_its_own_checkpoint(tmp_path):
    fixtures = ROOT / "tests/fixtures"
    checkpoint_path = (fixtures / "format_v2/checkpoints/student.safetensors").copy_into(tmp_path)
    graph_path = write_checkpoint_graph(load_checkpoint(checkpoint_path))

    actual, expected = (
        lfsal.load(path).predict(fixtures / "format_v1/input.png").probabilities
        for path in (graph_path, checkpoint_path)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)

    (fixtures / "format_v1/checkpoints/student.safetensors").copy(checkpoint_path)
    with pytest.raises(lfsal.ModelError, match="modified after export"):
        lfsal.load(graph_path)


@pytest.mark.xdist_group("exported")  # The next test reuses `mobile`'s score.
@pytest.mark.parametrize(
    "model_name",
    [
        name if name == "mobile" else pytest.param(name, marks=pytest.mark.exhaustive)
        for name in MIN_S_MEASURES
    ],
)
def test_pretrained_model_meets_min_s_measure(compute_s_measure, model_name):
    assert compute_s_measure(resolve_model_path(model_name)) >= MIN_S_MEASURES[model_name]


@pytest.mark.xdist_group("exported")
@pytest.mark.parametrize(
    "precision",
    ["int8", *(pytest.param(name, marks=pytest.mark.exhaustive) for name in ("fp32", "fp16"))],
)
@pytest.mark.parametrize("format_name", AVAILABLE_FORMATS)
def test_export_s_measure_loss_is_within_tolerance(
    compute_s_measure, exported, format_name, precision
):
    exported_path = exported(f"mobile-{precision}{FORMAT_SUFFIXES[format_name]}").path
    loss = compute_s_measure(resolve_model_path("mobile")) - compute_s_measure(exported_path)
    assert loss <= MAX_S_MEASURE_LOSSES[precision]
