"""Measure a teacher's use of focus cues by replacing each slice with the all-in-focus image.

Usage: python benchmarks/scripts/ablate_focal_stack.py TEACHER --validation DUTS-TR --data RGBD_SET

`slice_probability_range` is the maximum minus the minimum of the per-slice saliency maps, averaged
over pixels and samples. `max_attention_weight` is the mean of each sample's largest slice weight.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lfsal.arguments import JSON_ARGUMENT, argument, command
from lfsal_benchmarks.reporting.tables import print_rows
from lfsal_training.checkpoint import Checkpoint, load_checkpoint
from lfsal_training.constants import MEAN_PIXEL_VALUE
from lfsal_training.data.discovery import SamplePaths
from lfsal_training.data.loading import load_samples, load_validation_samples, read_sample_mask
from lfsal_training.data.preprocessing import load_evaluation_sample
from lfsal_training.data.splits import split_train_validation
from lfsal_training.evaluation.metrics import SaliencyMetrics
from lfsal_training.inference.forward import logits_to_mask, run_inference


def evaluate_teacher(
    teacher: Checkpoint,
    samples: Sequence[SamplePaths],
    *,
    use_focal_stack: bool = True,
    use_depth: bool = True,
) -> dict[str, float]:
    """Return a teacher's scores and slice statistics, with inputs ablated.

    Without `use_focal_stack`, every slice is the all-in-focus image. Without `use_depth`, the depth
    input, which is redundant with the stack, is constant.
    """
    model = teacher.model
    metrics = SaliencyMetrics()
    probability_ranges = []
    max_attention_weights = []
    for sample in samples:
        inputs = load_evaluation_sample(
            sample, model.inputs, model.config.size, teacher.render_config
        )
        if not use_focal_stack:
            inputs["stack"] = np.stack([inputs["image"]] * len(inputs["stack"]))
        if not use_depth:
            inputs["depth"] = np.full_like(inputs["depth"], MEAN_PIXEL_VALUE)
        output = run_inference(model, inputs)
        assert output.slice_logits is not None and output.attention_logits is not None
        probability_ranges.append(np.ptp(output.slice_logits[0].sigmoid().numpy(), axis=0).mean())
        max_attention_weights.append(float(output.attention_logits.softmax(1).max()))
        ground_truth = read_sample_mask(sample)
        mask = logits_to_mask(output, model, ground_truth.size)
        metrics.update(np.asarray(mask), np.asarray(ground_truth))
    scores = metrics.compute()
    return {
        **{key: scores[key] for key in ("images", "s_measure", "weighted_f", "mae")},
        "slice_probability_range": float(np.mean(probability_ranges)),
        "max_attention_weight": float(np.mean(max_attention_weights)),
    }


@command(
    argument("teacher", help="a pretrained teacher name or a checkpoint"),
    argument(
        "--validation",
        type=Path,
        required=True,
        help="the teacher's training dataset, whose validation split is scored",
    ),
    argument("--data", type=Path, action="append", default=[], help="a test dataset; repeatable"),
    JSON_ARGUMENT,
)
def main(teacher: str, validation: Path, data: list[Path], as_json: bool) -> None:
    """Score a teacher with focal stacks, and with copies of the all-in-focus image instead."""
    checkpoint = load_checkpoint(teacher)
    input_names = checkpoint.model.inputs
    render_config = checkpoint.render_config
    validation_samples = load_validation_samples(input_names, validation, render_config)
    if not validation_samples:
        validation_count = checkpoint.header.training["recipe"]["data"]["validation"]
        training_samples = load_samples(input_names, validation, "train", render_config)
        _, validation_samples = split_train_validation(training_samples, validation_count)
    datasets = {f"{validation.name}, held out": validation_samples}
    for path in data:
        datasets[path.name] = load_samples(input_names, path, "test", render_config)

    depth_options = (True, False) if "depth" in input_names else (True,)
    rows = []
    for name, use_depth, use_focal_stack in itertools.product(
        datasets, depth_options, (True, False)
    ):
        label = "focal stack" if use_focal_stack else "all-in-focus copies"
        if not use_depth:
            label += ", constant depth"
        scores = evaluate_teacher(
            checkpoint, datasets[name], use_focal_stack=use_focal_stack, use_depth=use_depth
        )
        rows.append({"data": name, "input": label, **scores})
    print_rows(rows, as_json)


if __name__ == "__main__":
    main.run()
