"""Photometric augmentation: color jitter, and the degradations of phone cameras."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from lfsal.array_types import UInt8Array
from lfsal_training.constants import MEAN_PIXEL_VALUE

_GRAYSCALE_PROBABILITY = 0.08
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
"""RGB weights of ITU-R BT.601."""


def sample_color_jitter(rng: Generator) -> Callable[[UInt8Array], UInt8Array]:
    """Sample a change of saturation, contrast, brightness and white balance.

    Args:
        rng: Random generator.

    Returns:
        A deterministic function that applies the change, as one affine color transform, to an
        H x W x 3 image or an N x H x W x 3 focal stack. It returns a new array of the same shape.
    """
    is_grayscale = rng.random() < _GRAYSCALE_PROBABILITY
    saturation = 0.0 if is_grayscale else rng.uniform(0.6, 1.4)
    contrast = rng.uniform(0.7, 1.3)
    brightness = rng.uniform(0.75, 1.25)
    white_balance = np.ones((3, 1)) if is_grayscale else rng.uniform(0.92, 1.08, (3, 1))

    saturation_matrix = saturation * np.eye(3) + (1 - saturation) * _LUMA_WEIGHTS
    contrast_offset = np.full((3, 1), MEAN_PIXEL_VALUE * (1 - contrast))
    channel_gains = brightness * white_balance
    color_matrix = np.hstack([saturation_matrix * contrast, contrast_offset]) * channel_gains

    def apply_color_jitter(pixels: UInt8Array) -> UInt8Array:
        rows = pixels.reshape(-1, *pixels.shape[-2:])  # OpenCV accepts no slice axis.
        return cv2.transform(rows, color_matrix).reshape(pixels.shape)

    return apply_color_jitter


def add_noise(image: UInt8Array, sigma: float, rng: Generator) -> UInt8Array:
    """Return `image` plus Gaussian noise whose standard deviation is `sigma` 8-bit levels."""
    noise = rng.standard_normal(image.shape, dtype=np.float32) * sigma
    return (image + noise + 0.5).clip(0, 255).astype(np.uint8)


def apply_random_degradation(image: UInt8Array, rng: Generator) -> UInt8Array:
    """Apply Gaussian blur, motion blur, low-light noise or JPEG compression, chosen uniformly."""
    degradations = (_apply_gaussian_blur, _apply_motion_blur, _apply_low_light, _compress_jpeg)
    apply_degradation = degradations[rng.integers(len(degradations))]
    return apply_degradation(image, rng)


def _apply_gaussian_blur(image: UInt8Array, rng: Generator) -> UInt8Array:
    sigma = rng.uniform(0.5, 1.6)
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _apply_motion_blur(image: UInt8Array, rng: Generator) -> UInt8Array:
    length = int(rng.choice([3, 5, 7]))
    is_horizontal = rng.random() < 0.5
    return cv2.blur(image, (length, 1) if is_horizontal else (1, length))


def _apply_low_light(image: UInt8Array, rng: Generator) -> UInt8Array:
    exposure = rng.uniform(0.2, 0.9)
    noise_sigma = rng.uniform(1, 7)
    return add_noise(cv2.convertScaleAbs(image, alpha=exposure), noise_sigma, rng)


def _compress_jpeg(image: UInt8Array, rng: Generator) -> UInt8Array:
    quality = int(rng.integers(20, 70))
    _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR)
