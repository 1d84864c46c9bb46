"""Negative samples: images with no salient object, whose target mask is empty."""

import numpy as np
from numpy.random import Generator
from PIL import Image

from lfsal.array_types import UInt8Array
from lfsal.image.resize import resize_image
from lfsal_training.data.augmentation.photometric import add_noise

_CROP_PROBABILITY = 0.65
_MAX_CROP_ATTEMPTS = 8


def make_negative_sample(
    image: Image.Image, mask: Image.Image, size: int, rng: Generator
) -> UInt8Array:
    """Return `size` x `size` x 3 pixels: a crop of `image` where `mask` is 0, or a gradient."""
    if rng.random() < _CROP_PROBABILITY:
        for _ in range(_MAX_CROP_ATTEMPTS):
            box = _sample_crop_box(image.size, rng)
            if mask.crop(box).getbbox() is None:
                return resize_image(image.crop(box), size)
    return _synthesize_background(size, rng)


def _sample_crop_box(image_size: tuple[int, int], rng: Generator) -> tuple[int, int, int, int]:
    """Sample a (left, top, right, bottom) box of 25% to 50% of the image's width and height."""
    crop_size = np.maximum(np.array(image_size) * rng.uniform(0.25, 0.5), 1)
    left, top = rng.random(2) * (image_size - crop_size)
    crop_width, crop_height = crop_size
    return int(left), int(top), int(left + crop_width), int(top + crop_height)


def _synthesize_background(size: int, rng: Generator) -> UInt8Array:
    """Synthesize a uniform color with a smooth illumination gradient and sensor noise."""
    grid_size = int(rng.integers(1, 4))
    brightness = rng.uniform(-30, 285)  # Exceeds 0-255 so that pure black and white occur.
    tint_sigma = rng.uniform(0, 50)
    color = brightness + rng.normal(0, tint_sigma, 3)
    illumination_sigma = rng.uniform(0, 25)
    color_grid = color + rng.normal(0, illumination_sigma, (grid_size, grid_size, 1))
    background = resize_image(Image.fromarray(color_grid.clip(0, 255).astype(np.uint8)), size)
    noise_sigma = max(0.0, rng.uniform(-3, 8))
    return add_noise(background, noise_sigma, rng)
