"""The separate subjects of a prediction."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from PIL import Image

from lfsal.array_types import Box, Probabilities, UInt8Array
from lfsal.postprocessing.components import Component, find_components
from lfsal.postprocessing.mask_upsampling import (
    FOREGROUND_THRESHOLD,
    find_mask_box,
    upsample_mask,
)

_SOFT_EDGE_WIDTH = 3
"""How far a subject's mask extends beyond its foreground pixels, in pixels of the model output."""


@dataclass(frozen=True)
class Subject:
    """One connected part of the foreground. Objects that touch are one subject.

    Attributes:
        box: The bounding box `(left, top, right, bottom)` of the pixels where `mask` exceeds 127.
        area: The number of those pixels.
        confidence: The mean probability inside the subject, from 0.5 to 1. It is not calibrated.
    """

    box: Box
    area: int
    confidence: float
    _render_mask: Callable[[], UInt8Array] = field(repr=False, compare=False)

    @cached_property
    def mask(self) -> UInt8Array:
        """The H x W uint8 mask of the whole image, with only this subject."""
        return self._render_mask()


def find_subjects(
    probabilities: Probabilities, image_size: tuple[int, int], input_alpha: Image.Image | None
) -> list[Subject]:
    """Split a prediction into subjects.

    Args:
        probabilities: The model output.
        image_size: The image's width and height.
        input_alpha: The image's alpha channel, or None if it is opaque.

    Returns:
        The subjects, by decreasing area.
    """
    subjects = []
    for component in find_components(probabilities):
        render_mask = partial(_render_mask, component, probabilities, image_size, input_alpha)
        mask = render_mask()  # Not kept, so that memory does not grow with the number of subjects.
        if box := find_mask_box(mask):
            left, top, right, bottom = box
            area = int(np.count_nonzero(mask[top:bottom, left:right] > 127))
            values = [probabilities[row, start:stop] for row, start, stop in component.runs]
            subjects.append(Subject(box, area, float(np.concatenate(values).mean()), render_mask))
    return sorted(subjects, key=lambda subject: -subject.area)


def _render_mask(
    component: Component,
    probabilities: Probabilities,
    image_size: tuple[int, int],
    input_alpha: Image.Image | None,
) -> UInt8Array:
    is_selected = np.zeros(probabilities.shape, bool)
    for row, start, stop in component.runs.tolist():
        is_selected[row, start:stop] = True
    is_background = probabilities < FOREGROUND_THRESHOLD
    for _ in range(_SOFT_EDGE_WIDTH):
        padded = np.pad(is_selected, 1)
        is_adjacent = padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]
        is_selected |= is_adjacent & is_background
    return upsample_mask(probabilities * is_selected, image_size, input_alpha)
