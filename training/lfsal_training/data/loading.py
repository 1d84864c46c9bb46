"""Dataset loading, with validation of every file before training or evaluation starts."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from lfsal.console import console
from lfsal.image.orientation import apply_orientation, orient_size
from lfsal_training.config.data import RenderConfig
from lfsal_training.data.coco.layout import find_coco_files, get_root_directory
from lfsal_training.data.coco.samples import load_coco_samples
from lfsal_training.data.cutouts import BACKGROUND_DIRECTORY_NAME, CutoutDataset
from lfsal_training.data.discovery import (
    SamplePaths,
    Split,
    find_samples,
    has_required_roles,
    has_validation_split,
    index_by_stem,
    parse_dataset_path,
)
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.image_header import ImageHeader, read_image_header
from lfsal_training.data.light_field.depth_io import add_estimated_depth, read_depth
from lfsal_training.data.light_field.stack_io import read_stack
from lfsal_training.data.masks.encoding import infer_mask_formats
from lfsal_training.data.masks.inspection import MaskSummary, inspect_mask
from lfsal_training.data.masks.orientation import infer_mask_orientations
from lfsal_training.data.masks.reading import FOREGROUND_THRESHOLD, MaskFormat, read_mask
from lfsal_training.data.masks.settings import SETTINGS_FILE_NAME, MaskSettings, load_mask_settings
from lfsal_training.data.sample_checks import check_all, decode_image_size

_COCO_KEYS = ("categories", "keep_empty")


class _InspectedSample(NamedTuple):
    sample: SamplePaths
    mask: MaskSummary
    image: ImageHeader


def read_sample_mask(sample: SamplePaths) -> Image.Image:
    """Read a sample's ground-truth mask.

    Args:
        sample: A sample returned by `load_dataset`.

    Returns:
        An 8-bit grayscale image, aligned with the sample's upright image.

    Raises:
        PhotoError: If the file cannot be decoded.
    """
    if sample.coco_mask:
        return apply_orientation(sample.coco_mask.decode(), sample.mask_format.orientation)
    return read_mask(sample.files["mask"], sample.mask_format)


def load_dataset(
    dataset_path: Path, split: Split, inputs: Sequence[str] = ("image",)
) -> list[SamplePaths]:
    """Find a dataset's samples, and decode each of their files once to validate it.

    Args:
        dataset_path: `DIR`, or `DIR@LIST`, where `LIST` is a text file of sample names. `DIR` has
            mask files, COCO JSON files or cutouts, or is itself a COCO JSON file.
        split: The split to use if `DIR` has both and there is no `LIST`.
        inputs: The model's input modalities. If empty, only masks are required. If it contains
            `stack`, any focal stacks and depth maps are loaded as well as images and masks.

    Returns:
        The samples, sorted by name, each with the format of its mask.

    Raises:
        DatasetError: If the directory structure is not recognized, any file is missing, unreadable
            or of the wrong size, there are no samples, the masks' encoding or orientation is
            ambiguous, or every mask is empty.
    """
    source_path, listed_names = parse_dataset_path(dataset_path)
    root = get_root_directory(source_path)
    settings_path = root / SETTINGS_FILE_NAME
    settings = load_mask_settings(settings_path)
    selected_split = None if listed_names else split

    if json_paths := find_coco_files(source_path, selected_split):
        settings.reject_keys(
            ["encoding", "foreground", "keep_background"], "COCO JSON", settings_path
        )
        samples = load_coco_samples(root, json_paths, listed_names, settings)
    # Without images, a directory of RGBA files may also hold black and white masks.
    elif (cutouts := CutoutDataset.find(root, selected_split)) and (
        inputs or not has_required_roles(dataset_path, split, ("mask",))
    ):
        settings.reject_keys(["foreground", *_COCO_KEYS], "cutouts", settings_path)
        samples = _load_cutouts(root, cutouts, listed_names)
    else:
        if not cutouts:
            settings.reject_keys(["keep_background", *_COCO_KEYS], "mask files", settings_path)
        samples = _load_mask_files(dataset_path, split, inputs, settings, settings_path)

    if not samples:
        raise DatasetError(f"{dataset_path}: no complete samples found")
    if not any(map(_has_foreground, samples)):
        raise DatasetError(
            f"{dataset_path}: every mask is empty; foreground pixels must have values above "
            f"{FOREGROUND_THRESHOLD}, or labels that {settings_path} lists"
        )
    return samples


def _load_cutouts(root: Path, cutouts: CutoutDataset, listed_names: set[str]) -> list[SamplePaths]:
    problems: list[str] = []
    paths_by_name = index_by_stem(cutouts.cutout_paths, problems)
    problems += [f"{name} has no cutout" for name in sorted(listed_names - set(paths_by_name))]
    names = [name for name in paths_by_name if name in listed_names or not listed_names]

    def create_sample(name: str) -> SamplePaths:
        path = paths_by_name[name]
        return SamplePaths(
            name,
            {"image": cutouts.cache_composite(path), "mask": path},
            mask_format=MaskFormat("alpha"),
            background_paths=cutouts.background_paths,
        )

    check_all(decode_image_size, cutouts.background_paths or (), problems)
    samples = [] if problems else check_all(create_sample, names, problems)
    if problems:
        raise DatasetError.from_problems(root, problems)
    if cutouts.background_paths == ():
        console.print(
            f"{root}: {len(samples)} cutouts are composited on synthetic backgrounds; for real "
            f"ones, add photos without a subject to {root / BACKGROUND_DIRECTORY_NAME}"
        )
    return sorted(samples, key=lambda sample: sample.name)


def _load_mask_files(
    dataset_path: Path,
    split: Split,
    inputs: Sequence[str],
    settings: MaskSettings,
    settings_path: Path,
) -> list[SamplePaths]:
    required_roles = ("image", "mask") if inputs else ("mask",)
    optional_roles = ("stack", "depth") if "stack" in inputs else ()
    samples, problems = find_samples(dataset_path, split, required_roles, optional_roles)
    inspect_sample = functools.partial(_inspect_sample, decode_image=bool(inputs))
    inspected_samples = check_all(inspect_sample, samples, problems)
    if problems:
        raise DatasetError.from_problems(dataset_path, problems)
    inspected_samples.sort(key=lambda inspected: inspected.sample.name)
    return _assign_mask_formats(inspected_samples, settings, settings_path) if samples else []


def _inspect_sample(sample: SamplePaths, decode_image: bool) -> _InspectedSample:
    """Decode every file of `sample`, and return its statistics."""
    files = sample.files
    image = read_image_header(files["image"]) if "image" in files else ImageHeader()
    mask = inspect_mask(files["mask"])
    if decode_image:
        image = dataclasses.replace(image, size=decode_image_size(files["image"]))
    if "depth" in files:
        read_depth(files["depth"])
    if sample.stack:
        read_stack(sample.stack)

    valid_sizes = {image.size}
    if mask.header.orientation == 1:
        valid_sizes.add(orient_size(image.size, image.orientation))
    if decode_image and mask.size not in valid_sizes:
        mask_width, mask_height = mask.size
        image_width, image_height = image.size
        raise DatasetError(
            f"{mask.path} is {mask_width}x{mask_height}, "
            f"but its image is {image_width}x{image_height}"
        )
    return _InspectedSample(sample, mask, image)


def _assign_mask_formats(
    inspected_samples: Sequence[_InspectedSample], settings: MaskSettings, settings_path: Path
) -> list[SamplePaths]:
    """Return the samples with `mask_format` and `depth_orientation` set."""
    samples, masks, images = zip(*inspected_samples, strict=True)
    mask_formats = infer_mask_formats(masks, settings, settings_path)
    orientations = infer_mask_orientations(masks, images, settings, settings_path)
    return [
        dataclasses.replace(
            sample,
            mask_format=dataclasses.replace(mask_format, orientation=orientation),
            depth_orientation=_get_depth_orientation(sample, image, orientation),
        )
        for sample, image, mask_format, orientation in zip(
            samples, images, mask_formats, orientations, strict=True
        )
    ]


def _get_depth_orientation(sample: SamplePaths, image: ImageHeader, mask_orientation: int) -> int:
    """Align a depth map like its mask, unless its own tag or aspect ratio shows it is upright."""
    if mask_orientation == 1 or "depth" not in sample.files:
        return 1
    depth = read_image_header(sample.files["depth"])
    depth_width, depth_height = orient_size(depth.size, mask_orientation)
    image_width, image_height = image.size
    has_other_aspect = (depth_width - depth_height) * (image_width - image_height) < 0
    return 1 if depth.orientation != 1 or has_other_aspect else mask_orientation


def _has_foreground(sample: SamplePaths) -> bool:
    return any(read_sample_mask(sample).histogram()[FOREGROUND_THRESHOLD + 1 :])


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
    samples = load_dataset(dataset_path, split, inputs)
    if "stack" in inputs and render_config.depth_model:
        return add_estimated_depth(samples, render_config.depth_model)
    return samples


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
    root, listed_names = parse_dataset_path(dataset_path)
    if not has_validation_split(root):
        return []
    samples = load_samples(inputs, root, "validation", render_config)
    return [sample for sample in samples if sample.name not in listed_names]
