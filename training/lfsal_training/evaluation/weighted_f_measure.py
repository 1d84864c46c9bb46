"""The weighted F-measure (Margolin et al., CVPR 2014), which depends on where the errors are."""

import itertools
import math

import cv2
import numpy as np
from numpy.typing import NDArray

from lfsal.array_types import FloatArray, UInt8Array
from lfsal_training.evaluation.histogram_metrics import CountArray

_KERNEL_RADIUS = 3
_KERNEL_SIZE = 2 * _KERNEL_RADIUS + 1
_GAUSSIAN_SIGMA = 5
_WEIGHT_DECAY = math.log(0.5) / 5
"""A background error's weight rises from 1 to 2 with distance, and is 1.5 at 5 pixels."""
_WEIGHT_RADIUS = 140
"""Beyond this distance, a weight differs from 2 by less than 1e-8."""
_MAX_SQUARED_DISTANCE = 2 * _KERNEL_RADIUS**2
"""Background pixels beyond this are outside the kernel of every foreground pixel."""
_SEARCH_RADIUS = math.isqrt(_MAX_SQUARED_DISTANCE)


def _build_offset_table() -> NDArray[np.intp]:
    """Return the (x, y) offsets of each squared length, leftmost first, then topmost."""
    # No length in this range has more than eight offsets. Unused entries stay (0, 0).
    table = np.zeros((_MAX_SQUARED_DISTANCE + 1, 8, 2), np.intp)
    offsets = np.array(
        list(itertools.product(range(-_SEARCH_RADIUS, _SEARCH_RADIUS + 1), repeat=2))
    )
    squared_lengths = (offsets**2).sum(axis=1)
    for squared_length, row in enumerate(table):
        matches = offsets[squared_lengths == squared_length]
        row[: len(matches)] = matches
    return table


_OFFSETS_BY_SQUARED_DISTANCE = _build_offset_table()
_WEIGHT_REDUCTIONS_BY_SQUARED_DISTANCE = np.exp(
    np.sqrt(np.arange(_WEIGHT_RADIUS**2 + 1)) * _WEIGHT_DECAY
)
"""The amount by which a background error's weight is less than 2."""


def compute_weighted_f_measure(
    saliency: UInt8Array, foreground: NDArray[np.bool_], histogram: CountArray, values: FloatArray
) -> float:
    """Compute the weighted F-measure with beta = 1.

    Args:
        saliency: H x W map, 0-255.
        foreground: H x W binary mask.
        histogram: Their 2 x 256 joint histogram.
        values: Normalized saliency of each level.

    Returns:
        The score, 0-1. It is 0 for an empty mask.
    """
    background_counts, foreground_counts = histogram
    foreground_count = foreground_counts.sum()
    if foreground_count == 0:
        return 0.0

    # Outside these boxes, a background error is 0 or has weight 2, so the histogram suffices.
    max_zero_level = int(np.searchsorted(values, 0, side="right")) - 1
    box = _find_bounding_box(foreground, _WEIGHT_RADIUS)
    saliency, foreground = saliency[box], foreground[box]
    box = _find_bounding_box(foreground | (saliency > max_zero_level), _KERNEL_RADIUS)
    saliency, foreground = saliency[box], foreground[box]
    background = ~foreground
    distances = cv2.distanceTransform(background.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)

    is_near_error = background & (saliency > max_zero_level) & (distances < _WEIGHT_RADIUS - 0.5)
    squared_distances = _square_distances(distances[is_near_error])
    weight_reductions = _WEIGHT_REDUCTIONS_BY_SQUARED_DISTANCE.take(squared_distances)
    false_positives = 2 * background_counts @ values
    false_positives -= np.sum(values.take(saliency[is_near_error]) * weight_reductions)

    box = _find_bounding_box(foreground, _KERNEL_RADIUS)
    errors = cv2.LUT(saliency[box], (1 - values).astype(np.float32))
    false_negatives = _sum_foreground_errors(errors, foreground[box], distances[box])

    true_positives = foreground_count - false_negatives
    return float(2 * true_positives / (2 * true_positives + false_positives + false_negatives))


def _find_bounding_box(mask: NDArray[np.bool_], margin: int) -> tuple[slice, slice]:
    """Return the rows and columns that contain the true pixels of `mask`, extended by `margin`."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return (
        slice(max(top - margin, 0), top + height + margin),
        slice(max(left - margin, 0), left + width + margin),
    )


def _square_distances(distances: FloatArray) -> NDArray[np.intp]:
    """Return exact squares. The last bit of OpenCV's distances varies between calls."""
    return np.rint(distances**2).astype(np.intp)


def _sum_foreground_errors(
    errors: FloatArray, foreground: NDArray[np.bool_], distances: FloatArray
) -> float:
    """Return the sum of foreground errors, each capped at the Gaussian mean of its neighborhood."""
    _extend_into_background(errors, foreground, distances)
    kernel = cv2.getGaussianKernel(_KERNEL_SIZE, _GAUSSIAN_SIGMA)
    smoothed_errors = cv2.sepFilter2D(errors, -1, kernel, kernel, borderType=cv2.BORDER_CONSTANT)
    np.minimum(errors, smoothed_errors, out=smoothed_errors)
    smoothed_errors *= foreground
    return float(smoothed_errors.sum(dtype=np.float64))


def _extend_into_background(
    errors: FloatArray, foreground: NDArray[np.bool_], distances: FloatArray
) -> None:
    """Overwrite the error of nearby background pixels with that of the nearest foreground pixel."""
    # OpenCV's nearest-pixel labels come from an approximate distance. The exact distance leaves
    # at most eight candidates, and ties are resolved as in SciPy's `distance_transform_edt`.
    is_near = ~foreground & (distances < math.sqrt(_MAX_SQUARED_DISTANCE + 0.5))
    rows, columns = np.divmod(np.flatnonzero(is_near), foreground.shape[1])
    squared_distances = _square_distances(distances[rows, columns])

    padded_foreground = np.pad(foreground, _SEARCH_RADIUS)
    row_stride = padded_foreground.shape[1]
    flat_indices = (rows + _SEARCH_RADIUS) * row_stride + columns + _SEARCH_RADIUS
    flat_offsets = (_OFFSETS_BY_SQUARED_DISTANCE @ (1, row_stride)).take(squared_distances, axis=0)
    first_matches = padded_foreground.take(flat_indices[:, None] + flat_offsets).argmax(axis=1)
    column_offsets, row_offsets = _OFFSETS_BY_SQUARED_DISTANCE[squared_distances, first_matches].T
    errors[rows, columns] = errors[rows + row_offsets, columns + column_offsets]
