"""Selection of a crop with a given aspect ratio around the foreground."""

import math

import numpy as np
from PIL import Image

from lfsal.array_types import Box, Probabilities
from lfsal.errors import PhotoError
from lfsal.image.decoding import MAX_PIXELS, crop_image
from lfsal.postprocessing.boxes import clip_box, get_box_size, offset_box, pad_box

MAX_ASPECT = 20
"""The largest accepted ratio of the longer side to the shorter side."""
MAX_MARGIN = 2


def validate_framing(aspect: float | None, margin: float | None) -> None:
    """Raise `ValueError` if `aspect` or `margin` is out of range."""
    if aspect is not None and not 1 / MAX_ASPECT <= aspect <= MAX_ASPECT:
        raise ValueError(f"aspect must be from 1/{MAX_ASPECT} to {MAX_ASPECT}, got {aspect:g}")
    if margin is not None and not 0 <= margin <= MAX_MARGIN:
        raise ValueError(f"margin must be a fraction from 0 to {MAX_MARGIN}, got {margin:g}")


def frame_box(subject_box: Box, aspect: float | None, margin: float) -> Box:
    """Compute the smallest box of a given shape that has a margin around the subject.

    Args:
        subject_box: The subject's bounding box.
        aspect: The width divided by the height, or None for any.
        margin: The minimum distance from the subject, as a fraction of its longer side.

    Returns:
        A box centered on the subject, which can extend beyond the image.
    """
    box = pad_box(subject_box, margin)
    if aspect is None:
        return box
    left, top, right, bottom = box
    width = max(right - left, _round((bottom - top) * aspect))
    height = max(bottom - top, _round((right - left) / aspect))
    left = (left + right - width) // 2
    top = (top + bottom - height) // 2
    return left, top, left + width, top + height


def trim_cutout(
    cutout: Image.Image, subject_box: Box | None, aspect: float | None, margin: float
) -> Image.Image:
    """Crop a cutout around its subjects, and pad it with transparency.

    Args:
        cutout: An image in mode `RGBA`.
        subject_box: A box outside which only specks are visible, or None for the whole image.
        aspect: The output's width divided by its height, or None for any.
        margin: The minimum distance from the subjects, as a fraction of their longer side.

    Returns:
        A new image in mode `RGBA`.

    Raises:
        PhotoError: The output would exceed `MAX_PIXELS`.
    """
    box = subject_box or (0, 0, *cutout.size)
    if visible_box := crop_image(cutout.getchannel("A"), box).getbbox():
        box = offset_box(visible_box, *box[:2])
    box = frame_box(box, aspect, margin)
    width, height = get_box_size(box)
    if width * height > MAX_PIXELS:
        raise PhotoError(
            f"the padded cutout would be {width}x{height}, above the limit of "
            f"{MAX_PIXELS // 10**6} megapixels; reduce the margin or the aspect ratio"
        )
    return crop_image(cutout, box)


def select_crop(
    subject_box: Box | None,
    probabilities: Probabilities,
    image_size: tuple[int, int],
    aspect: float | None,
    margin: float,
) -> Box:
    """Select a crop that is inside the image.

    If the subject does not fit, a wide crop keeps its top, where heads are, and a narrow crop keeps
    the columns with the most foreground.

    Args:
        subject_box: The subject's bounding box, or None for the largest centered crop.
        probabilities: The model output.
        image_size: The image's width and height.
        aspect: The width divided by the height, or None for any.
        margin: The distance from the subject, as a fraction of its longer side. It is reduced
            where the image is too small.

    Returns:
        The crop, in image pixels.
    """
    image_width, image_height = image_size
    box = frame_box(subject_box or (0, 0, *image_size), aspect, margin)
    if aspect is None:
        return clip_box(box, image_size)
    width, height = get_box_size(box)
    width = min(width, image_width, _round(image_height * aspect))
    height = min(height, image_height, _round(image_width / aspect))
    left = (box[0] + box[2] - width) // 2
    top = (box[1] + box[3] - height) // 2
    if subject_box:
        subject_width, subject_height = get_box_size(subject_box)
        if subject_width > width:
            left = _find_densest_columns(probabilities, width, image_width)
        if subject_height > height:
            top = subject_box[1] - math.floor(min(margin, 0.1) * height)
    left = min(max(left, 0), image_width - width)
    top = min(max(top, 0), image_height - height)
    return left, top, left + width, top + height


def _find_densest_columns(probabilities: Probabilities, width: int, image_width: int) -> int:
    """Return the left edge of the `width` image columns that have the most foreground."""
    column_sums = probabilities.sum(axis=0)
    window_length = _round(width * len(column_sums) / image_width)
    # The window is tapered, so that it is centered on a subject rather than split between two.
    window = np.sin(np.pi * (np.arange(window_length) + 0.5) / window_length)
    start = int(np.correlate(column_sums, window).argmax())
    return start * image_width // len(column_sums)


def _round(length: float) -> int:
    """Return `length` rounded half up, and at least 1."""
    return max(1, math.floor(length + 0.5))
