"""The galleries of `lfsal bench --data`: the user's own images, and each model's worst cases."""

from collections.abc import Mapping, Sequence

import numpy as np

from lfsal_benchmarks.accuracy import SaliencyEvaluator
from lfsal_benchmarks.examples import EXAMPLE_COUNT, load_example, select_example_indices
from lfsal_benchmarks.reporting.html import THUMBNAIL_SIZE, encode_thumbnail
from lfsal_benchmarks.result_types import Gallery
from lfsal_training.evaluation.metrics import SaliencyMetrics


def create_galleries(
    evaluators: Mapping[str, SaliencyEvaluator], metrics: Mapping[str, SaliencyMetrics]
) -> list[Gallery]:
    """Create one gallery that compares the models, and one of each model's lowest scores."""
    sample_count = len(next(iter(evaluators.values())).samples)
    indices = select_example_indices(sample_count)
    galleries = [_create_gallery("Evenly spaced samples of the dataset", evaluators, indices)]
    for name, evaluator in evaluators.items():
        scores = metrics[name].get_per_image_scores()["s_measure"]
        indices = np.argsort(scores, kind="stable")[:EXAMPLE_COUNT].tolist()
        gallery = _create_gallery(f"Worst cases of {name}", {name: evaluator}, indices)
        gallery["scores"] = [scores[index] for index in indices]
        galleries.append(gallery)
    return galleries


def _create_gallery(
    title: str, evaluators: Mapping[str, SaliencyEvaluator], indices: Sequence[int]
) -> Gallery:
    examples = [load_example(list(evaluators.values()), index, THUMBNAIL_SIZE) for index in indices]
    columns = [(item.image, item.ground_truth, *item.saliency_maps) for item in examples]
    return {
        "title": title,
        "sample_names": [example.name for example in examples],
        "row_labels": ["image", "ground truth", *evaluators],
        "thumbnails": [list(map(encode_thumbnail, row)) for row in zip(*columns, strict=True)],
    }
