"""Selection of a dataset's samples by split or by list, and the naming of those selected."""

import functools
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lfsal.console import console
from lfsal.image.decoding import is_image_file
from lfsal_training.data.coco.schema import CocoLabels
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.file_names import is_mat_file, normalize_name, remove_mask_suffix
from lfsal_training.data.inventory import (
    DirectoryInfo,
    Inventory,
    RelativeKey,
    Split,
    find_split_word,
)

_SPLIT_PREFERENCES: dict[Split, tuple[Split | None, ...]] = {
    "train": ("train", None),
    "validation": ("validation",),
    "test": ("test", "validation", None),
}
"""For each requested split, the first of these that has labels is used. None is no split."""


@dataclass(eq=False)
class SampleEntry:
    """The files that have one key within one split. They may be incomplete or invalid.

    Attributes:
        split: The split, or None if there is none.
        key: The relative path that the files have in common.
        files: The path for each role that is present: `image`, `mask` and `depth`.
        stack: The files of the focal stack.
        coco_labels: The annotations, if `files["mask"]` is a COCO JSON file.
        problems: Why the sample cannot be used. They are errors only if it is selected.
    """

    split: Split | None
    key: RelativeKey
    files: dict[str, Path] = field(default_factory=dict)
    stack: tuple[Path, ...] = ()
    coco_labels: CocoLabels | None = None
    problems: list[str] = field(default_factory=list)

    @property
    def path(self) -> Path:
        """The image, or the mask if there is no image."""
        return self.files.get("image") or self.files["mask"]

    @property
    def all_paths(self) -> list[Path]:
        """Every file of the sample."""
        return [*self.files.values(), *self.stack]


def list_labeled_splits(inventory: Inventory, entries: Sequence[SampleEntry]) -> set[Split | None]:
    """Return the splits that have labels. None stands for samples outside any split."""
    if not inventory.settings.use_splits:
        return {None}
    return {entry.split for entry in entries if "mask" in entry.files}


def select_split(
    inventory: Inventory, entries: Sequence[SampleEntry], split: Split
) -> list[SampleEntry]:
    """Select the samples of one split, and record the other files as skipped.

    Args:
        inventory: The dataset's files.
        entries: The samples of all splits.
        split: The split to use. `_SPLIT_PREFERENCES` has its substitutes.

    Returns:
        The selected samples.

    Raises:
        DatasetError: If the dataset has only other splits, or its splits are ambiguous.
    """
    if not inventory.settings.use_splits:
        return list(entries)
    remedy = (
        f"To use every sample, add this line to {inventory.settings_path}:\n  use_splits = false"
    )
    splits = list_labeled_splits(inventory, entries)
    unsplit_entries = [entry for entry in entries if not entry.split and "mask" in entry.files]
    if "train" in splits and unsplit_entries:
        raise DatasetError(
            f"{inventory.root} has a train split, but {unsplit_entries[0].path} is in no split; "
            f"move it into one. {remedy}"
        )
    directory_names = {name for entry in unsplit_entries for name in entry.key[:-1]}
    names_by_split = {find_split_word(name): name for name in sorted(directory_names)}
    held_out_name = names_by_split.get("test") or names_by_split.get("validation")
    if "train" in names_by_split and held_out_name:
        raise DatasetError(
            f"{inventory.root}: if {names_by_split['train']} and {held_out_name} are splits, "
            f"rename them to train and {find_split_word(held_out_name)}. {remedy}"
        )

    available_splits = [name for name in _SPLIT_PREFERENCES[split] if name in splits]
    if not available_splits:
        raise DatasetError(
            f"{inventory.root} has no {split} split, only {' and '.join(sorted(map(str, splits)))}"
            f", and a model must not be scored on its training samples. To select some samples, "
            f"pass {inventory.root}@LIST. {remedy}"
        )
    selected_split = available_splits[0]
    if split == "test" and selected_split == "validation":
        console.print(f"{inventory.root}: there is no test split, so the validation split is used")
    for entry in entries:
        if entry.split != selected_split:
            reason = f"in the {entry.split} split" if entry.split else "outside the splits"
            inventory.skip(entry.all_paths, reason if "mask" in entry.files else "without a mask")
    return [entry for entry in entries if entry.split == selected_split]


def select_listed(
    inventory: Inventory, entries: Sequence[SampleEntry], list_path: Path
) -> list[SampleEntry]:
    """Select the samples in a list, from any split, and record the other files as skipped.

    Args:
        inventory: The dataset's files.
        entries: The samples of all splits.
        list_path: A UTF-8 file with one sample per line: its name, or a POSIX or Windows path.

    Returns:
        The selected samples.

    Raises:
        DatasetError: If the list is empty or not UTF-8, or a line matches no sample or several.
    """  # noqa: DOC501 (ruff takes `from_problems` for an exception class.)
    entries_by_suffix = defaultdict(list)
    entries_by_key = defaultdict(list)
    for entry in entries:
        *directories, stem = entry.key
        for name in {stem} if "image" in entry.files else {stem, remove_mask_suffix(stem)}:
            key = (*directories, name)
            entries_by_key[key].append(entry)
            for start in range(1, len(key)):
                entries_by_suffix[key[start:]].append(entry)

    selected_entries = []
    problems = []
    for line in _read_lines(list_path):
        split, key = _parse_line(inventory, line)
        # A line may have leading directories that the key lacks, or lack some that it has.
        groups = [entries_by_key.get(key), entries_by_suffix.get(key)]
        groups += [entries_by_key.get(key[start:]) for start in range(1, len(key))]
        group = next(filter(None, groups), [])
        matches = [entry for entry in group if not split or entry.split in (split, None)]
        if len(matches) == 1:
            selected_entries += matches
        elif matches:
            problems.append(f"{line} matches {matches[0].path} and {matches[1].path}; list a path")
        else:
            problems.append(f"{line} matches no sample of {inventory.root}")
    if problems:
        raise DatasetError.from_problems(list_path, problems)
    inventory.skip((path for entry in entries for path in entry.all_paths), "not in the list")
    return list(dict.fromkeys(selected_entries))


@functools.cache
def _read_pipe(path: Path) -> bytes:
    """Read a list such as `/dev/stdin`, which is parsed several times but can be read only once."""
    return path.read_bytes()


def _read_lines(list_path: Path) -> list[str]:
    content = _read_pipe(list_path) if list_path.is_fifo() else list_path.read_bytes()
    try:
        lines = [line.strip() for line in content.decode("utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise DatasetError(f"{list_path}: the sample list is not valid UTF-8") from error
    if not any(lines):
        raise DatasetError(f"{list_path}: the sample list is empty; expected one name per line")
    return [line for line in lines if line]


def _parse_line(inventory: Inventory, line: str) -> tuple[Split | None, RelativeKey]:
    path = Path(line.replace("\\", "/"))
    directory = DirectoryInfo()
    for name in path.parts[:-1]:
        directory = inventory.classify_directory(name, directory)
    # Only known suffixes are removed, because a sample name may contain a dot.
    stem = path.stem if is_image_file(path) or is_mat_file(path) else path.name
    return directory.split, (*directory.key, normalize_name(stem))


def name_entries(root: Path, entries: Sequence[SampleEntry]) -> dict[str, SampleEntry]:
    """Name samples by the first of these that is unique for all: stem, key, and relative path.

    Stored runs hold digests of these names, and the validation split is selected by them.

    Args:
        root: The dataset's directory.
        entries: The selected samples.

    Returns:
        The samples by name, sorted.

    Raises:
        DatasetError: If two samples differ only in their file suffix.
    """

    def get_relative_path(entry: SampleEntry) -> str:
        return normalize_name(Path(os.path.relpath(entry.path, root)).with_suffix("").as_posix())

    for get_name in (
        lambda entry: entry.key[-1],
        lambda entry: "/".join(entry.key),
        get_relative_path,
    ):
        entries_by_name = {get_name(entry): entry for entry in entries}
        if len(entries_by_name) == len(entries):
            return dict(sorted(entries_by_name.items()))
    entry = next(entry for entry in entries if entries_by_name[get_relative_path(entry)] != entry)
    other_path = entries_by_name[get_relative_path(entry)].path
    raise DatasetError(f"{entry.path} and {other_path.name} have the same sample name")
