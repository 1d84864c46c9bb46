"""The blurred background of a portrait blur, computed at the model's resolution.

Foreground pixels get no weight, so their color does not spread into a halo. Colors are averaged as
squares, which approximates linear light and keeps highlights bright, as a lens does.
"""

from collections.abc import Iterable

import numpy as np
from PIL import Image

from lfsal.array_types import Probabilities, UInt8Array
from lfsal.image.decoding import DecodedImage
from lfsal.image.resize import resize_image
from lfsal.postprocessing.boxes import get_box_size, scale_box
from lfsal.postprocessing.interpolation import compute_weighted_means
from lfsal.postprocessing.second_pass import Region

DEFAULT_BLUR_RADIUS = 0.012
"""The Gaussian's standard deviation, as a fraction of the image's longer side."""
MIN_BLUR_RADIUS = 0.004
"""One pixel of a 256-pixel model input, which cannot represent a weaker blur."""
MAX_BLUR_RADIUS = 0.1


def validate_blur_radius(radius: float) -> None:
    """Raise `ValueError` if `radius` is outside `MIN_BLUR_RADIUS` to `MAX_BLUR_RADIUS`."""
    if not MIN_BLUR_RADIUS <= radius <= MAX_BLUR_RADIUS:
        raise ValueError(
            f"the blur radius must be a fraction from {MIN_BLUR_RADIUS} to {MAX_BLUR_RADIUS}, "
            f"got {radius:g}"
        )


def compute_coverage(regions: Iterable[Region], image: DecodedImage, size: int) -> Probabilities:
    """Combine the predictions of regions into one map of the whole image.

    Args:
        regions: The predictions for disjoint boxes of the image.
        image: The input image.
        size: The side length of the output.

    Returns:
        `size` x `size` probabilities that a pixel is foreground or transparent.
    """
    coverage = Image.new("F", (size, size))
    for region in regions:
        box = scale_box(region.box, image.size, coverage.size)
        probabilities = Image.fromarray(1 / (1 + np.exp(-region.logits)))
        coverage.paste(probabilities.resize(get_box_size(box), Image.Resampling.BILINEAR), box)
    if image.alpha is None:
        return np.asarray(coverage)
    transparency = 1 - resize_image(image.alpha, size) / 255
    return np.maximum(np.asarray(coverage), transparency, dtype=np.float32)


def blur_background(
    pixels: UInt8Array,
    coverage: Probabilities,
    image_size: tuple[int, int],
    radius: float = DEFAULT_BLUR_RADIUS,
) -> UInt8Array:
    """Blur the background pixels of the model input.

    Args:
        pixels: The S x S x 3 model input.
        coverage: The S x S foreground probabilities.
        image_size: The image's width and height, which make the blur circular in the image.
        radius: The standard deviation, as a fraction of the image's longer side.

    Returns:
        An S x S x 3 array, to be stretched over the image.
    """
    # Dilate by one pixel, as the pixels next to the foreground contain some of its color.
    padded = np.pad(coverage, 1, mode="edge")
    padded = np.maximum(np.maximum(padded[:-2], padded[2:]), padded[1:-1])
    dilated = np.maximum(np.maximum(padded[:, :-2], padded[:, 2:]), padded[:, 1:-1])
    weights = np.square(np.square(1 - dilated)) + 1e-6
    width, height = image_size
    sigma = radius * max(image_size)
    means = compute_weighted_means(
        np.square(pixels, dtype=np.float32),
        weights,
        len(pixels),
        (sigma / width, sigma / height),
    )
    return (np.sqrt(means) + 0.5).astype(np.uint8).transpose(1, 2, 0)
