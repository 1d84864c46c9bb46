"""Selection and augmentation of the images for int8 calibration."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from lfsal.array_types import UInt8Array
from lfsal.image.decoding import DecodedImage
from lfsal.image.resize import resize_image
from lfsal_export.sample_images import list_calibration_images
from lfsal_training.config.data import AugmentationConfig
from lfsal_training.data.augmentation.geometric import AffineTransform
from lfsal_training.data.augmentation.photometric import sample_color_jitter
from lfsal_training.data.unlabeled import find_images

CALIBRATION_SAMPLE_COUNT = 64
MAX_HELD_OUT_IMAGE_COUNT = 8


class CalibrationSplit(NamedTuple):
    """Disjoint lists of images: one for calibration, and one held out for the parity check."""

    calibration_paths: list[Path]
    held_out_paths: list[Path]


def split_calibration_images(data_directory: Path | None) -> CalibrationSplit:
    """Return a seeded random split of the images under `data_directory`.

    A third of them, up to `MAX_HELD_OUT_IMAGE_COUNT`, are held out. Of the others, at most
    `CALIBRATION_SAMPLE_COUNT` are used for calibration. If `data_directory` is None, the
    package's calibration images are returned and none is held out.
    """
    if data_directory is None:
        return CalibrationSplit(list_calibration_images(), [])
    image_paths = find_images(data_directory)
    permutation = np.random.default_rng(0).permutation(len(image_paths))
    shuffled_paths = [image_paths[index] for index in permutation]
    held_out_count = min(MAX_HELD_OUT_IMAGE_COUNT, len(shuffled_paths) // 3)
    return CalibrationSplit(
        calibration_paths=shuffled_paths[held_out_count:][:CALIBRATION_SAMPLE_COUNT],
        held_out_paths=shuffled_paths[:held_out_count],
    )


def create_calibration_samples(image_paths: Sequence[Path], input_size: int) -> list[UInt8Array]:
    """Return model inputs of shape `input_size` x `input_size` x 3 for calibration.

    Each image is included once with the runtime's preprocessing. Seeded affine transforms with
    color jitter, divided evenly among the images, raise the total to `CALIBRATION_SAMPLE_COUNT`.
    """
    rng = np.random.default_rng(0)
    augmentation_config = AugmentationConfig(zoom=(0.8, 2))
    samples_per_image, remainder = divmod(CALIBRATION_SAMPLE_COUNT, len(image_paths))
    samples = []
    for index, path in enumerate(image_paths):
        image = DecodedImage(path, input_size)
        samples.append(image.to_model_input(input_size))
        sample_count = samples_per_image + 1 if index < remainder else samples_per_image
        for _ in range(sample_count - 1):
            transform = AffineTransform.sample(input_size, augmentation_config, rng)
            color_jitter = sample_color_jitter(rng)
            samples.append(color_jitter(_warp_image(image.rgb_on_white, transform)))
    return samples


def _warp_image(image: Image.Image, transform: AffineTransform) -> UInt8Array:
    """Apply `transform` in float64, because OpenCV 4 and 5 round uint8 warps differently."""
    resized = resize_image(image, transform.resized_size).astype(np.float64)
    output_size = (transform.size, transform.size)
    warped = cv2.warpAffine(resized, transform.matrix, output_size, borderMode=cv2.BORDER_REFLECT)
    return np.floor(warped + 0.5).astype(np.uint8)
