"""Layered depth-of-field rendering of a focal stack from an image and its depth map."""

import functools
from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from lfsal.array_types import FloatArray, UInt8Array
from lfsal_training.config.data import RenderConfig
from lfsal_training.constants import SLICE_COUNT

_IN_FOCUS_DISTANCE = 0.5 / SLICE_COUNT
"""Half the depth of field, as a fraction of the depth range."""
_MAX_SHARP_RADIUS = 0.55
"""Blur radii below this, in pixels, are rounded to 0."""
_BASE_RADIUS = 0.7
_RADIUS_RATIO = 1.5
_MIN_DOWNSAMPLED_RADIUS = 3
"""Blurs of at least this radius, in pixels, are computed at half resolution."""


def render_stack(
    image: UInt8Array, depth: UInt8Array, config: RenderConfig, rng: Generator
) -> UInt8Array:
    """Render a focal stack.

    The image is divided into depth layers. For each slice, every layer is blurred in linear RGB
    with a disk whose radius grows with its distance from the focal plane, and the layers are
    composited from far to near. Sensor noise is added last.

    Args:
        image: H x W x 3 all-in-focus image.
        depth: H x W depth map, in which 255 is nearest.
        config: The layer count, and the ranges that blur and noise are sampled from.
        rng: Random generator for the blur strength, the focal plane jitter and the noise.

    Returns:
        The 12 x H x W x 3 focal stack, nearest focus first.
    """
    max_blur_radius = rng.uniform(*config.blur) * max(depth.shape)
    focal_jitter = rng.uniform(-0.5, 0.5, SLICE_COUNT) / SLICE_COUNT
    focal_depths = np.linspace(1, 0, SLICE_COUNT) + focal_jitter

    linear_rgb = np.square(image, dtype=np.float32)  # A gamma of 2 approximates sRGB.
    layer_indices = np.rint(depth * np.float32((config.layers - 1) / 255))
    stack = np.zeros((SLICE_COUNT, *image.shape), np.float32)
    for layer_index in range(config.layers):  # From far to near.
        layer_mask = layer_indices == layer_index
        if not layer_mask.any():
            continue
        layer_depth = depth[layer_mask].mean() / 255
        defocus_distances = np.abs(focal_depths - layer_depth) - _IN_FOCUS_DISTANCE
        radii = [_quantize_radius(max_blur_radius * distance) for distance in defocus_distances]

        rows, columns = _compute_bounding_box(layer_mask, margin=int(max(radii)) + 2)
        _composite_layer(
            stack[:, rows, columns],
            linear_rgb[rows, columns],
            layer_mask=layer_mask[rows, columns],
            unoccluded_mask=layer_indices[rows, columns] <= layer_index,
            radii=radii,
        )

    np.abs(stack, out=stack)  # Rounding errors can make values slightly negative.
    np.sqrt(stack, out=stack)
    _add_noise_in_place(stack, config.noise, rng)
    return _convert_to_uint8(stack)


def _composite_layer(
    stack: FloatArray,
    linear_rgb: FloatArray,
    layer_mask: NDArray[np.bool_],
    unoccluded_mask: NDArray[np.bool_],
    radii: Sequence[float],
) -> None:
    """Blur one depth layer and alpha-composite it over every slice, in place.

    The blurred layer is divided by the blurred `unoccluded_mask`. This normalized convolution
    extrapolates the layer behind its occluders, so a sharp foreground does not bleed into a
    blurred background, while a blurred foreground does spread over a sharp background.

    Args:
        stack: N x H x W x 3 linear RGB slices that contain all farther layers.
        linear_rgb: H x W x 3 all-in-focus image.
        layer_mask: H x W mask of the layer's pixels.
        unoccluded_mask: H x W mask of the pixels that are not in a nearer layer.
        radii: The layer's blur radius in each slice, in pixels.
    """
    slice_indices_by_radius = defaultdict(list)
    for slice_index, radius in enumerate(radii):
        slice_indices_by_radius[radius].append(slice_index)

    layer_rgb = cv2.copyTo(linear_rgb, layer_mask.view(np.uint8))
    premultiplied_rgba = cv2.merge([layer_rgb, layer_mask.astype(np.float32)])
    visibility = unoccluded_mask.astype(np.float32)
    # `cv2.merge` replicates channels because NumPy broadcasts slowly along a short last axis.
    for radius, slice_indices in slice_indices_by_radius.items():
        blurred_rgba = _apply_disk_blur(premultiplied_rgba, radius)
        normalization = 1 / (_apply_disk_blur(visibility, radius) + 1e-6)
        blurred_rgba *= cv2.merge([normalization] * 4)
        blurred_rgb = cv2.cvtColor(blurred_rgba, cv2.COLOR_RGBA2RGB)
        transmittance = cv2.merge([1 - blurred_rgba[..., 3]] * 3)
        for slice_index in slice_indices:
            focal_slice = stack[slice_index]
            focal_slice *= transmittance
            focal_slice += blurred_rgb


def _add_noise_in_place(
    stack: FloatArray, sigma_range: tuple[float, float], rng: Generator
) -> None:
    """Add Gaussian noise. For speed, each slice reads one shared buffer at a random offset."""
    value_count = stack[0].size
    noise = rng.standard_normal(2 * value_count, np.float32)
    noise *= np.float32(rng.uniform(*sigma_range))
    offsets = rng.integers(value_count, size=len(stack))
    for focal_slice, offset in zip(stack, offsets, strict=True):
        focal_slice += noise[offset : offset + value_count].reshape(focal_slice.shape)


def _convert_to_uint8(stack: FloatArray) -> UInt8Array:
    """Round and clip `stack` to 0-255."""
    non_negative = cv2.max(stack.reshape(len(stack), -1), 0)
    return cv2.convertScaleAbs(non_negative).reshape(stack.shape)


def _quantize_radius(radius: float) -> float:
    """Round `radius` to 0 or to a geometric series, so that slices can reuse a blurred layer."""
    if radius < _MAX_SHARP_RADIUS:
        return 0.0
    exponent = round(np.log(radius / _BASE_RADIUS) / np.log(_RADIUS_RATIO))
    return float(_BASE_RADIUS * _RADIUS_RATIO**exponent)


def _compute_bounding_box(mask: NDArray[np.bool_], margin: int) -> tuple[slice, slice]:
    """Return the rows and columns of the bounding box of `mask`, extended by `margin` pixels."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    rows = slice(max(top - margin, 0), top + height + margin)
    columns = slice(max(left - margin, 0), left + width + margin)
    return rows, columns


@functools.cache
def _make_disk_kernel(radius: float) -> FloatArray:
    """Return an antialiased disk kernel that sums to 1."""
    half_width = int(radius + 0.5)
    offsets = np.arange(-half_width, half_width + 1)
    coverage = (radius + 0.5 - np.hypot(offsets[:, None], offsets)).clip(0, 1)
    return np.asarray(coverage / coverage.sum(), np.float32)


def _apply_disk_blur(image: FloatArray, radius: float) -> FloatArray:
    """Convolve `image` with a disk of `radius` pixels. The result is always a new array."""
    if radius == 0:
        return image.copy()
    if radius < _MIN_DOWNSAMPLED_RADIUS:
        return cv2.filter2D(image, -1, _make_disk_kernel(radius))
    height, width = image.shape[:2]
    downsampled = cv2.resize(image, ((width + 1) // 2, (height + 1) // 2))
    return cv2.resize(_apply_disk_blur(downsampled, radius / 2), (width, height))
