"""The `lfsal reproduce` command, at toy size."""

import csv
import json

import pytest

from helpers import ROOT, create_dataset, create_light_field_dataset, read_log, to_set_arguments
from lfsal_benchmarks.published.tables import load_published_rows
from lfsal_benchmarks.reproduction.experiments import EXPERIMENTS
from lfsal_training import trainer
from lfsal_training.checkpoint import read_header
from lfsal_training.recipe import RECIPE_DIRECTORY

CHECKPOINT_DIRECTORY = ROOT / "tests/fixtures/format_v1/checkpoints"
TOY_OVERRIDES = [
    "model.encoder=test_resnet",
    "model.size=64",
    "train.pretrained=false",
    "train.steps=3",
    "data.reports=1",
]
SCHEMES = ("mfd", "afd", "sfd")


@pytest.fixture
def reproduce(cli, tmp_path, monkeypatch):
    """Return a function that runs the command in `tmp_path`, on a training and a test set."""
    monkeypatch.chdir(tmp_path)
    create_light_field_dataset(tmp_path / "training", 2)
    (tmp_path / "training/masks.toml").write_text("use_splits = false")
    create_dataset(tmp_path / "photos", 3)

    def run_command(table, *arguments, test="photos"):
        options = ["--data", "training", "--test", test, "-o", "runs", "--device", "cpu"]
        return cli("reproduce", table, *options, *to_set_arguments(*TOY_OVERRIDES), *arguments)

    return run_command


def read_records(table_directory, origin="measured"):
    with (table_directory / "table.csv").open(encoding="utf-8") as file:
        return [record for record in csv.DictReader(file) if record["scores"].startswith(origin)]


@pytest.mark.parametrize("table", EXPERIMENTS)
def test_rows_match_the_published_table_and_the_recipes(table):
    experiment = EXPERIMENTS[table]
    published_names = {name: name for name in ("DUTLF-V2", "HFUT", "LFSD")}
    published_rows = load_published_rows([experiment.published_table_id], published_names)
    assert list(experiment.recipes_by_method) == [row.method for row in published_rows]
    assert {tuple(row.scores) for row in published_rows} == {experiment.test_sets}
    recipe_names = {path.stem for path in RECIPE_DIRECTORY.rglob(f"{table}-*.toml")}
    assert set(experiment.recipes_by_method.values()) - {"focal"} == recipe_names


@pytest.mark.exhaustive
def test_table3_trains_each_teacher_once(reproduce, tmp_path):
    result = reproduce("table3", *to_set_arguments("model.width=4", "model.cells=[4]"))
    assert result.code == 0, result.err
    assert "Run 5 of 5" in result.err
    scores = {record["method"]: record["mae"] for record in read_records(tmp_path / "runs/table3")}
    assert list(scores) == list(EXPERIMENTS["table3"].recipes_by_method)
    assert scores["With MFRM"] == scores["Step 4"] != scores["Step 1"]
    markdown = (tmp_path / "runs/table3/table.md").read_text("utf-8")
    assert "stacks of photos (3 images) were rendered" in markdown


def test_table4_trains_its_teacher_and_resumes(reproduce, cli, tmp_path, monkeypatch):
    arguments = ["table4", *to_set_arguments("focal:model.width=4", "focal:model.cells=[4]")]
    runs = tmp_path / "runs"
    recipe_names = list(EXPERIMENTS["table4"].recipes_by_method.values())
    train = trainer.train

    def train_until_third_row(recipe, *args, **kwargs):
        if recipe.name == recipe_names[2]:
            raise KeyboardInterrupt
        return train(recipe, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "train", train_until_third_row)
        assert reproduce(*arguments, test="HFUT=photos").code == 130
    assert len(read_records(runs / "table4")) == 2
    finished_checkpoints = {path: path.read_bytes() for path in runs.glob("*/*.safetensors")}
    assert len(finished_checkpoints) == 3

    result = reproduce(*arguments, test="HFUT=photos")
    assert result.code == 0, result.err
    assert all(path.read_bytes() == content for path, content in finished_checkpoints.items())
    for scheme_count, name in enumerate(recipe_names):
        last_row = read_log(runs / name)[-1]
        assert last_row["step"] == 3
        loss_names = last_row.keys() & {"mask", "sides", *SCHEMES}
        assert loss_names == {"mask", *SCHEMES[:scheme_count]}

    last_record = read_records(runs / "table4")[-1]
    checkpoint_path = runs / recipe_names[-1] / f"{recipe_names[-1]}.safetensors"
    scores = json.loads(cli("evaluate", "photos", "--model", checkpoint_path, "--json").out)
    assert (last_record["data"], last_record["method"]) == ("HFUT", "VGG16+MFD+AFD+SFD")
    assert float(last_record["weighted_f"]) == pytest.approx(scores["weighted_f"])
    assert len(read_records(runs / "table4", "quoted")) == 12
    assert "0.771" in result.out
    for name in ("table.md", "table.tex"):
        text = (runs / "table4" / name).read_text("utf-8")
        assert "not have the published settings" in text and "not verified" in text

    result = reproduce(*arguments, "--set", "train.steps=4")
    assert "train.steps is 4, but was 3" in result.err


@pytest.mark.exhaustive
def test_table5_distills_from_a_given_teacher(reproduce, tmp_path):
    result = reproduce("table5", "--teacher", CHECKPOINT_DIRECTORY / "focal.safetensors")
    assert result.code == 0, result.err
    assert not (tmp_path / "runs/focal").exists()
    records = read_records(tmp_path / "runs/table5")
    assert [record["method"] for record in records] == list(EXPERIMENTS["table5"].recipes_by_method)
    for method, name in EXPERIMENTS["table5"].recipes_by_method.items():
        header = read_header(tmp_path / "runs" / name / f"{name}.safetensors")
        assert (header.training["teacher"] is not None) == ("+" in method)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["table4", "--test", "training"], "2 images that are also in --data"),
        (["table4", "--test", "missing"], "missing: no such"),
        (["table4", "--test", "photos"], "more than once"),
        (["table4", "--set", "table5-resnet18:train.seed=1"], "not one of the recipes"),
        (["table4", "--set", "table4-vgg16-mfd-afd-sfd:train.sed=1"], "unknown key train.sed"),
        (["table4", "--teacher", CHECKPOINT_DIRECTORY / "rgb-teacher.safetensors"], "mfd, afd"),
        (["table3", "--teacher", "focal-light"], "--teacher does not apply"),
    ],
)
def test_invalid_arguments_fail_before_training(reproduce, tmp_path, arguments, expected_message):
    result = reproduce(*arguments)
    assert (result.code, expected_message in result.err) == (1, True), result.err
    assert not (tmp_path / "runs").exists()


def test_unrelated_table_is_not_replaced(reproduce, tmp_path):
    table_path = tmp_path / "runs/table4/table.tex"
    table_path.parent.mkdir(parents=True)
    table_path.write_text("unrelated")
    assert "--overwrite" in reproduce("table4").err
    assert table_path.read_text() == "unrelated"
    assert not (tmp_path / "runs/focal").exists()
