"""Depth maps, read from a dataset or estimated by a monocular depth model."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lfsal.array_types import UInt8Array
from lfsal.console import create_progress_bar
from lfsal.errors import ModelError, require_extra, summarize_error
from lfsal.image.decoding import DecodedImage, wrap_decode_errors
from lfsal.image.encoding import save_image
from lfsal.image.orientation import apply_orientation
from lfsal_training.cache import compute_digest, get_cache_directory
from lfsal_training.data.discovery import SamplePaths
from lfsal_training.data.image_header import get_orientation


def read_depth(path: Path, near: str = "bright") -> Image.Image:
    """Read a depth map of any bit depth.

    Normalization precedes the conversion to 8 bits, because a 16-bit map may use only a small part
    of its range.

    Args:
        path: The depth map file.
        near: `bright` if larger values in the file are nearer, `dark` if they are farther.

    Returns:
        An 8-bit grayscale image, min-max normalized so that 255 is nearest.

    Raises:
        PhotoError: If the file cannot be decoded.
    """
    with wrap_decode_errors(path), Image.open(path) as image:
        values = image.convert("F")
        # Loading a TIFF applies its orientation and removes the tag.
        depth = normalize_depth(np.asarray(apply_orientation(values, get_orientation(image))))
    return Image.fromarray(depth if near == "bright" else 255 - depth)


def normalize_depth(depth: NDArray[Any]) -> UInt8Array:
    """Min-max normalize a depth map to 0-255. Non-finite values are read as 0."""
    values = np.nan_to_num(depth.astype(np.float32), posinf=0, neginf=0)
    value_range = np.ptp(values) or 1
    return ((values - values.min()) * (255 / value_range) + 0.5).astype(np.uint8)


def add_estimated_depth(samples: Sequence[SamplePaths], depth_model: str) -> list[SamplePaths]:
    """Estimate a depth map for each sample that has neither a depth map nor a focal stack.

    Estimates are cached on disk, keyed by the model and by the image file's contents. The model is
    loaded on the first cache miss.

    Args:
        samples: The samples to process. They are not modified.
        depth_model: Hub name or local directory of a `transformers` depth-estimation model.

    Returns:
        The samples in the same order, with the path of any estimate in `files["depth"]`.

    Raises:
        LfsalError: If `transformers` is not installed.
        ModelError: If the model cannot be loaded.
    """
    model_files = sorted(Path(depth_model).glob("*.*"))  # Empty for a hub name.
    cache_directory = get_cache_directory("depth", compute_digest(depth_model, *model_files))
    estimator = None
    updated_samples = []
    with create_progress_bar() as progress_bar:
        for sample in progress_bar.track(samples, description="Estimating depth"):
            if sample.stack or "depth" in sample.files:
                updated_samples.append(sample)
                continue

            image_path = sample.files["image"]
            depth_path = cache_directory / f"{compute_digest(image_path)}.png"
            if not depth_path.exists():
                if estimator is None:
                    estimator = _load_depth_estimator(depth_model)
                save_image(_estimate_depth(estimator, image_path), depth_path)
            files = sample.files | {"depth": depth_path}
            updated_samples.append(dataclasses.replace(sample, files=files))
    return updated_samples


def _load_depth_estimator(depth_model: str) -> Any:
    with require_extra("depth", "render.depth_model"):
        from transformers import pipeline
    try:
        return pipeline("depth-estimation", depth_model)
    except (OSError, ValueError) as error:
        raise ModelError(
            f"cannot load render.depth_model={depth_model}: {summarize_error(error)}"
        ) from error


def _estimate_depth(estimator: Any, image_path: Path) -> Image.Image:
    prediction = estimator(DecodedImage(image_path).rgb)["predicted_depth"]
    return Image.fromarray(normalize_depth(prediction.squeeze().cpu().numpy()))
