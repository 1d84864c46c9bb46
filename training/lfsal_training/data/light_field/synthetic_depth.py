"""Synthetic depth maps, for rendering focal stacks from datasets without depth."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from lfsal.array_types import FloatArray, UInt8Array
from lfsal_training.data.light_field.depth_io import normalize_depth

_DISTRACTOR_PROBABILITY = 0.75
_MASK_COPY_PROBABILITY = 0.4
"""Probability that a distractor is a transformed copy of the mask and not a color region."""


def synthesize_depth(image: UInt8Array, mask: UInt8Array, rng: Generator) -> UInt8Array:
    """Synthesize a depth map that is consistent with a mask but limits label leakage.

    The ground plane slopes through the foreground's depth, and the foreground's boundary is
    perturbed. Up to three distractors with object-like boundaries are added: one at the
    foreground's depth, one nearer, and one at a random offset in either direction.

    Args:
        image: S x S x 3 image.
        mask: S x S mask, 0-255.
        rng: Random generator.

    Returns:
        An S x S depth map, min-max normalized so that 255 is nearest.
    """
    size = len(mask)
    foreground_depth = rng.uniform(0.3, 0.9)
    ground_depth = rng.uniform(0.15, 0.45)
    ground_slope = rng.uniform(0.2, 0.9)
    depth = ground_depth + ground_slope * _sample_ground_plane(size, rng)
    depth += 0.08 * _sample_smooth_noise(size, 4, rng)

    regions = [(foreground_depth, _perturb_mask_boundary(mask, rng))]
    distractor_offsets = (0, rng.uniform(0.1, 0.4), rng.uniform(-0.4, 0.3))
    for offset in distractor_offsets:
        if rng.random() < _DISTRACTOR_PROBABILITY:
            distractor_mask = _sample_distractor_mask(image, mask, rng) & (mask < 128)
            regions.append((foreground_depth + offset, distractor_mask))

    for region_depth, region_mask in regions:
        region_slope = rng.uniform(0, 0.25)
        region_plane = region_depth + region_slope * _sample_ground_plane(size, rng)
        depth = np.where(region_mask, region_plane, depth)
    return normalize_depth(depth)


def _sample_ground_plane(size: int, rng: Generator) -> FloatArray:
    """Sample a unit-slope plane that is 0 at the center and usually nearest at the bottom."""
    angle = rng.normal(0, 0.9)
    x = np.linspace(-0.5, 0.5, size, dtype=np.float32)
    y = x[:, None]
    return np.float32(np.cos(angle)) * y + np.float32(np.sin(angle)) * x


def _sample_smooth_noise(size: int, grid_size: int, rng: Generator) -> FloatArray:
    """Upsample `grid_size` x `grid_size` standard normal noise to `size` x `size`."""
    grid = rng.standard_normal((grid_size, grid_size), np.float32)
    return cv2.resize(grid, (size, size), interpolation=cv2.INTER_CUBIC)


def _perturb_mask_boundary(mask: UInt8Array, rng: Generator) -> NDArray[np.bool_]:
    """Displace the boundary of `mask` inward and outward by a few percent of the image size."""
    size = len(mask)
    blurred_mask = cv2.GaussianBlur(mask, (0, 0), size * rng.uniform(0.008, 0.03))
    thresholds = (128 + 60 * _sample_smooth_noise(size, 8, rng)).clip(10, 245)
    return blurred_mask > thresholds


def _sample_distractor_mask(
    image: UInt8Array, mask: UInt8Array, rng: Generator
) -> NDArray[np.bool_]:
    if rng.random() < _MASK_COPY_PROBABILITY:
        return _sample_mask_copy(mask, rng)
    return _sample_color_region(image, rng)


def _sample_mask_copy(mask: UInt8Array, rng: Generator) -> NDArray[np.bool_]:
    """Randomly rotate, shrink and translate `mask`."""
    size = len(mask)
    angle = rng.uniform(0, 360)
    scale = rng.uniform(0.5, 1)
    matrix = cv2.getRotationMatrix2D((size / 2, size / 2), angle, scale)
    matrix[:, 2] += rng.uniform(-0.45, 0.45, 2) * size
    return cv2.warpAffine(mask, matrix, (size, size)) > 127


def _sample_color_region(image: UInt8Array, rng: Generator) -> NDArray[np.bool_]:
    """Select pixels similar in color to a random one, so that the boundary follows image edges."""
    size = len(image)
    blurred_image = cv2.GaussianBlur(image, (0, 0), size / 60)
    row, column = rng.integers(size, size=2)
    color = blurred_image[row, column].astype(float)
    tolerance = rng.uniform(20, 45)
    is_similar = cv2.inRange(blurred_image, color - tolerance, color + tolerance) > 0
    return is_similar & (_sample_smooth_noise(size, 3, rng) > -0.3)
