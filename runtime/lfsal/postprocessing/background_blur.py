"""The blurred background of a portrait blur, computed on a thumbnail.

Foreground pixels get no weight, so their color does not spread into a halo. Colors are averaged as
squares, which approximates linear light and keeps highlights bright, as a lens does.
"""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from lfsal.array_types import UInt8Array
from lfsal.image.decoding import DecodedImage
from lfsal.image.resize import resize_image
from lfsal.postprocessing.matte import Layer
from lfsal.postprocessing.regions import dilate

DEFAULT_BLUR_RADIUS = 0.012
"""The Gaussian's standard deviation, as a fraction of the image's longer side."""
MIN_BLUR_RADIUS = 0.004
"""One pixel of a 256-pixel model input, which cannot represent a weaker blur."""
MAX_BLUR_RADIUS = 0.1
BLUR_SIGMA = 2
"""The standard deviation in thumbnail pixels. The radius determines the thumbnail's size."""

_KERNEL_RADIUS = 3 * BLUR_SIGMA
_KERNEL = np.exp(
    -0.5 * (np.arange(-_KERNEL_RADIUS, _KERNEL_RADIUS + 1, dtype=np.float32) / BLUR_SIGMA) ** 2
)


def validate_blur_radius(radius: float) -> None:
    """Raise `ValueError` if `radius` is outside `MIN_BLUR_RADIUS` to `MAX_BLUR_RADIUS`."""
    if not MIN_BLUR_RADIUS <= radius <= MAX_BLUR_RADIUS:
        raise ValueError(
            f"the blur radius must be a fraction from {MIN_BLUR_RADIUS} to {MAX_BLUR_RADIUS}, "
            f"got {radius:g}"
        )


def blur_background(
    image: DecodedImage, pixels: UInt8Array, layers: Iterable[Layer], radius: float
) -> Image.Image:
    """Blur the pixels that are neither foreground nor transparent.

    Args:
        image: The input image.
        pixels: The whole image as a model input.
        layers: The foreground.
        radius: The standard deviation, as a fraction of the image's longer side.

    Returns:
        A small RGB image, to be stretched over the input.
    """
    scale = BLUR_SIGMA / (radius * max(image.size))
    width, height = (max(1, int(length * scale + 0.5)) for length in image.size)
    coverage = np.zeros((height, width), np.uint8)
    if image.alpha:
        coverage += 255 - resize_image(image.alpha, (width, height))
    for layer in layers:
        edges = np.multiply(layer.box, (width, height) * 2) / (image.size * 2)
        left, top = np.floor(edges[:2]).astype(int).tolist()
        right, bottom = np.ceil(edges[2:]).astype(int).tolist()
        target = coverage[top:bottom, left:right]
        np.maximum(target, resize_image(layer.alpha, (right - left, bottom - top)), out=target)
    # The dilation excludes the pixels next to the foreground, which contain some of its color.
    weights = np.square(np.square(1 - dilate(coverage, 1) / np.float32(255))) + 1e-6
    colors = resize_image(Image.fromarray(pixels), (width, height)).transpose(2, 0, 1)
    sums = np.stack([*(np.square(colors, dtype=np.float32) * weights), weights])
    for _ in range(2):
        padded = np.pad(sums, [(0, 0), (_KERNEL_RADIUS, _KERNEL_RADIUS), (0, 0)])
        sums = np.einsum("cyxk,k->cyx", sliding_window_view(padded, len(_KERNEL), 1), _KERNEL)
        sums = sums.swapaxes(1, 2).copy()
    means = (np.sqrt(sums[:3] / sums[3]) + 0.5).astype(np.uint8)
    return Image.fromarray(means.transpose(1, 2, 0))
