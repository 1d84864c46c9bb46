"""Dataset loading, with validation of every file before training or evaluation starts."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from lfsal.console import console
from lfsal.image.encoding import is_lfsal_output
from lfsal.image.orientation import apply_orientation, orient_size
from lfsal_training.config.data import RenderConfig
from lfsal_training.data.coco.samples import load_coco_sample
from lfsal_training.data.cutouts import cache_composite, get_background_paths
from lfsal_training.data.discovery import (
    DatasetIndex,
    SamplePaths,
    index_dataset,
    split_dataset_path,
)
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.image_header import ImageHeader, read_image_header
from lfsal_training.data.inventory import Inventory, Split
from lfsal_training.data.light_field.depth_io import add_estimated_depth, read_depth
from lfsal_training.data.light_field.stack_io import read_stack
from lfsal_training.data.masks.encoding import resolve_mask_formats
from lfsal_training.data.masks.inspection import MaskSummary, inspect_mask
from lfsal_training.data.masks.reading import (
    FOREGROUND_THRESHOLD,
    MaskFormat,
    parse_color,
    read_mask,
)
from lfsal_training.data.sample_checks import check_all, decode_image_size, resolve_orientation
from lfsal_training.data.selection import (
    SampleEntry,
    list_labeled_splits,
    name_entries,
    select_listed,
    select_split,
)
from lfsal_training.data.settings import DatasetSettings

_INAPPLICABLE_KEYS = {
    "mask files": ["categories", "keep_empty", "keep_background"],
    "COCO JSON": ["encoding", "foreground", "background", "keep_background"],
    "cutouts": ["foreground", "background", "categories", "keep_empty"],
}
_MAX_REPORTED_CATEGORIES = 20


def read_sample_mask(sample: SamplePaths) -> Image.Image:
    """Read a sample's ground truth as an 8-bit mask that is aligned with its upright image."""
    if sample.coco_mask:
        return apply_orientation(sample.coco_mask.decode(), sample.mask_format.orientation)
    return read_mask(sample.files["mask"], sample.mask_format)


def load_dataset(
    dataset_path: Path, split: Split, inputs: Sequence[str] = ("image",)
) -> list[SamplePaths]:
    """Find a dataset's samples, and decode each of their files once to validate it.

    The files that are not used are counted on stderr, by reason.

    Args:
        dataset_path: `DIR`, or `DIR@LIST`, where `LIST` is a text file of sample names. `DIR` has
            mask files, COCO JSON files or cutouts, or is itself a COCO JSON file.
        split: The split to use if `DIR` has splits and there is no `LIST`.
        inputs: The model's input modalities. If empty, only masks are required. If it contains
            `stack`, any focal stacks and depth maps are loaded as well as images and masks.

    Returns:
        The samples, sorted by name, each with the format of its mask.

    Raises:
        DatasetError: If the labels, the split or the masks' encoding or orientation is missing or
            ambiguous, any file is missing, unreadable or of the wrong size, or every mask is empty.
    """
    source_path, list_path = split_dataset_path(dataset_path)
    index = index_dataset(source_path, require_images=bool(inputs))
    if list_path:
        entries = select_listed(index.inventory, index.entries, list_path)
    else:
        entries = select_split(index.inventory, index.entries, split)
    samples = _load_entries(index, entries, inputs)

    used_paths = {path for sample in samples for path in (*sample.files.values(), *sample.stack)}
    if index.kind == "cutouts":
        used_paths.update(samples[0].background_paths or ())
    if list_path:
        used_paths.add(list_path)
    index.inventory.print_summary(f"{len(samples)} samples", used_paths)
    return samples


def load_samples(
    inputs: Sequence[str], dataset_path: Path, split: Split, render_config: RenderConfig
) -> list[SamplePaths]:
    """Load a dataset with `load_dataset`, and estimate the depth maps that rendering requires.

    Args:
        inputs: The model's input modalities.
        dataset_path: `DIR`, or `DIR@LIST`, where `LIST` is a text file of sample names.
        split: The split to use if `DIR` has both and there is no `LIST`.
        render_config: If its `depth_model` is set and `inputs` contains `stack`, that model
            estimates a depth map for each sample that has neither a depth map nor a focal stack.

    Returns:
        The samples, sorted by name.

    Raises:
        DatasetError: If the dataset is invalid.
        ModelError: If the depth model cannot be loaded.
    """
    return _add_depth(load_dataset(dataset_path, split, inputs), inputs, render_config)


def load_validation_samples(
    inputs: Sequence[str], dataset_path: Path, render_config: RenderConfig
) -> list[SamplePaths]:
    """Load a dataset's validation split: its `val`, `valid` or `validation` directories.

    Args:
        inputs: The model's input modalities.
        dataset_path: `DIR`, or `DIR@LIST`. The samples in `LIST` are training samples, so they
            are left out.
        render_config: As in `load_samples`.

    Returns:
        The samples, sorted by name. Empty if the dataset has no validation split.

    Raises:
        DatasetError: If the validation split is invalid.
        ModelError: If the depth model cannot be loaded.
    """
    source_path, list_path = split_dataset_path(dataset_path)
    index = index_dataset(source_path)
    if "validation" not in list_labeled_splits(index.inventory, index.entries):
        return []
    listed = set(select_listed(index.inventory, index.entries, list_path) if list_path else ())
    entries = [
        entry for entry in index.entries if entry.split == "validation" and entry not in listed
    ]
    return (
        _add_depth(_load_entries(index, entries, inputs), inputs, render_config) if entries else []
    )


def _add_depth(
    samples: list[SamplePaths], inputs: Sequence[str], render_config: RenderConfig
) -> list[SamplePaths]:
    if "stack" in inputs and render_config.depth_model:
        return add_estimated_depth(samples, render_config.depth_model)
    return samples


def _load_entries(
    index: DatasetIndex, entries: Sequence[SampleEntry], inputs: Sequence[str]
) -> list[SamplePaths]:
    """Validate the selected samples, and report all their problems in one error."""
    inventory, kind, _ = index
    inventory.settings.reject_keys(_INAPPLICABLE_KEYS[kind], kind, inventory.settings_path)
    if kind == "mask files":
        entries = _require_roles(inventory, entries, inputs)
    problems = [problem for entry in entries for problem in entry.problems]
    named_entries = name_entries(inventory.root, [entry for entry in entries if not entry.problems])
    if kind == "mask files":
        samples = _load_mask_files(inventory, named_entries, bool(inputs), problems)
    elif kind == "cutouts":
        samples = _load_cutouts(inventory, named_entries, problems)
    else:
        samples = _load_coco_images(inventory, named_entries, problems)
    if problems:
        raise DatasetError.from_problems(inventory.root, problems)

    if not any(map(_has_foreground, samples)):
        raise DatasetError(
            f"{inventory.root}: every mask is empty; foreground pixels must have values above "
            f"{FOREGROUND_THRESHOLD}, or labels that {inventory.settings_path} lists"
        )
    if kind == "mask files" and all(map(_has_foreground_corners, samples)):
        console.print(
            f"{inventory.root}: every mask has foreground in all four corners. If black is the "
            f"subject, set foreground = [0] in {inventory.settings_path}"
        )
    return sorted(samples, key=lambda sample: sample.name)


def _require_roles(
    inventory: Inventory, entries: Sequence[SampleEntry], inputs: Sequence[str]
) -> list[SampleEntry]:
    """Remove the files that `inputs` does not need, and add a problem for each that is missing."""
    required_roles = ["image", "mask"] if inputs else ["mask"]
    if "stack" in inputs:
        required_roles += ["depth"] if any("depth" in entry.files for entry in entries) else []
        required_roles += ["stack"] if any(entry.stack for entry in entries) else []

    selected_entries = []
    for entry in entries:
        roles = [*entry.files, "stack"] if entry.stack else entry.files
        missing_roles = [role for role in required_roles if role not in roles]
        if entry.stack and "image" in missing_roles:  # DUTLF-FS is published with three of these.
            inventory.skip(entry.all_paths, "in a focal stack that has no image")
            continue
        if missing_roles and not inputs:
            inventory.skip(entry.all_paths, "without a mask")
            continue
        if missing_roles:
            entry.problems.append(f"{entry.path} has no {' and no '.join(missing_roles)}")
        if "stack" not in inputs:
            depth_paths = [entry.files.pop("depth")] if "depth" in entry.files else []
            inventory.skip([*depth_paths, *entry.stack], "needed only by a light-field model")
            entry.stack = ()
        selected_entries.append(entry)
    return selected_entries


def _load_cutouts(
    inventory: Inventory, entries: dict[str, SampleEntry], problems: list[str]
) -> list[SamplePaths]:
    background_paths = get_background_paths(inventory)

    def create_sample(name: str) -> SamplePaths:
        path = entries[name].path
        return SamplePaths(
            name,
            {"image": cache_composite(path, background_paths), "mask": path},
            mask_format=MaskFormat("alpha"),
            background_paths=background_paths,
            key=entries[name].key,
        )

    if background_paths == ():
        console.print(
            f"{inventory.root}: {len(entries)} cutouts are composited on synthetic backgrounds; "
            f"for real ones, add photos without a subject to {inventory.root / 'backgrounds'}"
        )
    check_all(decode_image_size, background_paths or (), problems)
    return [] if problems else check_all(create_sample, list(entries), problems)


def _load_coco_images(
    inventory: Inventory, entries: dict[str, SampleEntry], problems: list[str]
) -> list[SamplePaths]:
    all_labels = [entry.coco_labels for entry in entries.values() if entry.coco_labels]
    counts = Counter(category for labels in all_labels for category, _ in labels.annotations)
    listing = [f"{name} ({count})" for name, count in counts.most_common(_MAX_REPORTED_CATEGORIES)]
    if len(counts) > len(listing):
        listing.append(f"and {len(counts) - len(listing)} more")
    console.print(f"{inventory.root}: {len(entries)} images, foreground: {', '.join(listing)}")
    return check_all(
        lambda name: load_coco_sample(name, entries[name], inventory.settings),
        list(entries),
        problems,
    )


def _load_mask_files(
    inventory: Inventory, entries: dict[str, SampleEntry], decode_images: bool, problems: list[str]
) -> list[SamplePaths]:
    results = check_all(
        lambda name: _inspect_entry(name, entries[name], inventory.settings, decode_images),
        list(entries),
        problems,
    )
    if problems or not results:
        return []
    samples, masks = zip(*sorted(results, key=lambda result: result[0].name), strict=True)
    formats = resolve_mask_formats(masks, inventory.settings, inventory.settings_path)
    return [
        dataclasses.replace(
            sample,
            mask_format=dataclasses.replace(
                mask_format, orientation=sample.mask_format.orientation
            ),
        )
        for sample, mask_format in zip(samples, formats, strict=True)
    ]


def _inspect_entry(
    name: str, entry: SampleEntry, settings: DatasetSettings, decode_image: bool
) -> tuple[SamplePaths, MaskSummary]:
    """Decode every file of a sample. Of its `mask_format`, only the orientation is determined."""
    files = entry.files
    image = read_image_header(files["image"]) if "image" in files else ImageHeader()
    mask = inspect_mask(files["mask"], parse_color(settings.background or "#000000"))
    if "depth" in files:
        read_depth(files["depth"])
    if entry.stack:
        read_stack(entry.stack)

    # A mask that has an EXIF orientation of its own is upright once it is decoded.
    image_orientation = image.orientation if mask.header.orientation == 1 else 1
    if decode_image:
        image = dataclasses.replace(image, size=decode_image_size(files["image"]))
        if mask.size not in (image.size, orient_size(image.size, image_orientation)):
            raise DatasetError(
                f"{mask.path} is {mask.size[0]}x{mask.size[1]}, "
                f"but its image is {image.size[0]}x{image.size[1]}"
            )
    is_uniform = len(mask.colors) == 1 and mask.max_alpha is None
    is_upright = image_orientation == 1 or (
        mask.size == image.size and (is_uniform or is_lfsal_output(mask.path))
    )
    orientation = 1 if is_upright else resolve_orientation(mask.path, image, mask.size, settings)
    depth_orientation = _get_depth_orientation(entry, image, orientation)
    mask_format = MaskFormat(orientation=orientation)
    return SamplePaths(
        name, files, entry.stack, mask_format, depth_orientation, key=entry.key
    ), mask


def _get_depth_orientation(entry: SampleEntry, image: ImageHeader, mask_orientation: int) -> int:
    """Align a depth map like its mask, unless its own tag or aspect ratio shows it is upright."""
    if mask_orientation == 1 or "depth" not in entry.files:
        return 1
    depth = read_image_header(entry.files["depth"])
    depth_width, depth_height = orient_size(depth.size, mask_orientation)
    image_width, image_height = image.size
    has_other_aspect = (depth_width - depth_height) * (image_width - image_height) < 0
    return 1 if depth.orientation != 1 or has_other_aspect else mask_orientation


def _has_foreground(sample: SamplePaths) -> bool:
    return any(read_sample_mask(sample).histogram()[FOREGROUND_THRESHOLD + 1 :])


def _has_foreground_corners(sample: SamplePaths) -> bool:
    corners = np.asarray(read_sample_mask(sample))[[0, 0, -1, -1], [0, -1, 0, -1]]
    return bool(corners.min() > FOREGROUND_THRESHOLD)
