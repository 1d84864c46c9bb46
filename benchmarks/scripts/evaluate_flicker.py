"""Compare the flicker and the IoU of video masks with and without temporal smoothing.

Usage: python benchmarks/scripts/evaluate_flicker.py DAVIS [--split train]
"""

from collections import defaultdict
from pathlib import Path

import numpy as np

import lfsal
from lfsal.arguments import JSON_ARGUMENT, argument, command
from lfsal.array_types import UInt8Array
from lfsal.image.decoding import DecodedImage
from lfsal.postprocessing.mask_upsampling import upsample_mask
from lfsal.postprocessing.temporal_smoothing import TemporalSmoother
from lfsal_benchmarks.reporting.tables import print_rows

FramePaths = tuple[Path, Path]
"""The paths of a frame and of its ground truth mask."""

CHANGE_METRICS = ("flicker", "soft_flicker", "change_error")


class VideoScorer:
    """Accumulates the metrics of one video's masks.

    - `iou`: the intersection over union of the mask, thresholded at 127, and the ground truth.
    - `flicker`: the fraction of all pixels at which the thresholded mask differs from that of the
      previous frame while the ground truth does not.
    - `soft_flicker`: the same, with the absolute difference of the masks scaled to [0, 1].
    - `change_error`: the mean absolute difference between the change of the thresholded mask and
      that of the ground truth. It also counts true changes that the mask misses, so lag raises it.
    """

    def __init__(self) -> None:
        """Create a scorer with no frames."""
        self._values: dict[str, list[float]] = defaultdict(list)
        self._previous: tuple[UInt8Array, UInt8Array] | None = None

    def add_frame(self, mask: UInt8Array, ground_truth: UInt8Array) -> None:
        """Score the next frame's 8-bit `mask` against its 8-bit `ground_truth`."""
        union = np.count_nonzero((mask > 127) | (ground_truth > 127))
        intersection = np.count_nonzero((mask > 127) & (ground_truth > 127))
        self._values["iou"].append(intersection / union if union else 1.0)
        if self._previous is not None:
            previous_mask, previous_ground_truth = self._previous
            change = (mask > 127).astype(np.int8) - (previous_mask > 127)
            true_change = (ground_truth > 127).astype(np.int8) - (previous_ground_truth > 127)
            soft_change = np.abs(mask.astype(np.int16) - previous_mask)
            is_static = true_change == 0
            self._values["flicker"].append(np.count_nonzero(change * is_static) / mask.size)
            self._values["soft_flicker"].append((soft_change * is_static).mean() / 255)
            self._values["change_error"].append(np.abs(change - true_change).mean())
        self._previous = mask, ground_truth

    def compute_mean(self, metric: str) -> float:
        """Return the mean of `metric` over the frames."""
        return float(np.mean(self._values[metric]))


def list_videos(root: Path, split: str) -> list[list[FramePaths]]:
    """Return the 480p frames of each video in a DAVIS 2016 split, in temporal order."""
    frames_by_video = defaultdict(list)
    for line in (root / "ImageSets" / "480p" / f"{split}.txt").read_text("utf-8").splitlines():
        frame_path, mask_path = (root / name.lstrip("/") for name in line.split())
        frames_by_video[frame_path.parent].append((frame_path, mask_path))
    return list(frames_by_video.values())


def score_video(
    predictor: lfsal.Predictor, frames: list[FramePaths]
) -> tuple[VideoScorer, VideoScorer]:
    """Return the scores without and with smoothing, from one inference per frame."""
    plain_scorer = VideoScorer()
    smoothed_scorer = VideoScorer()
    smoother = TemporalSmoother()
    input_size = predictor.info.input_size
    for frame_path, mask_path in frames:
        image = DecodedImage(frame_path, input_size)
        model_input = image.to_model_input(input_size)
        probabilities = predictor.backend.run(model_input)
        smoothed = smoother.smooth_probabilities(probabilities, model_input, image.size)
        ground_truth = np.asarray(DecodedImage(mask_path).gray)
        plain_scorer.add_frame(upsample_mask(probabilities, image.size), ground_truth)
        smoothed_scorer.add_frame(upsample_mask(smoothed, image.size), ground_truth)
    return plain_scorer, smoothed_scorer


@command(
    argument("data", type=Path, help="the root directory of DAVIS 2016"),
    argument("--split", choices=("train", "val"), default="val", help="the videos to score"),
    argument("--model", default="mobile", help="a pretrained model name or a model file"),
    JSON_ARGUMENT,
)
def main(data: Path, split: str, model: str, as_json: bool) -> None:
    """Compare the flicker and the IoU of video masks with and without temporal smoothing."""
    predictor = lfsal.load(model, threads=1)
    scorers = [score_video(predictor, frames) for frames in list_videos(data, split)]
    rows = []
    for metric in (*CHANGE_METRICS, "iou"):
        plain, smoothed = np.array(
            [[scorer.compute_mean(metric) for scorer in pair] for pair in scorers]
        ).T
        is_improved = smoothed < plain if metric in CHANGE_METRICS else smoothed > plain
        rows.append(
            {
                "metric": metric,
                "unsmoothed": f"{plain.mean():.4f}",
                "smoothed": f"{smoothed.mean():.4f}",
                "change": f"{smoothed.mean() / plain.mean() - 1:+.1%}",
                "videos_improved": f"{is_improved.sum()} of {len(scorers)}",
            }
        )
    print_rows(rows, as_json)


if __name__ == "__main__":
    main.run()
