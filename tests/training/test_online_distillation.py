import pytest
import torch

import lfsal
from helpers import TINY, TINY_RGB_TEACHER, TINY_TEACHER, read_log
from lfsal_training.config.schema import DistillationConfig
from lfsal_training.distillation.batch_mixing import mix_batch
from lfsal_training.distillation.online import OnlineDistiller
from lfsal_training.distillation.schemes import resolve_loss_weights
from lfsal_training.models.base import ModelConfig, ModelOutput, SaliencyModel
from lfsal_training.recipe import load_recipe
from lfsal_training.trainer import train

BATCH_SIZE = 64


@pytest.fixture
def batch():
    """Red squares that cover a quarter of a blue image."""
    torch.manual_seed(0)
    mask = torch.zeros(BATCH_SIZE, 1, 32, 32)
    mask[..., 8:24, 8:24] = 255
    return {
        "image": torch.cat([mask, 0 * mask, 255 - mask], 1).byte(),
        "mask": mask.byte(),
        "has_mask": torch.ones(BATCH_SIZE, 1, 1, 1).byte(),
    }


class RedChannelTeacher(SaliencyModel):
    schemes = ("sfd",)
    config = ModelConfig(size=64)

    def forward(self, image):
        return ModelOutput(image[:, :1] - 127.5)


def test_mix_batch_varies_object_size_and_adds_no_colors(batch):
    red, green, blue = mix_batch(batch["image"].float(), batch["mask"] / 255).unbind(1)
    assert not green.any()
    assert torch.allclose(red + blue, torch.tensor(255.0), atol=0.01)
    foreground_fractions = red.mean((1, 2)) / 255
    assert foreground_fractions.min() < 0.15
    assert foreground_fractions.max() > 0.5


def test_teacher_labels_unlabeled_and_mixed_images_and_keeps_true_masks(batch):
    batch["mask"] = batch["mask"].roll(3, 2)  # The teacher disagrees with these.
    labeled_count = 40
    batch["has_mask"][labeled_count:] = 0
    distiller = OnlineDistiller(RedChannelTeacher(), DistillationConfig(mix_count=2))

    result = distiller.add_teacher_targets(batch)

    assert {len(tensor) for tensor in result.values()} == {3 * BATCH_SIZE}
    assert torch.equal(result["image"][:BATCH_SIZE], batch["image"].float())
    assert torch.equal(result["mask"][:labeled_count], batch["mask"][:labeled_count].float())
    matches_teacher = (result["mask"] > 127) == (result["image"][:, :1] > 127)
    assert matches_teacher[labeled_count:BATCH_SIZE].float().mean() > 0.99
    assert matches_teacher[BATCH_SIZE:].float().mean() > 0.99


def test_feature_loss_falls_and_the_teacher_is_not_saved(data, tmp_path):
    teacher = train(load_recipe("large", TINY_RGB_TEACHER), [data], tmp_path / "teacher")
    changes = [*TINY, "train.epochs=10", "distil.features=2", f"distil.teacher={teacher}"]
    student = train(load_recipe("mobile", changes), [data], tmp_path / "student")
    first_row, *_, last_row = read_log(student.parent)
    assert last_row["sfd"] > 0
    assert last_row["features"] < 0.8 * first_row["features"]
    state = torch.load(student.with_name("resume.ckpt"))["state_dict"]
    assert {name.split(".")[1] for name in state} == {"model", "quantizer", "feature_loss"}


def test_unsupported_online_teacher_is_refused():
    student = load_recipe("mobile", TINY).model.build()
    focal_teacher = load_recipe("focal", TINY_TEACHER).model.build()
    with pytest.raises(lfsal.LfsalError, match="one RGB image"):
        resolve_loss_weights(DistillationConfig(mix_count=1), student, focal_teacher)
    with pytest.raises(lfsal.LfsalError, match="cannot read the features"):
        resolve_loss_weights(
            DistillationConfig(feature_loss_weight=1), student, RedChannelTeacher()
        )
    with pytest.raises(lfsal.LfsalError, match="--teacher"):
        resolve_loss_weights(DistillationConfig(mix_count=1), student, None)
