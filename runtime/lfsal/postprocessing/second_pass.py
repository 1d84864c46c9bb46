"""A second inference on each subject, which resolves it with all of the model's input pixels."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from lfsal.array_types import Box, Probabilities, UInt8Array
from lfsal.image.decoding import DecodedImage
from lfsal.postprocessing.boxes import boxes_overlap, clip_box, compute_union, get_box_size, pad_box
from lfsal.postprocessing.regions import Region, encode_probabilities

BOX_MARGIN = 0.1
"""The context around a subject, as a fraction of its box's longer side."""
MAX_BOX_COUNT = 4
"""More boxes than this are replaced by their union, which bounds the number of inferences."""
MAX_AREA_FRACTION = 0.8
"""Boxes that cover more than this fraction of the image are replaced by the whole image."""
SECOND_PASS_WEIGHT = 0.7
"""The weight of the second pass's logits. The first pass's logits have the remainder."""
MIN_RECALL = 0.5
"""A second pass that confirms less than this fraction of the first's foreground is discarded."""
BORDER_WIDTH = 4
"""Foreground this close to a side of its box, in pixels of the model output, moves that side."""
BOX_GROWTH = 0.3
"""How far such a side moves, as a fraction of the box's longer side."""


class RegionPredictor:
    """Runs a model on boxes of one image, at most once on each.

    Attributes:
        image: The image.
        image_box: The box of the whole image.
        model_input: The whole image, resized to S x S x 3.
    """

    def __init__(
        self, image: DecodedImage, run_model: Callable[[UInt8Array], Probabilities], input_size: int
    ) -> None:
        """Resize `image` for `run_model`, which takes `input_size` x `input_size` x 3 pixels."""
        self.image = image
        self.image_box = (0, 0, *image.size)
        self.model_input = image.to_model_input(input_size)
        self._run_model = run_model
        self._outputs: dict[Box, Probabilities] = {}

    def predict_probabilities(self, box: Box) -> Probabilities:
        """Return the model's output for `box`, which must not be modified."""
        if box not in self._outputs:
            pixels = self.model_input
            if box != self.image_box:
                pixels = self.image.to_model_input(len(pixels), box)
            self._outputs[box] = self._run_model(pixels)
        return self._outputs[box]

    def predict_region(self, box: Box) -> Region:
        """Return the prediction for `box`."""
        return Region(box, encode_probabilities(self.predict_probabilities(box)))


def run_second_pass(predictor: RegionPredictor, coarse: Region) -> list[Region]:
    """Predict each subject of `coarse` again in its own box, and return disjoint regions."""

    def blend_passes(box: Box) -> Region:
        region = coarse.resample(box)
        if box != coarse.box:
            second = predictor.predict_region(box)
            # Without its context, a subject can look like background to the model.
            confirmed_count = np.count_nonzero(region.is_foreground & second.is_foreground)
            if confirmed_count >= MIN_RECALL * np.count_nonzero(region.is_foreground):
                difference = second.logits.astype(np.float32) - region.logits
                logits = region.logits + SECOND_PASS_WEIGHT * difference
                region = Region(box, (logits + 0.5).astype(np.uint8))
        return region.keep_overlapping(coarse)

    boxes = [pad_box(box, BOX_MARGIN) for box in coarse.compute_component_boxes()]
    return predict_until_contained(boxes, blend_passes, predictor.image.size)


def predict_until_contained(
    boxes: list[Box], predict: Callable[[Box], Region], image_size: tuple[int, int]
) -> list[Region]:
    """Enlarge boxes until no foreground reaches a side that is inside the image.

    Args:
        boxes: The initial boxes, which can overlap and extend beyond the image.
        predict: Returns the prediction for a box.
        image_size: The image's width and height.

    Returns:
        The predictions for the final boxes, which are disjoint.
    """
    while True:
        regions = [predict(box) for box in merge_boxes(boxes, image_size)]
        boxes = [clip_box(_grow_box(region), image_size) for region in regions]
        if boxes == [region.box for region in regions]:
            return regions


def merge_boxes(boxes: Iterable[Box], image_size: tuple[int, int]) -> list[Box]:
    """Return at most `MAX_BOX_COUNT` disjoint boxes that cover `boxes` inside the image."""
    merged: list[Box] = []
    for unclipped_box in boxes:
        box = clip_box(unclipped_box, image_size)
        while overlapping := [other for other in merged if boxes_overlap(box, other)]:
            merged = [other for other in merged if other not in overlapping]
            box = compute_union([box, *overlapping])
        merged.append(box)
    if len(merged) > MAX_BOX_COUNT:
        merged = [compute_union(merged)]
    area = sum(math.prod(get_box_size(box)) for box in merged)
    return [(0, 0, *image_size)] if area > MAX_AREA_FRACTION * math.prod(image_size) else merged


def _grow_box(region: Region) -> Box:
    """Return the box of `region`, with each side that the foreground reaches moved outwards."""
    step = max(1, math.floor(BOX_GROWTH * max(get_box_size(region.box)) + 0.5))
    left, top, right, bottom = region.box
    is_foreground = region.is_foreground
    return (
        left - step * bool(is_foreground[:, :BORDER_WIDTH].any()),
        top - step * bool(is_foreground[:BORDER_WIDTH].any()),
        right + step * bool(is_foreground[:, -BORDER_WIDTH:].any()),
        bottom + step * bool(is_foreground[-BORDER_WIDTH:].any()),
    )
