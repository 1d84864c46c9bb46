"""File naming conventions of saliency datasets."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from lfsal.image.decoding import is_image_file

_SLICE_SUFFIX_PATTERN = re.compile(r"(_+refocus)?[_-]\d+$")
_MASK_SUFFIX_PATTERN = re.compile(
    r"[-_. ](mask|gt|label|seg|segmentation|alpha|matte|cutout)$", re.IGNORECASE
)


def normalize_name(name: str) -> str:
    r"""Convert a file stem to the sample name by which files are paired.

    Args:
        name: A file stem, in any Unicode normalization form. macOS often stores NFD.

    Returns:
        The name in NFC. A byte that is not valid UTF-8 becomes an escape such as `\xe9`, so the
        result can always be encoded.
    """
    return unicodedata.normalize("NFC", os.fsencode(name).decode("utf-8", "backslashreplace"))


def remove_mask_suffix(name: str) -> str:
    """Remove a suffix such as `_mask` or `-gt` from a mask's file stem, if it has one."""
    return _MASK_SUFFIX_PATTERN.sub("", name)


def is_mat_file(path: Path) -> bool:
    """Check whether a file has the suffix `.mat`, in any case, and is not hidden."""
    return path.suffix.lower() == ".mat" and not path.name.startswith(".")


def get_stack_name(path: Path) -> str:
    """Return the `ID` of a focal slice named like `ID__refocus_KK.jpg` or `ID_KK.jpg`."""
    return _SLICE_SUFFIX_PATTERN.sub("", normalize_name(path.stem))


def get_natural_sort_key(path: Path | os.DirEntry[str]) -> list[int | str]:
    """Get a sort key that compares numbers by value, so that `frame2` precedes `frame10`."""
    tokens = re.split(r"(\d+)", path.name)  # Tokens at odd indices are the digit sequences.
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]


def index_by_name(paths: Iterable[Path], directory: Path) -> dict[str, list[Path]]:
    """Group files by their normalized path relative to `directory`, without the suffix."""
    paths_by_name = defaultdict(list)
    for path in paths:
        name = normalize_name(path.relative_to(directory).with_suffix("").as_posix())
        paths_by_name[name].append(path)
    return dict(paths_by_name)


def list_images(directory: Path) -> list[Path]:
    """List the image files directly in `directory`, in natural sort order."""
    return sorted(filter(is_image_file, directory.iterdir()), key=get_natural_sort_key)
