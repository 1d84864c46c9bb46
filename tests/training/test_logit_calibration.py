import pytest
import torch

from helpers import ROOT, TINY, create_dataset, read_log
from lfsal_training.checkpoint import load_checkpoint, save_checkpoint
from lfsal_training.recipe import RecipeError, load_recipe
from lfsal_training.trainer import train


def test_fit_logit_bias_improves_s_measure_and_is_applied_once(tmp_path):
    data = create_dataset(tmp_path / "data", 40)
    changes = [*TINY, "train.epochs=6", "train.lr=0.02", "train.encoder_lr=0.005"]
    model = load_checkpoint(train(load_recipe("mobile", changes), [data], tmp_path / "start")).model
    model.get_logit_layer().bias.data += 4
    biased_path = tmp_path / "biased.safetensors"
    save_checkpoint(model, biased_path, name="biased")

    def run_training(fit_offset):
        changes = [
            f"train.init={biased_path}",
            "train.epochs=0.1",
            f"train.fit_offset={fit_offset}",
        ]
        path = train(load_recipe("steady", changes), [data], tmp_path / fit_offset)
        _, row = read_log(path.parent)  # The first row is that of step 0.
        return load_checkpoint(path).model.state_dict(), row

    expected_weights, row_without_bias = run_training("false")
    fitted_weights, row_with_bias = run_training("true")
    repeated_weights, _ = run_training("true")

    assert row_with_bias["offset"] < 0
    assert row_with_bias["s_measure"] > row_without_bias["s_measure"]
    expected_weights["head.fuse.bias"] += row_with_bias["offset"]
    torch.testing.assert_close(fitted_weights, expected_weights)
    torch.testing.assert_close(repeated_weights, expected_weights)


def test_fit_logit_scale_makes_an_undecided_student_decisive(tmp_path):
    data = create_dataset(tmp_path / "data", 40)
    model = load_checkpoint(ROOT / "tests/fixtures/format_v1/checkpoints/student.safetensors").model
    for parameter in model.get_logit_layer().parameters():
        parameter.data /= 4
    save_checkpoint(model, tmp_path / "undecided.safetensors", name="undecided")
    changes = [f"train.init={tmp_path / 'undecided.safetensors'}", "train.steps=1", "train.lr=1e-9"]

    path = train(
        load_recipe("finetune", [*changes, "train.fit_logit_scale=true"]), [data], tmp_path / "run"
    )

    row_before, row_after = read_log(path.parent)
    assert row_after["logit_scale"] > 1
    assert row_after["weighted_f"] > row_before["weighted_f"] + 0.05
    expected_bias = row_after["logit_scale"] * model.get_logit_layer().bias
    torch.testing.assert_close(load_checkpoint(path).model.get_logit_layer().bias, expected_bias)


@pytest.mark.parametrize(
    ("recipe", "change"), [("mobile", "data.validation=0"), ("refiner", "model.size=64")]
)
def test_unsupported_logit_bias_is_refused_before_training(data, tmp_path, recipe, change):
    changes = [change, "train.pretrained=false", "train.fit_offset=true"]
    with pytest.raises(RecipeError, match="fit_offset requires"):
        train(load_recipe(recipe, changes), [data], tmp_path / "run")
    assert not (tmp_path / "run").exists()
