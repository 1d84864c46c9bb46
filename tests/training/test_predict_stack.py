"""The `lfsal predict-stack` command."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms, ImageFilter

from helpers import ROOT, make_numbered_slices, save_mat

CHECKPOINT_DIRECTORY = ROOT / "tests/fixtures/format_v1/checkpoints"


@pytest.fixture
def predict_stack(cli, tmp_path, monkeypatch):
    """Return a function that runs the command in `tmp_path` with a small teacher."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, model="focal"):
        model_path = CHECKPOINT_DIRECTORY / f"{model}.safetensors"
        return cli("predict-stack", *arguments, "--model", model_path)

    return run_command


def save_slices(directory, size=(32, 24), name_template="{}.png"):
    directory.mkdir(parents=True, exist_ok=True)
    for index, focal_slice in enumerate(make_numbered_slices(3, size)):
        Image.fromarray(focal_slice).save(directory / name_template.format(index))


def get_image_sizes(directory):
    sizes = {}
    for path in directory.rglob("*.png"):
        with Image.open(path) as image:
            sizes[path.relative_to(directory).as_posix()] = image.size
    return sizes


def test_stacks_of_every_layout_are_mirrored_under_the_output_directory(predict_stack, tmp_path):
    save_slices(tmp_path / "a/scene.v2", (32, 24))
    save_slices(tmp_path / "b/scene.v2", (33, 24))
    save_mat(tmp_path / "b/stack.mat", make_numbered_slices(3, (34, 24)))
    save_slices(tmp_path / "lfsd", (35, 24), "1__refocus_{:02}.jpg")
    save_slices(tmp_path / "lfsd", (36, 24), "10__refocus_{:02}.jpg")
    result = predict_stack("a/scene.v2", "b", "lfsd", "b/stack.mat", "-o", "masks")
    assert result.code == 0
    assert "5 of 5 written" in result.err
    assert get_image_sizes(tmp_path / "masks") == {
        "a/scene.v2.png": (32, 24),
        "b/scene.v2.png": (33, 24),
        "b/stack.png": (34, 24),
        "lfsd/1.png": (35, 24),
        "lfsd/10.png": (36, 24),
    }


def test_invalid_stacks_do_not_stop_the_others(predict_stack, tmp_path):
    (tmp_path / "corrupt.mat").write_text("not MATLAB")
    (tmp_path / "empty").mkdir()
    for name in ("truncated", "mixed", "valid"):
        save_slices(tmp_path / name)
    (tmp_path / "truncated/1.png").write_bytes(b"\x89PNG")
    save_slices(tmp_path / "mixed", name_template="1__refocus_{:02}.jpg")
    invalid_paths = ["corrupt.mat", "empty", "missing", "truncated", "mixed"]
    result = predict_stack(*invalid_paths, "valid", "-o", "masks")
    assert result.code == 1
    assert all(f"lfsal: {path}" in result.err for path in invalid_paths)
    assert "1 of 6 written" in result.err
    assert list(get_image_sizes(tmp_path / "masks")) == ["valid.png"]


def test_saved_estimates_match_the_scene(predict_stack, tmp_path):
    scene = Image.fromarray(np.random.default_rng(0).integers(0, 256, (45, 75, 3), np.uint8))
    scene = scene.resize((300, 180), Image.Resampling.NEAREST)
    blurred_scene = scene.filter(ImageFilter.GaussianBlur(6))
    icc_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    (tmp_path / "scene").mkdir()
    for index, focused_box in enumerate([(0, 0, 150, 180), (150, 0, 300, 180)]):
        focal_slice = blurred_scene.copy()
        focal_slice.paste(scene.crop(focused_box), focused_box)
        focal_slice.save(tmp_path / f"scene/{index}.png", icc_profile=icc_profile)

    assert predict_stack("scene", "-o", "a.png", "--save-all-in-focus", "--save-depth").code == 0
    with Image.open("a-all-in-focus.png") as all_in_focus, Image.open("a-depth.png") as depth_map:
        assert np.abs(np.asarray(all_in_focus, float) - np.asarray(scene)).mean() < 2
        assert all_in_focus.info["icc_profile"] == icc_profile
        depth = np.asarray(depth_map)
    assert depth.shape == (180, 300)
    assert depth[:, :130].min() > 240 and depth[:, 170:].max() < 15


@pytest.mark.parametrize("name", ["a", "a-all-in-focus", "a-depth", "a-explained"])
@pytest.mark.parametrize("output_path", ["masks", "masks/a.png"])
def test_unrelated_file_is_replaced_only_with_overwrite(predict_stack, tmp_path, name, output_path):
    save_slices(tmp_path / "a")
    user_path = tmp_path / f"masks/{name}.png"
    user_path.parent.mkdir()
    user_path.write_text("unrelated")
    arguments = ["a", "-o", output_path, "--save-all-in-focus", "--save-depth", "--explain"]
    result = predict_stack(*arguments)
    assert (result.code, "--overwrite" in result.err) == (1, True)
    assert user_path.read_text() == "unrelated"
    assert list(user_path.parent.iterdir()) == [user_path]
    assert predict_stack(*arguments, "--overwrite").code == 0
    assert len(get_image_sizes(user_path.parent)) == 4


def test_input_is_never_replaced(predict_stack, tmp_path):
    save_slices(tmp_path / "a")
    content = (tmp_path / "a/0.png").read_bytes()
    assert "overwrite the input" in predict_stack("a", "-o", "a/0.png", "--overwrite").err
    assert (tmp_path / "a/0.png").read_bytes() == content


@pytest.mark.parametrize("output_path", ["stacks/a/mask.png", "stacks/masks", "stacks"])
def test_earlier_outputs_are_not_read_as_inputs(predict_stack, tmp_path, output_path):
    save_slices(tmp_path / "stacks/a")
    input_path = "stacks/a" if output_path.endswith(".png") else "stacks"
    contents = []
    for _ in range(2):
        assert predict_stack(input_path, "-o", output_path, "--explain").code == 0
        contents.append({path: path.read_bytes() for path in tmp_path.rglob("*.png")})
    assert contents[0] == contents[1]


def test_colliding_outputs_are_reported(predict_stack, tmp_path):
    save_slices(tmp_path / "a", (32, 24))
    save_slices(tmp_path / "a-depth", (40, 24))
    result = predict_stack("a", "a-depth", "-o", "masks", "--save-depth")
    assert (result.code, "output of another stack" in result.err) == (1, True)
    assert get_image_sizes(tmp_path / "masks") == {"a.png": (32, 24), "a-depth.png": (32, 24)}


def test_guide_directories_are_matched_by_stack_name(predict_stack, tmp_path):
    (tmp_path / "images").mkdir()
    for name in "abc":
        save_slices(tmp_path / "stacks" / name)
    Image.new("RGB", (50, 40)).save(tmp_path / "images/a.jpg")
    Image.new("RGB", (60, 40)).save(tmp_path / "images/c.png")
    result = predict_stack("stacks", "-o", "masks", "--image", "images", model="gfrnet")
    assert "has no image named b" in result.err
    assert get_image_sizes(tmp_path / "masks") == {"a.png": (50, 40), "c.png": (60, 40)}


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["b", "-o", "mask.png"], "--out must be a directory"),
        (["b", "-o", "masks", "--depth", "a/0.png"], "--depth must be a directory"),
        (["-o", "masks", "--depth", "a/0.png", "--save-depth"], "conflicts with --depth"),
        (["-o", "masks", "--image", "a/0.png", "--save-all-in-focus"], "conflicts with --image"),
        (["-o", "masks", "--device", "mps"], "device mps is not available"),
    ],
)
def test_invalid_options_are_rejected(
    predict_stack, tmp_path, monkeypatch, arguments, expected_message
):
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    save_slices(tmp_path / "a")
    save_slices(tmp_path / "b")
    result = predict_stack("a", *arguments)
    assert (result.code, expected_message in result.err) == (1, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


def test_rgb_model_is_rejected_once(predict_stack, tmp_path):
    save_slices(tmp_path / "a")
    save_slices(tmp_path / "b")
    result = predict_stack("a", "b", "-o", "masks", model="student")
    assert (result.code, result.err.count("not a focal stack")) == (1, 1)
