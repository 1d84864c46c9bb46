"""Mask encodings and orientations: each is read as the clean mask, or is reported as ambiguous."""

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFilter, ImageOps

from helpers import compute_iou, create_dataset, make_ellipse_sample
from lfsal.image.encoding import save_image
from lfsal_training.config.data import RenderConfig
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.light_field.depth_io import read_depth
from lfsal_training.data.loading import load_dataset, read_sample_mask
from lfsal_training.data.preprocessing import load_evaluation_sample
from lfsal_training.data.statistics import DatasetStatistics

SAMPLE_COUNT = 4
BLACK, WHITE, RED, GREEN = (0, 0, 0), (255, 255, 255), (128, 0, 0), (0, 128, 0)
VOC_IGNORE = (224, 224, 192)


def get_clean_mask(index):
    return make_ellipse_sample(index)[1]


def make_indices(mask, label=1, *, second_label=None, border_label=None, dtype=np.uint8):
    """Label the foreground, optionally with a second class in its left half and a border."""
    foreground = np.asarray(mask) > 0
    indices = np.zeros(foreground.shape, dtype)
    if border_label:
        indices[np.asarray(mask.filter(ImageFilter.MaxFilter(5))) > 0] = border_label
    indices[foreground] = label
    if second_label:
        center = int(np.nonzero(foreground)[1].mean())
        indices[:, :center][foreground[:, :center]] = second_label
    return Image.fromarray(indices)


def make_palette_mask(mask, label=1, ignore_color=VOC_IGNORE, **options):
    palette = np.zeros((256, 3), np.uint8)
    palette[[1, 2, 7, 255]] = RED, GREEN, (128, 128, 128), ignore_color
    image = make_indices(mask, label, **options)
    image.putpalette(palette.tobytes())
    return image


def make_transparent_palette_mask(mask):
    image = make_palette_mask(mask, border_label=255)
    image.info["transparency"] = 0
    return image


def colorize(mask, foreground, background=BLACK):
    image = Image.new("RGB", mask.size, background)
    image.paste(foreground, mask=mask)
    return image


def add_alpha(image, alpha):
    return Image.merge("RGBA", (*image.convert("RGB").split(), alpha))


def make_noise(size):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8))


def add_transparent_margin(mask):
    alpha = ImageOps.expand(Image.new("L", (mask.width - 2, mask.height - 2), 255), 1)
    return add_alpha(mask, alpha)


def blur(mask):
    return mask.filter(ImageFilter.GaussianBlur(1))


def write_dataset(root, encode, suffix=".png"):
    """Write a dataset whose masks are `encode(clean_mask, index)`."""
    create_dataset(root, SAMPLE_COUNT)
    for index in range(SAMPLE_COUNT):
        path = root / f"masks/{index:04}.png"
        path.unlink()
        encode(get_clean_mask(index), index).save(path.with_suffix(suffix))
    return root


def assert_reads_clean_masks(root, inputs=("image",)):
    samples = load_dataset(root, "train", inputs)
    assert len(samples) == SAMPLE_COUNT
    for index, sample in enumerate(samples):
        assert np.array_equal(read_sample_mask(sample), get_clean_mask(index))


EXACT_ENCODINGS = {
    "cutout": lambda mask, _: add_alpha(make_noise(mask.size), mask),
    "gray-cutout": lambda mask, _: add_alpha(make_noise(mask.size).convert("L"), mask).convert(
        "LA"
    ),
    "black-on-transparent": lambda mask, _: add_alpha(Image.new("L", mask.size), mask),
    "white-on-transparent": lambda mask, _: add_alpha(mask, mask),
    "translucent-layer": lambda mask, _: add_alpha(colorize(mask, RED), make_indices(mask, 100)),
    "opaque-rgba": lambda mask, _: mask.convert("RGBA"),
    "uniformly-translucent": lambda mask, _: add_alpha(mask, Image.new("L", mask.size, 128)),
    "voc": lambda mask, _: make_palette_mask(mask, border_label=255),
    "voc-two-classes": lambda mask, _: make_palette_mask(mask, second_label=2, border_label=255),
    "voc-gray-class": lambda mask, index: make_palette_mask(mask, 7 if index else 1),
    "voc-as-rgb": lambda mask, _: make_palette_mask(mask, border_label=255).convert("RGB"),
    "voc-white-ignore": lambda mask, _: make_palette_mask(mask, 1, WHITE, border_label=255),
    "voc-transparent-background": lambda mask, _: make_transparent_palette_mask(mask),
    "palette-index-255": lambda mask, _: make_palette_mask(mask, 255, (0, 0, 200)),
    "palette-of-grays": lambda mask, _: mask.convert("P"),
    "index-per-image": lambda mask, index: make_indices(mask, (1, 2, 15, 90)[index]),
    "single-gray-level": lambda mask, _: make_indices(mask, 128),
    "mixed-1-and-255": lambda mask, index: make_indices(mask, 255 if index % 2 else 1),
    "16-bit-255": lambda mask, _: make_indices(mask, 255, dtype=np.uint16),
    "16-bit-65535": lambda mask, _: make_indices(mask, 65535, dtype=np.uint16),
    "red-on-black": lambda mask, _: colorize(mask, (255, 0, 0)),
    "color-per-image": lambda mask, index: colorize(mask, (RED, GREEN, WHITE, RED)[index]),
}


@pytest.mark.parametrize("encode", EXACT_ENCODINGS.values(), ids=EXACT_ENCODINGS)
def test_read_sample_mask_returns_clean_mask(tmp_path, encode):
    assert_reads_clean_masks(write_dataset(tmp_path, encode))


@pytest.mark.parametrize("background", [BLACK, WHITE])
@pytest.mark.parametrize("foreground", [RED, (0, 0, 255), (0, 200, 80)])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
def test_read_sample_mask_supports_inexact_colors(tmp_path, foreground, background, suffix):
    def encode(mask, _):
        return colorize(blur(mask) if suffix == ".png" else mask, foreground, background)

    if background == WHITE:
        (tmp_path / "masks.toml").write_text('background = "#ffffff"')
    for index, sample in enumerate(load_dataset(write_dataset(tmp_path, encode, suffix), "train")):
        assert compute_iou(read_sample_mask(sample), get_clean_mask(index)) > 0.95


def make_mask_with_stray_values(mask, _):
    pixels = np.array(mask)
    pixels[0, 1:20:3] = 1
    pixels[1, 1:20:3] = 254
    return Image.fromarray(pixels)


GRAYSCALE_ENCODINGS = {
    "antialiased": (lambda mask, _: blur(mask), ".png"),
    "stray-values": (make_mask_with_stray_values, ".png"),
    "tinted": (lambda mask, _: colorize(blur(mask), (255, 250, 241)), ".png"),
    "jpeg": (lambda mask, _: mask.convert("RGB"), ".jpg"),
    "trimap": (lambda mask, _: make_indices(mask, 255, border_label=128), ".png"),
    "graded": (lambda mask, _: make_indices(mask, 255, second_label=170, border_label=85), ".png"),
    "translucent": (
        lambda mask, _: make_noise(mask.size).getchannel(0).point(lambda v: v * 0.8),
        ".png",
    ),
}


@pytest.mark.parametrize(
    ("encode", "suffix"), GRAYSCALE_ENCODINGS.values(), ids=GRAYSCALE_ENCODINGS
)
def test_read_sample_mask_preserves_gray_levels(tmp_path, encode, suffix):
    for sample in load_dataset(write_dataset(tmp_path, encode, suffix), "train"):
        expected = Image.open(sample.files["mask"]).convert("L")
        assert np.array_equal(read_sample_mask(sample), expected)


def make_pet_trimap(mask, _):
    return make_indices(mask, border_label=3).point(lambda value: value or 2)


AMBIGUOUS_ENCODINGS = {
    "transparent-margin": (
        lambda mask, _: add_transparent_margin(mask),
        "an alpha channel and black and white",
        'encoding = "intensity"',
    ),
    "two-indices": (
        lambda mask, _: make_indices(mask, second_label=2),
        "could be class indices",
        'encoding = "labels"',
    ),
    "indices-above-128": (
        lambda mask, _: make_indices(mask, 3, second_label=150),
        "could be class indices",
        'encoding = "labels"',
    ),
    "index-with-ignore": (
        lambda mask, _: make_indices(mask, border_label=255),
        "could be class indices",
        'encoding = "labels"',
    ),
    "ignore-in-one-image": (
        lambda mask, index: make_indices(mask, border_label=255 * (index == 0)),
        "could be class indices",
        'encoding = "labels"',
    ),
    "indices-as-rgb": (
        lambda mask, _: make_indices(mask, 15, border_label=255).convert("RGB"),
        "could be class indices",
        'encoding = "labels"',
    ),
    "16-bit-indices": (
        lambda mask, _: make_indices(mask, second_label=300, dtype=np.uint16),
        "could be class indices",
        'encoding = "labels"',
    ),
    "16-bit-ignore": (
        lambda mask, _: make_indices(mask, border_label=65535, dtype=np.uint16),
        "could be class indices",
        'encoding = "labels"',
    ),
    "blue-on-white": (
        lambda mask, _: colorize(mask, (0, 0, 255), WHITE),
        "not one color on black",
        'background = "#ffffff"',
    ),
    "viridis": (
        lambda mask, _: colorize(mask, (253, 231, 37), (68, 1, 84)),
        "not one color on black",
        'background = "#440154"',
    ),
    "two-colors": (
        lambda mask, _: make_palette_mask(mask, second_label=2).convert("RGB"),
        "not one color on black",
        'encoding = "labels"',
    ),
    "one-index-mask": (
        lambda mask, index: mask if index else make_indices(mask, 9),
        "could be class indices",
        "foreground = [9, 255]",
    ),
    "no-index-0": (make_pet_trimap, "could be class indices", "foreground = [1]"),
    "indices-and-binary": (
        lambda mask, index: make_indices(mask, 2) if index else mask,
        "could be class indices",
        "foreground = [2, 255]",
    ),
    "level-and-255": (
        lambda mask, _: make_indices(mask, 63, border_label=255),
        "could be class indices",
        'encoding = "labels"',
    ),
    "voc-as-gray": (
        lambda mask, _: make_palette_mask(mask, border_label=255).convert("L"),
        "could be class indices",
        "foreground = [38]",
    ),
    "white-and-color": (
        lambda mask, _: make_palette_mask(mask, 1, WHITE, border_label=255).convert("RGB"),
        "not one color on black",
        'foreground = ["#800000"]',
    ),
    "black-and-white-cutout": (
        lambda mask, _: add_alpha(make_noise(mask.size).convert("1"), mask),
        "both an alpha channel and black and white regions",
        'encoding = "alpha"',
    ),
}


@pytest.mark.parametrize(
    ("encode", "cause", "setting"), AMBIGUOUS_ENCODINGS.values(), ids=AMBIGUOUS_ENCODINGS
)
def test_ambiguous_encoding_is_rejected_until_settings_resolve_it(tmp_path, encode, cause, setting):
    write_dataset(tmp_path, encode)
    with pytest.raises(
        DatasetError, match=rf"{cause}.* Add one of these lines to .*masks\.toml:\n"
    ):
        load_dataset(tmp_path, "train")
    (tmp_path / "masks.toml").write_text(setting)
    assert_reads_clean_masks(tmp_path)


def test_every_suggested_line_is_valid(tmp_path):
    write_dataset(tmp_path, lambda mask, _: make_indices(mask, 3, second_label=150))
    with pytest.raises(DatasetError) as error:
        load_dataset(tmp_path, "train")
    lines = str(error.value).splitlines()[1:]
    assert lines[0].startswith("  foreground = [3, 150]")
    for line in lines:
        (tmp_path / "masks.toml").write_text(line)
        assert len(load_dataset(tmp_path, "train")) == SAMPLE_COUNT


def test_photo_as_mask_is_rejected(tmp_path):
    write_dataset(tmp_path, lambda mask, _: colorize(mask, make_noise(mask.size)))
    with pytest.raises(DatasetError, match="looks like a photo"):
        load_dataset(tmp_path, "train")


def test_lfsal_cutouts_are_read_by_alpha_including_full_and_empty_ones(tmp_path):
    create_dataset(tmp_path, 3)
    size = get_clean_mask(0).size
    alphas = [blur(get_clean_mask(0)), Image.new("L", size, 255), Image.new("L", size, 0)]
    images = [make_noise(size).convert("1"), make_noise(size), make_noise(size)]
    for index, (image, alpha) in enumerate(zip(images, alphas, strict=True)):
        save_image(add_alpha(image, alpha), tmp_path / f"masks/{index:04}.png")
    for sample, expected in zip(load_dataset(tmp_path, "train"), alphas, strict=True):
        assert np.array_equal(read_sample_mask(sample), expected)


@pytest.mark.parametrize(
    ("encode", "expected_notice", "setting"),
    [
        (
            lambda mask, _: make_palette_mask(mask, border_label=2),
            '["#008000", "#800000"] are all read as foreground',
            "foreground = [1]",
        ),
        (lambda mask, _: ImageOps.invert(mask), "all four corners", "foreground = [0]"),
        (
            lambda mask, _: colorize(mask, BLACK, GREEN),
            "all four corners",
            'foreground = ["#000000"]',
        ),
    ],
    ids=["several-classes", "inverted", "black-on-color"],
)
def test_assumption_is_reported_and_settings_override_it(
    tmp_path, capfd, encode, expected_notice, setting
):
    load_dataset(write_dataset(tmp_path, encode), "train")
    assert expected_notice in capfd.readouterr().err
    (tmp_path / "masks.toml").write_text(setting)
    assert_reads_clean_masks(tmp_path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "content", ["orientation = stored", 'orientation = "up"', "colour = 1", 'foreground = ["red"]']
)
def test_invalid_mask_settings_are_rejected(data, content):
    (data / "masks.toml").write_text(content)
    with pytest.raises(DatasetError, match=r"masks\.toml: "):
        load_dataset(data, "train")


def make_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def to_stored_pixels(upright_image, orientation):
    inverse_orientation = {6: 8, 8: 6}.get(orientation, orientation)
    image = upright_image.copy()
    image.info["exif"] = make_exif(inverse_orientation).tobytes()
    stored_image = ImageOps.exif_transpose(image)
    stored_image.info.clear()
    return stored_image


def write_rotated_dataset(root, orientations, alignment):
    create_dataset(root, SAMPLE_COUNT)
    for index, orientation in enumerate(orientations):
        image, mask = make_ellipse_sample(index)
        stored_image = to_stored_pixels(image, orientation)
        stored_image.save(root / f"images/{index:04}.jpg", exif=make_exif(orientation))
        if alignment == "stored":
            to_stored_pixels(mask, orientation).save(root / f"masks/{index:04}.png")
    return root


@pytest.mark.parametrize("inputs", [("image",), ()], ids=["model", "maps"])
@pytest.mark.parametrize("alignment", ["stored", "upright"])
def test_mask_orientation_is_inferred_from_sizes(tmp_path, alignment, inputs):
    assert_reads_clean_masks(write_rotated_dataset(tmp_path, (5, 6, 7, 8), alignment), inputs)


@pytest.mark.parametrize("inputs", [("image",), ()], ids=["model", "maps"])
@pytest.mark.parametrize("alignment", ["stored", "upright"])
def test_ambiguous_orientation_is_rejected_until_settings_resolve_it(tmp_path, alignment, inputs):
    write_rotated_dataset(tmp_path, (6, 2, 3, 4), alignment)
    with pytest.raises(
        DatasetError, match=r'EXIF rotation.*masks\.toml, set orientation = "stored"'
    ):
        load_dataset(tmp_path, "train", inputs)
    (tmp_path / "masks.toml").write_text(f'orientation = "{alignment}"')
    assert_reads_clean_masks(tmp_path, inputs)


def test_tagged_masks_and_lfsal_masks_have_unambiguous_orientation(tmp_path):
    write_rotated_dataset(tmp_path, (3, 3), "upright")
    save_image(get_clean_mask(0), tmp_path / "masks/0000.png")
    to_stored_pixels(get_clean_mask(1), 3).save(tmp_path / "masks/0001.png", exif=make_exif(3))
    assert_reads_clean_masks(tmp_path)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_read_depth_applies_orientation_once(tmp_path, suffix):
    path = tmp_path / f"depth{suffix}"
    to_stored_pixels(get_clean_mask(0), 3).save(path, exif=make_exif(3))
    assert np.array_equal(read_depth(path), get_clean_mask(0))


@pytest.mark.parametrize("depth_alignment", ["stored", "upright"])
def test_model_inputs_and_statistics_use_mask_format(tmp_path, depth_alignment):
    root = write_rotated_dataset(tmp_path / "rotated", [6] * SAMPLE_COUNT, "stored")
    (root / "depth").mkdir()
    for index, path in enumerate(sorted((root / "masks").iterdir())):
        stored_mask = Image.open(path).copy()
        depth = stored_mask if depth_alignment == "stored" else get_clean_mask(index)
        depth.save(root / "depth" / path.name)
        make_palette_mask(stored_mask, border_label=255).save(path)
    inputs = ("stack", "image", "depth")
    samples = load_dataset(root, "train", inputs)
    clean_samples = load_dataset(create_dataset(tmp_path / "clean", SAMPLE_COUNT), "train")

    arrays = load_evaluation_sample(samples[0], inputs, 64, RenderConfig())
    expected = load_evaluation_sample(clean_samples[0], ("image",), 64, RenderConfig())
    assert np.array_equal(arrays["mask"], expected["mask"])
    assert np.array_equal(arrays["depth"], expected["mask"])
    assert DatasetStatistics.from_samples(samples) == DatasetStatistics.from_samples(clean_samples)
