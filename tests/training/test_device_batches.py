import pytest
import torch

import lfsal
from helpers import ROOT, TINY, compute_iou, make_ellipse_sample, read_log
from lfsal_training.config.data import AugmentationConfig
from lfsal_training.data.augmentation.batched_views import create_views
from lfsal_training.distillation.online import OnlineDistiller
from lfsal_training.recipe import RecipeError, load_recipe
from lfsal_training.trainer import train

TEACHER = ROOT / "tests/fixtures/format_v1/checkpoints/student.safetensors"
GEOMETRY_ONLY = {
    "color_jitter_probability": 0,
    "degradation_probability": 0,
    "negative_probability": 0,
}


def create_squares(has_mask=True, **probabilities):
    """Augment red squares on blue."""
    torch.manual_seed(0)
    mask = torch.zeros(64, 1, 64, 64)
    mask[..., 16:48, 16:48] = 255
    samples = torch.cat([mask, 0 * mask, 255 - mask, mask * has_mask], 1)
    config = AugmentationConfig(**GEOMETRY_ONLY | probabilities)
    return create_views(samples, torch.full((64, 1, 1, 1), has_mask), config)


@pytest.mark.parametrize(
    ("name", "min_fraction", "max_fraction"),
    [("zoom_out_probability", 0.04, 0.26), ("close_up_probability", 0.4, 1)],
)
def test_mask_follows_the_subject(name, min_fraction, max_fraction):
    views = create_squares(**{name: 1})
    assert (views["image"][:, :1] - views["mask"]).abs().max() <= 1
    fractions = views["mask"].mean((1, 2, 3)) / 255
    assert min_fraction < fractions.min() <= fractions.max() <= max_fraction


def test_only_labeled_subjects_get_a_backdrop():
    assert create_squares(backdrop_probability=1)["image"][:, 1].any()
    assert not create_squares(has_mask=False, backdrop_probability=1)["image"][:, 1].any()


def test_flat_color_has_a_known_empty_mask():
    views = create_squares(has_mask=False, negative_probability=1)
    assert views["has_mask"].all()
    assert not views["mask"].any()


def test_co_students_learn_from_one_teacher_pass(data, tmp_path, monkeypatch):
    (tmp_path / "second.toml").write_text(f"[train]\ninit = '{TEACHER}'\nlr = 1e-4\nencoder_lr = 0")
    teacher_calls = []
    add_targets = OnlineDistiller.add_teacher_targets
    monkeypatch.setattr(
        OnlineDistiller,
        "add_teacher_targets",
        lambda *arguments: teacher_calls.append(1) or add_targets(*arguments),
    )
    changes = [*TINY, "train.steps=60", "train.lr=0.02", "train.encoder_lr=0.005", "data.reports=1"]
    changes += ["data.on_device=true", f"distil.teacher={TEACHER}", "train.int8_from=1"]
    changes += [f"distil.co_students=['{tmp_path / 'second.toml'}']"]

    path = train(load_recipe("mobile", changes), [data], tmp_path / "run")

    assert len(teacher_calls) == 60
    assert {"sfd", "second/sfd", "s_measure", "second/s_measure"} <= read_log(path.parent)[
        -1
    ].keys()
    image, mask = make_ellipse_sample(1000)
    for name in ("mobile", "second"):
        predictor = lfsal.load(path.with_stem(name))
        assert predictor.info.name == name
        assert compute_iou(predictor.predict(image).mask, mask) > 0.7


def test_backdrops_require_the_device_path():
    with pytest.raises(RecipeError, match=r"require data\.on_device"):
        load_recipe("mobile", ["augment.backdrop_probability=0.1"])
