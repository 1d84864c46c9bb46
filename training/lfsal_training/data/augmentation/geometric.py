"""Geometric augmentation: random affine transforms, and zoom-out with reflection padding."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from lfsal.array_types import FloatArray, UInt8Array
from lfsal.image.resize import resize_image
from lfsal_training.config.data import AugmentationConfig

_ZOOM_PROBABILITY = 0.8
_ROTATION_PROBABILITY = 0.3
_FLIP_PROBABILITY = 0.5
_MAX_LOG_ZOOM_JITTER = 0.1
"""Limit of the per-axis offset to the logarithm of the zoom, which varies the aspect ratio."""

_ZOOM_OUT_RANGE = (0.4, 0.85)
_MIN_MARGIN_FRACTION = 0.06
"""A background margin is reflected only if it exceeds this fraction of the image's side."""


@dataclass(frozen=True)
class AffineTransform:
    """A resize, rotation, crop and horizontal flip, to apply to every modality of one sample.

    Attributes:
        size: Width and height of the output, in pixels.
        resized_size: The (width, height) that the input is resized to before it is warped.
        matrix: 2 x 3 matrix from resized input coordinates to output coordinates.
    """

    size: int
    resized_size: tuple[int, int]
    matrix: FloatArray

    @classmethod
    def sample(cls, size: int, config: AugmentationConfig, rng: Generator) -> Self:
        """Sample a transform to a square of `size`, within `config.zoom` and `config.rotate`."""
        log_zoom = rng.uniform(*np.log(config.zoom))
        log_jitter = rng.uniform(-_MAX_LOG_ZOOM_JITTER, _MAX_LOG_ZOOM_JITTER, 2)
        if rng.random() < _ZOOM_PROBABILITY:
            resized_size = np.rint(size * np.exp(log_zoom + log_jitter)).astype(int)
        else:
            resized_size = np.array([size, size])

        angle = rng.uniform(-1, 1) * config.rotate if rng.random() < _ROTATION_PROBABILITY else 0.0
        center = tuple((resized_size - 1) / 2)
        matrix = cv2.getRotationMatrix2D(center, angle, 1.0)
        # An integer translation avoids interpolation blur when there is no rotation.
        matrix[:, 2] += np.rint((size - resized_size) * rng.random(2))
        if rng.random() < _FLIP_PROBABILITY:
            matrix[0] *= -1
            matrix[0, 2] += size - 1

        width, height = resized_size.tolist()
        return cls(size, (width, height), matrix)

    def __call__(self, image: Image.Image) -> UInt8Array:
        """Resize an image with the runtime's filter, then warp it with reflection padding."""
        resized = resize_image(image, self.resized_size)
        return _warp_with_reflection(resized, self.matrix, self.size)

    def warp_stride4_maps(self, maps: FloatArray) -> FloatArray:
        """Apply the transform to dense maps, such as cached teacher logits, at output stride 4.

        Args:
            maps: H x W x C float maps of any resolution that cover the whole untransformed image.

        Returns:
            `size // 4` x `size // 4` x C maps that are aligned with the transformed image.
        """
        map_height, map_width = maps.shape[:2]
        map_to_resized = _make_resize_matrix(np.divide(self.resized_size, (map_width, map_height)))
        resized_to_output = np.vstack([self.matrix, (0, 0, 1)])
        output_to_stride4 = _make_resize_matrix(np.full(2, 0.25))
        matrix = output_to_stride4[:2] @ resized_to_output @ map_to_resized

        output_size = self.size // 4
        warped = _warp_with_reflection(maps, matrix, output_size)
        return warped.reshape(output_size, output_size, -1)  # OpenCV drops a channel axis of 1.


def _warp_with_reflection[T: np.generic](
    array: NDArray[T], matrix: FloatArray, size: int
) -> NDArray[T]:
    return cv2.warpAffine(array, matrix, (size, size), borderMode=cv2.BORDER_REFLECT)


def _make_resize_matrix(scale: FloatArray) -> FloatArray:
    """Return the 3 x 3 matrix of a resize by the (x, y) factors `scale`, in half-pixel mode."""
    matrix = np.diag([*scale, 1])
    matrix[:2, 2] = (scale - 1) / 2
    return matrix


def zoom_out(
    image: Image.Image, mask: Image.Image, size: int, rng: Generator
) -> tuple[UInt8Array, UInt8Array]:
    """Shrink a sample, pad it with reflected background, and randomly flip it horizontally.

    Only the margins outside the foreground's bounding box are reflected, so the foreground is
    never duplicated. An axis with no margin on either side is not shrunk.

    Args:
        image: An RGB image.
        mask: The grayscale mask of `image`.
        size: Width and height of the output, in pixels.
        rng: Random generator.

    Returns:
        The `size` x `size` x 3 image and its `size` x `size` mask.
    """
    width, height = mask.size
    left, top, right, bottom = mask.getbbox() or (0, 0, width, height)
    zoom = rng.uniform(*_ZOOM_OUT_RANGE)
    row_indices = _make_reflect_pad_indices(size, zoom, top / height, bottom / height, rng)
    column_indices = _make_reflect_pad_indices(size, zoom, left / width, right / width, rng)
    column_step = rng.choice([1, -1])
    column_indices = column_indices[::column_step]

    resized_size = (int(column_indices.max()) + 1, int(row_indices.max()) + 1)
    padded_image = resize_image(image, resized_size)[row_indices][:, column_indices]
    padded_mask = resize_image(mask, resized_size)[row_indices][:, column_indices]
    return padded_image, padded_mask


def _make_reflect_pad_indices(
    size: int, zoom: float, foreground_start: float, foreground_end: float, rng: Generator
) -> NDArray[np.intp]:
    """Compute the source indices that pad one shrunken axis by reflecting its margins.

    Args:
        size: Length of the padded axis.
        zoom: Length of the shrunken axis, as a fraction of `size`.
        foreground_start: Start of the foreground, as a fraction of the axis.
        foreground_end: End of the foreground, as a fraction of the axis.
        rng: Random generator, which divides the padding if both margins can be reflected.

    Returns:
        `size` indices into the shrunken axis. Each foreground index occurs exactly once.
    """
    one_pixel_fraction = 1 / int(size * zoom)
    min_margin = max(_MIN_MARGIN_FRACTION, one_pixel_fraction)
    has_leading_margin = foreground_start > min_margin
    has_trailing_margin = foreground_end < 1 - min_margin
    if not has_leading_margin and not has_trailing_margin:
        return np.arange(size)

    length = round(size * zoom)
    total_padding = size - length
    if has_leading_margin and has_trailing_margin:
        leading_padding = int(rng.integers(total_padding + 1))
    elif has_leading_margin:
        leading_padding = total_padding
    else:
        leading_padding = 0
    trailing_padding = total_padding - leading_padding

    start_index = int(foreground_start * length)
    end_index = int(np.ceil(foreground_end * length))
    leading_margin = np.pad(np.arange(start_index), (leading_padding, 0), "symmetric")
    foreground = np.arange(start_index, end_index)
    trailing_margin = np.pad(np.arange(end_index, length), (0, trailing_padding), "symmetric")
    return np.concatenate([leading_margin, foreground, trailing_margin])
