"""Compare the boundary F-measure and the IoU of the mask and the matte.

Usage: python benchmarks/scripts/evaluate_boundaries.py DUTS-TR DAVIS
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

import lfsal
from lfsal.arguments import JSON_ARGUMENT, argument, command
from lfsal.array_types import UInt8Array
from lfsal.image.decoding import DecodedImage
from lfsal_benchmarks.reporting.tables import print_rows
from lfsal_training.config.data import RenderConfig
from lfsal_training.data.loading import load_dataset, load_validation_samples, read_sample_mask
from lfsal_training.data.splits import split_train_validation

DISTANCE_TOLERANCE = 0.003
"""Matching distance as a fraction of the image diagonal: 1.5 pixels at 400 x 300."""
VALIDATION_SAMPLE_COUNT = 500
DAVIS_FRAME_STRIDE = 10

type _Sample = tuple[Path, UInt8Array]
"""An image's path and its ground truth."""


def compute_boundary_f_measure(mask: UInt8Array, ground_truth: UInt8Array) -> float:
    """Compute the F-measure of boundary pixels that match within `DISTANCE_TOLERANCE`.

    Args:
        mask: The predicted H x W mask, thresholded at 127.
        ground_truth: The H x W ground truth mask, thresholded at 127.

    Returns:
        A value in [0, 1]. It is 1 if neither mask has a boundary, and 0 if only one has.
    """
    predicted_boundary = _extract_boundary(mask)
    true_boundary = _extract_boundary(ground_truth)
    if not (predicted_boundary.any() and true_boundary.any()):
        return float(predicted_boundary.any() == true_boundary.any())
    max_distance = max(1.0, DISTANCE_TOLERANCE * float(np.hypot(*ground_truth.shape)))
    precision = _compute_matched_fraction(predicted_boundary, true_boundary, max_distance)
    recall = _compute_matched_fraction(true_boundary, predicted_boundary, max_distance)
    return 2 * precision * recall / (precision + recall or 1)


def _extract_boundary(mask: UInt8Array) -> UInt8Array:
    foreground = (mask > 127).astype(np.uint8)
    return np.asarray(foreground - cv2.erode(foreground, np.ones((3, 3), np.uint8)), np.uint8)


def _compute_matched_fraction(
    boundary: UInt8Array, reference: UInt8Array, max_distance: float
) -> float:
    """Return the fraction of `boundary` pixels within `max_distance` of a `reference` pixel."""
    distances = cv2.distanceTransform(1 - reference, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return float((distances[boundary > 0] <= max_distance).mean())


def _compute_iou(mask: UInt8Array, ground_truth: UInt8Array) -> float:
    predicted, expected = mask > 127, ground_truth > 127
    union_area = np.count_nonzero(predicted | expected)
    return float(np.count_nonzero(predicted & expected) / union_area) if union_area else 1.0


def _read_validation_samples(root: Path) -> Iterator[_Sample]:
    samples = load_validation_samples(("image",), root, RenderConfig())
    if not samples:
        _, samples = split_train_validation(load_dataset(root, "train"), VALIDATION_SAMPLE_COUNT)
    for sample in samples:
        yield sample.files["image"], np.asarray(read_sample_mask(sample))


def _read_davis_samples(root: Path) -> Iterator[_Sample]:
    lines = (root / "ImageSets" / "1080p" / "val.txt").read_text("utf-8").splitlines()
    for line in lines[::DAVIS_FRAME_STRIDE]:
        frame_path, mask_path = (root / name.lstrip("/") for name in line.split())
        yield frame_path, np.asarray(DecodedImage(mask_path).gray)


def _score_outputs(
    predictor: lfsal.Predictor, dataset_name: str, samples: Iterable[_Sample]
) -> Iterator[dict[str, object]]:
    """Yield one row of mean scores for each output."""
    scores = defaultdict(list)
    for image_path, ground_truth in samples:
        result = predictor.predict(image_path)
        outputs = {
            "mask": result.mask,
            # The first frame of a stream has neither smoothing nor a second pass.
            "matte, no second pass": np.asarray(predictor.stream().predict(image_path).matte()),
            "matte": np.asarray(result.matte()),
        }
        for name, mask in outputs.items():
            scores[name].append(
                (compute_boundary_f_measure(mask, ground_truth), _compute_iou(mask, ground_truth))
            )
    for name, values in scores.items():
        boundary_f, iou = np.mean(values, axis=0)
        yield {
            "data": dataset_name,
            "images": len(values),
            "output": name,
            "boundary_f": f"{boundary_f:.3f}",
            "iou": f"{iou:.3f}",
        }


@command(
    argument("data", type=Path, help="the training dataset, whose validation split is scored"),
    argument("davis", type=Path, help="DAVIS 2016, whose 1080p validation videos are scored"),
    argument("--model", default="mobile", help="a pretrained model name or a model file"),
    JSON_ARGUMENT,
)
def main(data: Path, davis: Path, model: str, as_json: bool) -> None:
    """Compare the boundary F-measure and the IoU of the mask and the matte."""
    predictor = lfsal.load(model, threads=1)
    rows = [
        *_score_outputs(predictor, "DAVIS, 1080p", _read_davis_samples(davis)),
        *_score_outputs(predictor, data.name, _read_validation_samples(data)),
    ]
    print_rows(rows, as_json)


if __name__ == "__main__":
    main.run()
