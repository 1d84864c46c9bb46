"""Score `Result.select` on DAVIS frames, and on pairs of images that are placed side by side.

Usage: python benchmarks/scripts/evaluate_selection.py DUTS-TR DAVIS [--split train]

A box is the ground truth's bounding box, and a point is its pixel farthest from the background.
The pairs are from the validation split of the training data, and the target alternates between the
left and the right image. A selection is correct if it contains the point, and at least 95% of it is
in the target's image.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import cv2
import numpy as np
from evaluate_boundaries import (
    DAVIS_FRAME_COUNT,
    compute_iou,
    list_davis_frames,
    read_reference,
    select_evenly,
)

import lfsal
from lfsal.arguments import JSON_ARGUMENT, argument, command
from lfsal.array_types import UInt8Array
from lfsal.image.decoding import DecodedImage
from lfsal.image.resize import resize_image
from lfsal.postprocessing.mask_upsampling import find_mask_box
from lfsal_benchmarks.reporting.tables import print_rows
from lfsal_training.data.loading import load_dataset, read_sample_mask
from lfsal_training.data.splits import split_train_validation

PAIR_COUNT = 200
PAIR_HEIGHT = 300
MIN_TARGET_FRACTION = 0.95


def find_inner_point(reference: UInt8Array) -> tuple[int, int]:
    """Return the `(x, y)` of the foreground pixel that is farthest from the background."""
    foreground = np.pad(reference > 127, 1).astype(np.uint8)
    distances = cv2.distanceTransform(foreground, cv2.DIST_L2, cv2.DIST_MASK_5)[1:-1, 1:-1]
    y, x = divmod(int(distances.argmax()), reference.shape[1])
    return x, y


def score_davis(predictor: lfsal.Predictor, root: Path, split: str) -> Iterator[dict[str, object]]:
    """Yield the mean IoU of the matte for each kind of selection."""
    scores = defaultdict(list)
    frames = list_davis_frames(root, "1080p", split)
    for frame_path, reference_path in select_evenly(frames, DAVIS_FRAME_COUNT):
        reference = read_reference(reference_path)
        if box := find_mask_box(reference):
            result = predictor.predict(frame_path)
            for name, selected in {
                "none": result,
                "point": result.select(point=find_inner_point(reference)),
                "box": result.select(box=box),
            }.items():
                scores[name].append(compute_iou(np.asarray(selected.matte()), reference))
    for name, values in scores.items():
        yield _create_row(f"DAVIS {split}", name, values, "IoU")


def score_pairs(predictor: lfsal.Predictor, root: Path) -> Iterator[dict[str, object]]:
    """Yield the fraction of correct selections by a point, and their mean IoU."""
    _, samples = split_train_validation(load_dataset(root, "train"), 2 * PAIR_COUNT)
    scores = defaultdict(list)
    for index, pair in enumerate(batched(samples, 2, strict=True)):
        images, references, is_target = [], [], []
        for side, sample in enumerate(pair):
            image = DecodedImage(sample.files["image"]).rgb
            size = (image.width * PAIR_HEIGHT // image.height, PAIR_HEIGHT)
            images.append(resize_image(image, size))
            references.append(resize_image(read_sample_mask(sample), size))
            is_target += [side == index % 2] * size[0]
        reference = np.hstack(references) * np.uint8(is_target)
        x, y = find_inner_point(reference)
        matte = np.asarray(predictor.predict(np.hstack(images)).select(point=(x, y)).matte())
        column_areas = (matte > 127).sum(axis=0)
        is_inside = column_areas[is_target].sum() >= MIN_TARGET_FRACTION * column_areas.sum()
        scores["correct"].append(float(matte[y, x] > 127 and is_inside))
        scores["IoU"].append(compute_iou(matte, reference))
    for metric, values in scores.items():
        yield _create_row("pairs of images", "point", values, metric)


def _create_row(data: str, selection: str, values: list[float], metric: str) -> dict[str, object]:
    return {
        "data": data,
        "images": len(values),
        "selection": selection,
        "metric": metric,
        "score": f"{np.mean(values):.3f}",
    }


@command(
    argument("data", type=Path, help="the training dataset, whose validation split is scored"),
    argument("davis", type=Path, help="the root directory of DAVIS 2016"),
    argument("--split", choices=("train", "val"), default="val", help="of DAVIS"),
    argument("--model", default="mobile", help="a pretrained model name or a model file"),
    JSON_ARGUMENT,
)
def main(data: Path, davis: Path, split: str, model: str, as_json: bool) -> None:
    """Score `Result.select` on DAVIS frames and on pairs of images."""
    predictor = lfsal.load(model, threads=1)
    print_rows([*score_davis(predictor, davis, split), *score_pairs(predictor, data)], as_json)


if __name__ == "__main__":
    main.run()
