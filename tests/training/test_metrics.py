"""The saliency metrics, against recorded reference values."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
from PIL import Image

from lfsal_training.evaluation.metrics import SaliencyMetrics, compute_s_measure

# Recorded from PySODMetrics 1.6.2 on the output of `create_cases`.
REFERENCE_PATH = Path(__file__).with_name("metrics_reference.json")
# Weighted F uses float32 distances. The other metrics agree to the 12 recorded decimals.
WEIGHTED_F_TOLERANCE = 1e-7
TOLERANCE = 1e-11


def create_noise(shape, seed):
    # Unlike `default_rng`, `RandomState` generates the same values in every NumPy release.
    return np.random.RandomState(seed).randint(0, 256, shape).astype(np.uint8)


def create_ellipse(shape, center, radii):
    rows, columns = np.indices(shape)
    squared_radius = ((rows - center[0]) / radii[0]) ** 2 + ((columns - center[1]) / radii[1]) ** 2
    return 255 * (squared_radius <= 1).astype(np.uint8)


def create_prediction(mask, seed):
    return np.roll(mask, (2, 3), axis=(0, 1)) // 2 + create_noise(mask.shape, seed) // 2


def create_cases():
    shape = (48, 64)
    ellipse = create_ellipse(shape, (20, 37), (11, 17))
    empty = np.zeros(shape, np.uint8)
    masks = {
        "wide_image": ellipse,
        "tall_image": create_ellipse((91, 23), (60, 9), (20, 6)),
        "duts_size": create_ellipse((300, 400), (170, 120), (80, 45)),
        "empty_mask": empty,
        "full_mask": 255 - empty,
        "one_pixel_mask": create_ellipse(shape, (30, 10), (0.5, 0.5)),
        "one_pixel_mask_at_origin": create_ellipse(shape, (0, 0), (0.5, 0.5)),
        "one_pixel_background": 255 - create_ellipse(shape, (30, 10), (0.5, 0.5)),
        "mask_at_top_left": create_ellipse(shape, (0, 0), (15, 22)),
        "mask_at_bottom_right": create_ellipse(shape, (47, 63), (15, 22)),
        "mask_on_every_border": 255 - ellipse,
        "two_objects": ellipse | create_ellipse(shape, (38, 12), (6, 7)),
        "gray_mask": create_noise(shape, 100),
        "scattered_mask": 255 * (create_noise(shape, 101) < 10).astype(np.uint8),
    }
    cases = {
        name: (create_prediction(mask, seed), mask)
        for seed, (name, mask) in enumerate(masks.items())
    }
    return cases | {
        "perfect_map": (ellipse, ellipse),
        "inverted_map": (255 - ellipse, ellipse),
        "noise_map": (create_noise(shape, 102), ellipse),
        "low_contrast_map": (create_prediction(ellipse, 103) // 8 + 90, ellipse),
        "black_map": (empty, ellipse),
        "gray_map": (empty + 100, ellipse),
        "white_map": (empty + 255, ellipse),
        "black_map_and_empty_mask": (empty, empty),
        "white_map_and_full_mask": (empty + 255, empty + 255),
        "mask_of_128": (ellipse, empty + 128),
        "mask_of_129": (ellipse, empty + 129),
    }


CASES = create_cases()


@pytest.fixture(scope="module")
def reference():
    return json.loads(REFERENCE_PATH.read_text())


def accumulate_metrics(*pairs):
    metrics = SaliencyMetrics()
    for saliency, mask in pairs:
        metrics.update(saliency, mask)
    return metrics


def assert_scores_match(actual, expected):
    for name, value in expected.items():
        tolerance = WEIGHTED_F_TOLERANCE if name == "weighted_f" else TOLERANCE
        assert actual[name] == pytest.approx(value, abs=tolerance), name


@pytest.mark.parametrize("case", CASES)
def test_metrics_match_reference_for_one_image(case, reference):
    assert_scores_match(accumulate_metrics(CASES[case]).compute(), reference[case])
    expected = reference[case]["s_measure"]
    assert compute_s_measure(*CASES[case]) == pytest.approx(expected, abs=TOLERANCE)


def test_metrics_match_reference_for_dataset(reference):
    scores = accumulate_metrics(*CASES.values()).compute()
    assert list(scores) == [*reference["dataset"], "iou", "low_iou_fraction"]
    assert_scores_match(scores, reference["dataset"])


def test_per_image_scores_follow_update_order(reference):
    scores = accumulate_metrics(*CASES.values()).get_per_image_scores()
    expected = {name: [reference[case][name] for case in CASES] for name in reference["noise_map"]}
    assert list(scores) == [*expected, "iou"]
    assert_scores_match(scores, expected)


def test_iou_thresholds_the_map_without_normalization():
    mask = np.array([[255] * 5 + [0] * 5], np.uint8)
    empty = np.zeros_like(mask)
    one_missed_pixel = np.array([[128] * 4 + [127] * 6], np.uint8)
    pairs = [(one_missed_pixel, mask), (empty + 255, mask), (mask // 2, mask), (empty, empty)]
    metrics = accumulate_metrics(*pairs)
    assert metrics.get_per_image_scores()["iou"] == [0.8, 0.5, 0, 1]
    assert metrics.compute()["iou"] == pytest.approx(2.3 / 4)
    assert metrics.compute()["low_iou_fraction"] == 0.5


def test_metrics_resize_map_to_mask():
    saliency, mask = CASES["wide_image"]
    small = Image.fromarray(saliency).resize((20, 20))
    resized = np.asarray(small.resize((64, 48), Image.Resampling.BILINEAR))
    expected = accumulate_metrics((resized, mask)).compute()
    assert accumulate_metrics((np.asarray(small), mask)).compute() == expected
    assert compute_s_measure(np.asarray(small), mask) == expected["s_measure"]


def test_metrics_accept_non_contiguous_arrays():
    saliency, mask = CASES["two_objects"]
    scores = accumulate_metrics((np.asfortranarray(saliency), np.asfortranarray(mask))).compute()
    assert_scores_match(scores, accumulate_metrics((saliency, mask)).compute())


@pytest.mark.parametrize("pixel", [(7, 3), (3, 9), (7, 9)])
def test_s_measure_ignores_empty_quadrants(pixel):
    # PySODMetrics returns NaN when the centroid is in the last row or column.
    mask = create_ellipse((8, 10), pixel, (0.5, 0.5))
    assert compute_s_measure(mask, mask) == pytest.approx(1)


def test_adaptive_threshold_includes_equal_values():
    # The mean is 80, so the threshold is exactly 160.
    saliency = np.array([[0, 0, 65], [0, 160, 255]], np.uint8)
    mask = np.array([[0, 0, 0], [0, 255, 255]], np.uint8)
    assert accumulate_metrics((saliency, mask)).compute()["adaptive_f"] == pytest.approx(1)


@pytest.mark.parametrize(
    "invalid", [np.zeros((4, 4)), np.zeros((4, 4, 1), np.uint8), np.zeros((0, 4), np.uint8)]
)
def test_update_rejects_invalid_arrays(invalid):
    valid = np.zeros((4, 4), np.uint8)
    with pytest.raises(ValueError, match="saliency must be a non-empty H x W uint8 array"):
        SaliencyMetrics().update(invalid, valid)
    with pytest.raises(ValueError, match="mask must be a non-empty H x W uint8 array"):
        SaliencyMetrics().update(valid, invalid)


def test_compute_requires_an_image():
    with pytest.raises(ValueError, match="no images"):
        SaliencyMetrics().compute()


def compute_reference_weighted_f(saliency, mask):
    """Follow Margolin et al. over the whole image, in float64."""
    foreground = mask > 128
    errors = np.abs((saliency - saliency.min()) / np.ptp(saliency) - foreground)
    distances, nearest = scipy.ndimage.distance_transform_edt(~foreground, return_indices=True)
    smoothed = scipy.ndimage.gaussian_filter(errors[tuple(nearest)], 5, radius=3, mode="constant")
    false_negatives = np.minimum(errors, smoothed)[foreground].sum()
    false_positives = (errors * (2 - 0.5 ** (distances / 5)))[~foreground].sum()
    true_positives = foreground.sum() - false_negatives
    return 2 * true_positives / (2 * true_positives + false_positives + false_negatives)


@pytest.mark.parametrize("seed", range(12))
def test_weighted_f_is_unchanged_by_cropping_to_the_errors(seed):
    rng = np.random.default_rng(seed)
    shape = (330, 500)
    mask, *blobs = (
        create_ellipse(shape, rng.uniform(0, 1, 2) * shape, rng.uniform(2, 60, 2)) for _ in range(3)
    )
    support = np.roll(mask, (4, -6), axis=(0, 1)) | blobs[0] | blobs[1]
    saliency = (create_noise(shape, seed) // 2 & support) + np.uint8(seed % 2 * 20)
    actual = accumulate_metrics((saliency, mask)).compute()["weighted_f"]
    expected = compute_reference_weighted_f(saliency, mask)
    assert actual == pytest.approx(expected, abs=WEIGHTED_F_TOLERANCE)
