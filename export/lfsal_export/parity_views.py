"""The seeded views of the parity images on which int8 files are judged."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image

from lfsal.array_types import UInt8Array
from lfsal.image.decoding import DecodedImage

MIN_VIEW_COUNT = 64

_CROP_FRACTION_RANGE = (0.75, 1.0)
_FLIP_PROBABILITY = 0.5
_EXPOSURE_GAIN_RANGE = (0.8, 1.2)


def create_augmented_views(image_paths: Sequence[Path], input_size: int) -> list[list[UInt8Array]]:
    """Return the views that, with the unmodified images, number at least `MIN_VIEW_COUNT`.

    Every image has the same number of views. A view simulates another photo of the same scene:
    it is a crop with a different exposure, and may be mirrored. It has no padded pixels.

    Args:
        image_paths: The images. None of them may have been used for calibration.
        input_size: The side length S of the model input.

    Returns:
        Each image's model inputs, of shape S x S x 3. The same arguments give the same views.
    """
    rng = np.random.default_rng(0)
    views_per_image = math.ceil(MIN_VIEW_COUNT / len(image_paths)) - 1
    views = []
    for path in image_paths:
        image = DecodedImage(path).rgb_on_white
        views.append([_sample_view(image, input_size, rng) for _ in range(views_per_image)])
    return views


def _sample_view(image: Image.Image, input_size: int, rng: Generator) -> UInt8Array:
    image_size = np.array(image.size)
    crop_size = image_size * rng.uniform(*_CROP_FRACTION_RANGE, 2)
    left, top = (image_size - crop_size) * rng.random(2)
    crop_box = (left, top, left + crop_size[0], top + crop_size[1])
    view = image.resize((input_size, input_size), Image.Resampling.BILINEAR, box=crop_box)
    if rng.random() < _FLIP_PROBABILITY:
        view = view.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    exposure_gain = rng.uniform(*_EXPOSURE_GAIN_RANGE)
    return np.rint(np.asarray(view) * exposure_gain).clip(0, 255).astype(np.uint8)
