"""Calibration data and activation ranges for int8."""

import numpy as np
import pytest
import torch

from lfsal.image.decoding import DecodedImage
from lfsal_export.quantization.activation_ranges import (
    compute_activation_ranges,
    select_error_exponent,
    select_quantized_op_range,
)
from lfsal_export.quantization.calibration_data import (
    CALIBRATION_SAMPLE_COUNT,
    create_calibration_samples,
    split_calibration_images,
)
from lfsal_export.sample_images import (
    PARITY_IMAGE_PATHS,
    SAMPLE_IMAGE_DIRECTORY,
    list_calibration_images,
)


def test_default_calibration_and_parity_images_are_disjoint():
    calibration_paths = split_calibration_images(None).calibration_paths
    assert calibration_paths
    calibration_contents = {path.read_bytes() for path in calibration_paths}
    assert calibration_contents.isdisjoint(path.read_bytes() for path in PARITY_IMAGE_PATHS)


def test_every_sample_image_is_credited():
    credits_text = (SAMPLE_IMAGE_DIRECTORY / "CREDITS.md").read_text()
    for path in SAMPLE_IMAGE_DIRECTORY.glob("*/*"):
        assert f"{path.parent.name}/{path.name}" in credits_text


def test_split_holds_out_a_third_of_images_and_excludes_masks(data):
    calibration_paths, held_out_paths = split_calibration_images(data)
    assert (len(calibration_paths), len(held_out_paths)) == (7, 3)
    assert set(calibration_paths).isdisjoint(held_out_paths)
    assert {path.parent.name for path in calibration_paths + held_out_paths} == {"images"}


@pytest.mark.parametrize("image_count", [1, 5, 13])
def test_calibration_samples_are_deterministic_and_include_each_image(image_count):
    image_paths = list_calibration_images()[:image_count]
    samples = create_calibration_samples(image_paths, 32)

    assert np.shape(samples) == (CALIBRATION_SAMPLE_COUNT, 32, 32, 3)
    np.testing.assert_array_equal(samples, create_calibration_samples(image_paths, 32))
    for path in image_paths:
        expected = DecodedImage(path, 32).to_model_input(32)
        assert any(np.array_equal(sample, expected) for sample in samples)


def test_calibration_clips_outliers_and_hardswish_inputs():
    rng = np.random.default_rng(0)

    def compute_activations(pixels):
        values = rng.uniform(-8, 10, 50_000).astype(np.float32)
        return {
            "uniform": values,
            "hardswish_input": values,
            "with_outlier": np.append(values, np.float32(60)),
            "integer": values.astype(np.int32),
        }

    ranges = compute_activation_ranges(compute_activations, range(64), ["hardswish_input"], 1.5)

    assert ranges["uniform"] == pytest.approx((-8, 10), abs=0.1)
    assert ranges["hardswish_input"] == pytest.approx((-3, 10), abs=0.1)
    assert ranges["with_outlier"].maximum < 30
    assert "integer" not in ranges


def test_calibration_clips_less_for_dense_than_for_depthwise_models():
    activations = {"x": np.random.default_rng(0).lognormal(size=50_000).astype(np.float32)}

    def compute_range_maximum(model):
        exponent = select_error_exponent(model)
        ranges = compute_activation_ranges(lambda pixels: activations, range(16), [], exponent)
        return ranges["x"].maximum

    dense_maximum = compute_range_maximum(torch.nn.Conv2d(4, 4, 3))
    depthwise_maximum = compute_range_maximum(torch.nn.Conv2d(4, 4, 3, groups=4))
    assert dense_maximum > 1.1 * depthwise_maximum


def test_quantized_op_range_excludes_small_leading_convolutions_and_last_convolution():
    weight_counts = [0, 432, 144, 0, 1024, 576, 0, 12, 0]
    assert select_quantized_op_range(weight_counts, min_weight_count=1000) == range(4, 7)
