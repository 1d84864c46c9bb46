"""A training run never silently returns a wrong model or destroys a good one."""

import pytest
import torch

import lfsal
from helpers import ROOT, TINY, create_dataset, make_ellipse_sample, read_log, to_set_arguments
from lfsal.filesystem import lock_directory
from lfsal_training.checkpoint import load_checkpoint, save_checkpoint
from lfsal_training.engine.lightning_module import TrainingModule
from lfsal_training.recipe import load_recipe


@pytest.fixture
def run_directory(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def run_training(cli, data, run_directory):
    def run(*changes, dataset=data):
        overrides = to_set_arguments(*TINY, *changes)
        return cli("train", "mobile", "--data", dataset, "-o", run_directory, *overrides)

    return run


def test_finished_run_is_not_modified(run_training, run_directory):
    assert run_training().code == 0
    content = (run_directory / "mobile.safetensors").read_bytes()
    assert run_training().code == 0
    assert "train.lr is 0.1, but was 0.003" in run_training("train.lr=0.1").err
    assert (run_directory / "mobile.safetensors").read_bytes() == content
    (run_directory / "resume.ckpt").unlink()
    assert "would replace" in run_training().err


def test_changed_file_contents_are_detected(run_training, data):
    assert run_training().code == 0
    make_ellipse_sample(99)[1].save(data / "masks/0003.png")
    result = run_training()
    assert result.code == 1
    assert "the data has changed" in result.err


def test_invalid_data_stops_the_run_before_it_starts(run_training, data, run_directory):
    (data / "masks/0001.png").unlink()
    result = run_training()
    assert result.code == 1
    assert "0001.jpg has no mask" in result.err
    assert not run_directory.exists()


def test_locked_run_directory_is_refused(run_training, run_directory):
    with lock_directory(run_directory):
        assert "locked" in run_training().err
    assert not (run_directory / "run.json").exists()


@pytest.mark.parametrize("file_name", ["resume.ckpt", "run.json"])
@pytest.mark.parametrize("kept_fraction", [0, 0.5])
def test_truncated_run_file_is_named(run_training, run_directory, file_name, kept_fraction):
    run_training()
    content = (run_directory / file_name).read_bytes()
    (run_directory / file_name).write_bytes(content[: int(kept_fraction * len(content))])
    result = run_training()
    assert result.code == 1
    assert f"{file_name} is" in result.err
    assert "--init" in result.err


def test_huge_learning_rate_fails_without_saving_non_finite_weights(run_training, run_directory):
    result = run_training("train.lr=1e4", "train.epochs=20")
    assert result.code == 1
    assert "diverged" in result.err
    for path in run_directory.rglob("*.safetensors"):
        assert all(x.isfinite().all() for x in load_checkpoint(path).model.state_dict().values())


def test_diverged_run_continues_at_a_lower_rate(run_training, run_directory, monkeypatch):
    optimizer_step = TrainingModule.optimizer_step

    def diverge_at_last_step(module, *args, **kwargs):
        is_last_step = module.global_step == 3
        optimizer_step(module, *args, **kwargs)
        if is_last_step and module.config.lr > 1e-3:
            module.objective.model.head.fuse.weight.data.fill_(1e6)  # Infinite in fp16.

    monkeypatch.setattr(TrainingModule, "optimizer_step", diverge_at_last_step)
    assert "diverged" in run_training().err
    assert load_checkpoint(run_directory / "mobile.safetensors").header.training["step"] == 2

    result = run_training("train.lr=4e-4")
    assert (result.code, "Resuming at step 2" in result.err) == (0, True)
    groups = torch.load(run_directory / "resume.ckpt")["optimizer_states"][0]["param_groups"]
    assert {group["initial_lr"] for group in groups} == {4e-4, 2.5e-4}


def test_validation_directory_replaces_the_held_out_split(run_training, run_directory, tmp_path):
    create_dataset(tmp_path / "splits/train", 8)
    create_dataset(tmp_path / "splits/val", 3)
    assert "on 8 samples, with 3 held out" in run_training(dataset=tmp_path / "splits").err
    assert read_log(run_directory)[-1]["images"] == 3


def test_superseded_override_is_reported(run_training):
    assert "train.epochs=1 supersedes train.epochs=2" in run_training("train.epochs=1").err


def test_unmatched_exclusion_is_reported(run_training):
    result = run_training('data.exclude=["0001", "missing"]')
    assert "data.exclude matches no sample: missing\n" in result.err
    assert "on 8 samples" in result.err


@pytest.mark.parametrize(
    ("directory_names", "expected_licence"),
    [
        (("images", "masks"), "unspecified"),
        (("DUTS-TR-Image", "DUTS-TR-Mask"), "Research use only: trained on DUTS"),
    ],
)
def test_licence_follows_the_data(run_training, tmp_path, directory_names, expected_licence):
    result = run_training(dataset=create_dataset(tmp_path / "other", 6, *directory_names))
    assert load_checkpoint(result.out.strip()).header.licence == expected_licence


def test_licence_follows_the_teacher(run_training):
    result = run_training("distil.teacher=shufflenet")
    expected_licence = load_checkpoint("shufflenet").header.licence
    assert load_checkpoint(result.out.strip()).header.licence == expected_licence


def test_checkpoint_header_cannot_name_a_depth_model(tmp_path):
    model = load_checkpoint(ROOT / "tests/fixtures/format_v1/checkpoints/focal.safetensors").model
    training = {"recipe": {"render": {"depth_model": "someone/model", "layers": 3}}}
    save_checkpoint(model, tmp_path / "teacher.safetensors", name="teacher", training=training)
    render_config = load_checkpoint(tmp_path / "teacher.safetensors").render_config
    assert (render_config.depth_model, render_config.layers) == (None, 3)


def test_overwritten_bytes_in_a_checkpoint_are_detected(tmp_path):
    path = tmp_path / "model.safetensors"
    save_checkpoint(load_recipe("mobile", TINY).model.build(), path, name="model")
    content = bytearray(path.read_bytes())
    content[-10_000 : -10_000 + 4096] = bytes(4096)
    path.write_bytes(content)
    with pytest.raises(lfsal.ModelError, match="corrupt"):
        load_checkpoint(path)
