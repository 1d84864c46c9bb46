"""Operations on pixel boxes."""

import math
from collections.abc import Iterable

from lfsal.array_types import Box


def get_box_size(box: Box) -> tuple[int, int]:
    """Return the width and height of `box`."""
    left, top, right, bottom = box
    return right - left, bottom - top


def compute_union(boxes: Iterable[Box]) -> Box:
    """Return the smallest box that contains all of `boxes`, of which there is at least one."""
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def boxes_overlap(first: Box, second: Box) -> bool:
    """Return whether two boxes share a pixel."""
    return all(first[axis] < second[axis + 2] and second[axis] < first[axis + 2] for axis in (0, 1))


def offset_box(box: Box, x_offset: int, y_offset: int) -> Box:
    """Return `box` translated by the offsets."""
    left, top, right, bottom = box
    return left + x_offset, top + y_offset, right + x_offset, bottom + y_offset


def scale_box(box: Box, source_size: int, target_box: Box) -> Box:
    """Return `box` of a square that is stretched over `target_box`, rounded outwards."""
    target_size = get_box_size(target_box)
    left, top, right, bottom = (
        target_box[index % 2] + value * target_size[index % 2] / source_size
        for index, value in enumerate(box)
    )
    return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)


def pad_box(box: Box, margin: float) -> Box:
    """Return `box` extended on each side by `margin` times its longer side, rounded half up."""
    padding = math.floor(margin * max(get_box_size(box)) + 0.5)
    left, top, right, bottom = box
    return left - padding, top - padding, right + padding, bottom + padding


def clip_box(box: Box, image_size: tuple[int, int]) -> Box:
    """Return the part of `box` that is inside an image."""
    left, top, right, bottom = box
    width, height = image_size
    return max(left, 0), max(top, 0), min(right, width), min(bottom, height)
