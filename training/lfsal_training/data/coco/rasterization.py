"""Conversion of COCO segmentations to masks.

The C code of pycocotools trusts its input, so each segmentation is validated before it is merged.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pycocotools.mask
from PIL import Image

from lfsal_training.data.coco.schema import CocoRle, Segmentation

_COMPRESSED_COUNTS_PATTERN = re.compile(r"(?:[P-o]{0,6}[0-O])+")
_MIN_POLYGON_COORDINATE_COUNT = 6


@dataclass(frozen=True)
class RunLengthMask:
    """A binary mask in COCO's compressed run-length encoding.

    Attributes:
        size: The width and height.
        counts: The compressed runs, in column-major order.
    """

    size: tuple[int, int]
    counts: bytes

    def decode(self) -> Image.Image:
        """Return the mask in mode `L`, with a white foreground."""
        pixels = pycocotools.mask.decode({"size": self.size[::-1], "counts": self.counts})
        return Image.fromarray(pixels.T * np.uint8(255)).transpose(Image.Transpose.TRANSPOSE)


def has_area(segmentation: Segmentation | None) -> bool:
    """Check whether a segmentation is an RLE or has a polygon of at least three vertices."""
    return isinstance(segmentation, CocoRle) or any(
        len(polygon) >= _MIN_POLYGON_COORDINATE_COUNT for polygon in segmentation or ()
    )


def merge_segmentations(
    segmentations: Sequence[Segmentation],
    size: tuple[int, int],
    polygon_scale: tuple[float, float] = (1, 1),
) -> RunLengthMask:
    """Compute the union of an image's segmentations.

    Args:
        segmentations: Lists of polygons and run-length encodings. May be empty.
        size: The mask's width and height.
        polygon_scale: Factors for the x and y coordinates of polygons.

    Returns:
        The mask.

    Raises:
        ValueError: If a segmentation is malformed or does not fit `size`.
    """
    encodings = [_encode_runs([size[0] * size[1]], size)]
    for segmentation in segmentations:
        if isinstance(segmentation, CocoRle):
            encodings.append(_convert_rle(segmentation, size))
        else:
            encodings += [
                _encode_polygon(polygon, size, polygon_scale)
                for polygon in segmentation
                if len(polygon) >= _MIN_POLYGON_COORDINATE_COUNT  # A point or line has no area.
            ]
    return RunLengthMask(size, pycocotools.mask.merge(encodings)["counts"])


def _encode_runs(counts: list[int], size: tuple[int, int]) -> dict[str, Any]:
    width, height = size
    if sum(counts) != width * height:
        raise ValueError(f"an RLE has {sum(counts)} pixels, expected {width}x{height}")
    return pycocotools.mask.frPyObjects({"size": [height, width], "counts": counts}, height, width)


def _convert_rle(rle: CocoRle, size: tuple[int, int]) -> dict[str, Any]:
    if rle.size[::-1] != size:
        raise ValueError(f"an RLE is {rle.size[1]}x{rle.size[0]}, expected {size[0]}x{size[1]}")
    if isinstance(rle.counts, list):
        return _encode_runs(rle.counts, size)
    encoding = {"size": list(rle.size), "counts": rle.counts.encode()}
    # `decode` rejects too many pixels. Only a round trip detects too few.
    if not _COMPRESSED_COUNTS_PATTERN.fullmatch(rle.counts) or (
        pycocotools.mask.encode(pycocotools.mask.decode(encoding)) != encoding
    ):
        raise ValueError("the compressed counts of an RLE are corrupt")
    return encoding


def _encode_polygon(
    polygon: list[float], size: tuple[int, int], scale: tuple[float, float]
) -> dict[str, Any]:
    width, height = size
    if len(polygon) % 2:
        raise ValueError(f"a polygon has {len(polygon)} coordinates, expected an even number")
    points = np.reshape(polygon, (-1, 2)) * scale
    # The rasterizer's memory use is proportional to the perimeter.
    if np.abs(points).max() > 2 * max(size):
        raise ValueError(f"a polygon extends far outside the image of {width}x{height}")
    return pycocotools.mask.frPyObjects([points.ravel().tolist()], height, width)[0]
