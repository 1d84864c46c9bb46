"""Saliency metrics that depend only on the joint histogram of a saliency map and its mask.

A joint histogram is a 2 x 256 array of pixel counts. Row 0 is the mask's background, row 1 is its
foreground, and the column is the map's 8-bit level. `values` gives the normalized saliency, 0-1, of
each level. After one pass over the pixels, every metric here costs a few hundred operations.
"""

import itertools
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lfsal.array_types import FloatArray, UInt8Array

LEVEL_COUNT = 256
BETA_SQUARED = 0.3
"""The F-measure's weight of recall relative to precision (Achanta et al., CVPR 2009)."""
EPSILON = float(np.finfo(np.float64).eps)

CountArray = NDArray[np.int64]


class ConfusionCounts(NamedTuple):
    """Pixel counts of a binarized map against its mask, with one element per threshold."""

    true_positives: CountArray
    false_positives: CountArray
    false_negatives: CountArray
    true_negatives: CountArray


def compute_quadrant_histograms(saliency: UInt8Array, foreground: NDArray[np.bool_]) -> CountArray:
    """Return the 4 x 2 x 256 joint histograms of the quadrants around the foreground's centroid."""
    moments = cv2.moments(foreground.view(np.uint8))
    area = max(moments["m00"], 1)
    # The centroid's own row and column belong to the top left quadrant.
    split_row = round(moments["m01"] / area) + 1
    split_column = round(moments["m10"] / area) + 1

    quadrants = itertools.product(
        (slice(split_row), slice(split_row, None)), (slice(split_column), slice(split_column, None))
    )
    return np.array(
        [
            _compute_joint_histogram(saliency[quadrant], foreground[quadrant])
            for quadrant in quadrants
        ]
    )


def _compute_joint_histogram(saliency: UInt8Array, foreground: NDArray[np.bool_]) -> CountArray:
    """Count with Pillow: `np.bincount` is slower, and OpenCV's float32 counts are inexact."""
    if saliency.size == 0:
        return np.zeros((2, LEVEL_COUNT), np.int64)
    image = Image.fromarray(saliency)
    foreground_counts = np.array(image.histogram(Image.fromarray(foreground.view(np.uint8))))
    return np.stack([image.histogram() - foreground_counts, foreground_counts])


def compute_normalized_values(histogram: CountArray) -> FloatArray:
    """Return the min-max normalized value of each level. A constant map is only divided by 255."""
    values = np.arange(LEVEL_COUNT) / 255
    present_values = values[histogram.any(axis=0)]
    minimum = present_values[0]
    maximum = present_values[-1]
    if minimum == maximum:
        return values
    return np.clip((values - minimum) / (maximum - minimum), 0, 1)


def compute_mae(histogram: CountArray, values: FloatArray) -> float:
    """Compute the mean absolute error from the joint histogram and the normalized `values`."""
    background, foreground = histogram
    return float((background @ values + foreground @ (1 - values)) / histogram.sum())


def compute_iou(histogram: CountArray) -> float:
    """Compute the IoU at a probability of 0.5. It is 1 if both the map and the mask are empty."""
    false_positives, true_positives = histogram[:, LEVEL_COUNT // 2 :].sum(axis=1)
    union = histogram[1].sum() + false_positives
    return float(true_positives / union) if union else 1.0


def compute_structure_measure(quadrant_histograms: CountArray, values: FloatArray) -> float:
    """Compute the S-measure (Fan et al., ICCV 2017) with alpha = 0.5.

    Args:
        quadrant_histograms: 4 x 2 x 256 counts from `compute_quadrant_histograms`.
        values: Normalized saliency of each level.

    Returns:
        The score, 0-1. For an empty or a full mask it is 1 minus the mean absolute error.
    """
    histogram = quadrant_histograms.sum(axis=0)
    background, foreground = histogram
    if not background.any() or not foreground.any():
        return 1 - compute_mae(histogram, values)

    # Both terms are sums over regions, weighted by pixel count. A quadrant has no pixels when
    # the centroid is in the last row or column.
    object_sum = foreground.sum() * _compute_object_similarity(foreground, values)
    object_sum += background.sum() * _compute_object_similarity(background, 1 - values)
    region_sum = sum(
        quadrant.sum() * _compute_ssim(quadrant, values)
        for quadrant in quadrant_histograms
        if quadrant.any()
    )
    return max(0.0, float((object_sum + region_sum) / (2 * histogram.sum())))


def compute_confusion_counts(histogram: CountArray, values: FloatArray) -> ConfusionCounts:
    """Binarize a map at the 256 fixed thresholds and at the adaptive threshold.

    Args:
        histogram: 2 x 256 joint histogram.
        values: Normalized saliency of each level.

    Returns:
        Counts for 257 thresholds: 0 to 255 on the normalized map truncated to 8 bits, then the
        adaptive threshold, which is twice the mean saliency and at most 1.
    """
    mean_saliency, _ = _compute_mean_and_variance(histogram.sum(axis=0), values)
    fixed_levels = np.searchsorted(np.floor(values * 255), np.arange(LEVEL_COUNT))
    # A value that equals the threshold is positive, whatever the rounding error of the mean.
    adaptive_level = np.searchsorted(values, min(2 * mean_saliency, 1) - 1e-12)
    first_positive_levels = np.append(fixed_levels, adaptive_level)

    counts_below_level = np.cumulative_sum(histogram, axis=1, include_initial=True)
    true_negatives, false_negatives = counts_below_level[:, first_positive_levels]
    background_count, foreground_count = histogram.sum(axis=1)
    return ConfusionCounts(
        true_positives=foreground_count - false_negatives,
        false_positives=background_count - true_negatives,
        false_negatives=false_negatives,
        true_negatives=true_negatives,
    )


def compute_precision_recall(counts: ConfusionCounts) -> tuple[FloatArray, FloatArray]:
    """Compute precision and recall at each threshold. Each is 0 where its denominator is 0."""
    positive_count = counts.true_positives + counts.false_positives
    foreground_count = counts.true_positives + counts.false_negatives
    precision = counts.true_positives / np.maximum(positive_count, 1)
    recall = counts.true_positives / np.maximum(foreground_count, 1)
    return precision, recall


def compute_f_measure(precision: FloatArray, recall: FloatArray) -> FloatArray:
    """Compute the F-measure at each threshold, with beta squared = 0.3."""
    denominator = np.maximum(BETA_SQUARED * precision + recall, EPSILON)
    return (1 + BETA_SQUARED) * precision * recall / denominator


def compute_e_measure(counts: ConfusionCounts) -> FloatArray:
    """Compute the enhanced-alignment measure (Fan et al., IJCAI 2018).

    Args:
        counts: Confusion counts at each threshold.

    Returns:
        The score at each threshold. Published scores divide by N - 1 for N pixels, and so does
        this one: a perfect map scores slightly above 1.
    """
    # The alignment of a pixel depends only on which of the four classes it is in.
    class_counts = np.stack(counts)
    is_positive = np.array([[1], [1], [0], [0]])
    is_foreground = np.array([[1], [0], [1], [0]])
    pixel_count = int(class_counts[:, 0].sum())
    foreground_count = counts.true_positives[0] + counts.false_negatives[0]

    if foreground_count in (0, pixel_count):
        enhanced_alignment = is_positive == is_foreground
    else:
        centered_map = is_positive - (counts.true_positives + counts.false_positives) / pixel_count
        centered_mask = is_foreground - foreground_count / pixel_count
        energy = centered_map**2 + centered_mask**2 + EPSILON
        alignment = 2 * centered_map * centered_mask / energy
        enhanced_alignment = (1 + alignment) ** 2 / 4
    return (class_counts * enhanced_alignment).sum(axis=0) / max(pixel_count - 1, 1)


def _compute_mean_and_variance(counts: CountArray, values: FloatArray) -> tuple[float, float]:
    """Return the mean and the sample variance, which is exactly 0 for a constant region."""
    pixel_count = int(counts.sum())
    mean = (counts / pixel_count) @ values
    variance = counts @ (values - mean) ** 2 / max(pixel_count - 1, 1)
    return float(mean), float(variance)


def _compute_object_similarity(counts: CountArray, values: FloatArray) -> float:
    """Return a score of how uniformly close to 1 the values of a region are."""
    mean, variance = _compute_mean_and_variance(counts, values)
    return 2 * mean / (mean**2 + 1 + variance**0.5)


def _compute_ssim(histogram: CountArray, values: FloatArray) -> float:
    """Return the structural similarity of map and mask, with the region as a single window."""
    map_mean, map_variance = _compute_mean_and_variance(histogram.sum(axis=0), values)
    mask_mean, mask_variance = _compute_mean_and_variance(histogram.sum(axis=1), np.arange(2))
    if map_variance == 0 and mask_variance == 0:
        return 1.0

    mask_deviations = np.arange(2) - mask_mean
    covariance = mask_deviations @ histogram @ (values - map_mean) / (histogram.sum() - 1)
    denominator = (map_mean**2 + mask_mean**2) * (map_variance + mask_variance)
    return float(4 * map_mean * mask_mean * covariance / (denominator + EPSILON))
