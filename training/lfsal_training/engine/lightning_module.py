"""The Lightning module: one training step, one validation step and the optimizer."""

import contextlib
import copy
import random
from collections.abc import Iterator
from typing import Any

import lightning
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch.utils.data import DataLoader

from lfsal.errors import LfsalError
from lfsal_training.config.schema import Recipe
from lfsal_training.distillation.losses import compute_distillation_losses
from lfsal_training.distillation.online import FeatureDistillationLoss, OnlineDistiller
from lfsal_training.engine.data_setup import TrainingData
from lfsal_training.engine.optimizer import compute_lr_factor, create_optimizer, restore_moments
from lfsal_training.engine.resume_migration import RESUME_FORMAT_VERSION, migrate_from_version_1
from lfsal_training.evaluation.validation import ValidationResults
from lfsal_training.inference.forward import logits_to_mask
from lfsal_training.losses import cross_entropy_loss
from lfsal_training.models.base import ModelOutput, SaliencyModel
from lfsal_training.quantization import (
    ActivationQuantizer,
    compute_quantization_error,
    quantize_weights_in_place,
)

WEIGHT_QUANTIZATION_START = 0.7
"""Fraction of the quantization loss phase after which weights stay on the int8 grid."""


class SaliencyLightningModule(lightning.LightningModule):
    """Trains a saliency model, with optional distillation and quantization-aware training.

    All randomness in a step is seeded by the step's index, so a resumed run repeats exactly.

    Args:
        model: The model to train.
        recipe: The recipe.
        data: The training and validation data.
        scheme_weights: The loss weight of each distillation scheme.
        online_teacher: The teacher, if it runs at every step.
    """

    def __init__(
        self,
        model: SaliencyModel,
        recipe: Recipe,
        data: TrainingData,
        scheme_weights: dict[str, float],
        online_teacher: SaliencyModel | None = None,
    ) -> None:
        super().__init__()
        self.config = recipe.train
        self.distillation_config = recipe.distillation
        self.data = data
        self.step_count = data.sampler.step_count
        self.scheme_weights = scheme_weights
        self.model = model.train().to(memory_format=torch.channels_last)
        self.quantizer = ActivationQuantizer(model)

        self.distiller = None
        self.feature_loss = None
        if online_teacher:
            self.distiller = OnlineDistiller(online_teacher, recipe.distillation)
            if recipe.distillation.feature_loss_weight:
                self.feature_loss = FeatureDistillationLoss(model, online_teacher)
        self.averaged_model = None
        if self.config.ema_decay:
            self.averaged_model = copy.deepcopy(model).eval().requires_grad_(False)

        self.validation_results: list[ValidationResults] = []
        self._start_step = 0
        self._stored_optimizer_state: dict[str, Any] | None = None

    @property
    def inference_model(self) -> SaliencyModel:
        """The model to validate and save: the moving average if there is one."""
        return self.averaged_model or self.model

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Record the format version."""
        checkpoint["format_version"] = RESUME_FORMAT_VERSION

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Take over the step and the optimizer state, for `configure_optimizers` to restore."""
        format_version = checkpoint.get("format_version", 1)
        if format_version > RESUME_FORMAT_VERSION:
            raise LfsalError(f"resume.ckpt has format version {format_version}; upgrade lfsal")
        if format_version == 1:
            migrate_from_version_1(checkpoint, self, self.config)
        self._start_step = checkpoint["global_step"]
        self._stored_optimizer_state = checkpoint["optimizer_states"].pop()
        checkpoint["lr_schedulers"].clear()

    def configure_optimizers(self) -> Any:
        """Create the optimizer and its schedule, positioned at the step to resume from."""
        lr_scales = self.model.get_encoder_lr_scales()
        optimizer = create_optimizer(self.named_parameters(), lr_scales, self.config)
        if self._stored_optimizer_state:
            restore_moments(optimizer, self._stored_optimizer_state)
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer,
            lambda step: compute_lr_factor(self._start_step + step, self.step_count, self.config),
        )
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def train_dataloader(self) -> Iterator[dict[str, Tensor]]:
        """Yield the remaining batches of the run as one stream, across epochs."""
        yield from self.data.create_train_dataloader(self._start_step, self.global_rank)

    def val_dataloader(self) -> list[DataLoader[Any]]:
        """Return one data loader for each validation dataset."""
        return self.data.create_validation_dataloaders()

    def on_fit_start(self) -> None:
        """Move the online teacher to the training device."""
        if self.distiller:
            self.distiller.teacher.to(self.trainer.strategy.root_device)

    def training_step(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the total under "loss", and each of its terms by name."""
        torch.manual_seed(hash((self.config.seed, self.global_step, self.global_rank)))
        progress = self.global_step / self.step_count
        has_quantization_loss = self._is_in_quantization_loss_phase(progress)
        # A batch's own statistics would cancel the shifts that the quantization loss measures.
        if has_quantization_loss or self.config.freeze_batch_norm:
            self._freeze_batch_norm_statistics()
        if self.distiller:
            batch = self.distiller.add_teacher_targets(batch)
        if self.config.random_sizes:
            batch = batch | {"image": self._resize_to_random_size(batch["image"])}

        is_fake_quantized = progress >= self.config.qat_start
        with self.quantizer.attach(self.model) if is_fake_quantized else contextlib.nullcontext():
            output = self.model.run(batch)
        losses = self._compute_losses(output, batch)
        if has_quantization_loss:
            error = compute_quantization_error(self.model, self.quantizer, batch, output)
            losses["steady"] = self.config.quantization_loss_weight * error
        total = torch.stack(list(losses.values())).sum()
        return {"loss": total} | {name: loss.detach() for name, loss in losses.items()}

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        """Update the weights, then their moving average or their int8 rounding."""
        step = self.global_step
        super().optimizer_step(*args, **kwargs)
        if self.averaged_model:
            # The decay starts low, so that the initial weights do not dominate a short run.
            decay = min(self.config.ema_decay, (1 + step) / (10 + step))
            update_average = get_ema_multi_avg_fn(decay)
            update_average(_list_floats(self.averaged_model), _list_floats(self.model), None)
        phase_start = self.config.quantization_loss_start
        rounding_start = phase_start + WEIGHT_QUANTIZATION_START * (1 - phase_start)
        if self._is_in_quantization_loss_phase(step / self.step_count) and (
            (step + 1) / self.step_count >= rounding_start
        ):
            quantize_weights_in_place(self.model)

    def on_validation_epoch_start(self) -> None:
        """Reset `validation_results`."""
        self.validation_results = [ValidationResults() for _ in self.data.validation_datasets]

    def validation_step(
        self, batch: dict[str, Any], batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """Score one batch in fp32, and add it to `validation_results`."""
        with torch.autocast(self.device.type, enabled=False):
            logits = self.inference_model.run(batch["inputs"]).logits.cpu()
        images = batch["inputs"]["image"].movedim(1, -1).cpu().numpy()
        for index, reference_mask in enumerate(batch["reference_masks"]):
            output = ModelOutput(logits[index : index + 1])
            mask = logits_to_mask(output, self.model, reference_mask.shape[::-1])
            self.validation_results[dataloader_idx].update(images[index], reference_mask, mask)

    def _compute_losses(self, output: ModelOutput, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        with torch.autocast(self.device.type, enabled=False):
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

    def _freeze_batch_norm_statistics(self) -> None:
        for module in self.model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()

    def _resize_to_random_size(self, image: Tensor) -> Tensor:
        """Resize to one of `train.random_sizes`, which is the same in every process."""
        rng = random.Random(hash((self.config.seed, self.global_step)))
        size = rng.choice(self.config.random_sizes)
        if size == image.shape[-1]:
            return image
        resized = F.interpolate(image.float(), size, mode="bilinear", antialias=True)
        return resized.contiguous(memory_format=torch.channels_last)


def _list_floats(model: nn.Module) -> list[Tensor]:
    """List the floating-point parameters and buffers of `model`."""
    tensors = [*model.parameters(), *model.buffers()]
    return [tensor for tensor in tensors if tensor.is_floating_point()]
