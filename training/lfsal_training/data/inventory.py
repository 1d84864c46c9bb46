"""The list of all files below a dataset's root, classified by the names of their directories.

A directory name is looked up whole, ignoring case and separators. It denotes a role (`masks`), a
split (`train`), both (`train_masks`), or neither, in which case it is part of the sample's key.
"""

import os
import re
from collections import defaultdict
from collections.abc import Container, Iterable
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from lfsal.console import console
from lfsal.image.decoding import is_image_file
from lfsal_training.data.file_names import get_natural_sort_key, is_mat_file, normalize_name
from lfsal_training.data.settings import SETTINGS_FILE_NAME, load_settings

type Split = Literal["train", "validation", "test"]
type RelativeKey = tuple[str, ...]
"""A file's relative path, without its suffix and without the directories of roles and splits."""

_NAMES_BY_ROLE = {
    "image": "image images img imgs im photos rgb JPEGImages allfocus all_focus_images "
    "DUT-OMRON-image",
    "mask": "mask masks gt gts label labels annotations trimaps ground_truth ground_truth_mask "
    "SegmentationClass SegmentationClassPNG pixelwiseGT-new-PNG",
    "depth": "depth depths depth_map depth_maps new_ndepth",
    "stack": "focal focals stacks focal_stack focal_stacks focus_stack mat",
    "array": "array",  # Multi-view arrays, which are not read.
    "background": "backgrounds",
}
_NAMES_BY_SPLIT: dict[Split, str] = {
    "train": "train training train2014 train2017 DUTS-TR DIS-TR",
    "validation": "val valid validation val2014 val2017 DIS-VD",
    "test": "test testing test2014 test2017 DUTS-TE DIS-TE1 DIS-TE2 DIS-TE3 DIS-TE4",
}
_SPLIT_SUFFIXES = ("", "set", "data", "dataset")
_PLOT_FILE_NAMES = {"statistics.png", "contact-sheet.png", "curves.png", "samples.png", "masks.png"}
_REPORT_FILE_NAMES = {"contact-sheet.png", "run.json", "curves.pdf"}
"""One of these marks the output directory of `lfsal data`, `train` or `evaluate`."""


def _fold_name(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).casefold()


_ROLES = {_fold_name(name): key for key, names in _NAMES_BY_ROLE.items() for name in names.split()}
_SPLITS = {
    _fold_name(name + suffix): split
    for split, names in _NAMES_BY_SPLIT.items()
    for name in names.split()
    for suffix in _SPLIT_SUFFIXES
}
_ROLES_AND_SPLITS = {
    name: (role, split)
    for role_name, role in _ROLES.items()
    for split_name, split in _SPLITS.items()
    for name in (split_name + role_name, role_name + split_name)
}


def find_split_word(name: str) -> Split | None:
    """Return the only split that a whole word of `name` denotes, as in `instances_val2017`."""
    splits = {_SPLITS[word] for word in re.split(r"[-_. ]", name.casefold()) if word in _SPLITS}
    return splits.pop() if len(splits) == 1 else None


class DirectoryInfo(NamedTuple):
    """What the names in a directory's relative path denote.

    Attributes:
        role: The innermost role: a key of `_NAMES_BY_ROLE`, or None.
        role_directory_name: The name of the directory that denotes `role`.
        split: The split, or None. A directory named `train` does not override a held-out split.
        key: The names that denote nothing.
    """

    role: str | None = None
    role_directory_name: str = ""
    split: Split | None = None
    key: RelativeKey = ()


class DataFile(NamedTuple):
    """An image, `.mat` or JSON file of a dataset."""

    path: Path
    directory: DirectoryInfo
    key: RelativeKey


class Inventory:
    """All files below a directory, and the reasons why some are not used.

    Args:
        root: The directory. Symbolic links are followed.

    Attributes:
        settings: The contents of `settings_path`, which need not exist.
        images: The image files, in natural sort order within each directory.
        mat_files: The MATLAB files.
        json_files: The JSON files.

    Raises:
        DatasetError: If the settings are invalid.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.settings_path = root / SETTINGS_FILE_NAME
        self.settings = load_settings(self.settings_path)
        self.images: list[DataFile] = []
        self.mat_files: list[DataFile] = []
        self.json_files: list[DataFile] = []
        self._skip_reasons: dict[Path, str] = {}
        root_role = "image" if "." in self.settings.images else None
        self._scan_directory(root, DirectoryInfo(root_role), {root.resolve()})

    @cached_property
    def images_by_path(self) -> dict[str, Path]:
        """The image files, by their path after `normalize_name`."""
        return {normalize_name(str(file.path)): file.path for file in self.images}

    def classify_directory(self, name: str, parent: DirectoryInfo) -> DirectoryInfo:
        """Return what a directory denotes, given its name and what its parent denotes."""
        name = normalize_name(name)
        folded_name = _fold_name(name)
        role, split = _ROLES_AND_SPLITS.get(folded_name) or (
            _ROLES.get(folded_name),
            _SPLITS.get(folded_name),
        )
        image_names, label_names = self.settings.images, self.settings.labels
        if name in (*image_names, *label_names):
            role, split = "image" if name in image_names else "mask", split or find_split_word(name)
        elif (role == "image" and image_names) or (role == "mask" and label_names and parent.role):
            role = None
        return DirectoryInfo(
            role or parent.role,
            name if role else parent.role_directory_name,
            split if split and parent.split in (None, "train") else parent.split,
            parent.key if role or split else (*parent.key, name),
        )

    def skip(self, paths: Iterable[Path], reason: str) -> None:
        """Record why files are not used. The first reason for a file is the one reported."""
        for path in paths:
            self._skip_reasons.setdefault(path, reason)

    def print_summary(self, description: str, used_paths: Container[Path]) -> None:
        """If any files are unused, print `description` and their counts by reason on stderr."""
        data_files = self.images + self.mat_files + self.json_files
        self.skip((file.path for file in data_files), "not part of a sample")
        paths_by_reason = defaultdict(list)
        for path, reason in self._skip_reasons.items():
            if path not in used_paths:
                paths_by_reason[reason].append(path)
        if paths_by_reason:
            console.print(f"{self.root}: using {description}. Files that are skipped:")
        for reason, paths in paths_by_reason.items():
            example = normalize_name(os.path.relpath(paths[0], self.root))
            console.print(f"  {len(paths)} {reason} ({example}{', ...' if paths[1:] else ''})")

    def _scan_directory(self, path: Path, directory: DirectoryInfo, ancestors: set[Path]) -> None:
        entries = sorted(os.scandir(path), key=get_natural_sort_key)
        is_report = any(entry.name in _REPORT_FILE_NAMES for entry in entries)
        subdirectories = []
        for entry in entries:
            entry_path = path / entry.name
            file = DataFile(
                entry_path, directory, (*directory.key, normalize_name(entry_path.stem))
            )
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                self.skip([entry_path], "hidden")
            elif entry.is_dir():
                subdirectories.append(entry_path)
            elif not entry.is_file():
                self.skip([entry_path], "not a regular file")
            elif is_report and entry.name in _PLOT_FILE_NAMES:
                self.skip([entry_path], "part of a report of lfsal")
            elif is_image_file(entry_path):
                self.images.append(file)
            elif is_mat_file(entry_path):
                self.mat_files.append(file)
            elif entry_path.suffix.lower() == ".json":
                self.json_files.append(file)
            elif entry_path != self.settings_path:
                self.skip([entry_path], "not in a supported image format")

        for subdirectory in sorted(subdirectories):
            target = subdirectory.resolve()
            if any(ancestor.is_relative_to(target) for ancestor in ancestors):
                self.skip([subdirectory], "a symbolic link to a parent directory")
            else:
                info = self.classify_directory(subdirectory.name, directory)
                self._scan_directory(subdirectory, info, ancestors | {target})
