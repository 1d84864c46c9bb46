"""Compares the exported files on an emulated Cortex-A53 with the same files on the host CPU."""

import subprocess

import numpy as np
import pytest
from PIL import Image

import lfsal
from helpers import ROOT, compute_iou
from lfsal_export.formats import INT8_PRECISIONS
from lfsal_export.output_files import INTEGRATION_TOLERANCES, get_expected_output_paths
from lfsal_export.parity import PARITY_TOLERANCES
from lfsal_export.sample_images import PARITY_IMAGE_PATHS

ARM_PYTHON_PATH = ROOT / "build/arm/python"
MODEL_PATHS = sorted(
    path
    for path in (ROOT / "build/models").glob("*")
    if path.suffix in (".onnx", ".tflite") and not path.name.startswith("refiner-")
)
PROBABILITIES_SCRIPT = """
import sys, lfsal, numpy
numpy.save(sys.argv[3], lfsal.load(sys.argv[1]).predict(sys.argv[2]).probabilities)
"""


def predict_on_arm(model_path, output_directory):
    """Return the masks that `lfsal predict` writes for the parity images under the emulator."""
    arguments = ["predict", *PARITY_IMAGE_PATHS, "-o", output_directory, "--model", model_path]
    subprocess.run([ARM_PYTHON_PATH, "-m", "lfsal", *arguments], check=True)
    return [
        np.asarray(Image.open(output_directory / f"{image_path.stem}.png"))
        for image_path in PARITY_IMAGE_PATHS
    ]


def test_emulated_python_is_aarch64():
    script = "import os; print(os.uname().machine)"
    assert subprocess.check_output([ARM_PYTHON_PATH, "-c", script]).strip() == b"aarch64"


def test_exported_models_exist():
    assert MODEL_PATHS, "build/models has no .onnx or .tflite file; run `make export`"


@pytest.mark.parametrize("model_path", MODEL_PATHS, ids=lambda path: path.name)
def test_arm_masks_match_host_masks(model_path, tmp_path):
    predictor = lfsal.load(model_path)
    host_masks = [predictor.predict(image_path).mask for image_path in PARITY_IMAGE_PATHS]
    mask_pairs = list(zip(predict_on_arm(model_path, tmp_path), host_masks, strict=True))

    errors = [np.abs(actual.astype(int) - expected) for actual, expected in mask_pairs]
    if predictor.info.precision in INT8_PRECISIONS:
        tolerances = PARITY_TOLERANCES["int8"]
        ious = [compute_iou(actual, expected) for actual, expected in mask_pairs]
        assert np.mean([error.mean() for error in errors]) / 255 <= tolerances.mean_error
        assert np.mean(ious) >= tolerances.min_iou
    else:
        assert max(error.max() for error in errors) <= 1


@pytest.mark.parametrize("model_path", MODEL_PATHS, ids=lambda path: path.name)
def test_arm_output_is_within_integration_tolerance(model_path, tmp_path):
    model_info = lfsal.load(model_path).info
    input_path = model_path.with_name(f"{model_info.name}-reference-input.png")
    output_path = tmp_path / "output.npy"
    arguments = ["-c", PROBABILITIES_SCRIPT, model_path, input_path, output_path]
    subprocess.run([ARM_PYTHON_PATH, *arguments], check=True)

    expected = np.load(get_expected_output_paths(model_path)[0])
    mean_error = np.abs(np.load(output_path) - expected).mean()
    assert mean_error <= INTEGRATION_TOLERANCES[model_info.precision]
