"""Datasets of RGBA cutouts, which must not reach a model on a constant background."""

import json

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

from helpers import make_ellipse_sample
from lfsal.model_registry import BUNDLED_MODEL_PATH
from lfsal_training.config.data import AugmentationConfig
from lfsal_training.data.dataset import TrainingDataset
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.loading import load_dataset, load_validation_samples, read_sample_mask
from lfsal_training.data.sampler import SampleKey
from lfsal_training.data.unlabeled import find_images

NO_COLOR_CHANGE = AugmentationConfig(
    color_jitter_probability=0, degradation_probability=0, negative_probability=0
)


def write_cutouts(directory, count=4, erase_background=True, trim=False):
    directory.mkdir(parents=True)
    for index in range(count):
        image, mask = make_ellipse_sample(index)
        if erase_background:
            image = Image.composite(image, Image.new("RGB", image.size), mask)
        image.putalpha(mask)
        (image.crop(mask.getbbox()) if trim else image).save(directory / f"{index}.png")
    return directory


def draw_views(root, count=8):
    dataset = TrainingDataset(load_dataset(root, "train"), NO_COLOR_CHANGE, seed=0)
    return [dataset[SampleKey(sample_index=0, epoch=epoch, size=64)] for epoch in range(count)]


def get_background_pixels(view):
    return view["image"][view["mask"][..., 0] == 0]


@pytest.fixture
def cutouts(tmp_path):
    return write_cutouts(tmp_path / "cutouts")


def test_alpha_is_the_mask_and_the_image_is_an_opaque_composite(cutouts):
    samples = load_dataset(cutouts, "train")
    for index, sample in enumerate(samples):
        image, mask = make_ellipse_sample(index)
        assert read_sample_mask(sample).tobytes() == mask.tobytes()
        with Image.open(sample.files["image"]) as composite:
            assert composite.mode == "RGB"
            difference = np.abs(np.asarray(composite, int) - image)[np.asarray(mask) > 0]
        assert np.median(difference) < 3
    assert find_images(cutouts) == [sample.files["image"] for sample in samples]


def test_composites_do_not_depend_on_the_cache(cutouts, tmp_path, monkeypatch):
    expected_digests = [sample.digest for sample in load_dataset(cutouts, "train")]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other-cache"))
    assert [sample.digest for sample in load_dataset(cutouts, "train")] == expected_digests


def test_each_training_view_has_another_textured_background(cutouts):
    backgrounds = [get_background_pixels(view) for view in draw_views(cutouts)]
    assert np.std([pixels.mean() for pixels in backgrounds]) > 20
    assert np.mean([pixels.std(axis=0) for pixels in backgrounds]) > 8


def test_background_photos_replace_synthetic_ones(cutouts):
    (cutouts / "backgrounds").mkdir()
    Image.new("RGB", (50, 90), (0, 200, 0)).save(cutouts / "backgrounds/lawn.png")
    assert len(load_dataset(cutouts, "train")) == 4
    for view in draw_views(cutouts, 3):
        assert np.median(get_background_pixels(view), axis=0).tolist() == [0, 200, 0]


def test_trimmed_cutouts_are_padded(tmp_path):
    views = draw_views(write_cutouts(tmp_path / "trimmed", trim=True))
    assert np.mean([view["mask"] / 255 for view in views]) < 0.55  # A trimmed ellipse covers 0.79.


def test_keep_background_uses_the_hidden_pixels(cutouts, tmp_path):
    intact = write_cutouts(tmp_path / "intact", erase_background=False)
    for root in (intact, cutouts):
        (root / "masks.toml").write_text("keep_background = true")
    assert get_background_pixels(draw_views(intact, 1)[0]).mean() == pytest.approx(45, abs=3)
    with pytest.raises(DatasetError, match="transparent pixels have one color"):
        load_dataset(cutouts, "train")


def test_validation_directory_is_recognized(tmp_path):
    write_cutouts(tmp_path / "train", 3)
    write_cutouts(tmp_path / "val", 2)
    assert len(load_dataset(tmp_path, "train")) == 3
    assert len(load_validation_samples(("image",), tmp_path, None)) == 2


def test_product_directories_are_neither_splits_nor_roles(tmp_path):
    names = ["trainers", "test-tubes", "valves", "face_masks", "lenses", "reviews", "shoes/red/new"]
    for name in names:
        write_cutouts(tmp_path / name, 1)
    for split in ("train", "test"):
        assert {sample.name for sample in load_dataset(tmp_path, split)} == {
            f"{name}/0" for name in names
        }


@pytest.mark.parametrize("directory", ["images", "boots"])
def test_masks_beside_cutouts_require_a_choice(tmp_path, directory):
    write_cutouts(tmp_path / directory, 1)
    (tmp_path / "masks").mkdir()
    make_ellipse_sample(1)[1].save(tmp_path / "masks/0.png")
    with pytest.raises(DatasetError, match="2 sources of labels") as error:
        load_dataset(tmp_path, "test")
    (tmp_path / "masks.toml").write_text(str(error.value).splitlines()[-1])
    (sample,) = load_dataset(tmp_path, "test")
    assert sample.files["mask"] == tmp_path / directory / "0.png"


def test_report_inside_the_dataset_is_ignored(cli, cutouts):
    assert cli("data", cutouts, "-o", cutouts / "report").code == 0
    assert len(load_dataset(cutouts, "train")) == 4


def test_opaque_image_among_cutouts_is_named(cutouts):
    make_ellipse_sample(0)[0].save(cutouts / "photo.jpg")
    with pytest.raises(DatasetError, match=r"photo\.jpg has no mask, and no transparent pixels"):
        load_dataset(cutouts, "train")
    assert cutouts / "photo.jpg" in find_images(cutouts)


def test_evaluate_does_not_give_the_model_the_alpha_channel(cli, tmp_path):
    root = tmp_path / "cutouts"
    root.mkdir()
    (root / "masks.toml").write_text("keep_background = true")
    image, mask = make_ellipse_sample(0)
    image = image.filter(ImageFilter.BoxBlur(1))
    saliency_maps = []
    for name, alpha in {"subject": mask, "surroundings": ImageOps.invert(mask)}.items():
        Image.merge("RGBA", (*image.split(), alpha)).save(root / "0.png")
        run = cli("evaluate", root, "--model", BUNDLED_MODEL_PATH, "--save-maps", tmp_path / name)
        assert run.code == 0
        saliency_maps.append(np.asarray(Image.open(tmp_path / name / "0.png")))
    assert saliency_maps[0].any()
    np.testing.assert_array_equal(*saliency_maps)
    assert json.loads(cli("evaluate", root, "--maps", root, "--json").out)["mae"] == 0
