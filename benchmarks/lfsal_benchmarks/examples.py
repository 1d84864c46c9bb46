"""Thumbnails of a dataset's samples and of their saliency maps, for reports."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image

from lfsal.errors import PhotoError
from lfsal.image.decoding import DecodedImage
from lfsal_benchmarks.accuracy import SaliencyEvaluator
from lfsal_training.data.loading import read_sample_mask

EXAMPLE_COUNT = 8


class Example(NamedTuple):
    """Thumbnails of one sample, all of one size and with the sample's aspect ratio."""

    name: str
    image: Image.Image
    ground_truth: Image.Image
    saliency_maps: list[Image.Image]


def select_example_indices(sample_count: int) -> list[int]:
    """Return up to `EXAMPLE_COUNT` evenly spaced indices, which no score influences."""
    return np.linspace(0, sample_count - 1, min(sample_count, EXAMPLE_COUNT), dtype=int).tolist()


def load_example(evaluators: Sequence[SaliencyEvaluator], index: int, size: int) -> Example:
    """Return thumbnails of sample `index`, with a longer side of `size`, and one map per source.

    The image is gray if it is missing or unreadable, which scoring precomputed maps allows.
    """
    sample = evaluators[0].samples[index]
    mask = read_sample_mask(sample)
    scale = size / max(mask.size)
    thumbnail_size = (max(round(mask.width * scale), 1), max(round(mask.height * scale), 1))
    image = Image.new("RGB", thumbnail_size, "gray")
    if "image" in sample.files:
        with suppress(PhotoError):
            image = DecodedImage(sample.files["image"]).rgb_on_white
    saliency_maps = [
        evaluator.get_saliency_map(evaluator.samples[index], mask.size) for evaluator in evaluators
    ]
    image, mask, *saliency_maps = (
        tile.resize(thumbnail_size, Image.Resampling.BILINEAR)
        for tile in (image, mask, *saliency_maps)
    )
    return Example(sample.name, image, mask, saliency_maps)
