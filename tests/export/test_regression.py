"""The pretrained models against their recorded masks. These tests need no research data."""

import numpy as np
import pytest
from PIL import Image
from record_pretrained_masks import (
    MASK_DIRECTORY,
    get_strip_name,
    list_model_paths,
    predict_mask_strip,
)

from lfsal_export.sample_images import PARITY_IMAGE_PATHS

MODEL_PATHS = list_model_paths()
SCRIPT_PATH = "benchmarks/scripts/record_pretrained_masks.py"
# Both tolerances are in 8-bit gray levels, and apply to each image.
FLOAT_MAX_ERROR = 2
INT8_MEAN_ERROR = 2


@pytest.mark.parametrize("model_path", MODEL_PATHS, ids=lambda path: path.name)
def test_pretrained_model_reproduces_recorded_masks(model_path):
    strip_path = MASK_DIRECTORY / get_strip_name(model_path)
    with Image.open(strip_path) as strip:
        expected = np.asarray(strip, int)
    actual = predict_mask_strip(model_path)

    assert actual.shape == expected.shape
    image_errors = np.hsplit(np.abs(actual - expected), len(PARITY_IMAGE_PATHS))
    for image_path, errors in zip(PARITY_IMAGE_PATHS, image_errors, strict=True):
        message = f"the mask of {image_path.name} changed; if the weights did, run {SCRIPT_PATH}"
        if "int8" in model_path.name:
            # The float layers before the first quantized one can differ between CPUs in the
            # last bit, which can change a quantized value by a whole step.
            assert errors.mean() <= INT8_MEAN_ERROR, message
        else:
            assert errors.max() <= FLOAT_MAX_ERROR, message


def test_recorded_masks_match_model_list():
    recorded_names = {path.name for path in MASK_DIRECTORY.glob("*.png")}
    expected_names = {get_strip_name(path) for path in MODEL_PATHS}
    assert recorded_names == expected_names, f"run {SCRIPT_PATH}, and delete unused masks"
