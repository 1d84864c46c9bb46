"""Selection of a subject by a point or a box."""

import math
from collections.abc import Sequence

import numpy as np

from lfsal.array_types import Box, Point
from lfsal.postprocessing.boxes import clip_box, get_box_size, pad_box
from lfsal.postprocessing.regions import Region, combine_regions
from lfsal.postprocessing.second_pass import RegionPredictor

POINT_CROP_FRACTIONS = (0.5, 0.25, 0.125)
"""The sides of the squares in which a point is searched, relative to the image's longer side."""
SELECTION_MARGIN = 0.1
"""The context that the model gets around a selected box, as a fraction of its longer side."""


def validate_selection(
    points: Sequence[Point], box: Box | None, image_size: tuple[int, int]
) -> None:
    """Raise `ValueError` if one of `points` or `box` is outside the image, or `box` is empty."""
    width, height = image_size
    for x, y in points:
        if not (0 <= x < width and 0 <= y < height):
            raise ValueError(f"point ({x:g}, {y:g}) is outside the {width}x{height} image")
    if box is not None:
        left, top, right, bottom = box
        box_text = f"box ({left:g}, {top:g}, {right:g}, {bottom:g})"
        if not (left < right and top < bottom):
            raise ValueError(f"{box_text} is empty; the order is left, top, right, bottom")
        if not (left >= 0 and top >= 0 and right <= width and bottom <= height):
            raise ValueError(f"{box_text} is outside the {width}x{height} image")


def parse_points(point: Point | Sequence[Point] | None) -> list[Point]:
    """Return a list for no point, one `(x, y)` pair or a sequence of pairs."""
    if point is None:
        return []
    coordinates = np.atleast_2d(point)
    if coordinates.shape[1:] != (2,):
        raise ValueError(f"point must be (x, y) or a sequence of such pairs, got {point!r}")
    return [(x, y) for x, y in coordinates.tolist()]


def select_points(predictor: RegionPredictor, coarse: Region, points: Sequence[Point]) -> Region:
    """Find the subject at each point.

    Args:
        predictor: The model and the image.
        coarse: The prediction so far. A point on its background is searched in tighter crops.
        points: Points inside the image.

    Returns:
        A prediction with only those subjects, which can be empty.
    """
    regions = [_select_point(predictor, coarse, int(x), int(y)) for x, y in points]
    return combine_regions([region for region in regions if region] or [coarse.keep_components([])])


def select_box(predictor: RegionPredictor, box: Box) -> Region:
    """Return the prediction for `box`, whose coordinates are rounded outwards."""
    left, top, right, bottom = box
    box = (math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom))
    context_box = clip_box(pad_box(box, SELECTION_MARGIN), predictor.image.size)
    region = predictor.predict_region(context_box).resample(box)
    return region.keep_components(region.components)


def _select_point(predictor: RegionPredictor, coarse: Region, x: int, y: int) -> Region | None:
    if region := _keep_component_at(coarse, x, y):
        return region
    image_size = predictor.image.size
    for fraction in POINT_CROP_FRACTIONS:
        radius = max(1, math.floor(fraction * max(image_size) / 2 + 0.5))
        crop_box = clip_box((x - radius, y - radius, x + radius, y + radius), image_size)
        if region := _keep_component_at(predictor.predict_region(crop_box), x, y):
            return region
    return None


def _keep_component_at(region: Region, x: int, y: int) -> Region | None:
    """Return `region` with only the component at an image pixel, or None if there is none."""
    size = len(region.logits)
    width, height = get_box_size(region.box)
    column = math.floor((x + 0.5 - region.box[0]) * size / width)
    row = math.floor((y + 0.5 - region.box[1]) * size / height)
    if 0 <= column < size and 0 <= row < size:
        for component in region.components:
            if component.mask[row, column]:
                return region.keep_components([component])
    return None
