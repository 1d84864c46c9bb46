"""Online distillation: a frozen RGB teacher runs on each augmented training batch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lfsal_training.config.schema import DistillationConfig
from lfsal_training.distillation.batch_mixing import mix_batch
from lfsal_training.distillation.schemes import SCHEME_OUTPUTS
from lfsal_training.models.base import ModelOutput, SaliencyModel
from lfsal_training.models.layers import conv, resize_like


class OnlineDistiller:
    """Adds a teacher's targets to batches.

    It is not an `nn.Module`, so the teacher is neither optimized nor saved with the run.

    Args:
        teacher: A model of one RGB image, in evaluation mode.
        config: The `[distil]` table.
    """

    def __init__(self, teacher: SaliencyModel, config: DistillationConfig) -> None:
        self.teacher = teacher
        self.config = config

    @torch.no_grad()
    def add_teacher_targets(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Label a batch, and append mixed images with their pseudo-labels.

        Args:
            batch: `image`, `mask` and `has_mask`, which is 0 for unlabeled images.

        Returns:
            `image` and `mask` as floats in [0, 255], and the teacher's outputs in the form that
            `compute_distillation_losses` takes.
        """
        labeled = self._run_teacher(batch["image"].float())
        labeled["mask"] = torch.where(batch["has_mask"] > 0, batch["mask"], labeled["mask"])
        parts = [labeled]
        for _ in range(self.config.mix_count):
            with torch.autocast(labeled["image"].device.type, enabled=False):
                mixed_image = mix_batch(labeled["image"], labeled["mask"] / 255)
            parts.append(self._run_teacher(mixed_image))

        result = {name: torch.cat([part[name] for part in parts]) for name in labeled}
        result["image"] = result["image"].contiguous(memory_format=torch.channels_last)
        result["has_teacher_output"] = result["mask"].new_ones(len(result["mask"]))
        return result

    def _run_teacher(self, image: Tensor) -> dict[str, Tensor]:
        teacher_input = F.interpolate(image, self.teacher.config.size, mode="bilinear")
        teacher_input = teacher_input.contiguous(memory_format=torch.channels_last)
        output = self.teacher.run({"image": teacher_input})
        logits = resize_like(output.logits, image) / self.config.pseudo_label_temperature
        targets = {"image": image, "mask": 255 * logits.sigmoid()}
        for scheme in self.teacher.schemes:
            field = SCHEME_OUTPUTS[scheme]
            targets[f"teacher_{field}"] = getattr(output, field)
        if self.config.feature_loss_weight:
            targets["teacher_features"] = output.features[-1]
        return targets


class FeatureDistillationLoss(nn.Module):
    """Cosine distance between the teacher's deepest features and a projection of the student's.

    Args:
        student: The student. Each of its feature maps gets a trainable 1 x 1 projection.
        teacher: The teacher.
    """

    def __init__(self, student: SaliencyModel, teacher: SaliencyModel) -> None:
        super().__init__()
        self.adapters = nn.ModuleList(
            conv(channels, teacher.feature_channels[-1], 1) for channels in student.feature_channels
        )

    def forward(self, output: ModelOutput, teacher_features: Tensor) -> Tensor:
        """Return the mean distance between `output.features` and `teacher_features`."""
        levels = [adapt(x) for adapt, x in zip(self.adapters, output.features, strict=True)]
        projection = levels.pop()
        for finer_level in reversed(levels):
            projection = finer_level + resize_like(projection, finer_level)
        target = resize_like(teacher_features.float(), projection)
        return 1 - F.cosine_similarity(projection.float(), target).mean()
