"""Paths, recipe overrides, synthetic datasets and metrics shared by the tests."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from PIL import Image, ImageDraw, ImageFilter

from lfsal_export.sample_images import SAMPLE_IMAGE_DIRECTORY

ROOT = Path(__file__).parents[1]
ASTRONAUT = SAMPLE_IMAGE_DIRECTORY / "parity" / "astronaut.jpg"
SHARED = Path(os.environ.get("LFSAL_TEST_DATA", ROOT.parent / "shared" / "data"))
TEST_REFINER_SIZE = 320
"""The size of the tests' exports of the refiner: small, and not a multiple of a student's."""

_TINY_TRAINING = ["train.pretrained=false", "train.batch=4", "train.epochs=2", "data.reports=2"]
TINY = [
    "model.encoder=mobilenetv3_small_050",
    "model.size=64",
    "model.widths=[8, 8, 8, 8]",
    "train.sizes=[]",
    *_TINY_TRAINING,
]
"""Overrides with which the `mobile` recipe trains in about a second, without downloads."""
TINY_TEACHER = [
    *(override for override in TINY if "widths" not in override),
    "model.width=8",
    "model.strides=[4, 8, 16]",
    "train.frozen_stages=0",
]
"""The equivalent of `TINY` for the `focal-light` and `gfrnet-light` recipes."""
TINY_RGB_TEACHER = [
    "model.encoder=test_vit",
    "model.size=64",
    "model.blocks=[6]",
    "model.patch_size=16",
    *_TINY_TRAINING,
]
"""The equivalent of `TINY` for the RGB teacher."""


def to_set_arguments(*overrides):
    """Convert `key=value` recipe overrides to `--set key=value` command-line arguments."""
    return [argument for override in overrides for argument in ("--set", override)]


def require_research_data(name):
    """Return the directory `name` under `LFSAL_TEST_DATA`, or skip the test if it is missing."""
    directory = SHARED / name
    if not directory.is_dir():
        pytest.skip(f"requires the directory {name} under LFSAL_TEST_DATA")
    return directory


def run_uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def create_environment(directory, *requirements, python=sys.executable):
    run_uv("venv", "--no-project", "--python", python, directory)
    run_uv("pip", "install", "--python", directory / "bin/python", *requirements)
    return directory


def compute_iou(first_mask, second_mask):
    """Return the intersection over union of two 8-bit masks, binarized at 128."""
    first_foreground = np.asarray(first_mask) > 127
    second_foreground = np.asarray(second_mask) > 127
    intersection = (first_foreground & second_foreground).sum()
    union = (first_foreground | second_foreground).sum()
    return intersection / union


def make_ellipse_sample(seed, size=(80, 60)):
    """Return an RGB image of a bright ellipse on dark noise, and the ellipse's mask."""
    rng = np.random.default_rng(seed)
    width, height = size
    top_left = rng.uniform(0.05, 0.45, 2) * size
    bottom_right = top_left + np.array(size) / 2
    mask = Image.new("L", size)
    ImageDraw.Draw(mask).ellipse([*top_left, *bottom_right], fill=255)
    image = Image.fromarray(rng.integers(0, 90, (height, width, 3), np.uint8))
    foreground_color = tuple(rng.integers(170, 256, 3).tolist())
    image.paste(foreground_color, mask=mask)
    return image, mask


def create_dataset(root, count=10, image_directory="images", mask_directory="masks"):
    """Write `count` ellipse samples to two subdirectories of `root`, and return `root`."""
    for directory in (image_directory, mask_directory):
        (root / directory).mkdir(parents=True, exist_ok=True)
    for index in range(count):
        image, mask = make_ellipse_sample(index)
        image.save(root / image_directory / f"{index:04}.jpg")
        mask.save(root / mask_directory / f"{index:04}.png")
    return root


def make_numbered_slices(count, size=(32, 24)):
    """Return a `count` x H x W x 3 focal stack that encodes each slice's index and orientation.

    The red channel of slice `i` is `10 * i`, and the top right corner has a green rectangle.
    """
    width, height = size
    stack = np.zeros((count, height, width, 3), np.uint8)
    stack[..., 0] = 10 * np.arange(count)[:, None, None]
    stack[:, : height // 3, width // 2 :, 1] = 255
    return stack


def save_mat(path, stack):
    """Write a focal stack as the H x W x 3N variable `img` of a MATLAB file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scipy.io.savemat(path, {"img": np.concatenate(stack, axis=2)})


def create_light_field_dataset(root, count=8):
    """Write `count` ellipse samples with focal stacks in ERNet's layout, and return `root`.

    Of the 12 slices, the foreground is in focus at index 3 and the background at index 10.
    """
    create_dataset(root, count, "train_images", "train_masks")
    for sample_index in range(count):
        image, mask = make_ellipse_sample(sample_index)
        stack = []
        for slice_index in range(12):
            foreground = image.filter(ImageFilter.BoxBlur(abs(slice_index - 3) / 3))
            background = image.filter(ImageFilter.BoxBlur(abs(slice_index - 10) / 3))
            stack.append(Image.composite(foreground, background, mask))
        save_mat(root / "train_focal" / f"{sample_index:04}.mat", stack)
    return root


def read_log(run_directory):
    return [json.loads(line) for line in (run_directory / "log.jsonl").read_text().splitlines()]
