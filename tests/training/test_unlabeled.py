import numpy as np
import pytest

import lfsal
from helpers import ROOT, TINY, compute_iou, make_ellipse_sample, read_log, to_set_arguments
from lfsal_training.checkpoint import load_checkpoint
from lfsal_training.data.dataset import TrainingDataset
from lfsal_training.distillation import teacher_cache
from lfsal_training.recipe import load_recipe
from lfsal_training.trainer import train

CHECKPOINTS = ROOT / "tests/fixtures/format_v1/checkpoints"
TEACHER = CHECKPOINTS / "student.safetensors"
"""Segments ellipses well."""


@pytest.fixture
def unlabeled_directory(tmp_path):
    for index in range(30):
        path = tmp_path / "unlabeled" / f"day{index % 2}" / f"{index // 2}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        make_ellipse_sample(100 + index)[0].save(path)
    return tmp_path / "unlabeled"


@pytest.mark.parametrize("mode_changes", [[], ["distil.remix=1"]], ids=["cached", "online"])
def test_student_learns_from_unlabeled_images_alone(
    cli, unlabeled_directory, tmp_path, mode_changes
):
    changes = [*TINY, *mode_changes, "train.epochs=14", "train.lr=0.02", "train.encoder_lr=0.005"]
    arguments = ["--unlabeled", unlabeled_directory, "--teacher", TEACHER, "-o", tmp_path / "run"]

    result = cli("train", "mobile", *arguments, *to_set_arguments(*changes))

    assert "27 samples (27 unlabeled), with 3 held out" in result.err
    assert read_log(tmp_path / "run")[-1]["teacher_s_measure"] > 0.8
    image, mask = make_ellipse_sample(1000)
    assert compute_iou(lfsal.load(result.out.strip()).predict(image).mask, mask) > 0.8


def test_teacher_labels_each_image_once_across_runs(unlabeled_directory, tmp_path, monkeypatch):
    call_sizes = []
    run_inference = teacher_cache.run_inference

    def count_teacher_calls(model, *samples):
        call_sizes.append(len(samples))
        return run_inference(model, *samples)

    monkeypatch.setattr(teacher_cache, "run_inference", count_teacher_calls)
    changes = [f"train.init={TEACHER}", f"distil.teacher={TEACHER}", "train.epochs=2"]
    for name in ("first", "second"):
        path = train(
            load_recipe("distill", changes), [], tmp_path / name, unlabeled=[unlabeled_directory]
        )
    assert sum(call_sizes) == 30
    assert load_checkpoint(path).header.training["teacher"] == load_checkpoint(TEACHER).sha256


def test_teacher_without_a_scheme_labels_only_unlabeled_images(
    data, unlabeled_directory, tmp_path, cache
):
    changes = [f"train.init={TEACHER}", f"distil.teacher={TEACHER}", "distil.sfd=0"]
    recipe = load_recipe("distill", [*changes, "train.epochs=2", "train.batch=4"])

    train(recipe, [data], tmp_path / "run", unlabeled=[unlabeled_directory])

    assert len(list(cache.glob("lfsal/teacher-outputs/*/*"))) == 30
    assert read_log(tmp_path / "run")[-1]["teacher_s_measure"] > 0.9


def test_batches_mix_labeled_and_unlabeled_samples(
    data, unlabeled_directory, tmp_path, monkeypatch
):
    is_unlabeled = []
    get_item = TrainingDataset.__getitem__

    def record_item(dataset, key):
        is_unlabeled.append("mask" not in dataset.samples[key.sample_index].files)
        return get_item(dataset, key)

    monkeypatch.setattr(TrainingDataset, "__getitem__", record_item)
    changes = [*TINY, f"distil.teacher={TEACHER}", "data.unlabeled_fraction=0.25"]
    train(load_recipe("mobile", changes), [data], tmp_path / "run", unlabeled=[unlabeled_directory])
    assert np.mean(is_unlabeled) == pytest.approx(0.25, abs=0.03)
    assert {"s_measure", "teacher_s_measure"} <= read_log(tmp_path / "run")[-1].keys()


def test_invalid_unlabeled_arguments_name_the_cause(cli, unlabeled_directory, tmp_path):
    def get_error(*arguments):
        return cli(
            "train", "mobile", "-o", tmp_path / "run", *to_set_arguments(*TINY), *arguments
        ).err

    assert "pass --data, --unlabeled or both" in get_error()
    assert "requires a teacher" in get_error("--unlabeled", unlabeled_directory)
    focal_teacher = ["--teacher", CHECKPOINTS / "focal.safetensors"]
    assert "one RGB image" in get_error("--unlabeled", unlabeled_directory, *focal_teacher)
    assert "no such directory" in get_error("--unlabeled", tmp_path / "no", "--teacher", TEACHER)
    truncated_path = unlabeled_directory / "day0/3.jpg"
    truncated_path.write_bytes(truncated_path.read_bytes()[:900])
    assert "3.jpg" in get_error("--unlabeled", unlabeled_directory, "--teacher", TEACHER)
    assert not (tmp_path / "run").exists()
