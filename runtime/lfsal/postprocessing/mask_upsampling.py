"""Bilinear resizing of the model output to a mask at the input resolution."""

import numpy as np
from PIL import Image, ImageChops

from lfsal.array_types import Box, Probabilities, UInt8Array
from lfsal.image.resize import resize_image

FOREGROUND_THRESHOLD = 0.5
"""The minimum probability of a foreground pixel."""

_CHUNK_PIXEL_COUNT = 2**17
"""The number of pixels interpolated per iteration, chosen to fit in the CPU cache."""


def has_foreground(probabilities: Probabilities) -> bool:
    """Return whether any of the `probabilities` reaches `FOREGROUND_THRESHOLD`."""
    return bool(probabilities.max() >= FOREGROUND_THRESHOLD)


def upsample_mask(
    probabilities: Probabilities,
    size: tuple[int, int],
    input_alpha: Image.Image | None = None,
    box: Box | None = None,
) -> UInt8Array:
    """Convert the model output to a mask, suppressing predictions with no foreground.

    Args:
        probabilities: The 2-D model output.
        size: The mask's width and height.
        input_alpha: The input's alpha channel, by which the mask is multiplied, or None.
        box: The part of the mask that `probabilities` covers. The default is all of it.

    Returns:
        A height x width array, which is all zeros if no probability reaches `FOREGROUND_THRESHOLD`.
    """
    mask = np.zeros(size[::-1], np.uint8)
    if has_foreground(probabilities):
        left, top, right, bottom = box or (0, 0, *size)
        _fill_mask(mask[top:bottom, left:right], probabilities)
    if input_alpha is None:
        return mask
    return np.array(ImageChops.multiply(Image.fromarray(mask), input_alpha))


def resize_probabilities(probabilities: Probabilities, size: tuple[int, int]) -> UInt8Array:
    """Return 2-D `probabilities` as an 8-bit array of the width and height `size`."""
    mask = np.empty(size[::-1], np.uint8)
    _fill_mask(mask, probabilities)
    return mask


def find_mask_box(mask: UInt8Array) -> Box | None:
    """Return the bounding box of the values above 127 in `mask`, or None if there are none."""
    rows = np.flatnonzero(mask.max(axis=1) > 127)
    if not len(rows):
        return None
    top, bottom = int(rows[0]), int(rows[-1]) + 1
    columns = np.flatnonzero(mask[top:bottom].max(axis=0) > 127)
    return int(columns[0]), top, int(columns[-1]) + 1, bottom


def _fill_mask(mask: UInt8Array, probabilities: Probabilities) -> None:
    """Stretch `probabilities` over `mask`.

    Pillow resizes the rows. Interpolating between them in 8.8 fixed point is three times faster
    than its vertical pass. A negative difference wraps around in uint16, but the sum is exact.
    """
    height, width = mask.shape
    row_count = min(height, len(probabilities))
    source = Image.fromarray((probabilities * 255 + 0.5).astype(np.uint8))
    rows = resize_image(source, (width, row_count)).astype(np.uint16)
    differences = np.diff(rows, axis=0, append=rows[-1:])
    rows = rows * 256 + 128
    positions = ((np.arange(height) + 0.5) * row_count / height - 0.5).clip(0, row_count - 1)
    indices = positions.astype(np.intp)
    weights = ((positions - indices) * 256 + 0.5).astype(np.uint16)[:, None]
    step = max(1, _CHUNK_PIXEL_COUNT // width)
    for chunk in (slice(start, start + step) for start in range(0, height, step)):
        values = differences[indices[chunk]]
        values *= weights[chunk]
        values += rows[indices[chunk]]
        values >>= 8
        mask[chunk] = values
