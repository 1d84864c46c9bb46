"""From light fields through a teacher, a student and an export to a mask, by the commands."""

import json

import pytest
from PIL import Image

from helpers import (
    ROOT,
    TINY,
    TINY_TEACHER,
    compute_iou,
    create_dataset,
    create_light_field_dataset,
    make_ellipse_sample,
    read_log,
    to_set_arguments,
)
from lfsal_training.recipe import load_recipe
from lfsal_training.trainer import train

FAST_LEARNING = ["train.lr=0.02", "train.encoder_lr=0.005", "augment.empty=0"]
TEACHER_RECIPES = [
    pytest.param(name, marks=pytest.mark.xdist_group(name))
    for name in ("focal-light", "gfrnet-light")
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("datasets")
    create_light_field_dataset(root / "light-fields", 12)
    (root / "light-fields/masks.toml").write_text("use_splits = false")  # It is scored too.
    create_dataset(root / "rgb", 24)
    (root / "names.txt").write_text("\n".join(f"{index:04}" for index in range(12, 24)))
    return root


@pytest.fixture(scope="module")
def datasets(root):
    return [root / "light-fields", f"{root / 'rgb'}@{root / 'names.txt'}"]


@pytest.fixture(scope="module", params=TEACHER_RECIPES)
def teacher(request, root, datasets):
    recipe = load_recipe(request.param, [*TINY_TEACHER, *FAST_LEARNING, "train.epochs=14"])
    return train(recipe, datasets, root / request.param)


def test_teacher_scores_well_on_real_and_rendered_stacks(cli, root, teacher):
    for name, stacks in {"light-fields": "real", "rgb": "rendered from synthetic depth"}.items():
        scores = json.loads(cli("evaluate", root / name, "--model", teacher, "--json").out)
        assert scores["stacks"] == stacks
        assert scores["s_measure"] > 0.7


def test_predict_stack_writes_mask_and_attention_grid(cli, root, teacher, tmp_path):
    stack = root / "light-fields/train_focal/0000.mat"
    result = cli("predict-stack", stack, "-o", tmp_path / "a.png", "--model", teacher, "--explain")
    assert result.code == 0
    assert compute_iou(Image.open(tmp_path / "a.png"), make_ellipse_sample(0)[1]) > 0.6
    assert Image.open(tmp_path / "a-explained.png").size == (6 * 128, 5 * 128)


def test_distilled_student_exports_and_predicts(cli, root, datasets, teacher, tmp_path):
    arguments = ["--data", datasets[0], "--data", datasets[1], "--teacher", teacher]
    changes = to_set_arguments(*TINY, *FAST_LEARNING, "train.epochs=30")
    result = cli("train", "mobile", *arguments, "-o", tmp_path / "student", *changes)
    assert "with rendered stacks" in result.err
    first_row, *_, last_row = read_log(tmp_path / "student")
    assert all(last_row[scheme] < first_row[scheme] for scheme in ("mfd", "afd", "sfd"))

    options = ["--format", "onnx", "--precision", "fp32", "--data", root / "rgb"]
    assert cli("export", result.out.strip(), "-o", tmp_path, *options).code == 0
    image, ground_truth = make_ellipse_sample(1000)
    image.save(tmp_path / "new.jpg")
    model = tmp_path / "mobile-fp32.onnx"
    cli("predict", tmp_path / "new.jpg", "-o", tmp_path / "mask.png", "--model", model)
    assert compute_iou(Image.open(tmp_path / "mask.png"), ground_truth) > 0.8


def test_commands_do_not_overwrite_inputs_or_unrelated_files(cli, root, tmp_path):
    stack = root / "light-fields/train_focal/0000.mat"
    image = root / "light-fields/train_images/0000.jpg"
    assert "overwrite" in cli("predict-stack", stack, "--image", image, "-o", image).err
    for name in ("a-explained.png", "statistics.png"):
        (tmp_path / name).write_text("unrelated")
    assert "--overwrite" in cli("predict-stack", stack, "-o", tmp_path / "a.png", "--explain").err
    assert "--overwrite" in cli("data", root / "rgb", "-o", tmp_path).err


def test_rgb_commands_refuse_a_focal_teacher(cli, root, tmp_path):
    teacher = ROOT / "tests/fixtures/format_v1/checkpoints/focal.safetensors"
    image = root / "rgb/images/0000.jpg"
    assert (
        "predict-stack" in cli("predict", image, "-o", tmp_path / "a.png", "--model", teacher).err
    )
    assert "--teacher" in cli("export", teacher, "-o", tmp_path).err
