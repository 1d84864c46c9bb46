"""Record the masks that tests/export/test_regression.py compares the pretrained models with.

Run it after changing a checkpoint in weights/, or after `make bundle`:

    .venv/bin/python benchmarks/scripts/record_pretrained_masks.py

The masks are model outputs, not ground truth.
"""

from pathlib import Path

import numpy as np
from PIL import Image

import lfsal
from lfsal.arguments import argument, command
from lfsal.array_types import UInt8Array
from lfsal.model_registry import (
    BUNDLED_MODEL_PATH,
    DEFAULT_MODEL,
    OPTIONAL_MODELS,
    list_pretrained_checkpoints,
)
from lfsal_benchmarks.profiling.targets import is_light_field_checkpoint
from lfsal_export.sample_images import PARITY_IMAGE_PATHS

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
MASK_DIRECTORY = REPOSITORY_ROOT / "tests" / "fixtures" / "pretrained_masks"
MASK_SIZE = 64


def list_model_paths() -> list[Path]:
    """Return every pretrained RGB checkpoint, the bundled ONNX file and the int8 TFLite file."""
    checkpoint_paths = [
        path
        for path in list_pretrained_checkpoints().values()
        if path.stem in (DEFAULT_MODEL, *OPTIONAL_MODELS) and not is_light_field_checkpoint(path)
    ]
    tflite_path = REPOSITORY_ROOT / "weights" / "mobile-int8.tflite"
    return [*checkpoint_paths, BUNDLED_MODEL_PATH, tflite_path]


def get_strip_name(model_path: Path) -> str:
    """Return the file name of the recorded masks of the model at `model_path`."""
    return f"{model_path.name}.png"


def predict_mask_strip(model_path: Path) -> UInt8Array:
    """Return the masks of `PARITY_IMAGE_PATHS`, resized to `MASK_SIZE` squares, side by side."""
    predictor = lfsal.load(model_path, threads=1)
    masks = []
    for image_path in PARITY_IMAGE_PATHS:
        mask = Image.fromarray(predictor.predict(image_path).mask)
        masks.append(np.asarray(mask.resize((MASK_SIZE, MASK_SIZE), Image.Resampling.BOX)))
    return np.hstack(masks)


@command(
    argument(
        "-o",
        "--out",
        dest="output_directory",
        type=Path,
        default=MASK_DIRECTORY,
        metavar="DIR",
        help="the output directory (default: tests/fixtures/pretrained_masks)",
    )
)
def record_masks(output_directory: Path) -> None:
    """Write one PNG strip of masks for each pretrained RGB model, and print its path."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for model_path in list_model_paths():
        strip_path = output_directory / get_strip_name(model_path)
        Image.fromarray(predict_mask_strip(model_path)).save(strip_path, optimize=True)
        print(strip_path)


if __name__ == "__main__":
    record_masks.run()
