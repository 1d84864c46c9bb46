"""Location of a dataset's COCO JSON files, and of the images that they name."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from lfsal_training.data.coco.schema import CocoFile, CocoImage, CocoLabels, read_coco_file
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.file_names import normalize_name
from lfsal_training.data.inventory import DataFile, DirectoryInfo, Inventory, find_split_word
from lfsal_training.data.selection import SampleEntry

_INSTANCES_PREFIX = "instances_"
_BACKGROUND_CATEGORIES = ("background", "bg", "ignore")
"""Compared without case and enclosing underscores: labelme writes `_background_`."""


def find_coco_files(inventory: Inventory, source_path: Path) -> list[DataFile]:
    """Find the COCO JSON files of a dataset.

    Args:
        inventory: The dataset's files.
        source_path: The dataset's directory, or the one JSON file to use, as if without splits.

    Returns:
        The files. The split of each is that of a word in its name, or else of its directory.
    """
    if not source_path.is_dir():
        return [DataFile(source_path.absolute(), DirectoryInfo(), ())]
    files = inventory.json_files
    if labels := inventory.settings.labels:
        files = [file for file in files if file.path.name in labels]
    else:
        files = [file for file in files if _has_coco_keys(file.path)]
        # COCO's own archive and Datumaro's also have files of captions and keypoints.
        files = [file for file in files if file.path.name.startswith(_INSTANCES_PREFIX)] or files
    paths = {file.path for file in files}
    other_paths = (file.path for file in inventory.json_files if file.path not in paths)
    inventory.skip(other_paths, "not the COCO annotations in use")
    return [
        DataFile(path, directory._replace(split=find_split_word(path.stem) or directory.split), key)
        for path, directory, key in files
    ]


def _has_coco_keys(path: Path) -> bool:
    """Recognize a file without parsing it, so that a malformed one is reported and not ignored."""
    content = path.read_bytes()
    return b'"images"' in content and b'"file_name"' in content


def find_coco_entries(inventory: Inventory, json_files: Sequence[DataFile]) -> list[SampleEntry]:
    """Pair each image in COCO JSON files with its annotations in the selected categories.

    Args:
        inventory: The dataset's files.
        json_files: The result of `find_coco_files`.

    Returns:
        The images that have such an annotation, or with `keep_empty`, all images.

    Raises:
        DatasetError: If a file is malformed, or `categories` has an unknown name.
    """
    settings = inventory.settings
    contents = [read_coco_file(file.path) for file in json_files]
    known_categories = {category.name for content in contents for category in content.categories}
    if unknown_categories := set(settings.categories) - known_categories:
        raise DatasetError(
            f"{inventory.settings_path}: unknown categories {sorted(unknown_categories)}; "
            f"{json_files[0].path} has {sorted(known_categories)}"
        )

    entries = []
    for json_file, content in zip(json_files, contents, strict=True):
        labels = _group_annotations(json_file.path, content, settings.categories)
        for image, image_file, is_found in locate_images(inventory, json_file, content):
            if not labels[str(image.id)].annotations and not settings.keep_empty:
                reason = "without a selected annotation; keep_empty = true makes them negatives"
                inventory.skip([image_file.path], reason)
                continue
            files = {"image": image_file.path, "mask": json_file.path}
            entry = SampleEntry(json_file.directory.split, image_file.key, files)
            entry.coco_labels = labels[str(image.id)]
            if not is_found:
                entry.problems.append(
                    f"{json_file.path}: the image {image.file_name} was not found; "
                    f"copy it to {image_file.path}"
                )
            entries.append(entry)

    entries_by_path: dict[Path, SampleEntry] = {}
    for entry in entries:
        if (first_entry := entries_by_path.setdefault(entry.path, entry)) is not entry:
            raise DatasetError(
                f"{entry.path} is annotated twice, in {first_entry.files['mask']} and in "
                f"{entry.files['mask']}. To choose, pass one JSON file, or add this line to "
                f'{inventory.settings_path}:\n  labels = ["{entry.files["mask"].name}"]'
            )
    unlisted_paths = (file.path for file in inventory.images if file.path not in entries_by_path)
    inventory.skip(unlisted_paths, "not named in the COCO annotations")
    if not entries:
        raise DatasetError(f"{json_files[0].path}: no image has a foreground annotation")
    return entries


def _group_annotations(
    json_path: Path, content: CocoFile, categories: Sequence[str]
) -> dict[str, CocoLabels]:
    """Return the foreground annotations by image id."""
    labels = {
        str(image.id): CocoLabels(image, content.is_from_label_studio, [])
        for image in content.images
    }
    if len(labels) < len(content.images):
        raise DatasetError(f"{json_path}: several images have the same id")
    category_names = {str(category.id): category.name for category in content.categories}
    for annotation in content.annotations:
        image_id, category_id = str(annotation.image_id), str(annotation.category_id)
        if image_id not in labels:
            raise DatasetError(f"{json_path}: an annotation has the unknown image_id {image_id}")
        name = category_names.get(category_id, category_id)
        is_background = name.strip("_ ").casefold() in _BACKGROUND_CATEGORIES
        if name in categories or not (categories or is_background):
            labels[image_id].annotations.append((name, annotation.segmentation))
    return labels


def locate_images(
    inventory: Inventory, json_file: DataFile, content: CocoFile
) -> Iterator[tuple[CocoImage, DataFile, bool]]:
    """Resolve the `file_name` values of a COCO JSON file, all against the same directory.

    Args:
        inventory: The dataset's files.
        json_file: The JSON file.
        content: Its contents.

    Yields:
        Each entry of `images`, its file, and whether that file exists.
    """
    relative_paths = [_parse_file_name(image.file_name) for image in content.images]
    files_by_path = inventory.images_by_path

    def find_file(directory: Path, relative_path: Path) -> Path | None:
        path = normalize_name(str(directory / relative_path))
        return files_by_path.get(path) or files_by_path.get(unquote(path))

    directories = _list_base_directories(inventory, json_file)
    base_directory = next(
        (path for path in directories if any(find_file(path, name) for name in relative_paths)),
        next(filter(Path.is_dir, directories)),
    )
    for image, relative_path in zip(content.images, relative_paths, strict=True):
        found_path = find_file(base_directory, relative_path)
        path = found_path or base_directory / relative_path
        directory = DirectoryInfo()
        for name in relative_path.parts[:-1]:
            directory = inventory.classify_directory(name, directory)
        key = (*directory.key, normalize_name(path.stem))
        yield image, DataFile(path, directory, key), found_path is not None


def _list_base_directories(inventory: Inventory, json_file: DataFile) -> list[Path]:
    """List the directories that `file_name` may be relative to. None is of another split."""
    json_directory = json_file.path.parent
    is_in_annotations = json_directory.name == "annotations" and json_directory != inventory.root
    top = json_directory.parent if is_in_annotations else json_directory
    subset = json_file.path.stem.removeprefix(_INSTANCES_PREFIX)
    split = json_file.directory.split or find_split_word(subset)
    directories = []
    for parent in (top, inventory.root):
        directories += [parent / "images" / subset, parent / subset]  # CVAT, and COCO.
        for child in sorted(filter(Path.is_dir, parent.iterdir())):
            info = inventory.classify_directory(child.name, DirectoryInfo())
            if info.role in ("image", None) and not info.key and info.split in (split, None):
                directories.append(child)
        directories += [json_directory, parent, parent / "data"]  # Roboflow, and FiftyOne.
    return directories


def _parse_file_name(file_name: str) -> Path:
    """Parse a POSIX or Windows path or a URL. Of one that leaves the dataset, keep the name."""
    path = Path(file_name.replace("\\", "/"))
    is_external = re.match(r"/|\w+:/", path.as_posix()) or ".." in path.parts
    return Path(path.name) if is_external else path
