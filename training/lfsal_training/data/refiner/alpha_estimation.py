"""Estimation of alpha from a binary mask, wherever the background is smooth enough to subtract.

Lengths are in pixels and colors in 8-bit levels. The estimates are model-labelled.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from lfsal.array_types import FloatArray, UInt8Array

_FILL_STRIDE = 4


class AlphaEstimate(NamedTuple):
    """H x W values in [0, 1].

    Attributes:
        alpha: The opacity. Where `confidence` is 0, it is the mask with an antialiased edge.
        confidence: The contrast between subject and background, relative to the background's noise.
    """

    alpha: FloatArray
    confidence: FloatArray


def estimate_alpha(pixels: UInt8Array, mask: NDArray[np.bool_]) -> AlphaEstimate:
    """Recover hair and fur around an H x W `mask` from the H x W x 3 `pixels`."""
    distance = _compute_distance(mask) - _compute_distance(~mask)
    solid_alpha = _ramp(blur_array(distance.clip(-4, 4), 0.8), -0.2, 1.4)
    color_alpha, confidence = _unmix_colors(pixels.astype(np.float32), distance)
    strands = _keep_strands(color_alpha, confidence, distance)
    fine_alpha = np.where(mask, _keep_gaps(color_alpha, strands * confidence, distance), strands)
    return AlphaEstimate(solid_alpha + confidence * (fine_alpha - solid_alpha), confidence)


def blur_array(values: FloatArray, sigma: float) -> FloatArray:
    """Apply a Gaussian blur, at a reduced resolution if `sigma` is large."""
    factor = max(1, int(sigma / 2))
    small = cv2.resize(values, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(small, (0, 0), sigma / factor), values.shape[1::-1])


def _unmix_colors(image: FloatArray, distance: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each color's position from the local background to the subject, and its confidence."""
    exterior = _ramp(-distance, 10, 30)
    background = _fill(image, exterior, 10)
    squared_residual = np.minimum(_dot(image - background, image - background), 60**2)
    noise_weights = exterior * _ramp(distance, -70, -50)
    noise = np.sqrt(_fill(squared_residual[..., None], noise_weights, 18)[..., 0].clip(0))

    def project(foreground: FloatArray, background: FloatArray) -> tuple[FloatArray, FloatArray]:
        difference, offset = foreground - background, image - background
        contrast = np.sqrt(_dot(difference, difference))
        position = _dot(offset, difference) / (contrast**2 + 100)
        # Inside the mask, any color other than the background's belongs to the subject.
        magnitude = np.sqrt(_dot(offset, offset)) / (contrast + 10)
        position = np.where(distance > 0, np.maximum(position, magnitude), position)
        floor = (1.5 * noise + 3) / (contrast + 10)
        return ((position - floor) / np.maximum(0.85 - floor, 0.2)).clip(0, 1), contrast

    alpha, _ = project(_fill(image, _ramp(distance, 2, 6), 6), background)
    # The first estimate tells which pixels close to the edge are unmixed.
    foreground_weights = _ramp(distance, 1, 5) * (np.square(np.square(alpha)) + 0.01)
    background_weights = _ramp(-distance, 1, 4) * np.square(1 - alpha) ** 3 + 1e-3 * exterior
    alpha, contrast = project(
        _fill(image, foreground_weights, 6), _fill(image, background_weights, 6)
    )
    return alpha, blur_array(_ramp(contrast / (noise + 5), 3, 6), 3)


def _keep_strands(alpha: FloatArray, confidence: FloatArray, distance: FloatArray) -> FloatArray:
    """Keep thin structures that touch the mask. A wide region is a shadow or another object."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
    wide_regions = cv2.morphologyEx(alpha, cv2.MORPH_OPEN, disc) * _ramp(-distance, 2, 4)
    strands = (alpha - wide_regions).clip(0, 1) * _ramp(distance, -48, -32)
    mask = distance > 0
    is_visible = mask | (blur_array(strands * confidence, 1) > 0.06)
    component_count, labels = cv2.connectedComponents(is_visible.astype(np.uint8))
    touches_mask = np.bincount(labels[mask], minlength=component_count) > 0
    return strands * touches_mask[labels]


def _keep_gaps(alpha: FloatArray, strands: FloatArray, distance: FloatArray) -> FloatArray:
    """Make the mask's interior opaque, except near stray `strands`, where hair has gaps."""
    depth = 3 + 37 * _ramp(blur_array(strands * (distance < -3), 10), 0.002, 0.016)
    return np.maximum(alpha, _ramp(distance - depth, -0.3 * depth, 2))


def _fill(values: FloatArray, weights: FloatArray, sigma: float) -> FloatArray:
    """Return the weighted local mean of H x W x C `values`, widening it where weights are 0."""

    def reduce(array: FloatArray) -> FloatArray:
        scale = 1 / _FILL_STRIDE
        return cv2.resize(array, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)

    sums = np.dstack([reduce(values * weights[..., None]), reduce(weights)])
    total = 1e-9 * sums.mean((0, 1))
    for level in range(4):
        window = (int(sigma / 2 * 3**level) | 1,) * 2
        total = total + 0.03**level * cv2.blur(cv2.blur(sums, window), window)
    means = total[..., :-1] / (total[..., -1:] + 1e-20)
    return cv2.resize(means, values.shape[1::-1]).reshape(values.shape)


def _compute_distance(mask: NDArray[np.bool_]) -> FloatArray:
    return cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 3)


def _ramp(x: FloatArray, start: FloatArray | float, stop: float) -> FloatArray:
    return ((x - start) / (stop - start)).clip(0, 1)


def _dot(first: FloatArray, second: FloatArray) -> FloatArray:
    return np.einsum("hwc,hwc->hw", first, second)
