"""The input images below a directory, for distillation and for calibration."""

import os
from collections.abc import Set
from pathlib import Path

from lfsal_training.data.coco.layout import find_coco_files, locate_images
from lfsal_training.data.coco.schema import read_coco_file
from lfsal_training.data.cutouts import cache_composite, get_background_paths, is_cutout_file
from lfsal_training.data.discovery import (
    SamplePaths,
    find_adjacent_masks,
    get_root_directory,
    split_dataset_path,
)
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.file_names import remove_mask_suffix
from lfsal_training.data.inventory import DataFile, Inventory
from lfsal_training.data.masks.inspection import inspect_mask
from lfsal_training.data.masks.reading import BLACK
from lfsal_training.data.sample_checks import check_all, decode_image_size

_LABEL_ROLES = ("mask", "depth")


def load_unlabeled_samples(directory: Path) -> list[SamplePaths]:
    """Find every image below a directory, and decode each once to validate it.

    Args:
        directory: Any directory tree. Of a labeled dataset, only the training images are used.

    Returns:
        Samples that have only an image, named by its path relative to `directory`.

    Raises:
        DatasetError: If there is no such directory or no image, or an image is unreadable.
    """  # noqa: DOC501 (ruff takes `from_problems` for an exception class.)
    if not directory.is_dir():
        raise DatasetError(f"{directory}: no such directory")
    paths = _select_images(Inventory(directory), directory, has_cutouts=False)
    problems: list[str] = []
    check_all(decode_image_size, paths, problems)
    if problems:
        raise DatasetError.from_problems(directory, problems)
    # Unlike `normalize_name`, this keeps the Unicode form, of which stored runs hold a digest.
    names = (os.fsencode(path.relative_to(directory).with_suffix("").as_posix()) for path in paths)
    return [
        SamplePaths(name.decode("utf-8", "backslashreplace"), {"image": path})
        for name, path in zip(names, paths, strict=True)
    ]


def find_images(root: Path) -> list[Path]:
    """Find every image below a directory, with opaque composites in place of cutouts.

    Args:
        root: Any directory tree, or a COCO JSON file. Of a labeled dataset, only the training
            images are used.

    Returns:
        The image files.

    Raises:
        DatasetError: If `root` does not exist or has no image.
    """
    source_path, _ = split_dataset_path(root)
    inventory = Inventory(get_root_directory(source_path))
    cutout_paths = {
        file.path
        for file in inventory.images
        if file.directory.role != "mask" and is_cutout_file(file.path)
    }
    background_paths = get_background_paths(inventory)
    return [
        cache_composite(path, background_paths) if path in cutout_paths else path
        for path in _select_images(inventory, source_path, bool(cutout_paths))
    ]


def _select_images(inventory: Inventory, source_path: Path, has_cutouts: bool) -> list[Path]:
    """Return every image, except the labels and the held-out splits of a labeled dataset."""
    splits = {file.path: file.directory.split for file in inventory.images}
    coco_files = find_coco_files(inventory, source_path)
    annotated_splits = {
        image_file.path: json_file.directory.split
        for json_file in coco_files
        for _, image_file, is_found in locate_images(
            inventory, json_file, read_coco_file(json_file.path)
        )
        if is_found
    }
    splits = splits | annotated_splits if source_path.is_dir() else annotated_splits

    label_paths = _find_label_paths(inventory, annotated_splits.keys())
    if has_cutouts:
        label_paths.update(get_background_paths(inventory) or ())
    inventory.skip(sorted(label_paths), "a label or another file that is not a photo")
    paths = [path for path in splits if path not in label_paths]
    if not paths:
        raise DatasetError(f"{source_path}: no input images found")
    if (coco_files or label_paths or has_cutouts) and inventory.settings.use_splits:
        for split in ("validation", "test"):
            inventory.skip(
                (path for path in paths if splits[path] == split), f"in the {split} split"
            )
        paths = [path for path in paths if splits[path] in ("train", None)]
    if not paths:
        raise DatasetError(
            f"{source_path} has no train split, and a model must not be scored on its training "
            f"images. To use every image, add this line to {inventory.settings_path}:\n"
            "  use_splits = false"
        )
    inventory.print_summary(f"{len(paths)} images", set(paths))
    return paths


def _find_label_paths(inventory: Inventory, annotated_paths: Set[Path]) -> set[Path]:
    """Find the files that accompany the images. A directory's name alone is no evidence."""
    photos = [file for file in inventory.images if file.directory.role in ("image", None)]
    masks = check_all(lambda file: inspect_mask(file.path), find_adjacent_masks(photos), [])
    label_paths = {
        mask.path for mask in masks if mask.max_alpha or not mask.is_colored or BLACK in mask.colors
    }

    stems = set(map(_get_stem, photos))
    labels = (file for file in inventory.images if file.directory.role in _LABEL_ROLES)
    if annotated_paths or any(_get_stem(file) in stems for file in labels):
        # A directory such as `SegmentationObject` has other renderings of the same samples.
        labeled_stems = {
            _get_stem(file)
            for file in photos
            if file.directory.role or file.path in annotated_paths
        }
        label_paths.update(
            file.path
            for file in inventory.images
            if file.directory.role != "image"
            and (file.directory.role or _get_stem(file) in labeled_stems)
        )
    return label_paths - annotated_paths


def _get_stem(file: DataFile) -> str:
    return remove_mask_suffix(file.key[-1])
