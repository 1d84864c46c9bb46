"""Search of the paths that a user passes for focal stacks."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from lfsal.image.encoding import is_lfsal_output
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.file_names import get_natural_sort_key, is_mat_file, list_images


class StackPaths(NamedTuple):
    """The files of one focal stack.

    Attributes:
        path: Identifies the stack: its directory, its `.mat` file, or `DIRECTORY/ID` if its
            `ID__refocus_KK` slices share a directory with those of other stacks.
        name: The directory's name, the `.mat` file's stem, or `ID`.
        files: The `.mat` file, or the slices in natural sort order. They are not validated.
    """

    path: Path
    name: str
    files: list[Path]


def find_stacks(path: Path) -> list[StackPaths]:
    """Find the focal stacks in a `.mat` file or directly in a directory.

    Images that lfsal wrote are not slices, so a mask may be saved in its stack's directory.

    Args:
        path: A `.mat` file, or a directory of slices or of `.mat` files.

    Returns:
        The stacks in natural sort order. It is empty for a directory without such files.

    Raises:
        DatasetError: If `path` is missing or is another kind of file, or if the directory contains
            `ID__refocus_KK` slices together with other images.
    """
    if not path.exists():
        raise DatasetError(f"{path}: no such file or directory")
    if not path.is_dir():
        if not is_mat_file(path):
            raise DatasetError(f"{path}: expected a directory of at least 2 slices, or a .mat file")
        return [StackPaths(path, path.stem, [path])]

    slices_by_prefix = defaultdict(list)
    for image_path in list_images(path):
        if not is_lfsal_output(image_path):
            slices_by_prefix[image_path.stem.rpartition("refocus")[0]].append(image_path)
    if not slices_by_prefix:
        mat_paths = sorted(filter(is_mat_file, path.iterdir()), key=get_natural_sort_key)
        return [StackPaths(mat_path, mat_path.stem, [mat_path]) for mat_path in mat_paths]
    if len(slices_by_prefix) == 1:
        return [StackPaths(path, path.resolve().name, *slices_by_prefix.values())]
    if other_images := slices_by_prefix.get(""):
        raise DatasetError(
            f"{path}: expected only ID__refocus_KK slices, but also found {other_images[0].name}"
        )
    names = [prefix.rstrip("_-") for prefix in slices_by_prefix]
    return [
        StackPaths(path / name, name, files)
        for name, files in zip(names, slices_by_prefix.values(), strict=True)
    ]
