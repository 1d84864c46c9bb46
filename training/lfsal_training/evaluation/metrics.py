"""The standard metrics of salient object detection: S, weighted F, F, E and mean absolute error.

All follow the protocol of published results. Each saliency map is resized to its mask and min-max
normalized, and each mask is binarized above 128. IoU alone uses the map without normalization.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lfsal.array_types import FloatArray, UInt8Array
from lfsal.image.resize import resize_image
from lfsal_training.evaluation.histogram_metrics import (
    LEVEL_COUNT,
    compute_confusion_counts,
    compute_e_measure,
    compute_f_measure,
    compute_iou,
    compute_mae,
    compute_normalized_values,
    compute_precision_recall,
    compute_quadrant_histograms,
    compute_structure_measure,
)
from lfsal_training.evaluation.weighted_f_measure import compute_weighted_f_measure

_MASK_THRESHOLD = 128
_LOW_IOU_THRESHOLD = 0.8


class ImageScores(NamedTuple):
    """The scores of one saliency map.

    Attributes:
        scores: The value of each metric.
        curves: `precision`, `recall`, `f` and `e` at each of the thresholds 0 to 255.
    """

    scores: dict[str, float]
    curves: dict[str, FloatArray]


def score_image(saliency: UInt8Array, mask: UInt8Array) -> ImageScores:
    """Compute every metric of one image. This function is thread-safe.

    Args:
        saliency: Predicted map, 0-255, of any height and width.
        mask: H x W ground truth, 0-255.

    Returns:
        The scores and the curves.

    Raises:
        ValueError: If either is not a two-dimensional uint8 array.
    """
    saliency, foreground = _prepare_inputs(saliency, mask)
    quadrant_histograms = compute_quadrant_histograms(saliency, foreground)
    histogram = quadrant_histograms.sum(axis=0)
    values = compute_normalized_values(histogram)

    # The last element of each of these is for the adaptive threshold.
    counts = compute_confusion_counts(histogram, values)
    precision, recall = compute_precision_recall(counts)
    f_measures = compute_f_measure(precision, recall)
    e_measures = compute_e_measure(counts)

    scores = {
        "s_measure": compute_structure_measure(quadrant_histograms, values),
        "weighted_f": compute_weighted_f_measure(saliency, foreground, histogram, values),
        "max_f": float(f_measures[:-1].max()),
        "adaptive_f": float(f_measures[-1]),
        "max_e": float(e_measures[:-1].max()),
        "adaptive_e": float(e_measures[-1]),
        "mae": compute_mae(histogram, values),
        "iou": compute_iou(histogram),
    }
    curves = {"precision": precision, "recall": recall, "f": f_measures, "e": e_measures}
    return ImageScores(scores, {name: curve[:-1] for name, curve in curves.items()})


class SaliencyMetrics:
    """Accumulates the scores of saliency maps against their ground-truth masks."""

    def __init__(self) -> None:
        self._scores: dict[str, list[float]] = defaultdict(list)
        self._curve_sums = {
            name: np.zeros(LEVEL_COUNT) for name in ("precision", "recall", "f", "e")
        }

    def update(self, saliency: UInt8Array, mask: UInt8Array) -> None:
        """Score one image with `score_image`, and add the result."""
        self.add_scores(score_image(saliency, mask))

    def add_scores(self, image_scores: ImageScores) -> None:
        """Add the result of `score_image` for one image."""
        for name, score in image_scores.scores.items():
            self._scores[name].append(score)
        for name, curve in image_scores.curves.items():
            self._curve_sums[name] += curve

    def get_per_image_scores(self) -> dict[str, Sequence[float]]:
        """Get the scores of each image.

        Returns:
            For each metric, one score per image, in the order of addition. `max_f` and `max_e` use
            each image's own best threshold.
        """
        return {name: list(scores) for name, scores in self._scores.items()}

    def compute_mean_curves(self) -> dict[str, FloatArray]:
        """Return the mean of each of `ImageScores.curves`, or raise `ValueError` without images."""
        image_count = len(self._scores["mae"])
        if image_count == 0:
            raise ValueError("no images to score: call update() before compute()")
        return {name: curve_sum / image_count for name, curve_sum in self._curve_sums.items()}

    def compute(self) -> dict[str, float]:
        """Compute the scores of the dataset.

        Returns:
            The image count (`images`) and the mean of each metric. `max_f` and `max_e` are the
            maxima of the mean per-image curves. `max_f_of_mean_pr` is the other convention for
            maximum F, which computes F from the mean precision and recall curves.
            `low_iou_fraction` is the fraction of images with an IoU under 0.8.

        Raises:
            ValueError: If `update` has not been called.
        """
        curves = self.compute_mean_curves()
        means = {name: float(np.mean(scores)) for name, scores in self._scores.items()}
        f_of_mean_curves = compute_f_measure(curves["precision"], curves["recall"])
        return {
            "images": len(self._scores["mae"]),
            "s_measure": means["s_measure"],
            "weighted_f": means["weighted_f"],
            "max_f": float(curves["f"].max()),
            "max_f_of_mean_pr": float(f_of_mean_curves.max()),
            "adaptive_f": means["adaptive_f"],
            "max_e": float(curves["e"].max()),
            "adaptive_e": means["adaptive_e"],
            "mae": means["mae"],
            "iou": means["iou"],
            "low_iou_fraction": float(np.less(self._scores["iou"], _LOW_IOU_THRESHOLD).mean()),
        }


def compute_s_measure(saliency: UInt8Array, mask: UInt8Array) -> float:
    """Compute only the S-measure of one image, as `score_image` does."""
    quadrant_histograms = compute_quadrant_histograms(*_prepare_inputs(saliency, mask))
    values = compute_normalized_values(quadrant_histograms.sum(axis=0))
    return compute_structure_measure(quadrant_histograms, values)


def _prepare_inputs(saliency: UInt8Array, mask: UInt8Array) -> tuple[UInt8Array, NDArray[np.bool_]]:
    for name, array in {"saliency": saliency, "mask": mask}.items():
        if array.dtype != np.uint8 or array.ndim != 2 or array.size == 0:
            raise ValueError(
                f"{name} must be a non-empty H x W uint8 array, "
                f"got shape {array.shape} and dtype {array.dtype}"
            )
    if saliency.shape != mask.shape:
        height, width = mask.shape
        saliency = resize_image(Image.fromarray(saliency), (width, height))
    return saliency, np.ascontiguousarray(mask > _MASK_THRESHOLD)
