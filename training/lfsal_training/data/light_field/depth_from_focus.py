"""Estimation of an all-in-focus image and a depth map from a focal stack's local sharpness."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lfsal.array_types import UInt8Array
from lfsal_training.data.light_field.depth_io import normalize_depth

_SHARPNESS_EPSILON = 1e-3
"""Gives all slices equal weight in textureless regions, and avoids division by zero."""
_SHARPNESS_EXPONENT = 8
"""Higher values concentrate the weight on the sharpest slice."""


def compute_focus_weights(stack: UInt8Array) -> NDArray[np.float32]:
    """Return N x H x W x 1 weights that sum to 1, by the local energy of each slice's Laplacian."""
    sigma = max(stack.shape[1:3]) / 100 + 1
    energies = []
    for focal_slice in stack:
        gray = cv2.cvtColor(focal_slice, cv2.COLOR_RGB2GRAY)
        squared_laplacian = cv2.Laplacian(gray, cv2.CV_32F) ** 2
        energies.append(cv2.GaussianBlur(squared_laplacian, (0, 0), sigma))
    sharpness = np.stack(energies) + _SHARPNESS_EPSILON
    weights = (sharpness / sharpness.max(axis=0)) ** _SHARPNESS_EXPONENT
    return (weights / weights.sum(axis=0))[..., None]


def compute_all_in_focus(stack: UInt8Array) -> UInt8Array:
    """Blend the slices of an N x H x W x 3 stack that are sharpest at each pixel."""
    weighted_mean = (compute_focus_weights(stack) * stack).sum(axis=0)
    return (weighted_mean + 0.5).astype(np.uint8)


def blend_slices(slices: Sequence[Image.Image], weights: NDArray[np.float32]) -> Image.Image:
    """Compute an all-in-focus image at the slices' resolution from lower-resolution weights.

    Args:
        slices: N RGB images of equal size. Only one at a time is converted to floating point.
        weights: The result of `compute_focus_weights` for resized copies of `slices`.

    Returns:
        The weighted mean of the slices.
    """
    width, height = slices[0].size
    weighted_sum = np.full((height, width, 3), 0.5, np.float32)  # The offset rounds to nearest.
    for focal_slice, slice_weights in zip(slices, weights, strict=True):
        resized_weights = cv2.resize(slice_weights, (width, height))
        weighted_sum += resized_weights[..., None] * np.asarray(focal_slice)
    return Image.fromarray(weighted_sum.astype(np.uint8))


def compute_depth_from_focus(stack: UInt8Array) -> UInt8Array:
    """Estimate relative depth from the index of the sharpest slice at each pixel.

    Args:
        stack: N x H x W x 3 focal stack, nearest focus first.

    Returns:
        An H x W x 1 depth map, min-max normalized so that 255 is nearest.
    """
    slice_depths = np.linspace(255, 0, len(stack))
    depth = np.tensordot(slice_depths, compute_focus_weights(stack), axes=1).astype(np.uint8)
    kernel_size = max(depth.shape) // 64 * 2 + 3
    return normalize_depth(cv2.medianBlur(depth, kernel_size))[..., None]
