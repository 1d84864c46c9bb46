"""Calibration of a trained model's logits on the validation samples, folded into its last layer.

A distilled student is undecided, which a scale corrects. The soft IoU loss rewards covering
whatever might be foreground, which a bias corrects.
"""

from collections.abc import Iterator
from itertools import starmap
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from lfsal.array_types import UInt8Array
from lfsal_training.config.schema import TrainConfig
from lfsal_training.evaluation.metrics import SaliencyMetrics, compute_s_measure
from lfsal_training.inference.forward import logits_to_mask
from lfsal_training.models.base import ModelOutput, SaliencyModel

_CANDIDATE_BIASES = sorted((step / 4 for step in range(-6, 7)), key=abs)
"""From -1.5 to 1.5, ordered so that a tie selects the smallest change."""
_CANDIDATE_SCALES = (1, 1.25, 1.5, 2, 2.5)
_MAX_S_MEASURE_LOSS = 0.002


@torch.no_grad()
def calibrate_logits(
    model: SaliencyModel, dataloader: DataLoader[Any], config: TrainConfig
) -> dict[str, float]:
    """Fit what `config` asks for at the model's input size, and apply it to the model.

    The bias maximizes the S-measure. The scale maximizes the weighted F-measure, among those that
    lower the S-measure by at most `_MAX_S_MEASURE_LOSS`.

    Args:
        model: A model that has a logit layer, in evaluation mode.
        dataloader: Labeled validation batches.
        config: The `[train]` table.

    Returns:
        The fitted values, by their names in the log.
    """
    layer = model.get_logit_layer()
    assert layer is not None and layer.bias is not None
    samples: list[tuple[Tensor, UInt8Array]] = []
    for batch in dataloader:
        inputs = {name: x.to(layer.bias.device) for name, x in batch["inputs"].items()}
        masks = batch["inputs"]["mask"][:, 0].numpy()
        samples += zip(model.run(inputs).logits.cpu().split(1), masks, strict=True)

    def generate_mask_pairs(scale: float, bias: float) -> Iterator[tuple[UInt8Array, UInt8Array]]:
        for logits, mask in samples:
            output = ModelOutput(scale * (logits + bias))
            yield np.asarray(logits_to_mask(output, model, mask.shape)), mask

    def sum_s_measures(bias: float) -> float:
        return sum(starmap(compute_s_measure, generate_mask_pairs(1, bias)))

    def compute_scores(scale: float, bias: float) -> dict[str, float]:
        metrics = SaliencyMetrics()
        for pair in generate_mask_pairs(scale, bias):
            metrics.update(*pair)
        return metrics.compute()

    fitted_values, bias = {}, 0.0
    if config.fit_logit_bias:
        bias = max(_CANDIDATE_BIASES, key=sum_s_measures)
        layer.bias += bias
        fitted_values["offset"] = bias
    if config.fit_logit_scale:
        scores = {scale: compute_scores(scale, bias) for scale in _CANDIDATE_SCALES}
        min_s_measure = scores[1]["s_measure"] - _MAX_S_MEASURE_LOSS
        scales = [scale for scale in scores if scores[scale]["s_measure"] >= min_s_measure]
        scale = max(scales, key=lambda value: scores[value]["weighted_f"])
        layer.weight *= scale
        layer.bias *= scale
        fitted_values["logit_scale"] = scale
    return fitted_values
