"""Reading of focal stacks from slice images and MATLAB files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
from numpy.typing import NDArray
from PIL import Image

from lfsal.array_types import UInt8Array
from lfsal.errors import summarize_error
from lfsal.image.decoding import DecodedImage
from lfsal_training.constants import SLICE_COUNT
from lfsal_training.data.errors import DatasetError

_MAT_VARIABLE_NAMES = ("img", "images")


def resample_slice_indices(stored_slice_count: int) -> list[int]:
    """Return `SLICE_COUNT` evenly spaced indices from the first slice to the last, with repeats."""
    return [round(position) for position in np.linspace(0, stored_slice_count - 1, SLICE_COUNT)]


def read_stack(files: Sequence[Path], *, keep_all_slices: bool = False) -> list[Image.Image]:
    """Read a focal stack.

    Args:
        files: One `.mat` file, or one image per slice, nearest focus first.
        keep_all_slices: Return every stored slice, without resampling to `SLICE_COUNT` slices.

    Returns:
        The slices as RGB images, in stored order.

    Raises:
        DatasetError: If the `.mat` file is invalid, there are fewer than 2 slices, or the slices
            differ in size.
        PhotoError: If a slice cannot be decoded.
    """
    first_file = files[0]
    sources = list(_read_mat_stack(first_file)) if first_file.suffix.lower() == ".mat" else files
    if len(sources) < 2:
        raise DatasetError(
            f"{first_file}: a focal stack requires at least 2 slices, got {len(sources)}; "
            "slice images must be named ID__refocus_KK"
        )

    indices = range(len(sources)) if keep_all_slices else resample_slice_indices(len(sources))
    slices_by_index = {index: DecodedImage(sources[index]).rgb for index in set(indices)}
    sizes = {f"{image.width}x{image.height}" for image in slices_by_index.values()}
    if len(sizes) > 1:
        raise DatasetError(
            f"{first_file}: the slices of this focal stack differ in size: "
            f"{', '.join(sorted(sizes))}"
        )
    return [slices_by_index[index] for index in indices]


def _read_mat_stack(path: Path) -> UInt8Array:
    """Read a MATLAB file as an N x H x W x 3 array."""
    array = _read_mat_variable(path)
    if array.ndim == 3 and array.shape[2] % 3 == 0:  # H x W x 3N
        array = array.reshape(*array.shape[:2], -1, 3).transpose(2, 0, 1, 3)
    elif array.ndim == 4 and array.shape[2] == 3 and array.shape[0] > array.shape[3]:
        array = array.transpose(3, 0, 1, 2)  # From H x W x 3 x N.
    if array.ndim != 4 or array.shape[3] != 3 or array.dtype.kind not in "uif":
        raise DatasetError(
            f"{path}: expected a numeric array of shape H x W x 3N, N x H x W x 3 or "
            f"H x W x 3 x N; found {array.dtype} of shape {array.shape}"
        )
    return _scale_to_uint8(array)


def _read_mat_variable(path: Path) -> NDArray[Any]:
    """Read the first of `_MAT_VARIABLE_NAMES` that the file defines."""
    try:
        if h5py.is_hdf5(path):  # MATLAB v7.3 is HDF5, with the axes in reverse order.
            with h5py.File(path) as file:
                variables: dict[str, Any] = {
                    name: file[name][()].T if name in _MAT_VARIABLE_NAMES else None for name in file
                }
        else:
            variables = scipy.io.loadmat(str(path))
    except Exception as error:  # SciPy raises many exception types for corrupt files.
        raise DatasetError(
            f"{path}: not a readable .mat file ({summarize_error(error)})"
        ) from error

    for name in _MAT_VARIABLE_NAMES:
        if name in variables:
            return variables[name]
    found_names = [name for name in variables if not name.startswith(("__", "#"))]
    raise DatasetError(
        f"{path}: expected a variable named {' or '.join(_MAT_VARIABLE_NAMES)}; "
        f"found {', '.join(found_names) or 'no variables'}"
    )


def _scale_to_uint8(array: NDArray[Any]) -> UInt8Array:
    """Scale `array` to 0-255 from a range of 0-1, 0-255 or 0-65535, inferred from its maximum."""
    if array.dtype == np.uint8:
        return array
    max_value = array.max()
    if max_value > 255.5:
        white_level = 65535
    elif max_value > 1.5:
        white_level = 255
    else:
        white_level = 1
    return (np.nan_to_num(array) * (255 / white_level) + 0.5).clip(0, 255).astype(np.uint8)
