"""The values that occur in a mask file, which determine how it is read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from lfsal.image.decoding import DecodedImage
from lfsal.image.encoding import is_lfsal_output
from lfsal_training.data.image_header import ImageHeader, read_image_header
from lfsal_training.data.masks.reading import (
    BLACK,
    Color,
    composite_on_black,
    read_16_bit_labels,
)

_MIN_CHROMA = 24
"""The smallest channel range of a color. DUTS-TR has a gray RGB mask whose range reaches 14."""
_MAX_COLOR_COUNT = 128
_MAX_SUBSAMPLED_SIDE = 256
_COLOR_TOLERANCE = 48
"""The largest difference in any channel that is attributed to lossy compression."""


@dataclass(frozen=True)
class MaskSummary:
    """The values in one mask file. Colors are composited on black.

    Attributes:
        path: The mask file.
        header: The file's header.
        size: The width and height, with the file's own EXIF orientation applied.
        levels: The distinct luminance values, in ascending order.
        colors: The distinct colors. Empty if there are more than 128.
        is_colored: Whether the mask is not grayscale.
        blend_color: The one color of an antialiased or lossily compressed colored mask, or None.
        max_alpha: The largest alpha value, or None if the mask has no transparent region.
        has_two_tones: Whether it has a transparent region, and the rest is black and white.
        has_16_bit_labels: Whether the other attributes describe 16-bit class indices.
    """

    path: Path
    header: ImageHeader
    size: tuple[int, int]
    levels: bytes
    colors: frozenset[Color]
    is_colored: bool
    blend_color: Color | None
    max_alpha: int | None
    has_two_tones: bool
    has_16_bit_labels: bool

    @property
    def is_photograph(self) -> bool:
        """Whether the file has continuous colors."""
        return self.is_colored and not self.colors and not self.blend_color


def inspect_mask(path: Path, background: Color = BLACK) -> MaskSummary:
    """Decode a mask and list its values. `background` is the background color of a colored mask."""
    header = read_image_header(path)
    image = DecodedImage(path)
    # After rescaling, indices up to about 4000 are below 16, and the ignore index is white.
    has_16_bit_labels = header.mode.startswith("I;16") and not any(image.gray.histogram()[16:255])
    if has_16_bit_labels:
        image = DecodedImage(read_16_bit_labels(path))

    gray, rgb = image.gray, composite_on_black(image)
    is_colored = header.mode not in ("1", "L") and _compute_max_chroma(rgb) >= _MIN_CHROMA
    color_counts = (rgb if is_colored else gray).getcolors(_MAX_COLOR_COUNT) or []
    colors = frozenset(_to_color(value) for _, value in color_counts)
    # A palette may have a few classes that are shades of one color, as VOC's does.
    is_exact = 0 < len(colors) <= (8 if header.mode == "P" else 3)
    max_alpha = get_max_alpha(image)
    return MaskSummary(
        path=path,
        header=header,
        size=image.size,
        levels=bytes(np.flatnonzero(gray.histogram()).tolist()),
        colors=colors,
        is_colored=is_colored,
        blend_color=_fit_blend_color(rgb, background) if is_colored and not is_exact else None,
        max_alpha=max_alpha,
        has_two_tones=max_alpha is not None and has_two_tones(image, path),
        has_16_bit_labels=has_16_bit_labels,
    )


def get_max_alpha(image: DecodedImage) -> int | None:
    """Return the largest alpha value, or None unless some pixel has at most half of it."""
    if image.alpha is None:
        return None
    alpha = np.asarray(image.alpha)
    max_alpha = int(alpha.max())
    return max_alpha if alpha.min() <= max_alpha // 2 else None


def has_two_tones(image: DecodedImage, path: Path) -> bool:
    """Check whether a transparent image may be a black and white mask, and not a cutout.

    Args:
        image: A decoded mask or saliency map that has an alpha channel.
        path: Its file. A transparent output of lfsal is always a cutout.

    Returns:
        True if black and white are the two most frequent levels of the opaque pixels.
    """
    assert image.alpha
    counts = np.array(image.rgb.convert("L").histogram(image.alpha.point([0] * 255 + [255])))
    return bool(min(counts[0], counts[255]) > counts[1:255].max()) and not is_lfsal_output(path)


def _to_color(value: Any) -> Color:
    """Convert a gray level or an RGB sequence to a `Color`."""
    red, green, blue = (value, value, value) if isinstance(value, int) else value
    return int(red), int(green), int(blue)


def _compute_max_chroma(rgb: Image.Image) -> int:
    red, green, blue = (np.asarray(channel) for channel in rgb.split())
    max_channel = np.maximum(np.maximum(red, green), blue)
    return int((max_channel - np.minimum(np.minimum(red, green), blue)).max())


def _fit_blend_color(rgb: Image.Image, background: Color) -> Color | None:
    """Find the color of which all pixels away from the edges are blends with `background`."""
    step = max(1, max(rgb.size) // _MAX_SUBSAMPLED_SIDE)
    pixels = np.asarray(rgb)[::step, ::step]
    is_foreground = np.abs(pixels.astype(np.int16) - background).max(axis=-1) > _COLOR_TOLERANCE
    if is_foreground.all() or not is_foreground.any():
        return None

    # Edges are excluded, because chroma subsampling changes their hue.
    is_interior = cv2.erode(is_foreground.astype(np.uint8), np.ones((5, 5), np.uint8)) > 0
    foreground_pixels = pixels[is_interior if is_interior.any() else is_foreground]
    color = np.median(foreground_pixels, axis=0)
    direction, offsets = color - background, np.subtract(foreground_pixels, background)
    opacities = (offsets @ direction / max(direction @ direction, 1)).clip(0, 1)
    error = np.abs(offsets - np.outer(opacities, direction)).max()
    return _to_color(color) if error <= _COLOR_TOLERANCE else None
