"""Video files. Only the modules that read or write them import PyAV, from the `video` extra."""

from pathlib import Path

from lfsal.errors import LfsalError as LfsalError
from lfsal.video.formats import (
    INPUT_SUFFIXES,
    OUTPUT_FORMATS,
    TRANSPARENT_SUFFIX,
)
from lfsal.video.formats import OUTPUT_METADATA as OUTPUT_METADATA


def is_video_file(path: Path) -> bool:
    """Check whether a file name denotes a supported video, without reading the file.

    Args:
        path: The path to check.

    Returns:
        True if the suffix is that of a supported container and the file is not hidden.
    """
    return path.suffix.lower() in INPUT_SUFFIXES and not path.name.startswith(".")


def select_output_suffix(input_path: Path, is_transparent: bool) -> str:
    """Select the suffix of an output whose name is derived from the input's.

    Args:
        input_path: The input video.
        is_transparent: Whether the output has an alpha channel.

    Returns:
        `.webm` for transparency; otherwise the input's suffix if it can be written, or `.mp4`.
    """
    if is_transparent:
        return TRANSPARENT_SUFFIX
    suffix = input_path.suffix.lower()
    return suffix if suffix in OUTPUT_FORMATS else ".mp4"
