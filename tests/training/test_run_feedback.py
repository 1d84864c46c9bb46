"""What a run tells its user: scores at step 0, the summary, curves and the choice of device."""

import re
import shlex
from collections import Counter
from pathlib import Path

import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from helpers import ROOT, TINY, read_log, to_set_arguments
from lfsal.errors import LfsalError
from lfsal_training.checkpoint import load_checkpoint
from lfsal_training.data.loading import load_dataset
from lfsal_training.engine.lightning_module import TrainingModule
from lfsal_training.engine.run_directory import RunDirectory
from lfsal_training.engine.summary import format_run_summary
from lfsal_training.recipe import load_recipe
from lfsal_training.trainer import train

TINY_STUDENT = ROOT / "tests/fixtures/format_v1/checkpoints/student.safetensors"
TINY_FINETUNING = [f"train.init={TINY_STUDENT}", "train.batch=4", "train.epochs=2"]


def read_scalars(run_directory, name):
    events = EventAccumulator(str(run_directory / "tensorboard")).Reload().Scalars(name)
    return [(event.step, pytest.approx(event.value)) for event in events]


def test_fine_tuning_reports_before_and_after(cli, data, tmp_path):
    run_directory = tmp_path / "my run"
    arguments = ["--data", data, "-o", run_directory, *to_set_arguments(*TINY_FINETUNING)]
    result = cli("train", "finetune", "--device", "cpu", *arguments)

    log = read_log(run_directory)
    assert [row["step"] for row in log] == [0, 2, 4]
    for label, row in {"before": log[0], "after": log[-1]}.items():
        assert re.search(rf"{label} +{row['step']} +{row['s_measure']:.4f}", result.err)
    assert re.search(r"step 2/4: .*; 0:\d\d:\d\d remaining", result.err)
    assert Image.open(run_directory / "curves.png").width == 1200

    export_command, evaluate_command = map(shlex.split, result.err.splitlines()[-2:])
    best_step = load_checkpoint(export_command[2]).header.training["step"]
    assert f"Best checkpoint: {export_command[2]} (step {best_step})" in result.err
    # Without the exported model, the command scores the starting model on the held-out images.
    scores = cli(*evaluate_command[1:-2], "--json").out
    s_measure = float(re.search(r'"s_measure": ([\d.]+)', scores)[1])
    assert s_measure == pytest.approx(log[0]["s_measure"], abs=0.01)
    assert len(load_dataset(Path(evaluate_command[2]), "test")) == log[0]["images"]


def test_resumed_run_logs_each_step_once(data, tmp_path, monkeypatch):
    recipe = load_recipe("finetune", TINY_FINETUNING)
    training_step = TrainingModule.training_step

    def crash_at_last_step(module, batch):
        if module.global_step == 3:
            raise MemoryError
        return training_step(module, batch)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(TrainingModule, "training_step", crash_at_last_step)
        train(recipe, [data], tmp_path / "run")
    train(recipe, [data], tmp_path / "run")

    expected_scores = [(row["step"], row["s_measure"]) for row in read_log(tmp_path / "run")]
    assert [step for step, _ in expected_scores] == [0, 2, 4]
    assert read_scalars(tmp_path / "run", "s_measure") == expected_scores
    assert [step for step, _ in read_scalars(tmp_path / "run", "batch_loss")] == [1, 2, 3, 4]


@pytest.mark.parametrize(("first_score", "is_reported"), [(0.7, False), (0.9, True)])
def test_summary_states_that_training_did_not_help(tmp_path, first_score, is_reported):
    rows = [
        {"step": step, "images": 6, "s_measure": score, "weighted_f": 0.5, "mae": 0.1}
        for step, score in enumerate([first_score, 0.8, 0.75])
    ]
    model = load_checkpoint(TINY_STUDENT).model
    summary = format_run_summary(
        rows, RunDirectory(tmp_path, "finetune"), load_recipe("finetune"), model, [tmp_path]
    )
    assert "finetune.safetensors (step 1)" in summary
    assert ("the starting model, mobile, scores at least as well" in summary) == is_reported


@pytest.mark.parametrize("file_name", ["curves.png", "validation.txt"])
def test_run_does_not_replace_other_files(data, file_name):
    (data / file_name).write_text("original")
    with pytest.raises(LfsalError, match="would replace"):
        train(load_recipe("finetune", TINY_FINETUNING), [data], data)
    assert (data / file_name).read_text() == "original"


def test_each_file_is_hashed_once(data, tmp_path, monkeypatch):
    read_counts = Counter()
    read_bytes = Path.read_bytes

    def count_read(path):
        read_counts[path] += 1
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", count_read)
    changes = [*TINY, "train.epochs=0.5", f"distil.teacher={TINY_STUDENT}"]
    train(load_recipe("mobile", changes), [data], tmp_path / "run")
    assert {read_counts[path] for path in data.glob("*/*")} == {1}


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_unavailable_device_is_refused(data, tmp_path, monkeypatch, device):
    monkeypatch.setattr(torch.get_device_module(device), "is_available", lambda: False)
    with pytest.raises(LfsalError, match=f"device {device} is not available"):
        train(load_recipe("finetune"), [data], tmp_path / "run", device=device)
    assert not (tmp_path / "run").exists()
