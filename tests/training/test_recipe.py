import json

import pytest

from helpers import ROOT
from lfsal_training.constants import UNSPECIFIED_LICENCE
from lfsal_training.recipe import RECIPE_DIRECTORY, RecipeError, load_recipe


@pytest.mark.parametrize("path", sorted(RECIPE_DIRECTORY.rglob("*.toml")), ids=lambda p: p.stem)
def test_built_in_recipe_loads_and_claims_no_licence(path):
    recipe = load_recipe(path.stem)
    is_release_stage = path.parent.name == "release"
    assert recipe.name == (path.stem.rpartition("-")[0] if is_release_stage else path.stem)
    assert recipe.licence == UNSPECIFIED_LICENCE
    assert recipe.model or recipe.train.init


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[train]\nepoks = 3", "unknown key train.epoks"),
        ("[model]\nencodr = 'x'", "unknown key model.encodr"),
        ("[model]\nvariant = 'M0'", "unknown field `variant`.*model"),
        ("[trian]\nepochs = 3", "unknown key trian"),
        ("[train]\nbatch = 0", "train.batch"),
        ("[train]\nsteady = 1\nema_decay = 0.9", "mutually exclusive"),
        ("[train]\nsteps = 1\nepochs = 1", "mutually exclusive"),
        ("[train]\nloss_scale = 2", 'requires train.optimizer="sgd"'),
        ("[model]\nsize = 100", "multiple of 32.*model.size"),
        ("[train\n", "line 2"),
        ("name = '../up'", "name"),
    ],
)
def test_invalid_recipe_error_names_the_cause(tmp_path, text, message):
    (tmp_path / "custom.toml").write_text(f'extends = "mobile"\n{text}')
    with pytest.raises(RecipeError, match=message):
        load_recipe(tmp_path / "custom.toml")


def test_recipe_extends_another_and_takes_overrides(tmp_path):
    text = '\ufeffextends = "mobile"\r\n[train]\r\nbatch = 2\r\n'
    (tmp_path / "my pets.toml").write_bytes(text.encode())
    recipe = load_recipe(tmp_path / "my pets.toml", ["train.lr=0.5", "licence=MIT"])
    assert (recipe.name, recipe.licence) == ("my-pets", "MIT")
    assert (recipe.train.batch_size, recipe.train.lr) == (2, 0.5)
    assert recipe.model == load_recipe("mobile").model


@pytest.mark.parametrize("text", ["2027", "1.5", "true", "2027-01-08", '"2027"'])
def test_override_of_string_key_stays_a_string(text):
    recipe = load_recipe("mobile", [f"name={text}", f"train.init={text}"])
    assert recipe.name == recipe.train.init == text.strip('"')


def test_later_of_epochs_and_steps_applies():
    assert load_recipe("focal", ["train.epochs=2"]).train.step_count is None
    assert load_recipe("mobile", ["train.epochs=2", "train.steps=7"]).train.step_count == 7


def test_run_json_gives_the_recipe_of_the_run(tmp_path):
    recipe = load_recipe("table4-vgg16-mfd")
    (tmp_path / "run.json").write_text(json.dumps(recipe.to_dict() | {"labeled samples": 3}))
    assert load_recipe(tmp_path / "run.json") == recipe


def test_run_json_of_an_earlier_release_has_the_earlier_behavior():
    recipe = load_recipe(ROOT / "tests/fixtures/format_v1/runs/online-teacher/run.json")
    assert (recipe.name, recipe.train.epochs, recipe.train.step_count) == ("student", 4, None)
    assert (recipe.train.optimizer, recipe.train.schedule) == ("adamw", "cosine")


@pytest.mark.parametrize("text", ["[]", "{}", '{"train":'])
def test_other_json_file_is_not_a_recipe(tmp_path, text):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(RecipeError, match=r"run\.json"):
        load_recipe(tmp_path / "run.json")
