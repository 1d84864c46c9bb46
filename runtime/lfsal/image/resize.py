"""The image resize shared by training, export and postprocessing."""

import numpy as np
from PIL import Image

from lfsal.array_types import UInt8Array


def resize_image(image: Image.Image, size: int | tuple[int, int]) -> UInt8Array:
    """Resize an image with antialiased bilinear interpolation.

    Args:
        image: An 8-bit image.
        size: The output `(width, height)`, or the side length of a square.

    Returns:
        An H x W array for a single-channel image; otherwise H x W x C.
    """
    output_size = (size, size) if isinstance(size, int) else size
    return np.asarray(image.resize(output_size, Image.Resampling.BILINEAR))
