"""A second inference on each subject, which resolves it with all of the model's input pixels."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lfsal.array_types import Box, FloatArray, Probabilities, UInt8Array
from lfsal.image.decoding import DecodedImage
from lfsal.postprocessing.boxes import (
    boxes_overlap,
    clip_box,
    compute_union,
    get_box_size,
    pad_box,
    scale_box,
)
from lfsal.postprocessing.components import find_components
from lfsal.postprocessing.edge_refinement import TRANSPARENT_LOGIT
from lfsal.postprocessing.interpolation import (
    compute_linear_samples,
    interpolate_columns,
)

BOX_MARGIN = 0.1
"""The context around a subject, as a fraction of its box's longer side."""
MAX_BOX_COUNT = 4
"""More boxes than this are replaced by their union, which bounds the number of inferences."""
MAX_AREA_FRACTION = 0.8
"""There is no second pass if the boxes cover more than this fraction of the image."""
SECOND_PASS_WEIGHT = 0.7
"""The weight of the second pass's logits. The first pass's logits have the remainder."""
MIN_RECALL = 0.5
"""A second pass that confirms less than this fraction of the first's foreground is discarded."""
FADE_FRACTION = 0.04
"""The width, as a fraction of a box's side, over which logits fade to background at its border."""

type ModelFunction = Callable[[UInt8Array], Probabilities]


class Region(NamedTuple):
    """A prediction for one box of the image. Pixels outside all regions are background.

    Attributes:
        box: The box, in image pixels.
        pixels: The box's content, resized to S x S x 3.
        logits: The S x S foreground logits.
    """

    box: Box
    pixels: UInt8Array
    logits: FloatArray


def predict_regions(
    image: DecodedImage,
    model_input: UInt8Array,
    probabilities: Probabilities,
    run_model: ModelFunction | None,
) -> list[Region]:
    """Run the model on the padded box of each subject, and blend the logits of both passes.

    Args:
        image: The input image.
        model_input: The S x S x 3 input of the first pass.
        probabilities: The S x S output of the first pass.
        run_model: The model, or None to skip the second pass.

    Returns:
        Disjoint regions, or none if there is no foreground. Without a second pass, there is one
        region that covers the image.
    """
    boxes = select_boxes(probabilities, image.size)
    if not boxes:
        return []
    logits = _compute_logits(probabilities)
    box_area = sum(math.prod(get_box_size(box)) for box in boxes)
    if run_model is None or box_area > MAX_AREA_FRACTION * math.prod(image.size):
        return [Region((0, 0, *image.size), model_input, logits)]
    return [_predict_region(image, box, logits, run_model) for box in boxes]


def select_boxes(probabilities: Probabilities, image_size: tuple[int, int]) -> list[Box]:
    """Select the boxes for the second pass.

    Args:
        probabilities: The S x S output of the first pass.
        image_size: The image's width and height.

    Returns:
        At most `MAX_BOX_COUNT` disjoint boxes in image pixels, which contain every subject.
    """
    model_size = (len(probabilities), len(probabilities))
    boxes: list[Box] = []
    for component in find_components(probabilities):
        box = scale_box(component.box, model_size, image_size)
        box = clip_box(pad_box(box, BOX_MARGIN), image_size)
        while overlapping := [other for other in boxes if boxes_overlap(box, other)]:
            boxes = [other for other in boxes if other not in overlapping]
            box = compute_union([box, *overlapping])
        boxes.append(box)
    return boxes if len(boxes) <= MAX_BOX_COUNT else [compute_union(boxes)]


def _predict_region(
    image: DecodedImage, box: Box, first_logits: FloatArray, run_model: ModelFunction
) -> Region:
    size = len(first_logits)
    left, top, right, bottom = box
    width, height = image.size
    rows = compute_linear_samples(size, size, (top / height, bottom / height))
    columns = compute_linear_samples(size, size, (left / width, right / width))
    logits = interpolate_columns(interpolate_columns(first_logits.T, rows).T, columns)

    pixels = image.to_model_input(size, box)
    second_logits = _compute_logits(run_model(pixels))
    # Without its context, a subject can look like background to the model.
    is_foreground = logits > 0
    if np.sum(is_foreground & (second_logits > 0)) >= MIN_RECALL * np.sum(is_foreground):
        logits += SECOND_PASS_WEIGHT * (second_logits - logits)
    fade = np.outer(
        _compute_fade(size, top > 0, bottom < height), _compute_fade(size, left > 0, right < width)
    )
    return Region(box, pixels, (logits - TRANSPARENT_LOGIT) * fade + TRANSPARENT_LOGIT)


def _compute_fade(size: int, fades_at_start: bool, fades_at_end: bool) -> FloatArray:
    """Return `size` weights that are 1, except for a linear ramp from 0 at the selected ends."""
    ramp = np.minimum(np.arange(size, dtype=np.float32) / (FADE_FRACTION * size), 1)
    ones = np.ones_like(ramp)
    return (ramp if fades_at_start else ones) * (ramp[::-1] if fades_at_end else ones)


def _compute_logits(probabilities: Probabilities) -> FloatArray:
    clipped_probabilities = probabilities.clip(1e-4, 1 - 1e-4)
    return np.log(clipped_probabilities / (1 - clipped_probabilities))
