"""The separate subjects of a prediction."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from PIL import Image

from lfsal.array_types import Box, Probabilities, UInt8Array
from lfsal.postprocessing.components import Component
from lfsal.postprocessing.mask_upsampling import find_mask_box, upsample_mask
from lfsal.postprocessing.regions import Region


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
    region: Region,
    probabilities: Probabilities,
    image_size: tuple[int, int],
    input_alpha: Image.Image | None,
) -> dict[Subject, Component]:
    """Return the subjects of `region` by decreasing area, each with its component."""
    subjects = {}
    for component in region.components:
        kept = probabilities * (region.keep_components([component]).logits > 0)
        render_mask = partial(upsample_mask, kept, image_size, input_alpha, region.box)
        mask = render_mask()  # Not kept, so that memory does not grow with the number of subjects.
        if box := find_mask_box(mask):
            left, top, right, bottom = box
            area = int(np.count_nonzero(mask[top:bottom, left:right] > 127))
            confidence = float(probabilities[component.mask].mean())
            subjects[Subject(box, area, confidence, render_mask)] = component
    return dict(sorted(subjects.items(), key=lambda item: -item[0].area))
