"""Crops around each subject's boundary, with their alpha and a student's real logits.

A crop is `CROP_SIZE` x `CROP_SIZE` x 6 bytes: RGB, alpha, the loss weight and the encoded logits.
"""

import functools
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image
from torch import Tensor

import lfsal
from lfsal.array_types import FloatArray, UInt8Array
from lfsal.filesystem import write_atomically
from lfsal.image.decoding import DecodedImage
from lfsal_training.cache import compute_digest, get_cache_directory
from lfsal_training.constants import MAX_LOGIT
from lfsal_training.data.discovery import SamplePaths
from lfsal_training.data.loading import read_sample_mask
from lfsal_training.data.refiner.alpha_estimation import blur_array, estimate_alpha

CROP_SIZE = 256
CROP_SHAPE = (CROP_SIZE, CROP_SIZE, 6)
CROP_CACHE_VERSION = 1
"""Increment it when a change to this package changes the crops."""

_TRIMAP_UNKNOWN = 128
_MAX_BOX_SIDE = 1024
_MAX_ENLARGEMENT = 1.6
_MAX_CROP_COUNT = 4
_MIN_STUDENT_IOU = 0.5
"""Below this, the student chose another subject, which is not an error that edges can reveal."""
_MIN_BACKGROUND_SIDE = 144


@dataclass(frozen=True)
class CropCache:
    """Computes the crops of samples once, and stores each sample's as one PNG file.

    Attributes:
        student: The name or path of the model that predicts the coarse logits.
    """

    student: str

    @functools.cached_property
    def directory(self) -> Path:
        """The cache directory, which is specific to the student's weights."""
        student_digest = _load_student(self.student).info.checkpoint_sha256
        key = compute_digest(str(CROP_CACHE_VERSION), student_digest)
        return get_cache_directory("refiner-crops", key)

    def create_entry(self, sample: SamplePaths) -> int:
        """Write the crops of `sample` unless they are cached, and return their number."""
        path = self.directory / sample.digest
        if not path.exists():
            crops = create_crops(sample, _load_student(self.student))
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(_encode_crops(crops) if crops else b"")
        if not path.stat().st_size:
            return 0
        with Image.open(path) as image:
            return image.height // CROP_SIZE

    def read_entry(self, sample: SamplePaths) -> UInt8Array:
        """Return the crops of a sample that has at least one, stacked along a first axis."""
        pixels = cv2.imdecode(
            np.fromfile(self.directory / sample.digest, np.uint8), cv2.IMREAD_COLOR
        )
        return np.dstack(np.hsplit(pixels, 2)).reshape(-1, *CROP_SHAPE)


def decode_logits(encoded: Tensor) -> Tensor:
    """Convert the last channel of crops, as floats, to logits."""
    return (encoded / 127.5 - 1) * MAX_LOGIT


def create_crops(sample: SamplePaths, student: lfsal.Predictor) -> list[UInt8Array]:
    """Cut crops where the boundary has most detail, and at most one of the background alone.

    Args:
        sample: A labeled sample.
        student: The model that predicts the coarse logits.

    Returns:
        The crops, which are the same on every call. A subject that is too small, or that `student`
        misses, has none.
    """
    rng = np.random.default_rng(int(sample.digest, 16))
    image = DecodedImage(sample.files["image"]).rgb_on_white
    label = read_sample_mask(sample)
    return _create_boundary_crops(image, label, student, rng) + _create_background_crops(
        image, label, rng
    )


def _create_boundary_crops(
    image: Image.Image, label: Image.Image, student: lfsal.Predictor, rng: Generator
) -> list[UInt8Array]:
    if (subject_box := label.getbbox()) is None:
        return []
    left, top, right, bottom = subject_box
    padding = max(right - left, bottom - top) // 8
    left, top = max(0, left - padding), max(0, top - padding)
    right, bottom = min(image.width, right + padding), min(image.height, bottom + padding)
    box, sides = (left, top, right, bottom), (right - left, bottom - top)
    zoom = max(min(1, _MAX_BOX_SIDE / max(sides)), CROP_SIZE / min(sides))
    if zoom > _MAX_ENLARGEMENT:
        return []
    size = (round(zoom * sides[0]), round(zoom * sides[1]))
    pixels = np.asarray(image.resize(size, Image.Resampling.BICUBIC, box))
    values = np.asarray(label.resize(size, Image.Resampling.BILINEAR, box), np.float32) / 255
    logits = _predict_logits(pixels, student, rng)
    is_predicted, is_subject = logits > 0, values > 0.5
    intersection, union = (is_predicted & is_subject).sum(), (is_predicted | is_subject).sum()
    if is_subject.all() or intersection <= _MIN_STUDENT_IOU * union:
        return []

    levels = set(np.flatnonzero(label.histogram()).tolist())
    if levels <= {0, _TRIMAP_UNKNOWN, 255}:
        alpha, weights = _estimate_target(pixels, values, logits, _TRIMAP_UNKNOWN in levels)
    else:
        alpha, weights = values, np.ones_like(values)
    planes = np.dstack([alpha, weights, (logits / MAX_LOGIT + 1) / 2]).clip(0, 1)
    stacked = np.dstack([pixels, (255 * planes + 0.5).astype(np.uint8)])

    detail = blur_array(np.abs(alpha - blur_array(alpha, 2)) * weights, 16)
    density = np.square(detail, dtype=np.float64).ravel() + 1e-12
    crop_count = int(np.clip(alpha.size / (2 * CROP_SIZE**2), 1, _MAX_CROP_COUNT))
    crops = []
    for index in rng.choice(density.size, crop_count, p=density / density.sum()):
        center = np.array(divmod(index, size[0])) + rng.integers(-48, 49, 2)
        row, column = (center - CROP_SIZE // 2).clip(0, np.array(alpha.shape) - CROP_SIZE)
        crops.append(stacked[row : row + CROP_SIZE, column : column + CROP_SIZE])
    return crops


def _estimate_target(
    pixels: UInt8Array, values: FloatArray, logits: FloatArray, is_trimap: bool
) -> tuple[FloatArray, FloatArray]:
    """Return alpha and the loss weights, for a binary mask or a trimap with `values` in [0, 1]."""
    if not is_trimap:
        alpha, confidence = estimate_alpha(pixels, values > 0.5)
        is_edge = blur_array(alpha * (1 - alpha), 2) > 0.01
        return alpha, 1 - 0.4 * (1 - confidence) * is_edge
    is_unknown = np.abs(values - 0.5) < 0.25
    vote = blur_array(2 * values - 1, 6) + 0.02 * logits
    alpha, confidence = estimate_alpha(pixels, np.where(is_unknown, vote > 0, values > 0.5))
    return alpha, 1 - 0.85 * (1 - confidence) * is_unknown


def _predict_logits(pixels: UInt8Array, student: lfsal.Predictor, rng: Generator) -> FloatArray:
    """Run the student at a scale at which its errors span as many pixels as in a large photo."""
    height, width = pixels.shape[:2]
    input_size = student.info.input_size
    side = int(input_size * min(1, np.sqrt(height * width) / rng.uniform(450, 850)) ** 0.8)
    start = (input_size - side) // 2
    small = cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)
    padding = (start, input_size - side - start)
    probabilities = student.predict(np.pad(small, (padding, padding, (0, 0)), "edge")).probabilities
    probabilities = probabilities[start : start + side, start : start + side].clip(3e-4, 1 - 3e-4)
    return cv2.resize(np.log(probabilities / (1 - probabilities)), (width, height))


def _create_background_crops(
    image: Image.Image, label: Image.Image, rng: Generator
) -> list[UInt8Array]:
    side = min(image.size) // 2
    left, top = (int(rng.choice([0, length - side])) for length in image.size)
    box = (left, top, left + side, top + side)
    if side < _MIN_BACKGROUND_SIDE or label.crop(box).getbbox():
        return []
    pixels = np.asarray(image.resize((CROP_SIZE, CROP_SIZE), Image.Resampling.BICUBIC, box))
    return [np.dstack([pixels, np.broadcast_to(np.uint8([0, 255, 0]), pixels.shape)])]


def _encode_crops(crops: list[UInt8Array]) -> bytes:
    return cv2.imencode(".png", np.hstack(np.dsplit(np.vstack(crops), 2)))[1].tobytes()


@functools.cache
def _load_student(student: str) -> lfsal.Predictor:
    return lfsal.load(student, threads=1)
