"""Backgrounds for cutouts. On a constant one, a model would learn only to detect its color."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageOps

from lfsal.array_types import FloatArray
from lfsal.image.decoding import DecodedImage

_SYNTHETIC_SIZE = 256
_PALETTE_SIZE = 8
_CROP_FRACTION_RANGE = (0.5, 1.0)
_MAX_MARGIN_FRACTION = 0.5


def create_background(
    cutout: Image.Image, background_paths: Sequence[Path], rng: Generator
) -> Image.Image:
    """Return a random background for `cutout`: a crop of a photo, or clutter if there is none."""
    if not background_paths:
        return _synthesize_clutter(cutout, rng).resize(cutout.size, Image.Resampling.BICUBIC)
    photo = DecodedImage(background_paths[int(rng.integers(len(background_paths)))]).rgb_on_white
    crop_size = np.maximum(np.array(photo.size) * rng.uniform(*_CROP_FRACTION_RANGE), 1)
    top_left = rng.random(2) * (photo.size - crop_size)
    left, top, right, bottom = np.concatenate([top_left, top_left + crop_size]).astype(int).tolist()
    return ImageOps.fit(photo.crop((left, top, right, bottom)), cutout.size)


def composite_cutout(
    cutout: Image.Image, background_paths: Sequence[Path], rng: Generator
) -> Image.Image:
    """Composite the RGBA image `cutout` on the result of `create_background`."""
    background = create_background(cutout, background_paths, rng)
    background.paste(cutout, mask=cutout)
    return background


def pad_trimmed_cutout(cutout: Image.Image, rng: Generator) -> Image.Image:
    """Add random transparent margins to an RGBA image that is trimmed to its foreground."""
    if cutout.getbbox() != (0, 0, *cutout.size):
        return cutout
    margins = rng.uniform(0, _MAX_MARGIN_FRACTION, 4) * (cutout.size * 2)
    left, top, right, bottom = margins.astype(int).tolist()
    return ImageOps.expand(cutout, (left, top, right, bottom))


def _synthesize_clutter(cutout: Image.Image, rng: Generator) -> Image.Image:
    """Draw a dead leaves image, whose edges and power spectrum resemble those of photos."""
    size = _SYNTHETIC_SIZE
    palette = _sample_palette(cutout, rng)
    canvas = np.full((size, size, 3), palette[0], np.float32)
    for radius in np.sort(size * 0.02 * 30 ** rng.random(int(300 ** rng.random())))[::-1]:
        color = palette[rng.integers(len(palette))] * rng.uniform(0.8, 1.2)
        vertices = rng.uniform(0, size, 2) + rng.normal(0, radius, (rng.integers(3, 9), 2))
        cv2.fillConvexPoly(canvas, cv2.convexHull(vertices.astype(np.int32)), color.tolist())
    canvas += rng.uniform(0, 25) * _sample_fractal_noise(size, rng)
    canvas = cv2.GaussianBlur(canvas, (0, 0), 0.4 * 10 ** rng.random())
    return Image.fromarray(canvas.clip(0, 255).astype(np.uint8))


def _sample_palette(cutout: Image.Image, rng: Generator) -> FloatArray:
    """Sample muted colors. Some are the foreground's, so that color alone does not identify it."""
    base_color = rng.uniform(20, 235) + rng.normal(0, 25, 3)
    brightness_offsets = rng.normal(0, rng.uniform(5, 60), (_PALETTE_SIZE, 1))
    palette = base_color + brightness_offsets + rng.normal(0, 12, (_PALETTE_SIZE, 3))
    pixels = np.asarray(cutout.resize((32, 32), Image.Resampling.NEAREST)).reshape(-1, 4)
    if len(foreground_colors := pixels[pixels[:, 3] > 128, :3]):
        count = rng.integers(_PALETTE_SIZE // 2)
        palette[1 : 1 + count] = rng.choice(foreground_colors, count)
    return palette


def _sample_fractal_noise(size: int, rng: Generator) -> FloatArray:
    """Sum octaves of Gaussian noise, to a `size` x `size` x 1 array of about unit variance."""
    sides = [size >> shift for shift in range(7)]
    octaves = [
        cv2.resize(rng.standard_normal((side, side), np.float32), (size, size)) for side in sides
    ]
    return np.sum(octaves, axis=0)[..., None] / 2
