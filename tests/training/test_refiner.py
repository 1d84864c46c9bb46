import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import lfsal
from helpers import read_log, to_set_arguments
from lfsal_training.checkpoint import load_checkpoint
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.loading import load_dataset
from lfsal_training.data.refiner.alpha_estimation import estimate_alpha
from lfsal_training.data.refiner.batches import generate_device_batches
from lfsal_training.data.refiner.crops import create_crops
from lfsal_training.data.sampler import ResumableBatchSampler
from lfsal_training.engine.lightning_module import TrainingModule
from lfsal_training.engine.muon import orthogonalize
from lfsal_training.models.refiner import RefinerConfig
from lfsal_training.recipe import load_recipe
from lfsal_training.trainer import train

SIZE = 256
DISC = (48, 48, 208, 208)
TINY_REFINER = [
    "model.widths=[8, 8, 8, 8]",
    "model.depths=[1, 1, 1, 1]",
    "train.steps=6",
    "train.batch=6",
    "train.sizes=[]",
    "refiner.crop_size=64",
    "refiner.echo_count=2",
    "data.reports=1",
]


def draw_disc(has_strand=False):
    """Return a dark red disc on light blue, and its mask, which lacks the strand."""
    image, mask = Image.new("RGB", (SIZE, SIZE), (190, 210, 240)), Image.new("L", (SIZE, SIZE))
    ImageDraw.Draw(image).ellipse(DISC, (120, 20, 20))
    ImageDraw.Draw(mask).ellipse(DISC, 255)
    if has_strand:
        ImageDraw.Draw(image).line((128, 24, 128, 60), (120, 20, 20))
    return image, mask


def create_disc_dataset(directory, count=1, edit_mask=lambda mask: mask):
    image, mask = draw_disc(has_strand=True)
    for name, content in {"images": image, "masks": edit_mask(mask)}.items():
        (directory / name).mkdir(parents=True)
        for index in range(count):
            content.save(directory / name / f"{index}.png")
    return directory


def test_alpha_estimate_adds_a_strand_but_not_a_shadow():
    image, mask = draw_disc(has_strand=True)
    ImageDraw.Draw(image).rectangle((110, 212, 146, 230), (130, 130, 150))

    alpha = estimate_alpha(np.asarray(image), np.asarray(mask) > 0).alpha

    assert alpha[28:44, 128].min() > 0.8
    assert alpha[28:44, 131:140].max() < 0.05
    assert alpha[216:226, 116:140].max() < 0.05
    assert alpha[80:176, 80:176].min() == 1


def test_true_alpha_is_used_as_it_is(tmp_path):
    def make_translucent(mask):
        return Image.fromarray(
            (np.asarray(mask) / 255 * np.linspace(0, 400, SIZE).clip(0, 255)).astype(np.uint8)
        )

    (sample,) = load_dataset(create_disc_dataset(tmp_path, 1, make_translucent), "train")

    (crop,) = create_crops(sample, lfsal.load())

    alpha, weights = crop[..., 3], crop[..., 4]
    assert int(alpha[128, 128]) == pytest.approx(200, abs=3)
    assert alpha[:20].max() == 0  # The strand is not added.
    assert weights.min() == 255


@pytest.mark.parametrize("seed", range(3))
def test_any_weights_keep_the_students_decision_far_from_its_boundary(seed):
    torch.manual_seed(seed)
    model = RefinerConfig().build().eval()
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.2)
    logits = torch.full((1, 1, 32, 96), -6.0)
    logits[..., 48:] = 6

    matte = model(255 * torch.rand(1, 3, 128, 384), logits)

    assert matte.alpha[..., :96].max() == 0
    assert matte.alpha[..., -96:].min() == 1
    assert matte.foreground_weight[..., -96:].max() == 0
    assert 0 <= matte.foreground.min() <= matte.foreground.max() <= 255


def test_uses_of_a_batch_are_apart_and_do_not_depend_on_the_first_step():
    sampler = ResumableBatchSampler(4, 2, epochs=100, seed=0, sizes=[2])

    def list_batch_values(start_step):
        batches = generate_device_batches(
            lambda *_: {"x": torch.rand(1, 1, 1, 1)}, sampler, start_step, 0, "cpu", echo_count=4
        )
        return [batch["x"].item() for batch in batches]

    values = list_batch_values(0)
    assert (len(values), len(set(values))) == (200, 50)
    assert len(set(values[150:170])) == 20
    for start_step in (3, 101, 158):
        assert list_batch_values(start_step) == values[start_step:]


@pytest.mark.parametrize("shape", [(8, 32), (48, 16)])
def test_orthogonalize_keeps_singular_vectors_and_equalizes_singular_values(shape):
    torch.manual_seed(0)
    matrix = torch.randn(shape) * torch.logspace(0, -1, shape[1])
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)

    rotated = left.T @ orthogonalize(matrix) @ right.T

    torch.testing.assert_close(rotated, torch.eye(min(shape)), rtol=0.35, atol=1e-3)


def test_command_trains_a_refiner_and_resumes_exactly(cli, tmp_path, monkeypatch):
    data = create_disc_dataset(tmp_path / "data", 4)
    arguments = ["--data", data, "-o", tmp_path / "whole", *to_set_arguments(*TINY_REFINER)]
    result = cli("train", "refiner", *arguments)
    training_step = TrainingModule.training_step

    def crash_within_an_echo(module, batch):
        if module.global_step == 3:
            raise KeyError
        return training_step(module, batch)

    recipe = load_recipe("refiner", TINY_REFINER)
    with monkeypatch.context() as patch, pytest.raises(KeyError):
        patch.setattr(TrainingModule, "training_step", crash_within_an_echo)
        train(recipe, [data], tmp_path / "resumed", save_every=0)
    resumed = load_checkpoint(train(recipe, [data], tmp_path / "resumed"))

    whole = load_checkpoint(result.out.strip())
    assert whole.header.model.kind == "refiner"
    assert whole.model.alpha_head.weight.any()
    assert read_log(tmp_path / "whole")[-1]["mae"] < 0.05
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_dataset_of_small_subjects_is_refused(data, tmp_path):
    with pytest.raises(DatasetError, match="at least 160 x 160 pixels"):
        train(load_recipe("refiner", TINY_REFINER), [data], tmp_path / "run")
