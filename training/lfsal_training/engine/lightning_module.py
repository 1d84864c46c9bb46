"""The Lightning module: one training step, one validation step and the optimizer."""

from collections.abc import Iterator
from typing import Any

import lightning
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader

from lfsal.errors import LfsalError
from lfsal_training.distillation.online import OnlineDistiller
from lfsal_training.engine.data_setup import TrainingData
from lfsal_training.engine.logit_calibration import calibrate_logits
from lfsal_training.engine.objectives import Objective
from lfsal_training.engine.optimizer import compute_lr_factor, create_optimizer, restore_moments
from lfsal_training.engine.resume_migration import (
    RESUME_FORMAT_VERSION,
    migrate_from_version_1,
    migrate_from_version_2,
)
from lfsal_training.evaluation.validation import ValidationResults


class TrainingModule(lightning.LightningModule):
    """Trains the model of an objective.

    All randomness in a step is seeded by the step's index, so a resumed run repeats exactly.

    Args:
        objective: The model and its losses.
        data: The training and validation data.
        distiller: The teacher, if it runs at every step.
    """

    def __init__(
        self, objective: Objective, data: TrainingData, distiller: OnlineDistiller | None = None
    ) -> None:
        super().__init__()
        self.objective = objective
        self.config = objective.config
        self.data = data
        self.distiller = distiller
        self.step_count = data.sampler.step_count
        self._validation_results: list[ValidationResults] = []
        self._fitted_values: dict[str, float] = {}
        self._start_step = 0
        self._stored_optimizer_state: dict[str, Any] | None = None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Record the format version."""
        checkpoint["format_version"] = RESUME_FORMAT_VERSION

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Take over the step and the optimizer state, for `configure_optimizers` to restore."""
        format_version = checkpoint.get("format_version", 1)
        if format_version > RESUME_FORMAT_VERSION:
            raise LfsalError(f"resume.ckpt has format version {format_version}; upgrade lfsal")
        if format_version <= 1:
            migrate_from_version_1(checkpoint, self.objective, self.config)
        if format_version <= 2:
            migrate_from_version_2(checkpoint)
        self._start_step = checkpoint["global_step"]
        self._stored_optimizer_state = checkpoint["optimizer_states"].pop()
        checkpoint["lr_schedulers"].clear()

    def configure_optimizers(self) -> Any:
        """Create the optimizer and its schedule, positioned at the step to resume from."""
        lr_scales = self.objective.model.get_encoder_lr_scales()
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
        if self.distiller:
            batch = self.distiller.add_teacher_targets(batch)
        losses = self.objective.compute_losses(batch, self.global_step, self.step_count)
        total = torch.stack(list(losses.values())).sum()
        return {"loss": total} | {name: loss.detach() for name, loss in losses.items()}

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        """Update the weights, then their moving average or their int8 rounding."""
        step = self.global_step
        super().optimizer_step(*args, **kwargs)
        self.objective.finish_step(step, self.step_count)

    def on_validation_epoch_start(self) -> None:
        """Reset the results. After the last step, calibrate the logits before they are scored."""
        self._validation_results = [ValidationResults() for _ in self.data.validation_datasets]
        fits_logits = self.config.fit_logit_bias or self.config.fit_logit_scale
        if fits_logits and self.global_step == self.step_count:
            self._fitted_values = calibrate_logits(
                self.objective.inference_model, self.val_dataloader()[0], self.config
            )

    def validation_step(
        self, batch: dict[str, Any], batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """Score one batch in fp32."""
        images = batch["inputs"]["image"].movedim(1, -1).cpu().numpy()
        reference_masks = batch["reference_masks"]
        sizes = [mask.shape[::-1] for mask in reference_masks]
        with torch.autocast(self.device.type, enabled=False):
            masks = self.objective.predict_masks(batch["inputs"], sizes)
        for sample in zip(images, reference_masks, masks, strict=True):
            self._validation_results[dataloader_idx].update(*sample)

    def compute_scores(self) -> dict[str, float]:
        """Return the scores of the latest validation run, by their names in the log."""
        prefixes = self.data.validation_datasets
        return self._fitted_values | {
            prefix + name: score
            for prefix, results in zip(prefixes, self._validation_results, strict=True)
            for name, score in results.metrics.compute().items()
        }

    def render_examples(self) -> Image.Image:
        """Return the predictions for some samples of the first validation dataset."""
        return self._validation_results[0].render_examples()
