"""Per-file mask statistics, from which a dataset's mask encoding is inferred."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lfsal.array_types import UInt8Array
from lfsal.image.decoding import DecodedImage
from lfsal.image.encoding import is_lfsal_output
from lfsal_training.data.image_header import ImageHeader, read_image_header, require_regular_file
from lfsal_training.data.masks.reading import (
    BLACK,
    WHITE,
    Color,
    composite_on_black,
    read_16_bit_labels,
)

VOC_IGNORE_COLOR: Color = (224, 224, 192)
"""The color of index 255 in the palette of PASCAL VOC and DAVIS."""
MIN_CHROMA = 24
"""The smallest channel range of a color. DUTS-TR has a gray RGB mask whose range reaches 14."""

_MAX_LABEL_COUNT = 128
_MIN_REGION_PIXEL_COUNT = 9
_MAX_SUBSAMPLED_SIDE = 256
_COLOR_TOLERANCE = 48
"""The largest difference in any channel that is attributed to lossy compression."""
_LOSSY_FORMATS = ("JPEG", "AVIF")
_GRAY_MODES = ("1", "L", "LA", "I", "F", "I;16", "I;16B")


@dataclass(frozen=True)
class AlphaSummary:
    """Statistics of a mask's alpha channel.

    Attributes:
        max_value: The largest alpha value.
        opaque_fraction: The fraction of pixels whose alpha exceeds half of `max_value`.
        is_black_and_white: Whether those pixels are themselves a mask, in black and white.
    """

    max_value: int
    opaque_fraction: float
    is_black_and_white: bool


@dataclass(frozen=True)
class MaskSummary:
    """Statistics of one mask file. Colors are composited on black.

    Attributes:
        path: The mask file.
        header: The file's header.
        size: The width and height, with the file's own EXIF orientation applied.
        max_intensity: The largest luminance.
        corners: The colors of the four corner pixels.
        labels: The distinct colors, if the mask consists of uniform regions. Empty if it is
            antialiased, compressed lossily or photographic.
        is_colored: Whether the mask is not grayscale.
        blend: The background and foreground colors of a colored mask without `labels`, or None if
            it has more than these two.
        alpha: Statistics of the alpha channel, or None if that has no transparent region.
        has_16_bit_labels: Whether the other statistics describe 16-bit class indices.
    """

    path: Path
    header: ImageHeader
    size: tuple[int, int]
    max_intensity: int
    corners: tuple[Color, ...]
    labels: frozenset[Color]
    is_colored: bool
    blend: tuple[Color, Color] | None
    alpha: AlphaSummary | None
    has_16_bit_labels: bool


def inspect_mask(path: Path) -> MaskSummary:
    """Decode a mask and compute its statistics.

    Args:
        path: The mask file.

    Returns:
        The statistics.

    Raises:
        PhotoError: If the file cannot be decoded.
    """
    require_regular_file(path)
    header = read_image_header(path)
    image = DecodedImage(path)
    has_16_bit_labels = header.mode.startswith("I;16") and _has_only_small_values(image.gray)
    if has_16_bit_labels:
        image = DecodedImage(read_16_bit_labels(path))

    gray = image.gray
    rgb = composite_on_black(image)
    is_colored = header.mode not in _GRAY_MODES and _has_color(rgb)
    is_lossy = header.format in _LOSSY_FORMATS
    labels = frozenset() if is_lossy else _find_labels(rgb if is_colored else gray)
    pixels = [rgb.getpixel((x, y)) for x in (0, -1) for y in (0, -1)]
    return MaskSummary(
        path=path,
        header=header,
        size=image.size,
        max_intensity=int(np.asarray(gray).max()),
        corners=tuple(map(_to_color, pixels)),
        labels=labels,
        is_colored=is_colored,
        blend=_fit_blend(rgb) if is_colored and not labels else None,
        alpha=summarize_alpha(image, path),
        has_16_bit_labels=has_16_bit_labels,
    )


def summarize_alpha(image: DecodedImage, path: Path) -> AlphaSummary | None:
    """Compute the statistics of an alpha channel.

    Args:
        image: A decoded mask or saliency map.
        path: Its file.

    Returns:
        The statistics, or None if the image is opaque or uniformly translucent.
    """
    if image.alpha is None:
        return None
    alpha = np.asarray(image.alpha)
    max_value = int(alpha.max())
    is_opaque = alpha > max_value // 2
    if is_opaque.all():
        return None

    opaque_pixels = _subsample(image.rgb)[_subsample(image.alpha) > max_value // 2]
    is_black = _is_near(opaque_pixels, BLACK)
    is_white = _is_near(opaque_pixels, WHITE)
    has_both = is_black.any() and is_white.any()
    is_black_and_white = has_both and (is_black | is_white).mean() > 0.9
    # An lfsal output with transparency is a cutout, even of a black and white object.
    return AlphaSummary(
        max_value, float(is_opaque.mean()), bool(is_black_and_white) and not is_lfsal_output(path)
    )


def _has_only_small_values(gray: Image.Image) -> bool:
    """Check whether a rescaled 16-bit image has no value between the class indices and white."""
    max_scaled_index = 16  # Indices up to about 4000.
    return not any(gray.histogram()[max_scaled_index:255])


def _to_color(value: Any) -> Color:
    """Convert a gray level or an RGB sequence to a `Color`."""
    red, green, blue = (value, value, value) if isinstance(value, int) else value
    return int(red), int(green), int(blue)


def _subsample(image: Image.Image) -> UInt8Array:
    step = max(1, max(image.size) // _MAX_SUBSAMPLED_SIDE)
    return np.asarray(image)[::step, ::step]


def _is_near(pixels: UInt8Array, color: Color) -> NDArray[np.bool_]:
    return np.abs(pixels.astype(np.int16) - color).max(axis=-1) <= _COLOR_TOLERANCE


def _has_color(rgb: Image.Image) -> bool:
    """Check whether color covers a region, as opposed to a few pixels on the edges of one."""
    red, green, blue = (np.asarray(channel) for channel in rgb.split())
    max_channel = np.maximum(np.maximum(red, green), blue)
    min_channel = np.minimum(np.minimum(red, green), blue)
    colored_count = np.count_nonzero(max_channel - min_channel >= MIN_CHROMA)
    white_count = np.count_nonzero(min_channel > 255 - _COLOR_TOLERANCE)
    black_count = np.count_nonzero(max_channel < _COLOR_TOLERANCE)
    return bool(colored_count > 0.02 * min(white_count, black_count))


def _find_labels(image: Image.Image) -> frozenset[Color]:
    """Return the distinct colors of an image that consists of uniform regions, or else none."""
    color_counts = image.getcolors(_MAX_LABEL_COUNT)
    if color_counts is None:
        return frozenset()
    counts = {_to_color(value): count for count, value in color_counts}
    if len(counts) <= 2:
        return frozenset(counts)
    class_counts = [count for color, count in counts.items() if color not in (BLACK, WHITE)]
    if max(class_counts) < _MIN_REGION_PIXEL_COUNT:
        return frozenset()

    # In an antialiased edge, most pixels differ from their right or their lower neighbor.
    pixels = np.atleast_3d(np.asarray(image))
    center = pixels[:-1, :-1]
    is_interior = ((center == pixels[1:, :-1]) & (center == pixels[:-1, 1:])).all(axis=2)
    is_class = center.any(axis=2) & (center != 255).any(axis=2)
    has_uniform_classes = is_class.any() and is_interior[is_class].mean() > 0.5

    # The edges of a colored region are a small part of it, so they are recognized by their colors.
    thin_color_count = len(counts) - len(_list_colors(center[is_interior], image.mode))
    is_antialiased = thin_color_count > max(2, len(counts) // 2)
    return frozenset(counts) if has_uniform_classes and not is_antialiased else frozenset()


def _list_colors(pixels: UInt8Array, mode: str) -> list[object]:
    """List the distinct values of an N x C array of at most `_MAX_LABEL_COUNT` colors."""
    row = Image.frombytes(mode, (len(pixels), 1), pixels.tobytes())
    return [value for _, value in row.getcolors(_MAX_LABEL_COUNT) or ()]


def _fit_blend(rgb: Image.Image) -> tuple[Color, Color] | None:
    """Find the two colors of an antialiased or lossily compressed mask, if it has only two."""
    pixels = _subsample(rgb)
    background = max((BLACK, WHITE), key=lambda color: _is_near(pixels, color).sum())
    is_foreground = ~_is_near(pixels, background)
    if is_foreground.all() or not is_foreground.any():
        return None

    # Edges are excluded, because chroma subsampling changes their hue.
    is_interior = cv2.erode(is_foreground.astype(np.uint8), np.ones((5, 5), np.uint8)) > 0
    foreground_pixels = pixels[is_interior if is_interior.any() else is_foreground]
    foreground = _to_color(np.median(foreground_pixels, axis=0))
    is_uniform = _is_near(foreground_pixels, foreground).mean() > 0.9
    return (background, foreground) if is_uniform else None
