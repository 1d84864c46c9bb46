"""Score students on held-out data: against true masks, and against a teacher on unlabeled images.

Usage: python benchmarks/scripts/evaluate_distillation.py CHECKPOINT... --data DIR --unlabeled DIR

The splits are those that `lfsal train` holds out with the same arguments.
"""

from pathlib import Path

import numpy as np

from lfsal.arguments import JSON_ARGUMENT, argument, command
from lfsal_benchmarks.reporting.tables import print_rows
from lfsal_benchmarks.result_types import ResultRow
from lfsal_training.checkpoint import load_checkpoint
from lfsal_training.config.data import RenderConfig
from lfsal_training.distillation.teacher_cache import TeacherCache, cache_teacher_outputs
from lfsal_training.engine.data_setup import load_splits
from lfsal_training.evaluation.metrics import SaliencyMetrics
from lfsal_training.evaluation.validation import ValidationDataset
from lfsal_training.inference.forward import logits_to_mask, run_inference
from lfsal_training.models.base import SaliencyModel
from lfsal_training.recipe import load_recipe


def _score_model(model: SaliencyModel, dataset: ValidationDataset) -> dict[str, float]:
    metrics = SaliencyMetrics()
    for index in range(len(dataset)):
        arrays, reference_mask = dataset[index]
        height, width = reference_mask.shape
        mask = logits_to_mask(run_inference(model, arrays), model, (width, height))
        metrics.update(np.asarray(mask), reference_mask)
    return metrics.compute()


@command(
    argument("checkpoint_paths", nargs="+", type=Path, metavar="CHECKPOINT"),
    argument("--data", type=Path, required=True),
    argument("--unlabeled", type=Path, required=True),
    argument("--teacher", default="large"),
    JSON_ARGUMENT,
)
def main(
    checkpoint_paths: list[Path], data: Path, unlabeled: Path, teacher: str, as_json: bool
) -> None:
    """Print each checkpoint's validation scores and its agreement with the teacher."""
    render_config = RenderConfig()
    data_config = load_recipe("mobile-release").data
    splits = load_splits([data], [unlabeled], ("image",), data_config, render_config)
    pseudo_labels = TeacherCache(
        cache_teacher_outputs(load_checkpoint(teacher), splits.unlabeled_validation, render_config)
    )
    rows: list[ResultRow] = []
    for path in checkpoint_paths:
        model = load_checkpoint(path).model
        options = (model.inputs, model.config.size, render_config)
        scores = _score_model(model, ValidationDataset(splits.labeled_validation, *options))
        agreement = _score_model(
            model, ValidationDataset(splits.unlabeled_validation, *options, pseudo_labels)
        )
        rows.append(
            {
                "run": path.stem,
                "s_measure": scores["s_measure"],
                "mae": scores["mae"],
                "agreement S": f"{agreement['s_measure']:.4f}",
                "agreement MAE": f"{agreement['mae']:.4f}",
            }
        )
    print_rows(rows, as_json)


if __name__ == "__main__":
    main.run()
