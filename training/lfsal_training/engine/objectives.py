"""What a run trains: a model with its losses, and the state that belongs to that one model."""

import contextlib
import copy
import random
from typing import override

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from lfsal_training.config.schema import Recipe
from lfsal_training.distillation.losses import compute_distillation_losses
from lfsal_training.distillation.online import FeatureDistillationLoss
from lfsal_training.inference.forward import logits_to_mask
from lfsal_training.losses import alpha_loss, cross_entropy_loss
from lfsal_training.models.base import ModelOutput, SaliencyModel
from lfsal_training.models.layers import resize_like
from lfsal_training.quantization import (
    ActivationQuantizer,
    compute_quantization_error,
    quantize_weights_in_place,
)

WEIGHT_QUANTIZATION_START = 0.7
"""Fraction of the quantization loss phase after which weights stay on the int8 grid."""


class Objective(nn.Module):
    """A model in training, and the moving average of its weights if the recipe asks for one.

    Args:
        model: The model to train.
        recipe: Its recipe.
    """

    def __init__(self, model: SaliencyModel, recipe: Recipe) -> None:
        super().__init__()
        self.config = recipe.train
        self.model = model.train().to(memory_format=torch.channels_last)
        self.averaged_model = None
        if self.config.ema_decay:
            self.averaged_model = copy.deepcopy(model).eval().requires_grad_(False)

    @property
    def inference_model(self) -> SaliencyModel:
        """The model to validate and save: the moving average if there is one."""
        return self.averaged_model or self.model

    def compute_losses(
        self, batch: dict[str, Tensor], step: int, step_count: int
    ) -> dict[str, Tensor]:
        """Return the loss terms of a training batch by name."""
        raise NotImplementedError

    def predict_masks(
        self, inputs: dict[str, Tensor], sizes: list[tuple[int, int]]
    ) -> list[Image.Image]:
        """Return the 8-bit mask of each validation sample, at its width and height in `sizes`."""
        raise NotImplementedError

    def finish_step(self, step: int, step_count: int) -> None:
        """Update what depends on the weights, after the optimizer has changed them."""
        if self.averaged_model:
            # The decay starts low, so that the initial weights do not dominate a short run.
            decay = min(self.config.ema_decay, (1 + step) / (10 + step))
            update_average = get_ema_multi_avg_fn(decay)
            update_average(_list_floats(self.averaged_model), _list_floats(self.model), None)


class SaliencyObjective(Objective):
    """The supervised, distillation and quantization losses of a saliency model.

    Args:
        model: The model to train.
        recipe: Its recipe.
        scheme_weights: The loss weight of each distillation scheme.
        online_teacher: The teacher, if it runs at every step.
    """

    def __init__(
        self,
        model: SaliencyModel,
        recipe: Recipe,
        scheme_weights: dict[str, float],
        online_teacher: SaliencyModel | None = None,
    ) -> None:
        super().__init__(model, recipe)
        self.distillation_config = recipe.distillation
        self.scheme_weights = scheme_weights
        self.quantizer = ActivationQuantizer(model)
        self.feature_loss = None
        if online_teacher and recipe.distillation.feature_loss_weight:
            self.feature_loss = FeatureDistillationLoss(model, online_teacher)

    @override
    def compute_losses(
        self, batch: dict[str, Tensor], step: int, step_count: int
    ) -> dict[str, Tensor]:
        progress = step / step_count
        has_quantization_loss = self._is_in_quantization_loss_phase(progress)
        # A batch's own statistics would cancel the shifts that the quantization loss measures.
        if has_quantization_loss or self.config.freeze_batch_norm:
            for module in self.model.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()
        if self.config.random_sizes:
            batch = batch | {"image": self._resize_to_random_size(batch["image"], step)}

        is_fake_quantized = progress >= self.config.qat_start
        with self.quantizer.attach(self.model) if is_fake_quantized else contextlib.nullcontext():
            output = self.model.run(batch)
        losses = self._compare_with_targets(output, batch)
        if has_quantization_loss:
            error = compute_quantization_error(self.model, self.quantizer, batch, output)
            losses["steady"] = self.config.quantization_loss_weight * error
        return losses

    @override
    def predict_masks(
        self, inputs: dict[str, Tensor], sizes: list[tuple[int, int]]
    ) -> list[Image.Image]:
        logits = self.inference_model.run(inputs).logits.cpu()
        return [
            logits_to_mask(ModelOutput(sample_logits), self.model, size)
            for sample_logits, size in zip(logits.split(1), sizes, strict=True)
        ]

    @override
    def finish_step(self, step: int, step_count: int) -> None:
        super().finish_step(step, step_count)
        phase_start = self.config.quantization_loss_start
        rounding_start = phase_start + WEIGHT_QUANTIZATION_START * (1 - phase_start)
        is_rounded = (step + 1) / step_count >= rounding_start
        if is_rounded and self._is_in_quantization_loss_phase(step / step_count):
            quantize_weights_in_place(self.model)

    def _compare_with_targets(
        self, output: ModelOutput, batch: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        with torch.autocast(output.logits.device.type, enabled=False):
            mask = batch["mask"] / 255
            if self.config.plain_loss:
                losses = {"mask": cross_entropy_loss(output.logits, mask)}
            else:
                losses = self.model.compute_losses(output, mask, self.config.edge_weight)
            losses |= compute_distillation_losses(
                output, batch, self.scheme_weights, self.distillation_config.temperature
            )
        if self.feature_loss:
            distance = self.feature_loss(output, batch["teacher_features"])
            losses["features"] = self.distillation_config.feature_loss_weight * distance
        return losses

    def _is_in_quantization_loss_phase(self, progress: float) -> bool:
        is_enabled = self.config.quantization_loss_weight > 0
        return is_enabled and progress >= self.config.quantization_loss_start

    def _resize_to_random_size(self, image: Tensor, step: int) -> Tensor:
        """Resize to one of `train.random_sizes`, which is the same in every process."""
        size = random.Random(hash((self.config.seed, step))).choice(self.config.random_sizes)
        if size == image.shape[-1]:
            return image
        resized = F.interpolate(image.float(), size, mode="bilinear", antialias=True)
        return resized.contiguous(memory_format=torch.channels_last)


class RefinerObjective(Objective):
    """The losses of the matte refiner, on batches from `BatchSynthesizer`."""

    @override
    def compute_losses(
        self, batch: dict[str, Tensor], step: int, step_count: int
    ) -> dict[str, Tensor]:
        matte = self.model(batch["image"], batch["logits"])
        # A color counts as much as it is visible on a new background. Every fourth pixel suffices.
        visibility = batch["weights"] * torch.minimum(batch["alpha"], matte.alpha)
        image, expected_color, foreground_weight, visibility = (
            x.detach()[..., ::2, ::2].contiguous()
            for x in (batch["image"], batch["foreground"], matte.foreground_weight, visibility)
        )
        color = image.lerp(resize_like(matte.foreground, image).contiguous(), foreground_weight)
        return {
            "alpha": alpha_loss(matte.logits, batch["alpha"], batch["weights"]),
            "foreground": (visibility * (color - expected_color).abs()).mean() / 255,
        }

    @override
    def predict_masks(
        self, inputs: dict[str, Tensor], sizes: list[tuple[int, int]]
    ) -> list[Image.Image]:
        alpha = self.inference_model(inputs["image"].float(), inputs["logits"]).alpha
        return [Image.fromarray(x) for x in (255 * alpha[:, 0]).round().byte().cpu().numpy()]


def _list_floats(model: nn.Module) -> list[Tensor]:
    """List the floating-point parameters and buffers of `model`."""
    tensors = [*model.parameters(), *model.buffers()]
    return [tensor for tensor in tensors if tensor.is_floating_point()]
