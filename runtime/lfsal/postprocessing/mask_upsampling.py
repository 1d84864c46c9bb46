"""Bilinear upsampling of the model output and other 8-bit arrays to the input resolution."""

import functools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops

from lfsal.array_types import Box, Probabilities, UInt8Array
from lfsal.image.resize import resize_image
from lfsal.postprocessing.interpolation import compute_linear_samples

FOREGROUND_THRESHOLD = 0.5
"""The minimum probability of a foreground pixel."""

_CHUNK_PIXEL_COUNT = 2**17
"""The number of pixels interpolated per iteration, chosen to fit in the CPU cache."""


def has_foreground(probabilities: Probabilities) -> bool:
    """Check whether a prediction contains a foreground pixel.

    Args:
        probabilities: The model output.

    Returns:
        True if any probability reaches `FOREGROUND_THRESHOLD`.
    """
    return bool(probabilities.max() >= FOREGROUND_THRESHOLD)


def upsample_mask(
    probabilities: Probabilities, size: tuple[int, int], input_alpha: Image.Image | None = None
) -> UInt8Array:
    """Convert the model output to a mask, suppressing predictions with no foreground.

    Args:
        probabilities: The 2-D model output.
        size: The mask's width and height.
        input_alpha: The input's alpha channel, by which the mask is multiplied, or None.

    Returns:
        `resize_probabilities(probabilities, size)`, or all zeros if no probability reaches
        `FOREGROUND_THRESHOLD`.
    """
    if not has_foreground(probabilities):
        width, height = size
        return np.zeros((height, width), np.uint8)
    mask = resize_probabilities(probabilities, size)
    if input_alpha is None:
        return mask
    return np.array(ImageChops.multiply(Image.fromarray(mask), input_alpha))


def resize_probabilities(probabilities: Probabilities, size: tuple[int, int]) -> UInt8Array:
    """Quantize probabilities to 8 bits and resize them bilinearly, without thresholding.

    Args:
        probabilities: The 2-D model output.
        size: The output width and height.

    Returns:
        A height x width array, in which 255 is a probability of 1.
    """
    width, height = size
    source_height, source_width = probabilities.shape
    mask = (probabilities * 255 + 0.5).astype(np.uint8)
    if width < source_width or height < source_height:
        # Downsampling requires antialiasing, which `_upsample_rows` does not implement.
        reduced_size = (min(width, source_width), min(height, source_height))
        mask = resize_image(Image.fromarray(mask), reduced_size)
    mask = _upsample_rows(mask.T, width).T
    return _upsample_rows(mask, height)


def resize_rgb(pixels: UInt8Array, size: tuple[int, int]) -> Image.Image:
    """Resize a small image bilinearly. For a large output this is faster than `Image.resize`.

    Args:
        pixels: An H x W x 3 array.
        size: The output width and height.

    Returns:
        A new image in mode `RGB`.
    """
    width, height = size
    row_count = min(height, len(pixels))
    rows = resize_image(Image.fromarray(pixels), (width, row_count)).reshape(row_count, -1)
    output = Image.new("RGB", size, None)
    for chunk, values in _interpolate_rows(rows, height):
        strip = Image.fromarray(values.astype(np.uint8).reshape(-1, width, 3))
        output.paste(strip, (0, chunk.start))
    return output


def find_mask_box(mask: UInt8Array) -> Box | None:
    """Find the bounding box of a mask's foreground.

    Args:
        mask: An H x W mask.

    Returns:
        The bounding box of the values above 127, or None if there are none.
    """
    rows = np.flatnonzero(mask.max(axis=1) > 127)
    if not len(rows):
        return None
    top, bottom = int(rows[0]), int(rows[-1]) + 1
    columns = np.flatnonzero(mask[top:bottom].max(axis=0) > 127)
    return int(columns[0]), top, int(columns[-1]) + 1, bottom


def _upsample_rows(source: UInt8Array, output_row_count: int) -> UInt8Array:
    output = np.empty((output_row_count, source.shape[1]), np.uint8)
    for chunk, values in _interpolate_rows(source, output_row_count):
        output[chunk] = values
    return output


def _interpolate_rows(
    source: UInt8Array, output_row_count: int
) -> Iterator[tuple[slice, NDArray[np.uint16]]]:
    """Interpolate linearly along axis 0 in 8.8 fixed point, which is faster than `Image.resize`.

    Each output value is `(256 * upper + 128 + weight * (lower - upper)) >> 8`. A negative
    difference wraps around in uint16, but the sum is exact: the arithmetic is modulo 2**16, and
    the true sum is in [128, 65408].

    Yields:
        A range of output rows, and their values.
    """
    source_row_count, column_count = source.shape
    rows = source.astype(np.uint16, order="C")
    row_differences = np.zeros_like(rows)
    np.subtract(rows[1:], rows[:-1], out=row_differences[:-1])
    rows *= 256
    rows += 128  # Makes the final shift round to nearest.
    upper_indices, weights = _compute_row_coefficients(source_row_count, output_row_count)
    rows_per_chunk = max(1, _CHUNK_PIXEL_COUNT // column_count)
    for start in range(0, output_row_count, rows_per_chunk):
        chunk = slice(start, start + rows_per_chunk)
        interpolated = row_differences.take(upper_indices[chunk], axis=0)
        interpolated *= weights[chunk]
        interpolated += rows.take(upper_indices[chunk], axis=0)
        interpolated >>= 8
        yield chunk, interpolated


@functools.lru_cache(16)
def _compute_row_coefficients(
    source_row_count: int, output_row_count: int
) -> tuple[NDArray[np.intp], NDArray[np.uint16]]:
    """Return each output row's upper source index, and the lower row's weight in [0, 256]."""
    samples = compute_linear_samples(output_row_count, source_row_count)
    return samples.indices, (samples.weights * 256 + 0.5).astype(np.uint16)[:, None]
