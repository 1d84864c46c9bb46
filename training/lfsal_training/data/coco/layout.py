"""Location of a dataset's COCO JSON files, and of the images that they name."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from lfsal_training.data.directory_roles import (
    DataDirectory,
    filter_by_split,
    has_mask_files,
    scan_directories,
)
from lfsal_training.data.file_names import normalize_name

_JSON_PATTERNS = ("*.json", "*/*.json", "*/*/*.json")
_INSTANCES_PREFIX = "instances_"


def is_json_file(path: Path) -> bool:
    """Check whether `path` is a regular file with the suffix `.json`."""
    return path.suffix.lower() == ".json" and path.is_file()


def get_root_directory(dataset_path: Path) -> Path:
    """Return a dataset's directory, given that directory or one of its COCO JSON files."""
    if dataset_path.is_dir():
        return dataset_path
    directory = dataset_path.parent.absolute()
    return directory.parent if directory.name == "annotations" else dataset_path.parent


def find_coco_files(dataset_path: Path, split: str | None = None) -> list[Path]:
    """Find the COCO JSON files of a dataset.

    Args:
        dataset_path: A directory, which is searched two levels deep, or a JSON file.
        split: `train`, `validation` or `test`, as in `filter_by_split`. None selects all files.

    Returns:
        The files. Empty if the directory has mask files, which take precedence.
    """
    if is_json_file(dataset_path):
        return [] if split == "validation" else [dataset_path]
    paths = [
        path
        for pattern in _JSON_PATTERNS
        for path in sorted(dataset_path.glob(pattern, case_sensitive=False))
        if not any(part.startswith((".", "__")) for part in path.relative_to(dataset_path).parts)
    ]
    if not paths or has_mask_files(scan_directories(dataset_path)):
        return []
    # COCO's own archive and Datumaro's also have files of captions and keypoints.
    instance_paths = [path for path in paths if path.name.startswith(_INSTANCES_PREFIX)]
    candidates: Sequence[DataDirectory] = [
        DataDirectory(path.relative_to(dataset_path), "mask", [path])
        for path in instance_paths or paths
        if _has_coco_keys(path)
    ]
    if split:
        candidates = filter_by_split(candidates, split)
    return [candidate.entries[0] for candidate in candidates]


def _has_coco_keys(path: Path) -> bool:
    """Recognize a file without parsing it, so that a malformed one is reported and not ignored."""
    content = path.read_bytes() if path.is_file() else b""
    return b'"images"' in content and b'"file_name"' in content


class ImageLocator:
    """Resolves the `file_name` values of one COCO JSON file to images in the dataset.

    Args:
        root: The dataset's directory.
        json_path: The COCO JSON file.
    """

    def __init__(self, root: Path, json_path: Path) -> None:
        self._root = root
        subset = json_path.stem.removeprefix(_INSTANCES_PREFIX)
        self._base_directories = [
            json_path.parent,  # Roboflow and Label Studio.
            json_path.parent / "images",
            json_path.parent.parent / "images" / subset,  # CVAT.
            root / subset,  # COCO.
            root / "images" / subset,
            root / "images",
            root,
        ]

    def find_image(self, file_name: str) -> Path | None:
        """Find an image.

        Args:
            file_name: A POSIX or Windows path, or a URL. If it leads outside the dataset, as
                Label Studio's paths on its server do, only its last component is used.

        Returns:
            The file, or None if there is no match or the match is ambiguous.
        """
        path = parse_file_name(file_name)
        if path.is_absolute() or ".." in path.parts:
            path = Path(path.name)
        for directory in self._base_directories:
            if (directory / path).is_file():
                return directory / path
        for name in (path.name, unquote(path.name)):
            if len(matches := self._paths_by_name.get(normalize_name(name), [])) == 1:
                return matches[0]
        return None

    @cached_property
    def _paths_by_name(self) -> dict[str, list[Path]]:
        paths_by_name = defaultdict(list)
        for directory in scan_directories(self._root):
            for path in directory.entries:
                paths_by_name[normalize_name(path.name)].append(path)
        return paths_by_name


def parse_file_name(file_name: str) -> Path:
    """Convert a `file_name` value, which may have been written on Windows, to a path."""
    return Path(file_name.replace("\\", "/"))
