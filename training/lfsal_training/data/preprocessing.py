"""Conversion of a sample's files to model input arrays, with missing modalities synthesized."""

import functools
import zlib
from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator
from PIL import Image

from lfsal.array_types import UInt8Array
from lfsal.image.decoding import DecodedImage
from lfsal.image.orientation import apply_orientation
from lfsal.image.resize import resize_image
from lfsal_training.config.data import RenderConfig
from lfsal_training.data.discovery import SamplePaths
from lfsal_training.data.light_field.depth_from_focus import compute_depth_from_focus
from lfsal_training.data.light_field.depth_io import read_depth
from lfsal_training.data.light_field.rendering import render_stack
from lfsal_training.data.light_field.stack_io import read_stack
from lfsal_training.data.light_field.synthetic_depth import synthesize_depth
from lfsal_training.data.loading import read_sample_mask

SampleArrays = dict[str, UInt8Array]
"""Arrays by modality: `image` H x W x 3, `mask` and `depth` H x W x 1, `stack` 12 x H x W x 3."""


def load_sample(
    sample: SamplePaths,
    inputs: Sequence[str],
    transform: Callable[[Image.Image], UInt8Array],
    render_config: RenderConfig,
    rng: Generator,
) -> SampleArrays:
    """Decode a sample and apply the same geometric transform to every modality.

    A missing focal stack is rendered from the depth map, or from synthetic depth if there is none.
    A missing depth map is computed from the focal stack.

    Args:
        sample: The files to read.
        inputs: The model's input modalities.
        transform: Converts an image of any size to a square array of a fixed size.
        render_config: Rendering parameters and the polarity of depth maps.
        rng: Random generator, used only if a focal stack is rendered.

    Returns:
        `image` and `mask`. If `inputs` contains `stack`, also `stack` and, if requested, `depth`.
    """
    image = transform(DecodedImage(sample.files["image"]).rgb_on_white)
    mask = transform(read_sample_mask(sample))
    arrays = {"image": image, "mask": mask[..., None]}
    if "stack" not in inputs:
        return arrays

    if "depth" in sample.files:
        depth_map = read_depth(sample.files["depth"], render_config.near)
        arrays["depth"] = transform(apply_orientation(depth_map, sample.depth_orientation))[
            ..., None
        ]

    if sample.stack:
        slices = read_stack(sample.stack)
        arrays["stack"] = np.stack([transform(focal_slice) for focal_slice in slices])
    elif "depth" in arrays:
        arrays["stack"] = render_stack(image, arrays["depth"][..., 0], render_config, rng)
    else:
        # Synthetic depth is never a model input, because its edges would leak the mask.
        synthetic_depth = synthesize_depth(image, mask, rng)
        arrays["stack"] = render_stack(image, synthetic_depth, render_config, rng)

    if "depth" not in inputs:
        arrays.pop("depth", None)
    elif "depth" not in arrays:
        arrays["depth"] = compute_depth_from_focus(arrays["stack"])
    return arrays


def load_evaluation_sample(
    sample: SamplePaths, inputs: Sequence[str], size: int, render_config: RenderConfig
) -> SampleArrays:
    """Call `load_sample` without augmentation. Rendering is seeded by the sample's name."""
    rng = np.random.default_rng(zlib.crc32(sample.name.encode()))
    transform = functools.partial(resize_image, size=size)
    return load_sample(sample, inputs, transform, render_config, rng)
