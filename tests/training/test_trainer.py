import json

import pytest
import torch
from PIL import Image

from helpers import ROOT, TINY, create_dataset, read_log, to_set_arguments
from lfsal_training.checkpoint import load_checkpoint
from lfsal_training.config.schema import TrainConfig
from lfsal_training.engine.lightning_module import TrainingModule
from lfsal_training.engine.optimizer import compute_lr_factor, create_optimizer
from lfsal_training.recipe import load_recipe
from lfsal_training.trainer import train


def load_weights(path):
    return load_checkpoint(path).model.state_dict()


def test_student_learns_and_logs_scores(cli, tmp_path):
    data = create_dataset(tmp_path / "data", 40)
    run_directory = tmp_path / "run"
    changes = to_set_arguments(*TINY, "train.epochs=14", "train.lr=0.02", "train.encoder_lr=0.005")
    changes += to_set_arguments("data.reports=7")
    result = cli("train", "mobile", "--data", data, "-o", run_directory, *changes)
    assert (result.code, result.out.strip()) == (0, str(run_directory / "mobile.safetensors"))
    log = read_log(run_directory)
    assert log[-1]["step"] == 14 * 9
    assert log[-1]["loss"] < log[0]["loss"] / 2
    assert log[-1]["s_measure"] > 0.85
    assert Image.open(run_directory / "samples.png").size == (4 * 128, 3 * 128)
    best = load_checkpoint(run_directory / "best/mobile.safetensors").header.training
    assert best["validation"] == max(log, key=lambda row: row["s_measure"])


@pytest.mark.parametrize(
    ("crash_step", "changes"),
    [
        (1, []),
        (2, []),
        (3, []),
        (2, ["data.validation=0"]),
        (3, ["train.ema_decay=0.9", "train.random_sizes=[32, 64]"]),
        (3, ["train.steady=1", "train.steady_from=0.5"]),
    ],
)
def test_resumed_run_gives_identical_weights(data, tmp_path, monkeypatch, crash_step, changes):
    recipe = load_recipe("mobile", [*TINY, *changes])
    expected_path = train(recipe, [data], tmp_path / "uninterrupted")
    training_step = TrainingModule.training_step
    executed_steps = []

    def crash_once(module, batch):
        executed_steps.append(module.global_step)
        if len(executed_steps) == crash_step + 1:
            raise MemoryError
        return training_step(module, batch)

    monkeypatch.setattr(TrainingModule, "training_step", crash_once)
    with pytest.raises(MemoryError):
        train(recipe, [data], tmp_path / "resumed", save_every=0)
    actual_path = train(recipe, [data], tmp_path / "resumed")

    assert executed_steps == [*range(crash_step + 1), *range(crash_step, 4)]
    assert [row["step"] for row in read_log(tmp_path / "resumed")] == [2, 4]
    torch.testing.assert_close(
        load_weights(actual_path), load_weights(expected_path), rtol=0, atol=0
    )


def test_last_step_is_validated_between_intervals(data, tmp_path):
    train(load_recipe("mobile", [*TINY, "train.epochs=2.5"]), [data], tmp_path)
    assert [row["step"] for row in read_log(tmp_path) if "s_measure" in row] == [2, 4, 5]


def test_progress_bar_spans_the_run_on_stderr(cli, data, tmp_path, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    initial_path = ROOT / "tests/fixtures/format_v1/checkpoints/student.safetensors"
    changes = to_set_arguments(f"train.init={initial_path}", "train.epochs=2")
    result = cli("train", "finetune", "--data", data, "-o", tmp_path / "run", *changes)
    assert result.out == f"{tmp_path / 'run/finetune.safetensors'}\n"
    assert "Training" in result.err
    assert "\x1b[" in result.err
    assert "step 0/2" in result.err


def test_training_runs_in_bfloat16(data, tmp_path, monkeypatch):
    monkeypatch.setattr("lfsal_training.trainer.select_precision", lambda device: "bf16-mixed")
    path = train(load_recipe("mobile", [*TINY, "train.epochs=1"]), [data], tmp_path)
    assert 0 < load_checkpoint(path).header.training["validation"]["loss"] < 5


def test_moving_average_is_saved_instead_of_the_last_weights(data, tmp_path):
    path = train(load_recipe("mobile", [*TINY, "train.ema_decay=0.9"]), [data], tmp_path)
    state = torch.load(tmp_path / "resume.ckpt")["state_dict"]
    saved_bias = load_weights(path)["head.fuse.bias"]
    assert saved_bias == state["objective.averaged_model.head.fuse.bias"]
    assert 0 < (saved_bias - state["objective.model.head.fuse.bias"]).abs() < 0.01


def test_freeze_batch_norm_keeps_running_statistics(data, tmp_path):
    changes = [*TINY, "train.epochs=1", "train.freeze_batch_norm=true"]
    weights = load_weights(train(load_recipe("mobile", changes), [data], tmp_path))
    running_means = [tensor for name, tensor in weights.items() if name.endswith("running_mean")]
    assert running_means
    assert not any(tensor.any() for tensor in running_means)


def test_fine_tuning_inherits_weights_licence_and_history(data, tmp_path):
    recipe = load_recipe("finetune", ["train.epochs=1", "train.batch=2", "train.lr=1e-5"])
    tuned = load_checkpoint(train(recipe, [data], tmp_path / "run"))
    pretrained = load_checkpoint("mobile")
    assert tuned.header.licence == pretrained.header.licence
    assert tuned.header.training["parents"] == [pretrained.sha256]
    change = (
        tuned.model.encoder.body.conv_stem.weight - pretrained.model.encoder.body.conv_stem.weight
    )
    assert 0 < change.abs().max() < 0.01


def test_header_records_every_earlier_stage(data, tmp_path):
    first = train(load_recipe("mobile", TINY), [data], tmp_path / "first")
    changes = [*TINY, f"train.init={first}", f"distil.teacher={first}"]
    second = train(load_recipe("mobile", changes), [data], tmp_path / "second")
    third = train(
        load_recipe("mobile", [*TINY, f"train.init={second}"]), [data], tmp_path / "third"
    )

    record = load_checkpoint(third).header.training
    hashes = [load_checkpoint(path).sha256 for path in (first, second)]
    assert [stage["sha256"] for stage in record["previous_stages"]] == hashes
    assert [stage["teacher"] for stage in record["previous_stages"]] == [None, hashes[0]]
    assert str(tmp_path) not in json.dumps(record)


def test_optimizer_groups_follow_lr_scales_and_not_names():
    model = torch.nn.ModuleDict(
        {"backbone": torch.nn.Linear(2, 2), "encoder": torch.nn.Linear(2, 2)}
    )
    lr_scales = dict.fromkeys(model["backbone"].parameters(), 0.5)
    config = TrainConfig(lr=1, encoder_lr=0.2, weight_decay=0.03)
    groups = create_optimizer(model.named_parameters(), lr_scales, config).param_groups
    assert [(group["param_names"], group["lr"], group["weight_decay"]) for group in groups] == [
        (["backbone.weight"], 0.1, 0.03),
        (["backbone.bias"], 0.1, 0),
        (["encoder.weight"], 1, 0.03),
        (["encoder.bias"], 1, 0),
    ]


def test_lr_schedule_warms_up_and_decays_to_zero():
    factors = [compute_lr_factor(step, 100_000) for step in (0, 149, 299, 50_000, 100_000)]
    assert factors == pytest.approx([1 / 300, 0.5, 1, 0.5, 0], abs=1e-4)
