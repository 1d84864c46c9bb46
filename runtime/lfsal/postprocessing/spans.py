"""The parts of an image that a matte covers. Only those with an edge need to be resampled."""

import math
from collections.abc import Iterator, Sequence
from itertools import batched, pairwise
from typing import NamedTuple

import numpy as np
from PIL import Image

from lfsal.array_types import Box, UInt8Array
from lfsal.postprocessing.boxes import get_box_size, offset_box

_STRIP_HEIGHT = 64
_BLOCK_WIDTH = 32
"""Span widths are multiples of this, which bounds the number of spans."""


class Span(NamedTuple):
    """A part of a horizontal strip of the image, in which a mask is not 0 throughout.

    Attributes:
        box: The span, in image pixels.
        extent: The same box, as fractions of the mask's width and height.
        is_opaque: Whether the mask is 255 throughout.
    """

    box: Box
    extent: tuple[float, ...]
    is_opaque: bool

    def resize_image(self, image: Image.Image) -> Image.Image:
        """Return this span's pixels of an `image` that covers the same area as the mask."""
        left, top, right, bottom = self.extent
        width, height = image.size
        source_box = (left * width, top * height, right * width, bottom * height)
        return image.resize(get_box_size(self.box), Image.Resampling.BILINEAR, source_box)


def find_spans(mask: UInt8Array, box: Box) -> Iterator[Span]:
    """Yield disjoint spans that contain every nonzero pixel of `mask`, stretched over `box`."""
    width, height = get_box_size(box)
    columns = np.append(np.arange(0, width, _BLOCK_WIDTH), width)
    rows = np.append(np.arange(0, height, _STRIP_HEIGHT), height)
    column_starts, column_stops = _find_source_ranges(columns, mask.shape[1])
    row_starts, row_stops = _find_source_ranges(rows, mask.shape[0])

    def contains_any(flags: np.ndarray) -> np.ndarray:
        counts = np.append(0, flags.cumsum())
        return counts[column_stops] > counts[column_starts]

    for index, (top, bottom) in enumerate(pairwise(rows.tolist())):
        strip = mask[row_starts[index] : row_stops[index]]
        is_visible = contains_any(strip.max(axis=0) > 0)
        is_opaque = ~contains_any(strip.min(axis=0) < 255)
        classes = is_visible.astype(int) + is_opaque
        for start, stop in pairwise(np.flatnonzero(np.diff(classes, prepend=-1, append=-1))):
            if is_visible[start]:
                left, right = int(columns[start]), int(columns[stop])
                yield Span(
                    offset_box((left, top, right, bottom), *box[:2]),
                    (left / width, top / height, right / width, bottom / height),
                    bool(is_opaque[start]),
                )


def find_uncovered_boxes(boxes: Sequence[Box], image_size: tuple[int, int]) -> Iterator[Box]:
    """Yield disjoint strips that contain exactly the pixels outside the disjoint `boxes`."""
    width, height = image_size
    rows = {*range(0, height, _STRIP_HEIGHT), height, *(y for box in boxes for y in box[1::2])}
    for top, bottom in pairwise(sorted(rows)):
        columns = sorted(x for box in boxes if box[1] <= top < box[3] for x in box[::2])
        for left, right in batched([0, *columns, width], 2, strict=True):
            if left < right:
                yield left, top, right, bottom


def _find_source_ranges(edges: np.ndarray, source_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the source pixels that a bilinear resize reads between consecutive output `edges`."""
    scale = source_length / edges[-1]
    support = math.ceil(scale)
    starts = np.floor(edges[:-1] * scale).astype(int) - support
    stops = np.ceil(edges[1:] * scale).astype(int) + support
    return starts.clip(0, None), stops.clip(None, source_length)
