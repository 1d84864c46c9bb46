"""Conversion of a mask file with a known format to an 8-bit grayscale image."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from PIL import Image, ImageOps

from lfsal.image.decoding import DecodedImage, wrap_decode_errors
from lfsal.image.orientation import apply_orientation

type Color = tuple[int, int, int]
"""An 8-bit RGB value. The gray level or class index `v` is `(v, v, v)`."""

BLACK: Color = (0, 0, 0)
WHITE: Color = (255, 255, 255)
FOREGROUND_THRESHOLD = 128
"""Mask values above this are foreground."""


@dataclass(frozen=True)
class MaskFormat:
    """How one mask file encodes the foreground. `load_dataset` determines it.

    Stored runs hold a digest of its `repr`, so its name and fields must not change.

    Attributes:
        encoding: `intensity`: the luminance, composited on black. `alpha`: the alpha channel.
            `labels`: the pixels that equal a color in `foreground`. `blend`: each pixel's position
            between `background` and the one color in `foreground`.
        foreground: The foreground colors of `labels` and `blend`.
        background: The background color of `blend`.
        max_alpha: The value of `alpha` that is read as 255.
        has_16_bit_labels: Whether 16-bit values are class indices, which must not be rescaled.
        orientation: The EXIF orientation of the sample's image if the mask is aligned with the
            image's stored pixels, otherwise 1.
    """

    encoding: Literal["intensity", "alpha", "labels", "blend"] = "intensity"
    foreground: tuple[Color, ...] = ()
    background: Color = BLACK
    max_alpha: int = 255
    has_16_bit_labels: bool = False
    orientation: int = 1


DEFAULT_MASK_FORMAT = MaskFormat()


def parse_color(text: str) -> Color:
    """Convert `#rrggbb` to a `Color`."""
    red, green, blue = bytes.fromhex(text.removeprefix("#"))
    return red, green, blue


def read_mask(path: Path, mask_format: MaskFormat = DEFAULT_MASK_FORMAT) -> Image.Image:
    """Read an 8-bit mask. An `intensity` mask that is stored as 0 and 1 is scaled to 0 and 255."""
    image = DecodedImage(read_16_bit_labels(path) if mask_format.has_16_bit_labels else path)
    match mask_format.encoding:
        case "intensity":
            mask = _extract_intensity(image)
        case "alpha":
            mask = _extract_alpha(image, mask_format.max_alpha)
        case "labels":
            mask = _select_labels(image, mask_format.foreground)
        case "blend":
            mask = _project_colors(image, mask_format.background, mask_format.foreground[0])
    return apply_orientation(mask, mask_format.orientation)


def read_16_bit_labels(path: Path) -> Image.Image:
    """Read 16-bit class indices without rescaling them.

    Args:
        path: A 16-bit grayscale PNG or TIFF file.

    Returns:
        An 8-bit image. The ignore indices 255 and 65535 become 255, and other indices are clipped
        to 254.

    Raises:
        PhotoError: If the file cannot be decoded.
    """
    with wrap_decode_errors(path), Image.open(path, formats=("PNG", "TIFF")) as image:
        indices = np.asarray(ImageOps.exif_transpose(image))
    is_ignored = (indices == 255) | (indices == 65535)
    return Image.fromarray(np.where(is_ignored, 255, indices.clip(0, 254)).astype(np.uint8))


def composite_on_black(image: DecodedImage) -> Image.Image:
    """Return a decoded mask in mode `RGB`, with its transparent pixels black."""
    if image.alpha is None:
        return image.rgb
    return Image.composite(image.rgb, Image.new("RGB", image.size), image.alpha)


def _extract_intensity(image: DecodedImage) -> Image.Image:
    mask = image.gray
    _, max_value = mask.getextrema()
    return mask.point([0] + [255] * 255) if max_value == 1 else mask


def _extract_alpha(image: DecodedImage, max_alpha: int) -> Image.Image:
    if image.alpha is None:
        return Image.new("L", image.size, 255)
    return image.alpha.point([min(255, round(value * 255 / max_alpha)) for value in range(256)])


def _select_labels(image: DecodedImage, foreground: tuple[Color, ...]) -> Image.Image:
    pixels = np.asarray(composite_on_black(image))
    mask = np.zeros(pixels.shape[:2], np.uint8)
    for color in foreground:
        mask |= cv2.inRange(pixels, np.array(color), np.array(color))
    return Image.fromarray(mask)


def _project_colors(image: DecodedImage, background: Color, foreground: Color) -> Image.Image:
    """Project each pixel on the line from `background`, which is 0, to `foreground`, 255."""
    direction = np.subtract(foreground, background)
    weights = 255 * direction / direction.dot(direction)
    offset = -float(weights.dot(background))
    return composite_on_black(image).convert("L", (*weights.tolist(), offset))
