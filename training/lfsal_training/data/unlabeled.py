"""Discovery and validation of images that have no masks."""

from pathlib import Path

from lfsal_training.data.discovery import SamplePaths, find_image_files
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.sample_checks import check_all, decode_image_size


def load_unlabeled_samples(directory: Path) -> list[SamplePaths]:
    """Find the images below a directory, and decode each once to validate it.

    Args:
        directory: A directory tree of images. Masks and depth maps in it are ignored.

    Returns:
        Samples that have only an image, named by its path relative to `directory`.

    Raises:
        DatasetError: If there is no such directory or no image, or an image is unreadable.
    """  # noqa: DOC501 (ruff takes `from_problems` for an exception class.)
    if not directory.is_dir():
        raise DatasetError(f"{directory}: no such directory")
    paths = find_image_files(directory)
    problems: list[str] = []
    check_all(decode_image_size, paths, problems)
    if problems:
        raise DatasetError.from_problems(directory, problems)
    return [
        SamplePaths(path.relative_to(directory).with_suffix("").as_posix(), {"image": path})
        for path in paths
    ]
