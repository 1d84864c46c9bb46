"""Discovery, validation, splitting and augmentation of RGB datasets."""

import os
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
from PIL import Image

from helpers import compute_iou, create_dataset, make_ellipse_sample
from lfsal_training.config.data import AugmentationConfig, RenderConfig
from lfsal_training.data.augmentation.geometric import AffineTransform, zoom_out
from lfsal_training.data.augmentation.negative_samples import make_negative_sample
from lfsal_training.data.augmentation.photometric import (
    apply_random_degradation,
    sample_color_jitter,
)
from lfsal_training.data.discovery import DatasetError, SamplePaths
from lfsal_training.data.loading import load_dataset, load_validation_samples
from lfsal_training.data.masks.reading import read_mask
from lfsal_training.data.splits import compute_sampling_weights, split_train_validation
from lfsal_training.data.unlabeled import find_images, load_unlabeled_samples


def make_noise_image(shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def load_listed(root, text, split="train"):
    list_path = root.with_name("list.txt")
    list_path.write_text(text)
    return load_dataset(Path(f"{root}@{list_path}"), split)


@pytest.mark.parametrize(
    ("image_directory", "mask_directory"),
    [
        ("DUTS-TR-Image", "DUTS-TR-Mask"),
        ("DUTS-TR/DUTS-TR-Image", "DUTS-TR/DUTS-TR-Mask"),
        ("images", "ground_truth_mask"),
        ("DUT-OMRON-image", "pixelwiseGT-new-PNG"),
        ("imgs", "gt"),
        ("im", "gt"),
        ("images/train", "masks/train"),
        ("JPEGImages", "SegmentationClass"),
        ("images", "annotations/trimaps"),
        ("a/b/c/Images", "a/b/c/Ground Truth"),
        ("Imgs", "Imgs"),
        (".", "."),
    ],
)
def test_discovery_supports_published_directory_structures(
    tmp_path, image_directory, mask_directory
):
    create_dataset(tmp_path, 3, image_directory, mask_directory)
    (tmp_path / image_directory / "Thumbs.db").touch()
    (tmp_path / image_directory / "._0000.jpg").touch()
    samples = load_dataset(tmp_path, "train")
    assert [sample.name for sample in samples] == ["0000", "0001", "0002"]
    assert samples[0].files["image"] == tmp_path / image_directory / "0000.jpg"
    assert samples[0].files["mask"] == tmp_path / mask_directory / "0000.png"
    assert [path.suffix for path in find_images(tmp_path)] == [".jpg"] * 3


def test_load_dataset_selects_requested_split(tmp_path):
    create_dataset(tmp_path, 3, "DUTS-TR/DUTS-TR-Image", "DUTS-TR/DUTS-TR-Mask")
    create_dataset(tmp_path, 2, "DUTS-TE/DUTS-TE-Image", "DUTS-TE/DUTS-TE-Mask")
    assert len(load_dataset(tmp_path, "train")) == 3
    assert len(load_dataset(tmp_path, "test")) == 2


@pytest.mark.parametrize(
    ("training_directories", "validation_directories"),
    [
        (("train/images", "train/masks"), ("val/images", "val/masks")),
        (("images", "masks"), ("valid/images", "valid/masks")),
        (("images/train", "masks/train"), ("images/validation", "masks/validation")),
        (("images", "masks"), ("images/val", "masks/val")),
        (("train_images", "train_masks"), ("val_images", "val_masks")),
        (("train/images", "train/masks"), ("train/val/images", "train/val/masks")),
        (("DIS-TR/im", "DIS-TR/gt"), ("DIS-VD/im", "DIS-VD/gt")),
        (("train", "train"), ("val", "val")),
        ((".", "."), ("val", "val")),
    ],
)
def test_validation_split_is_loaded_separately_from_training_split(
    tmp_path, capfd, training_directories, validation_directories
):
    create_dataset(tmp_path, 3, *training_directories)
    create_dataset(tmp_path, 2, *validation_directories)

    training = load_dataset(tmp_path, "train")
    validation = load_validation_samples(("image",), tmp_path, RenderConfig())

    training_directory = tmp_path / training_directories[0]
    assert [sample.files["image"].parent for sample in training] == [training_directory] * 3
    validation_directory = tmp_path / validation_directories[0]
    assert [sample.files["image"].parent for sample in validation] == [validation_directory] * 2
    assert len(find_images(tmp_path)) == 3
    assert load_dataset(tmp_path, "test") == validation
    assert "no test split, so the validation split is used" in capfd.readouterr().err


@pytest.mark.parametrize("prefix", [".", "trainval", "train_val", "evaluation", "values"])
def test_dataset_with_one_part_has_no_validation_split(tmp_path, prefix):
    create_dataset(tmp_path, 3, f"{prefix}/images", f"{prefix}/masks")
    assert len(load_dataset(tmp_path, "train")) == 3
    assert load_validation_samples(("image",), tmp_path, RenderConfig()) == []


@pytest.mark.parametrize(
    ("prefix", "split"), [("test", "train"), ("val", "train"), ("train", "test")]
)
def test_other_split_is_used_only_by_choice(tmp_path, prefix, split):
    root = create_dataset(tmp_path / "data", 2, f"{prefix}_images", f"{prefix}_masks")
    with pytest.raises(DatasetError, match=f"has no {split} split") as error:
        load_dataset(root, split)
    assert len(load_listed(root, "0001", split)) == 1
    (root / "masks.toml").write_text(str(error.value).splitlines()[-1])
    assert len(load_dataset(root, split)) == 2


def test_data_command_checks_a_test_set_and_says_so(cli, tmp_path):
    root = create_dataset(tmp_path / "DUTS-TE", 2, "DUTS-TE-Image", "DUTS-TE-Mask")
    run = cli("data", root, "-o", tmp_path / "report")
    assert run.code == 0
    assert "has no train split" in run.err
    with pytest.raises(DatasetError, match="has no train split"):
        load_unlabeled_samples(root)


@pytest.mark.parametrize(
    ("names", "expected_message"),
    [(("car", "train"), "is in no split"), (("pets_train", "pets_test"), "rename them")],
)
def test_ambiguous_splits_are_rejected(tmp_path, names, expected_message):
    for name in names:
        create_dataset(tmp_path / name, 1)
    with pytest.raises(DatasetError, match=expected_message):
        load_dataset(tmp_path, "train")
    (tmp_path / "masks.toml").write_text("use_splits = false")
    assert len(load_dataset(tmp_path, "train")) == 2


def test_settings_keep_a_product_named_labels_among_the_images(tmp_path):
    create_dataset(tmp_path, 1, "images/labels", "masks/labels")
    (tmp_path / "masks.toml").write_text('labels = ["masks"]')
    assert len(load_dataset(tmp_path, "train")) == 1


def test_two_mask_directories_require_a_choice(data):
    create_dataset(data, 10, mask_directory="gt")
    with pytest.raises(DatasetError, match="2 sources of labels: gt; and masks"):
        load_dataset(data, "train")
    (data / "masks.toml").write_text('labels = ["gt"]')
    assert {sample.files["mask"].parent.name for sample in load_dataset(data, "train")} == {"gt"}


@pytest.mark.parametrize("directories", [("train", "val"), ("day1", "day2")])
def test_mask_is_not_paired_with_an_image_of_another_directory(tmp_path, directories):
    for name in directories:
        create_dataset(tmp_path, 1, f"images/{name}", f"masks/{name}")
    (tmp_path / "images" / directories[0] / "0000.jpg").unlink()
    with pytest.raises(DatasetError, match=r"0000\.png has no image"):
        load_dataset(tmp_path, "train")


@pytest.mark.parametrize("directories", [("day1", "day2"), ("train", "test")])
def test_list_distinguishes_equal_stems_by_path(tmp_path, directories):
    root = tmp_path / "data"
    for name in directories:
        create_dataset(root, 1, f"images/{name}", f"masks/{name}")
    with pytest.raises(DatasetError, match=r"0000 matches .* and .*; list a path"):
        load_listed(root, "0000")
    first, second = directories
    samples = load_listed(root, f"{first}/0000\nC:\\data\\images\\{second}\\0000.jpg")
    assert {sample.files["image"].parent.name for sample in samples} == {first, second}
    # A run lists its validation samples like this.
    for sample in samples:
        assert load_listed(root, f"{sample.name}.jpg")[0].files == sample.files


def test_every_file_is_used_or_counted(data, capfd):
    create_dataset(data, 2, "test/images", "test/masks")
    create_dataset(data, 3, "previews", "previews")
    for name in ("images/.DS_Store", "notes.txt", "images/0000.xmp", "meta.json", "images/a.mat"):
        (data / name).touch()
    (data / "images/parent").symlink_to(data)
    assert len(load_dataset(data, "train")) == 10
    assert capfd.readouterr().err.splitlines() == [
        f"{data}: using 10 samples. Files that are skipped:",
        "  2 not in a supported image format (notes.txt, ...)",
        "  1 hidden (images/.DS_Store)",
        "  1 a symbolic link to a parent directory (images/parent)",
        "  1 not the COCO annotations in use (meta.json)",
        "  6 outside the directories of images and labels (previews/0000.jpg, ...)",
        "  4 in the test split (test/images/0000.jpg, ...)",
        "  1 not part of a sample (images/a.mat)",
    ]


def list_unlabeled_images(root):
    paths = [sample.files["image"] for sample in load_unlabeled_samples(root)]
    assert find_images(root) == paths
    return {path.relative_to(root).as_posix() for path in paths}


def test_every_image_of_an_unlabeled_directory_is_used(tmp_path):
    directories = ("reviews", "lenses", "face_masks", "masks", "test", "backgrounds", "a/b/c/d")
    names = {
        "a.jpg",
        "a.png",
        "b.png",
        *(f"{name}/{index}.png" for index, name in enumerate(directories)),
    }
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        make_ellipse_sample(0)[0].save(tmp_path / name)
    assert list_unlabeled_images(tmp_path) == names


def test_labels_and_held_out_images_are_not_unlabeled_images(tmp_path):
    create_dataset(tmp_path, 1, "train/JPEGImages", "train/SegmentationClass")
    create_dataset(tmp_path, 1, "test/JPEGImages", "train/SegmentationObject")
    make_ellipse_sample(0)[0].save(tmp_path / "extra.png")
    assert list_unlabeled_images(tmp_path) == {"train/JPEGImages/0000.jpg", "extra.png"}


def test_validation_split_omits_listed_training_samples(data, tmp_path):
    for directory, suffix in (("images", "jpg"), ("masks", "png")):
        (data / "val" / directory).mkdir(parents=True)
        for name in (f"0008.{suffix}", f"0009.{suffix}"):
            (data / directory / name).rename(data / "val" / directory / name)
    (tmp_path / "list.txt").write_text("0000\n0008\n")
    dataset_path = Path(f"{data}@{tmp_path / 'list.txt'}")
    validation = load_validation_samples(("image",), dataset_path, RenderConfig())
    assert [sample.name for sample in validation] == ["0009"]


@pytest.mark.parametrize("suffix", ["_mask", "-gt", ".Mask", "_segmentation"])
@pytest.mark.parametrize("directories", [("images", "masks"), (".", ".")])
@pytest.mark.parametrize("image_suffix", [".jpg", ".png"])
def test_mask_name_suffix_is_paired_with_image(tmp_path, suffix, directories, image_suffix):
    image_directory, mask_directory = directories
    create_dataset(tmp_path, 2, image_directory, mask_directory)
    for path in list((tmp_path / mask_directory).glob("*.png")):
        path.rename(path.with_stem(path.stem + suffix))
    for path in list((tmp_path / image_directory).glob("*.jpg")):
        path.rename(path.with_suffix(image_suffix))
    samples = load_dataset(tmp_path, "train")
    assert [sample.name for sample in samples] == ["0000", "0001"]
    assert samples[1].files["mask"].name == f"0001{suffix}.png"


def test_mask_name_suffix_is_kept_if_image_has_it(data):
    for path in (data / "images/0001.jpg", data / "masks/0001.png"):
        path.rename(path.with_stem("0000_mask"))
    assert [sample.name for sample in load_dataset(data, "train")[:2]] == ["0000", "0000_mask"]


def test_names_are_paired_across_unicode_normalization_forms(data, tmp_path):
    decomposed_name = unicodedata.normalize("NFD", "café")
    (data / "images/0000.jpg").rename(data / f"images/{decomposed_name}.jpg")
    (data / "masks/0000.png").rename(data / "masks/café.png")
    (tmp_path / "list.txt").write_text(decomposed_name, "utf-8")
    assert load_dataset(data, "train")[-1].name == "café"
    assert len(load_dataset(Path(f"{data}@{tmp_path / 'list.txt'}"), "train")) == 1


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="requires FIFOs")
def test_fifo_is_skipped_without_blocking(data, capfd):
    os.mkfifo(data / "images/pipe.jpg")
    assert len(load_dataset(data, "train")) == 10
    assert "1 not a regular file (images/pipe.jpg)" in capfd.readouterr().err


def test_load_dataset_follows_symlinked_directories(data, tmp_path):
    (tmp_path / "links").mkdir()
    for name in ("images", "masks"):
        (tmp_path / "links" / name).symlink_to(data / name)
    assert len(load_dataset(tmp_path / "links", "train")) == 10


def test_load_dataset_reports_all_invalid_files_in_one_error(data):
    (data / "masks/0001.png").unlink()
    (data / "images/0002.jpg").unlink()
    truncated_path = data / "images/0003.jpg"
    truncated_path.write_bytes(truncated_path.read_bytes()[:900])
    Image.new("L", (5, 7)).save(data / "masks/0004.png")
    Image.new("RGB", (80, 60)).save(data / "images/0005.png")
    with pytest.raises(DatasetError, match="has 5 problems") as error:
        load_dataset(data, "train")
    for expected in (
        "0001.jpg has no mask",
        "0002.png has no image",
        "0003.jpg: ",
        "0004.png is 5x7, but its image is 80x60",
        "0005.jpg have the same sample name",
    ):
        assert expected in str(error.value)


def test_settings_name_directories_that_are_not_recognized(tmp_path):
    create_dataset(tmp_path, 1, "my_images", "my_masks")
    with pytest.raises(DatasetError, match=r"expected a mask .*found files in my_images, my_masks"):
        load_dataset(tmp_path, "train")
    (tmp_path / "masks.toml").write_text('images = ["my_images"]\nlabels = ["my_masks"]')
    assert [sample.name for sample in load_dataset(tmp_path, "train")] == ["0000"]


@pytest.mark.parametrize("encoding", ["zero-one", "rgb", "16-bit", "1-bit", "alpha"])
def test_read_mask_converts_encoding_to_8_bit_grayscale(data, encoding):
    path = data / "masks/0000.png"
    expected = np.asarray(Image.open(path))
    pixels = {
        "zero-one": expected // 255,
        "rgb": np.dstack([expected] * 3),
        "16-bit": expected.astype(np.uint16) * 257,
        "1-bit": expected > 0,
        "alpha": np.dstack([np.full_like(expected, 255), expected]),
    }[encoding]
    Image.fromarray(pixels).save(path)
    assert np.array_equal(read_mask(path), expected)


def test_load_dataset_rejects_masks_that_are_all_empty(data):
    (data / "masks.toml").write_text("foreground = [7]")
    with pytest.raises(DatasetError, match="every mask is empty"):
        load_dataset(data, "train")


def test_validation_split_is_independent_of_sample_order():
    samples = [SamplePaths(str(index), {}) for index in range(100)]
    training, validation = split_train_validation(samples, 7)
    assert (len(training), len(validation)) == (93, 7)
    assert split_train_validation(samples[::-1], 7) == (training, validation)


def test_sampling_weights_are_clamped_for_small_masks_and_one_for_empty_masks(tmp_path):
    samples = []
    for foreground_width in (100, 25, 4, 1, 0):
        mask = Image.new("L", (100, 10))
        mask.paste(255, (0, 0, foreground_width, 10))
        path = tmp_path / f"{foreground_width}.png"
        mask.save(path)
        samples.append(SamplePaths(path.stem, {"mask": path}))
    assert compute_sampling_weights(samples, 0.5) == pytest.approx([1, 2, 5, 5, 1])


def test_stride4_maps_align_with_transformed_mask():
    _, mask = make_ellipse_sample(0)
    maps = np.asarray(mask.resize((40, 24)), np.float32)[..., None]
    rng = np.random.default_rng(0)
    for _ in range(30):
        transform = AffineTransform.sample(128, AugmentationConfig(rotate=40), rng)
        expected = Image.fromarray(transform(mask)).reduce(4)
        warped = transform.warp_stride4_maps(maps)
        assert warped.shape == (32, 32, 1)
        assert compute_iou(warped[..., 0], expected) > 0.9


@pytest.mark.parametrize(
    ("foreground_box", "min_fraction", "max_fraction"),
    [
        pytest.param((20, 15, 60, 45), 0.03, 0.2, id="four-margins"),
        pytest.param((0, 15, 80, 60), 0.28, 0.66, id="top-margin-only"),
        pytest.param((0, 0, 80, 60), 1, 1, id="full-mask"),
        pytest.param((0, 0, 0, 0), 0, 0, id="empty-mask"),
    ],
)
def test_zoom_out_shrinks_foreground_without_duplicating_it(
    foreground_box, min_fraction, max_fraction
):
    mask = Image.new("L", (80, 60))
    mask.paste(255, foreground_box)
    rng = np.random.default_rng(0)
    for _ in range(30):
        padded_image, padded_mask = zoom_out(mask.convert("RGB"), mask, 96, rng)
        assert padded_image.shape == (96, 96, 3)
        assert np.array_equal(padded_image[..., 0], padded_mask)
        foreground = padded_mask > 128
        assert min_fraction <= foreground.mean() <= max_fraction
        _, component_count = scipy.ndimage.label(foreground)
        assert component_count == (1 if max_fraction else 0)


def test_zoom_out_handles_subpixel_margins():
    mask = Image.new("L", (1000, 1000))
    mask.paste(255, (61, 61, 939, 939))
    rng = np.random.default_rng(0)
    for _ in range(30):
        _, padded_mask = zoom_out(mask, mask, 32, rng)
        assert padded_mask.shape == (32, 32)


def test_negative_sample_excludes_foreground():
    _, mask = make_ellipse_sample(0)
    image = Image.new("RGB", mask.size, "blue")
    image.paste("red", mask=mask)
    crop_count = 0
    for seed in range(40):
        negative = make_negative_sample(image, mask, 32, np.random.default_rng(seed))
        assert negative.shape == (32, 32, 3)
        is_crop = (negative == (0, 0, 255)).all(axis=2).any()
        if is_crop:
            crop_count += 1
            assert (negative == (0, 0, 255)).all()
    assert 0 < crop_count < 40


def test_color_jitter_applies_same_transform_to_image_and_stack():
    stack = make_noise_image((3, 8, 10, 3))
    original = stack.copy()
    for seed in range(20):
        apply_jitter = sample_color_jitter(np.random.default_rng(seed))
        jittered = apply_jitter(stack)
        assert (jittered.shape, jittered.dtype) == (stack.shape, np.uint8)
        assert not np.array_equal(jittered, stack)
        assert np.array_equal(jittered, [apply_jitter(focal_slice) for focal_slice in stack])
    assert np.array_equal(stack, original)


def test_color_jitter_is_monotonic_and_bounded_on_gray_ramp():
    ramp = np.dstack([np.arange(256, dtype=np.uint8)] * 3)
    mid_grays = []
    for seed in range(200):
        (jittered,) = sample_color_jitter(np.random.default_rng(seed))(ramp).astype(int)
        assert (np.diff(jittered, axis=0) >= 0).all()  # Values saturate and do not wrap around.
        mid_grays.append(jittered[114])
    # Contrast and saturation preserve gray 114, so only brightness and white balance scale it.
    assert 114 * 0.75 * 0.92 - 1 <= np.min(mid_grays) < 114 * 0.8
    assert 114 * 1.2 < np.max(mid_grays) <= 114 * 1.25 * 1.08 + 1


def test_color_jitter_converts_8_percent_of_images_to_grayscale():
    image = make_noise_image((4, 4, 3))
    rng = np.random.default_rng(0)
    channel_ranges = [np.ptp(sample_color_jitter(rng)(image), axis=2).max() for _ in range(2000)]
    assert np.mean(np.equal(channel_ranges, 0)) == pytest.approx(0.08, abs=0.02)


def test_degradation_is_seeded_and_does_not_modify_input():
    image = make_noise_image((24, 40, 3))
    original = image.copy()
    for seed in range(40):
        degraded = apply_random_degradation(image, np.random.default_rng(seed))
        assert (degraded.shape, degraded.dtype) == (image.shape, np.uint8)
        assert not np.array_equal(degraded, image)
        assert np.array_equal(
            degraded, apply_random_degradation(image, np.random.default_rng(seed))
        )
    assert np.array_equal(image, original)


def test_degradation_preserves_channel_order_and_position():
    image = np.zeros((64, 64, 3), np.uint8)
    image[8:40, 16:56, 0] = 250
    for seed in range(40):
        degraded = apply_random_degradation(image, np.random.default_rng(seed))
        red, green, blue = degraded[16:32, 24:48].mean(axis=(0, 1))
        assert red > 5 * max(green, blue)
        assert compute_iou(degraded[..., 0] * (255 / red), image[..., 0]) > 0.95


def classify_degradation(impulse_response):
    """Identify the degradation of a 33 x 33 image of value 100 with 255 at its center."""
    if impulse_response[:8, :8].std() > 0:  # Only noise changes pixels far from the impulse.
        assert impulse_response.mean() < 91
        return "low light"
    difference = impulse_response[8:25, 8:25, 0].astype(int) - impulse_response[0, 0, 0]
    if difference.min() < 0 or not difference.any():  # Ringing, or removal of the impulse.
        return "jpeg"
    row_count = np.count_nonzero(difference.any(axis=1))
    column_count = np.count_nonzero(difference.any(axis=0))
    if row_count == 1:
        return "horizontal motion blur"
    if column_count == 1:
        return "vertical motion blur"
    return "gaussian blur"


def test_degradation_selects_each_type_with_equal_probability():
    image = np.full((33, 33, 3), 100, np.uint8)
    image[16, 16] = 255
    rng = np.random.default_rng(0)
    counts = Counter(classify_degradation(apply_random_degradation(image, rng)) for _ in range(800))
    expected = {
        "gaussian blur": 200,
        "horizontal motion blur": 100,
        "vertical motion blur": 100,
        "low light": 200,
        "jpeg": 200,
    }
    assert counts == pytest.approx(expected, abs=35)
