"""Discovery and reading of focal stacks and depth maps, and the `lfsal data` command."""

import json
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pytest
import scipy.io
from PIL import Image

from helpers import (
    create_dataset,
    create_light_field_dataset,
    make_ellipse_sample,
    make_numbered_slices,
    save_mat,
)
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.light_field.depth_io import read_depth
from lfsal_training.data.light_field.stack_discovery import find_stacks
from lfsal_training.data.light_field.stack_io import read_stack
from lfsal_training.data.loading import load_dataset


class DatasetStructure(NamedTuple):
    image_directory: str
    mask_directory: str
    depth_directory: str | None
    stack_path_template: str


ALL_INPUTS = ("stack", "image", "depth")
SLICE_NAME_TEMPLATE = "{name}__refocus_{index:02}.jpg"
STRUCTURES = {
    "DUTLF-V2": DatasetStructure(
        "Train/train_images",
        "Train/train_masks",
        "Train/train_depth",
        "Train/train_focal/{name}.mat",
    ),
    "DUTLF-V2-array": DatasetStructure(
        "Train/train_images",
        "Train/train_masks",
        "Train/train_depth",
        "Train/train_array/{name}.mat",
    ),
    "ERNet": DatasetStructure("train_images", "train_masks", None, "train_focals/{name}.mat"),
    "GFRNet": DatasetStructure("allfocus", "GT", "new_ndepth", "mat/{name}.mat"),
    "DUTLF-FS": DatasetStructure(
        "TrainingSet/allfocus",
        "TrainingSet/GT",
        None,
        f"TrainingSet/focalstack/{SLICE_NAME_TEMPLATE}",
    ),
    "LFSD": DatasetStructure(
        "all_focus_images", "ground_truth", "depth_map", f"focus_stack/{SLICE_NAME_TEMPLATE}"
    ),
    "directory-per-stack": DatasetStructure(
        "images", "masks", None, "stacks/{name}/frame{index}.png"
    ),
}


def write_dataset(root, structure, sample_count=2):
    create_dataset(root, sample_count, structure.image_directory, structure.mask_directory)
    stack = make_numbered_slices(12)
    for sample_index in range(sample_count):
        name = f"{sample_index:04}"
        if structure.depth_directory:
            (root / structure.depth_directory).mkdir(exist_ok=True)
            _, mask = make_ellipse_sample(sample_index)
            mask.save(root / structure.depth_directory / f"{name}.png")
        if structure.stack_path_template.endswith(".mat"):
            save_mat(root / structure.stack_path_template.format(name=name), stack)
        else:
            for slice_index, focal_slice in enumerate(stack):
                path = root / structure.stack_path_template.format(name=name, index=slice_index)
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(focal_slice).save(path, quality=98)


def convert_to_test_split(structure):
    def rename_split(path):
        return path.replace("Training", "Test").replace("Train", "Test").replace("train", "test")

    return DatasetStructure(*(path and rename_split(path) for path in structure))


def decode_slice_indices(slices):
    """Recover the index that `make_numbered_slices` encodes in each slice's red channel."""
    return [round(focal_slice.getpixel((2, 20))[0] / 10) for focal_slice in slices]


@pytest.mark.parametrize("structure", STRUCTURES.values(), ids=STRUCTURES)
def test_load_dataset_supports_light_field_directory_structures(tmp_path, structure):
    write_dataset(tmp_path, structure)
    samples = load_dataset(tmp_path, "train", ALL_INPUTS)
    assert [sample.name for sample in samples] == ["0000", "0001"]
    assert ("depth" in samples[0].files) == bool(structure.depth_directory)
    assert decode_slice_indices(read_stack(samples[1].stack)) == list(range(12))


@pytest.mark.parametrize("dataset_name", ["DUTLF-V2", "ERNet", "DUTLF-FS"])
def test_load_dataset_separates_splits_and_ignores_multi_view_arrays(tmp_path, dataset_name):
    write_dataset(tmp_path, STRUCTURES[dataset_name], sample_count=2)
    write_dataset(tmp_path, convert_to_test_split(STRUCTURES[dataset_name]), sample_count=1)
    (tmp_path / "Train/train_array/0000").mkdir(parents=True)
    Image.new("RGB", (4, 4)).save(tmp_path / "Train/train_array/0000_1_1.jpg")
    assert len(load_dataset(tmp_path, "train", ALL_INPUTS)) == 2
    assert len(load_dataset(tmp_path, "test", ALL_INPUTS)) == 1


def test_load_dataset_skips_stack_without_image(tmp_path, capfd):
    write_dataset(tmp_path, STRUCTURES["GFRNet"], sample_count=3)
    (tmp_path / "allfocus/0002.jpg").unlink()
    assert len(load_dataset(tmp_path, "train", ALL_INPUTS)) == 2
    assert len(load_dataset(tmp_path, "train")) == 2
    assert "3 in a focal stack that has no image" in capfd.readouterr().err


def test_load_dataset_rejects_image_without_stack(tmp_path):
    write_dataset(tmp_path, STRUCTURES["GFRNet"])
    (tmp_path / "mat/0001.mat").unlink()
    with pytest.raises(DatasetError, match=r"0001\.jpg has no stack"):
        load_dataset(tmp_path, "train", ALL_INPUTS)


def test_load_dataset_accepts_uppercase_suffix(tmp_path):
    write_dataset(tmp_path, STRUCTURES["GFRNet"])
    (tmp_path / "GT/0000.png").rename(tmp_path / "GT/0000.PNG")
    assert load_dataset(tmp_path, "train", ALL_INPUTS)[0].files["mask"].name == "0000.PNG"


def test_sample_list_accepts_names_and_windows_paths(data, tmp_path):
    list_path = tmp_path / "train.txt"
    list_path.write_bytes(b"\xef\xbb\xbf0003\r\nimages\\0001.jpg \r\n\r\n")
    samples = load_dataset(Path(f"{data}@{list_path}"), "train")
    assert [sample.name for sample in samples] == ["0001", "0003"]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"0001\n0077", "0077 matches no sample"),
        (b"\n", "the sample list is empty"),
        (b"\xff\xfe", "the sample list is not valid UTF-8"),
    ],
)
def test_invalid_sample_list_is_rejected(data, tmp_path, content, expected_message):
    list_path = tmp_path / "train.txt"
    list_path.write_bytes(content)
    with pytest.raises(DatasetError, match=expected_message):
        load_dataset(Path(f"{data}@{list_path}"), "train")


@pytest.mark.parametrize("version", ["5", "7.3"])
@pytest.mark.parametrize("array_format", ["HxWx3N", "NxHxWx3", "HxWx3xN", "float64", "uint16"])
def test_read_stack_supports_mat_array_formats(tmp_path, version, array_format):
    expected = make_numbered_slices(12)
    concatenated = np.concatenate(expected, axis=2)
    variable_name, array = {
        "HxWx3N": ("img", concatenated),
        "NxHxWx3": ("images", expected),
        "HxWx3xN": ("img", expected.transpose(1, 2, 3, 0)),
        "float64": ("img", concatenated / 255),
        "uint16": ("img", concatenated.astype(np.uint16) * 257),
    }[array_format]
    path = tmp_path / "stack.mat"
    if version == "5":
        scipy.io.savemat(path, {variable_name: array})
    else:
        with h5py.File(path, "w", userblock_size=512) as file:
            file[variable_name] = array.T
    assert np.array_equal(read_stack([path]), expected)


@pytest.mark.parametrize("slice_count", [2, 3, 7, 11, 13, 25])
def test_read_stack_resamples_to_12_ordered_slices(tmp_path, slice_count):
    for number, focal_slice in enumerate(make_numbered_slices(slice_count), start=1):
        Image.fromarray(focal_slice).save(tmp_path / f"frame{number}.png")
    indices = decode_slice_indices(read_stack(find_stacks(tmp_path)[0].files))
    assert indices == sorted(indices)
    assert len(indices) == 12
    assert len(set(indices)) == min(slice_count, 12)
    assert (indices[0], indices[-1]) == (0, slice_count - 1)


@pytest.mark.parametrize(
    ("variables", "expected_message"),
    [
        ({"stack": np.zeros((4, 4, 6))}, "expected a variable named img or images; found stack"),
        ({"img": np.zeros((4, 4, 7))}, r"shape H x W x 3N.*found float64 of shape \(4, 4, 7\)"),
    ],
)
def test_read_stack_reports_unexpected_mat_contents(tmp_path, variables, expected_message):
    path = tmp_path / "stack.mat"
    scipy.io.savemat(path, variables)
    with pytest.raises(DatasetError, match=expected_message):
        read_stack([path])


def test_read_stack_rejects_corrupt_mat_file(tmp_path):
    path = tmp_path / "stack.mat"
    path.write_text("<html>")
    with pytest.raises(DatasetError, match=r"not a readable \.mat file"):
        read_stack([path])


def test_read_depth_normalizes_16_bit_range(tmp_path):
    ramp = np.arange(256).reshape(16, 16)
    path = tmp_path / "depth.png"
    Image.fromarray((1000 + 2 * ramp).astype(np.uint16)).save(path)
    assert np.array_equal(read_depth(path), ramp)
    assert np.array_equal(read_depth(path, near="dark"), 255 - ramp)


def test_data_command_writes_statistics_and_contact_sheet(cli, tmp_path):
    root = create_light_field_dataset(tmp_path / "dataset", 3)
    save_mat(root / "train_focal/0000.mat", make_numbered_slices(3).repeat(4, axis=0))
    summary = json.loads(cli("data", root, "-o", tmp_path, "--json").out)
    assert list(summary) == [
        "samples",
        "empty_masks",
        "slice_counts",
        "median_scale",
        "mean_distance_from_centre",
    ]
    assert summary["slice_counts"] == {"3": 1, "12": 2}
    assert summary["median_scale"] == pytest.approx(np.pi / 16, abs=0.015)
    assert Image.open(tmp_path / "contact-sheet.png").size == (3 * 128, 6 * 128)
    assert (tmp_path / "statistics.png").exists()
