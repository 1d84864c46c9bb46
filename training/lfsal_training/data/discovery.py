"""Choice of a dataset's source of labels, and pairing of its files into samples."""

import functools
import itertools
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from lfsal_training.cache import compute_digest
from lfsal_training.data.coco.layout import find_coco_entries, find_coco_files
from lfsal_training.data.coco.rasterization import RunLengthMask
from lfsal_training.data.cutouts import is_cutout_file
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.file_names import get_stack_name, normalize_name, remove_mask_suffix
from lfsal_training.data.inventory import DataFile, Inventory, RelativeKey, Split
from lfsal_training.data.masks.reading import DEFAULT_MASK_FORMAT, MaskFormat
from lfsal_training.data.selection import SampleEntry, list_labeled_splits

_SOURCE_DESCRIPTIONS = {
    "adjacent": "masks beside their images",
    "transparency": "the images' alpha",
}
"""The values of `labels` that are not the name of a directory or a file."""
_MAX_REPORTED_DIRECTORIES = 12


@dataclass(frozen=True)
class SamplePaths:
    """The files of one sample.

    Attributes:
        name: The file stem, or a relative path if stems are not unique: see `name_entries`.
        files: The path for each available role: `image`, `mask` and `depth`.
        stack: The focal stack, as one `.mat` file or one image per slice. Empty if there is none.
        mask_format: How the mask file is read. It is set by `load_dataset`.
        depth_orientation: The EXIF orientation that aligns the depth map with the upright image.
        coco_mask: The mask of a COCO dataset's sample, whose `mask` file is the JSON file.
        background_paths: Set if the `mask` file is a cutout that training composites on random
            backgrounds: the photos to use, or an empty tuple for synthetic backgrounds.
        key: The relative path that pairs the files, which also locates a saliency map.
    """

    name: str
    files: dict[str, Path]
    stack: tuple[Path, ...] = ()
    mask_format: MaskFormat = DEFAULT_MASK_FORMAT
    depth_orientation: int = 1
    coco_mask: RunLengthMask | None = None
    background_paths: tuple[Path, ...] | None = None
    key: RelativeKey = ()

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the name, the files' contents and their interpretation. It is computed once."""
        interpretation = repr((self.mask_format, self.depth_orientation))
        contents: dict[str, str | Path] = {**self.files}
        if self.coco_mask:
            contents["mask"] = repr(self.coco_mask)
        if self.background_paths:
            interpretation += repr([path.name for path in self.background_paths])
        return compute_digest(self.name, interpretation, *contents, *contents.values(), *self.stack)


class DatasetIndex(NamedTuple):
    """A dataset's files, its kind of labels, and the samples of all its splits."""

    inventory: Inventory
    kind: Literal["mask files", "COCO JSON", "cutouts"]
    entries: list[SampleEntry]


def split_dataset_path(dataset_path: Path) -> tuple[Path, Path | None]:
    """Split `DIR` or `DIR@LIST` into its paths, or raise `DatasetError` if `DIR` does not exist."""

    def is_dataset(path: Path) -> bool:
        return path.is_dir() or (path.suffix.lower() == ".json" and path.is_file())

    if is_dataset(dataset_path):
        return dataset_path, None
    root, separator, list_path = str(dataset_path).rpartition("@")
    if not separator or not is_dataset(Path(root)):
        raise DatasetError(f"{dataset_path}: no such directory or COCO JSON file")
    return Path(root), Path(list_path)


def get_root_directory(source_path: Path) -> Path:
    """Return a dataset's directory, given that directory or one of its COCO JSON files."""
    if source_path.is_dir():
        return source_path
    directory = source_path.parent.absolute()
    return directory.parent if directory.name == "annotations" else directory


def list_splits(source_path: Path) -> set[Split | None]:
    """Return the splits in which a dataset has labels. None stands for samples outside any."""
    inventory, _, entries = index_dataset(source_path)
    return list_labeled_splits(inventory, entries)


def index_dataset(source_path: Path, require_images: bool = True) -> DatasetIndex:
    """Find the samples of all splits, without validating their files.

    Args:
        source_path: The dataset's directory, or one of its COCO JSON files.
        require_images: If false, the dataset may consist of masks alone.

    Returns:
        The index.

    Raises:
        DatasetError: If the dataset has no source of labels or several, or has no images.
    """
    inventory = Inventory(get_root_directory(source_path))
    coco_files = find_coco_files(inventory, source_path)
    if not source_path.is_dir():
        return DatasetIndex(inventory, "COCO JSON", find_coco_entries(inventory, coco_files))

    labels = inventory.settings.labels

    def filter_by_role(*roles: str | None) -> list[DataFile]:
        """Once `images` is set, no other directory has images."""
        roles = ("image",) if "image" in roles and inventory.settings.images else roles
        return [file for file in inventory.images if file.directory.role in roles]

    images = filter_by_role("image")
    cutouts = filter_by_role("image", None, "depth", "stack", "array")
    masks = [
        file
        for file in filter_by_role("mask")
        if not labels or file.directory.role_directory_name in labels
    ]
    sources = _list_mask_directories(masks, merge=bool(labels))
    if not masks and (not labels or "adjacent" in labels):
        candidates = filter_by_role("image", None)
        if masks := find_adjacent_masks(candidates):
            mask_paths = {mask.path for mask in masks}
            images = [file for file in candidates if file.path not in mask_paths]
            sources.append(["adjacent"])
    if coco_files:
        sources.append(sorted({file.path.name for file in coco_files}))
    if sources and not labels and _are_labeled_cutouts(cutouts, masks):
        sources.append(["transparency"])
    if len(sources) > 1:
        raise DatasetError(_format_sources_error(inventory, sources))

    if coco_files:
        return DatasetIndex(inventory, "COCO JSON", find_coco_entries(inventory, coco_files))
    if masks and (images or not require_images):
        return DatasetIndex(inventory, "mask files", _pair_files(inventory, images, masks))
    if not masks and labels in ((), ("transparency",)):
        if any(is_cutout_file(file.path) for file in cutouts):
            return DatasetIndex(inventory, "cutouts", _pair_files(inventory, [], cutouts))
        if not require_images and {file.path.suffix.lower() for file in cutouts} == {".png"}:
            return DatasetIndex(inventory, "mask files", _pair_files(inventory, [], cutouts))
    raise DatasetError(_format_layout_error(inventory, bool(masks)))


def find_adjacent_masks(files: Sequence[DataFile]) -> list[DataFile]:
    """Find each `NAME_mask.*` beside `NAME.*`, and each `NAME.png` beside `NAME.jpg`.

    Args:
        files: Images and masks.

    Returns:
        The masks. The suffix `.jpg` stands for any other than `.png`.
    """
    suffixes_by_name = defaultdict(set)
    for file in files:
        suffixes_by_name[file.directory, file.key[-1]].add(file.path.suffix.lower())

    def is_mask(file: DataFile) -> bool:
        stem = file.key[-1]
        image_stem = remove_mask_suffix(stem)
        if image_stem != stem and (file.directory, image_stem) in suffixes_by_name:
            return True
        has_namesake = len(suffixes_by_name[file.directory, stem]) > 1
        return has_namesake and file.path.suffix.lower() == ".png"

    return list(filter(is_mask, files))


def _list_mask_directories(masks: Sequence[DataFile], merge: bool) -> list[list[str]]:
    """Group the directories' names by source. One directory per split is a single source."""
    directories = {(mask.directory.split, mask.directory.role_directory_name) for mask in masks}
    names = sorted({name for _, name in directories})
    is_one_source = merge or len(directories) == len({split for split, _ in directories})
    return [names] if names and is_one_source else [[name] for name in names]


def _are_labeled_cutouts(images: Sequence[DataFile], masks: Sequence[DataFile]) -> bool:
    """Check whether all images are cutouts, and the masks, if there are any, are theirs."""
    stems = {image.key[-1] for image in images}
    is_paired = not masks or any(remove_mask_suffix(mask.key[-1]) in stems for mask in masks)
    return bool(images) and is_paired and all(is_cutout_file(image.path) for image in images)


def _format_sources_error(inventory: Inventory, sources: Sequence[list[str]]) -> str:
    descriptions = [_SOURCE_DESCRIPTIONS.get(names[0], ", ".join(names)) for names in sources]
    lines = [f"\n  labels = {json.dumps(names, ensure_ascii=False)}" for names in sources]
    return (
        f"{inventory.root} has {len(sources)} sources of labels: {'; and '.join(descriptions)}. "
        f"To choose, add one of these lines to {inventory.settings_path}:{''.join(lines)}"
    )


def _format_layout_error(inventory: Inventory, has_masks: bool) -> str:
    directories = {os.path.relpath(file.path.parent, inventory.root) for file in inventory.images}
    listing = ", ".join(sorted(directories)[:_MAX_REPORTED_DIRECTORIES])
    found = f"files in {listing}" if listing else "no images"
    expected = (
        "an image directory (such as images, DUTS-TR-Image, JPEGImages)"
        if has_masks
        else "a mask directory (such as masks, DUTS-TR-Mask, GT), a COCO JSON file, "
        "or images with transparent backgrounds"
    )
    return (
        f"{inventory.root}: expected {expected}; found {found}. "
        f"For other directory names, add these lines to {inventory.settings_path}:\n"
        '  images = ["NAME"]\n  labels = ["NAME"]'
    )


def _pair_files(
    inventory: Inventory, images: Sequence[DataFile], masks: Sequence[DataFile]
) -> list[SampleEntry]:
    """Group the files by split and key. `NAME_mask` belongs to `NAME` if only that is an image."""
    entries: dict[tuple[Split | None, RelativeKey], SampleEntry] = {}
    image_ids = {(file.directory.split, file.key) for file in images}
    depth_maps = [file for file in inventory.images if images and file.directory.role == "depth"]
    for role, files in {"image": images, "mask": masks, "depth": depth_maps}.items():
        for file in files:
            split, key = file.directory.split, file.key
            image_key = (*key[:-1], remove_mask_suffix(key[-1]))
            if (split, key) not in image_ids and (split, image_key) in image_ids:
                key = image_key
            if role == "depth" and (split, key) not in entries:
                continue
            entry = entries.setdefault((split, key), SampleEntry(split, key))
            if (first_path := entry.files.setdefault(role, file.path)) != file.path:
                entry.problems.append(f"{file.path} and {first_path} have the same sample name")

    for sample_id, stack in _group_stacks(inventory).items():
        if sample_id in entries:
            entries[sample_id].stack = tuple(stack)
        else:
            inventory.skip(stack, "in a focal stack that has no image")
    paired_paths = {path for entry in entries.values() for path in entry.all_paths}
    for path, directory, _ in inventory.images:
        if path not in paired_paths and directory.role in (None, "mask"):
            inventory.skip([path], "outside the directories of images and labels")

    # A directory that contains the whole dataset is not part of the keys.
    levels = zip(*(key[:-1] for _, key in entries), strict=False)
    common_length = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    for entry in entries.values():
        entry.key = entry.key[common_length:]
    return list(entries.values())


def _group_stacks(inventory: Inventory) -> dict[tuple[Split | None, RelativeKey], list[Path]]:
    """Group `ID.mat`, or else `ID__refocus_KK.jpg` and `ID/frame1.jpg`, by split and key."""
    stacks = defaultdict(list)
    for path, directory, key in inventory.mat_files:
        # MATLAB files are focal stacks, even in the `train_array` directory of DUTLF-V2.
        if directory.role in ("stack", "array"):
            stacks[directory.split, key].append(path)
        elif not directory.role and directory.key:
            stacks[directory.split, (*directory.key[:-1], key[-1])].append(path)
    slices = [file for file in inventory.images if file.directory.role == "stack"]
    if stacks:
        inventory.skip((file.path for file in slices), "superseded by .mat files")
        return stacks
    for path, directory, _ in slices:
        is_in_own_directory = directory.key[-1:] == (normalize_name(path.parent.name),)
        key = directory.key if is_in_own_directory else (*directory.key, get_stack_name(path))
        stacks[directory.split, key].append(path)
    return stacks
