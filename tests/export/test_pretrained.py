"""Provenance and accuracy of the pretrained models. The accuracy tests need research data."""

import json

import pytest

import lfsal
from helpers import ROOT, require_research_data
from lfsal.model_registry import BUNDLED_MODEL_PATH, list_pretrained_checkpoints, resolve_model_path
from lfsal_export.formats import AVAILABLE_FORMATS, FORMAT_SUFFIXES
from lfsal_export.parity import PARITY_TOLERANCES, ParityChecker
from lfsal_training.checkpoint import load_checkpoint
from lfsal_training.inference.export_wrappers import NhwcExportWrapper

pytestmark = pytest.mark.xdist_group("exported")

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
    "model_path",
    [BUNDLED_MODEL_PATH, ROOT / "weights" / "mobile-int8.tflite"],
    ids=lambda path: path.name,
)
def test_bundled_export_matches_pretrained_checkpoint(model_path):
    checkpoint = load_checkpoint("mobile")
    model_info = lfsal.load(model_path).info
    assert model_info.checkpoint_sha256 == checkpoint.sha256, "run `make bundle`"
    checker = ParityChecker(NhwcExportWrapper(checkpoint.model).run, model_info.input_size)
    metrics = checker.compute_metrics(model_path)
    assert metrics.list_failures(PARITY_TOLERANCES[model_info.precision]) == []


@pytest.mark.parametrize("model_name", list_pretrained_checkpoints())
def test_pretrained_model_meets_min_s_measure(compute_s_measure, model_name):
    assert compute_s_measure(resolve_model_path(model_name)) >= MIN_S_MEASURES[model_name]


@pytest.mark.parametrize("precision", MAX_S_MEASURE_LOSSES)
@pytest.mark.parametrize("format_name", AVAILABLE_FORMATS)
def test_export_s_measure_loss_is_within_tolerance(
    compute_s_measure, exported, format_name, precision
):
    exported_path = exported("mobile")[f"mobile-{precision}{FORMAT_SUFFIXES[format_name]}"].path
    loss = compute_s_measure(resolve_model_path("mobile")) - compute_s_measure(exported_path)
    assert loss <= MAX_S_MEASURE_LOSSES[precision]
