"""Type aliases for NumPy arrays and pixel coordinates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Probabilities = NDArray[np.float32]
"""Per-pixel foreground probabilities in [0, 1]."""

UInt8Array = NDArray[np.uint8]
"""8-bit pixel values."""

FloatArray = NDArray[Any]
"""Floating-point values. The dtype is `Any` because NumPy's stubs widen float32 in arithmetic."""

Box = tuple[int, int, int, int]
"""Pixel coordinates `(left, top, right, bottom)`; `right` and `bottom` are exclusive."""

Point = tuple[float, float]
"""Pixel coordinates `(x, y)`."""
