"""The image resize shared by training, export and postprocessing."""

import numpy as np
from PIL import Image

from lfsal.array_types import UInt8Array


def resize_image(image: Image.Image, size: int | tuple[int, int]) -> UInt8Array:
    """Resize to `(width, height)` or to a square, with antialiased bilinear interpolation."""
    output_size = (size, size) if isinstance(size, int) else size
    return np.asarray(image.resize(output_size, Image.Resampling.BILINEAR))
