"""Score the masks of streams for IoU and flicker, against frames that are predicted separately.

Usage: python benchmarks/scripts/evaluate_flicker.py DAVIS [--split train]

Flicker is the fraction of all pixels at which the thresholded mask differs from that of the
previous frame while the ground truth does not. Scores are means over videos.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
from evaluate_boundaries import compute_iou, list_davis_frames, read_reference

import lfsal
from lfsal.arguments import JSON_ARGUMENT, argument, command
from lfsal.array_types import UInt8Array
from lfsal.image.decoding import DecodedImage
from lfsal.postprocessing.mask_upsampling import find_mask_box
from lfsal_benchmarks.reporting.tables import print_rows


def score_video(
    masks: Sequence[UInt8Array], references: Sequence[UInt8Array]
) -> tuple[float, float]:
    """Return the mean IoU and the flicker of one video's `masks`."""
    changes, true_changes = (
        np.diff([mask > 127 for mask in sequence], axis=0) for sequence in (masks, references)
    )
    iou = np.mean(list(map(compute_iou, masks, references, strict=True)))
    return float(iou), np.count_nonzero(changes & ~true_changes) / changes.size


@command(
    argument("data", type=Path, help="the root directory of DAVIS 2016"),
    argument("--split", choices=("train", "val"), default="val", help="the videos to score"),
    argument("--model", default="mobile", help="a pretrained model name or a model file"),
    JSON_ARGUMENT,
)
def main(data: Path, split: str, model: str, as_json: bool) -> None:
    """Score the masks of streams for IoU and flicker."""
    predictor = lfsal.load(model, threads=1)
    scores = defaultdict(list)
    all_paths = list_davis_frames(data, "480p", split)
    for _, paths in groupby(all_paths, key=lambda pair: pair[0].parent):
        frame_paths, reference_paths = zip(*paths, strict=True)
        frames = [DecodedImage(path).rgb for path in frame_paths]
        references = list(map(read_reference, reference_paths))
        methods: dict[str, lfsal.Predictor | lfsal.Stream] = {
            "each frame alone": predictor,
            "stream": predictor.stream(),
            "stream with the first frame's box": predictor.stream(box=find_mask_box(references[0])),
        }
        for name, method in methods.items():
            masks = [method.predict(frame).mask for frame in frames]
            scores[name].append(score_video(masks, references))
    rows = []
    for name, values in scores.items():
        iou, flicker = np.mean(values, axis=0)
        rows.append(
            {
                "method": name,
                "videos": len(values),
                "iou": f"{iou:.3f}",
                "flicker": f"{flicker:.4f}",
            }
        )
    print_rows(rows, as_json)


if __name__ == "__main__":
    main.run()
