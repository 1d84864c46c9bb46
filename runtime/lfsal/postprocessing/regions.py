"""Predictions for boxes of an image. Logits are 8-bit images, which every platform can resize."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lfsal.array_types import Box, FloatArray, Probabilities, UInt8Array
from lfsal.postprocessing.boxes import clip_box, compute_union, get_box_size, scale_box
from lfsal.postprocessing.components import Component, find_components

SOFT_EDGE_WIDTH = 12
"""How far a kept component's logits extend into the background, in pixels of the model output."""
REMOVED_EDGE_WIDTH = 3
"""How far a removed component's soft edge is removed with it."""

_LOGIT_SCALE = 16
_LOGIT_OFFSET = 128
_LOGIT_TABLE = (np.arange(256, dtype=np.float32) + 0.5 - _LOGIT_OFFSET) / _LOGIT_SCALE
_PROBABILITY_TABLE = 1 / (1 + np.exp(-_LOGIT_TABLE))


def encode_probabilities(probabilities: Probabilities) -> UInt8Array:
    """Return the 8-bit logits of `probabilities`: 0 is -8, and 255 is +8."""
    clipped = probabilities.clip(1e-4, 1 - 1e-4)
    logits = np.log(clipped / (1 - clipped))
    return (logits * _LOGIT_SCALE + _LOGIT_OFFSET).clip(0, 255).astype(np.uint8)


def decode_logits(logits: UInt8Array) -> FloatArray:
    """Return the float32 values of 8-bit `logits`."""
    return _LOGIT_TABLE.take(logits)


def dilate[T: (np.bool_, np.uint8)](values: NDArray[T], radius: int) -> NDArray[T]:
    """Return the maximum of the 2-D `values` within the Chebyshev distance `radius`."""
    for _ in range(2):
        source, values = values, values.copy()
        for shift in range(1, radius + 1):
            np.maximum(values[shift:], source[:-shift], out=values[shift:])
            np.maximum(values[:-shift], source[shift:], out=values[:-shift])
        values = values.T.copy()
    return values


@dataclass(frozen=True, eq=False)
class Region:
    """The prediction for one box of an image. Pixels outside the box are background.

    Attributes:
        box: The box, in image pixels.
        logits: S x S 8-bit logits, which are stretched over the box.
    """

    box: Box
    logits: UInt8Array

    @cached_property
    def is_foreground(self) -> NDArray[np.bool_]:
        """Whether each probability is at least 0.5."""
        return self.logits >= _LOGIT_OFFSET

    @cached_property
    def components(self) -> list[Component]:
        """The connected parts of the foreground, by decreasing area, except very small ones."""
        return find_components(self.is_foreground)

    def compute_probabilities(self) -> Probabilities:
        """Return the S x S foreground probabilities."""
        return _PROBABILITY_TABLE.take(self.logits)

    def compute_component_boxes(self) -> list[Box]:
        """Return the bounding box of each component, in image pixels."""
        return [scale_box(item.box, len(self.logits), self.box) for item in self.components]

    def resample(self, box: Box, size: int | None = None) -> Region:
        """Return the prediction for another `box`, at `size` x `size` or the current resolution."""
        source_size = len(self.logits)
        size = size or source_size
        if (box, size) == (self.box, source_size):
            return self
        origins, lengths = np.tile(box[:2], 2), np.tile(get_box_size(box), 2)
        # The output pixels that are entirely inside `self.box`.
        edges = (self.box - origins) * size / lengths
        left, top = np.ceil(edges[:2]).astype(int).tolist()
        right, bottom = np.floor(edges[2:]).astype(int).tolist()
        target_box = clip_box((left, top, right, bottom), (size, size))
        output = Image.new("L", (size, size))
        if min(target_size := get_box_size(target_box)) > 0:
            fractions = (target_box - np.tile(edges[:2], 2)) / np.tile(edges[2:] - edges[:2], 2)
            source_box = tuple(fractions.clip(0, 1) * source_size)
            source = Image.fromarray(self.logits)
            output.paste(
                source.resize(target_size, Image.Resampling.BILINEAR, source_box), target_box
            )
        return Region(box, np.asarray(output))

    def keep_components(self, components: Iterable[Component]) -> Region:
        """Return the prediction with only `components` and their soft edges."""
        is_kept = np.zeros_like(self.is_foreground)
        for component in components:
            is_kept |= component.mask
        is_edge = dilate(is_kept, SOFT_EDGE_WIDTH)
        is_removed = dilate(self.is_foreground & ~is_kept, REMOVED_EDGE_WIDTH)
        return Region(self.box, self.logits * (is_kept | is_edge & ~is_removed))

    def keep_overlapping(self, reference: Region) -> Region:
        """Return the prediction with only the components that overlap those of `reference`."""
        return self._filter_components(reference, keeps_overlapping=True)

    def remove_overlapping(self, reference: Region) -> Region:
        """Return the prediction without the components that overlap those of `reference`."""
        return self._filter_components(reference, keeps_overlapping=False)

    def _filter_components(self, reference: Region, keeps_overlapping: bool) -> Region:
        is_reference = reference.resample(self.box).is_foreground
        return self.keep_components(
            component
            for component in self.components
            if (component.mask & is_reference).any() == keeps_overlapping
        )


def combine_regions(regions: Sequence[Region]) -> Region:
    """Return the maximum of at least one region, on the union of their boxes."""
    box = compute_union(region.box for region in regions)
    return Region(box, np.max([region.resample(box).logits for region in regions], axis=0))
