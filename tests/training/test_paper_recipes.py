"""The recipes of the papers' experiments, and their optimizers, schedules and losses."""

import copy

import pytest
import torch
import torch.nn.functional as F

from helpers import TINY, create_dataset, read_log
from lfsal.errors import LfsalError
from lfsal_training.engine.optimizer import compute_lr_factor, create_optimizer, restore_moments
from lfsal_training.recipe import RECIPE_DIRECTORY, load_recipe
from lfsal_training.trainer import train

ABLATION_NAMES = sorted(path.stem for path in RECIPE_DIRECTORY.glob("paper_ablations/*.toml"))
DUT_RECIPE_NAMES = ["focal", *ABLATION_NAMES]
PAPER_RECIPE_NAMES = ["gfrnet", *DUT_RECIPE_NAMES]


@pytest.mark.parametrize("name", PAPER_RECIPE_NAMES)
def test_recipe_builds_and_runs_at_full_size(name):
    config = load_recipe(name).model
    shapes = {"stack": (1, 12, 3, 256, 256), "image": (1, 3, 256, 256), "depth": (1, 1, 256, 256)}
    with torch.device("meta"):
        model = config.build()
        output = model.run({key: torch.empty(shape) for key, shape in shapes.items()})
    side = 256 // config.strides[0]
    assert config.size == 256
    assert output.logits.shape == (1, 1, side, side)
    assert output.slice_logits.shape == (1, 12, side, side)
    assert output.attention_logits.shape == (1, 12)


@pytest.mark.parametrize("name", PAPER_RECIPE_NAMES)
def test_recipe_has_no_shortcuts_and_only_geometric_augmentation(name):
    recipe = load_recipe(name).to_dict()
    disabled_keys = ["sizes", "random_sizes", "frozen_stages", "freeze_batch_norm", "steady"]
    assert not any(recipe["train"][key] for key in [*disabled_keys, "ema_decay", "fit_offset"])
    assert (recipe["train"]["int8_from"], recipe["train"]["batch"]) == (1, 1)
    assert recipe["train"]["pretrained"]
    assert recipe["data"]["validation"] == 0
    assert {key for key, value in recipe["augment"].items() if value} == {"zoom", "rotate"}


@pytest.mark.parametrize("name", DUT_RECIPE_NAMES)
def test_dut_recipe_has_the_settings_of_section_5_1_3(name):
    recipe = load_recipe(name)
    config = recipe.train
    assert (config.optimizer, config.step_count, config.weight_decay) == ("sgd", 500_000, 5e-4)
    assert config.lr == config.encoder_lr == 1e-10
    assert {compute_lr_factor(step, 500_000, config) for step in (0, 250_000, 499_999)} == {1}
    if recipe.model.kind == "student":
        assert config.plain_loss
        assert recipe.distillation.temperature == 20
        for scheme in ("mfd", "afd", "sfd"):
            assert getattr(recipe.distillation, scheme) == (scheme in name)
    else:
        assert recipe.model.sum_slice_losses
        assert not recipe.model.normalize_attention and not recipe.model.iou


def test_gfrnet_recipe_has_the_settings_of_section_iv_a():
    recipe = load_recipe("gfrnet")
    config = recipe.train
    assert (config.optimizer, config.weight_decay, config.epochs) == ("adamw", 0, 50)
    assert config.lr == config.encoder_lr == 1e-5
    steps_per_epoch = 1100
    steps = (0, 40 * steps_per_epoch - 1, 40 * steps_per_epoch)
    assert [compute_lr_factor(step, 50 * steps_per_epoch, config) for step in steps] == [1, 1, 0.1]
    assert not recipe.model.normalize_depth


def test_other_recipes_do_not_inherit_the_published_settings():
    for path in RECIPE_DIRECTORY.rglob("*.toml"):
        if path.stem not in [*PAPER_RECIPE_NAMES, "refiner"]:
            recipe = load_recipe(path.stem)
            config = recipe.train
            assert (config.optimizer, config.schedule) == ("adamw", "cosine"), path.stem
            assert config.step_count is None and not config.plain_loss, path.stem


def test_loss_scale_gives_the_updates_of_a_loss_summed_over_pixels():
    torch.manual_seed(0)
    model = torch.nn.Conv2d(1, 1, 1).double()
    reference_model = copy.deepcopy(model)
    image, mask = torch.rand(2, 1, 1, 256, 256).double()
    # The larger weight decay makes its contribution measurable.
    config = load_recipe("focal", ["train.weight_decay=5000"]).train
    optimizer = create_optimizer(model.named_parameters(), {}, config)
    reference_optimizer = torch.optim.SGD(
        reference_model.parameters(), lr=1e-10, momentum=0.9, weight_decay=5000
    )

    def compute_update(model, optimizer, reduction):
        initial_values = torch.cat([model.weight.flatten(), model.bias])
        for _ in range(3):
            optimizer.zero_grad()
            F.binary_cross_entropy_with_logits(model(image), mask, reduction=reduction).backward()
            optimizer.step()
        return (torch.cat([model.weight.flatten(), model.bias]) - initial_values).tolist()

    expected = compute_update(reference_model, reference_optimizer, "sum")
    assert compute_update(model, optimizer, "mean") == pytest.approx(expected, rel=1e-6)


def test_optimizer_state_is_restored_only_into_the_same_type():
    model = torch.nn.Linear(1, 1)
    sgd, restored_sgd, adamw = (
        create_optimizer(model.named_parameters(), {}, load_recipe(name).train)
        for name in ("focal", "focal", "mobile")
    )
    model(torch.ones(1)).backward()
    sgd.step()
    restore_moments(restored_sgd, sgd.state_dict())
    assert restored_sgd.state[model.bias]["momentum_buffer"].item() == pytest.approx(1)
    with pytest.raises(LfsalError, match=r"train\.optimizer=adamw"):
        restore_moments(sgd, adamw.state_dict())


def test_trainer_applies_step_count_schedule_and_plain_loss(tmp_path):
    overrides = ["train.steps=3", "train.schedule=step", "train.lr_step_from=0.5"]
    recipe = load_recipe("mobile", [*TINY, *overrides, "train.plain_loss=true"])
    train(recipe, [create_dataset(tmp_path / "data")], tmp_path / "run")
    last_row = read_log(tmp_path / "run")[-1]
    assert (last_row["step"], last_row["loss"]) == (3, last_row["mask"])
    state = torch.load(tmp_path / "run/resume.ckpt", weights_only=True)
    for group in state["optimizer_states"][0]["param_groups"]:
        assert group["lr"] == pytest.approx(0.1 * group["initial_lr"])
