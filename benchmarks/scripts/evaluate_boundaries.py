"""Score the edges of the mask and of the matte against reference mattes and masks.

Usage: python benchmarks/scripts/evaluate_boundaries.py [--alphamatting DIR] [--gfm DIR]
           [--davis DIR] [--split train] [--refiner FILE]

Edge MAE is the mean absolute error of alpha within 1% of the image's diagonal from the reference's
boundary, which is its 0.5 level.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

import lfsal
from lfsal.arguments import JSON_ARGUMENT, argument, command
from lfsal.array_types import UInt8Array
from lfsal.image.decoding import DecodedImage
from lfsal.model_registry import resolve_inference_model_path
from lfsal.refiner import Refiner
from lfsal_benchmarks.reporting.tables import print_rows

EDGE_WIDTH = 0.01
DAVIS_FRAME_COUNT = 100

type SamplePaths = tuple[Path, Path]
"""The paths of an image and of its reference."""


def read_reference(path: Path) -> UInt8Array:
    """Return the 8-bit reference mask or matte in `path`."""
    return np.asarray(DecodedImage(path).gray)


def compute_iou(mask: UInt8Array, reference: UInt8Array) -> float:
    """Return the intersection over union of two masks, thresholded at 127."""
    predicted, expected = mask > 127, reference > 127
    union_area = np.count_nonzero(predicted | expected)
    return np.count_nonzero(predicted & expected) / union_area if union_area else 1.0


def list_davis_frames(root: Path, resolution: str, split: str) -> list[SamplePaths]:
    """Return the frames of a DAVIS 2016 split, by video and in temporal order."""
    lines = (root / "ImageSets" / resolution / f"{split}.txt").read_text("utf-8").splitlines()
    return [
        (root / frame_name.lstrip("/"), root / mask_name.lstrip("/"))
        for frame_name, mask_name in map(str.split, lines)
    ]


def select_evenly[T](items: Sequence[T], count: int) -> list[T]:
    """Return `count` evenly spaced elements of `items`."""
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


def _find_edge_pixels(reference: UInt8Array) -> np.ndarray:
    foreground = (reference > 127).astype(np.uint8)
    inside, outside = (
        cv2.distanceTransform(side, cv2.DIST_L2, cv2.DIST_MASK_5)
        for side in (foreground, 1 - foreground)
    )
    return np.maximum(inside, outside) <= EDGE_WIDTH * np.hypot(*reference.shape)


def _score_outputs(
    predictor: lfsal.Predictor, dataset_name: str, samples: Sequence[SamplePaths]
) -> Iterator[dict[str, object]]:
    """Yield one row of mean scores for each output. Empty references are left out."""
    scores = defaultdict(list)
    for image_path, reference_path in samples:
        reference = read_reference(reference_path)
        is_edge = _find_edge_pixels(reference)
        if not is_edge.any():
            continue
        result = predictor.predict(image_path)
        for name, alpha in {"mask": result.mask, "matte": np.asarray(result.matte())}.items():
            edge_error = np.abs(alpha[is_edge].astype(int) - reference[is_edge]).mean() / 255
            scores[name].append((edge_error, compute_iou(alpha, reference)))
    for name, values in scores.items():
        edge_mae, iou = np.mean(values, axis=0)
        yield {
            "data": dataset_name,
            "images": len(values),
            "output": name,
            "edge_mae": f"{edge_mae:.3f}",
            "iou": f"{iou:.3f}",
        }


@command(
    argument("--alphamatting", type=Path, help="the parent of input_ and gt_training_lowres"),
    argument("--gfm", type=Path, help="a directory of NAME.jpg and NAME.png from GFM's demo"),
    argument("--davis", type=Path, help="the root directory of DAVIS 2016"),
    argument("--split", choices=("train", "val", "trainval"), default="val", help="of DAVIS"),
    argument("--model", default="mobile", help="a pretrained model name or a model file"),
    argument("--refiner", type=Path, help="a refiner file to use for boxes of every size"),
    JSON_ARGUMENT,
)
def main(
    alphamatting: Path | None,
    gfm: Path | None,
    davis: Path | None,
    split: str,
    model: str,
    refiner: Path | None,
    as_json: bool,
) -> None:
    """Score the edges of the mask and of the matte against reference mattes and masks."""
    custom_refiner = Refiner(1, refiner, refiner) if refiner else None
    predictor = lfsal.Predictor(resolve_inference_model_path(model), 1, refiner=custom_refiner)
    datasets = {}
    if alphamatting:
        datasets["alphamatting.com"] = [
            (path, alphamatting / "gt_training_lowres" / path.name)
            for path in sorted(alphamatting.glob("input_training_lowres/*.png"))
        ]
    if gfm:
        datasets["GFM animals"] = [(path, path.with_suffix(".png")) for path in gfm.glob("*.jpg")]
    if davis:
        frames = list_davis_frames(davis, "1080p", split)
        datasets[f"DAVIS {split}"] = select_evenly(frames, DAVIS_FRAME_COUNT)
    rows = [row for item in datasets.items() for row in _score_outputs(predictor, *item)]
    print_rows(rows, as_json)


if __name__ == "__main__":
    main.run()
