"""The outputs of `Result`: mask, box, cutout, blur, overlay and crop."""

import io
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms
from record_matte_vectors import create_fake_predictor, create_scene, draw_scene

import lfsal
from helpers import ASTRONAUT
from lfsal.image.orientation import EXIF_TRANSPOSES
from lfsal.postprocessing.cropping import select_crop
from lfsal.refiner import FRAME_REFINER_PATH, Refiner

BUDGIE = ASTRONAUT.with_name("budgie.jpg")
FACE = np.s_[90:160, 195:255]


def get_resident_memory_bytes():
    resident_page_count = int(Path("/proc/self/statm").read_text().split()[1])
    return resident_page_count * os.sysconf("SC_PAGE_SIZE")


def test_mask_separates_foreground_from_background(predictor):
    mask = predictor.predict(ASTRONAUT).mask
    assert mask.shape == (512, 512)
    assert mask.dtype == np.uint8
    assert mask[120, 225] > 240  # Face.
    assert mask[350, 170] > 240  # Suit.
    assert mask[30, 340] < 15  # Background.


def test_box_and_crop_match_mask_bounds(predictor):
    result = predictor.predict(ASTRONAUT)
    rows, columns = np.nonzero(result.mask > 127)
    assert result.box == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    assert np.array_equal(result.crop(), Image.open(ASTRONAUT).crop(result.box))


@pytest.mark.parametrize("gray_level", [0, 128, 215, 255])
@pytest.mark.parametrize("noise_sigma", [0, 3])
def test_uniform_image_has_no_foreground(predictor, gray_level, noise_sigma):
    pixels = np.random.default_rng(0).normal(gray_level, noise_sigma, (300, 400, 3))
    result = predictor.predict(pixels.clip(0, 255).astype(np.uint8))
    assert not result.mask.any()
    assert result.box is None
    assert result.subjects == []
    assert result.cutout().getbbox() is None
    assert result.crop(aspect=1).size == (300, 300)
    assert result.crop().size == (400, 300)


@pytest.mark.parametrize(("width", "height"), [(1, 1), (1, 700), (3000, 2)])
def test_outputs_match_degenerate_input_size(predictor, width, height):
    result = predictor.predict(Image.open(ASTRONAUT).resize((width, height)))
    assert result.mask.shape == (height, width)
    assert result.cutout().size == result.overlay().size == result.blur().size == (width, height)
    assert result.crop(aspect=1, margin=0.1).size == (min(width, height),) * 2


def test_cutout_has_straight_alpha_and_zeroes_transparent_pixels(predictor):
    cutout = np.asarray(predictor.predict(ASTRONAUT).cutout())
    input_pixels = np.asarray(Image.open(ASTRONAUT))
    alpha = cutout[..., 3]
    assert (alpha == 0).mean() > 0.2
    assert not cutout[alpha == 0].any()
    assert np.array_equal(cutout[FACE][..., :3], input_pixels[FACE])
    is_soft = (alpha > 0) & (alpha < 64)
    assert cutout[is_soft][:, :3].mean() > 64  # Premultiplied values cannot exceed alpha.


def test_cutout_composites_on_background_color(predictor):
    result = predictor.predict(ASTRONAUT)
    cutout = np.asarray(result.cutout("blue"))
    input_pixels = np.asarray(Image.open(ASTRONAUT))
    alpha = np.asarray(result.matte())
    assert (cutout[alpha == 0] == (0, 0, 255)).all()
    assert np.array_equal(cutout[FACE], input_pixels[FACE])


def test_unrefined_cutout_uses_mask_as_alpha(predictor):
    result = predictor.predict(Image.open(ASTRONAUT).resize((900, 700)))
    assert np.array_equal(result.cutout(refine=False).getchannel("A"), result.mask)


def test_overlay_changes_only_foreground_pixels(predictor):
    result = predictor.predict(ASTRONAUT)
    is_changed = (np.asarray(result.overlay()) != np.asarray(Image.open(ASTRONAUT))).any(axis=2)
    assert is_changed[result.mask == 255].mean() > 0.99
    assert not is_changed[result.mask == 0].any()


def test_predict_ignores_transparent_pixels(predictor):
    pixels = np.array(Image.open(ASTRONAUT).convert("RGBA"))
    pixels[:, :150, 3] = 0
    result = predictor.predict(Image.fromarray(pixels))
    assert result.mask.any()
    assert not result.mask[:, :150].any()
    assert not np.asarray(result.cutout())[:, :150].any()
    pixels[:, :150, :3] = 7
    assert np.array_equal(predictor.predict(Image.fromarray(pixels)).mask, result.mask)


@pytest.mark.parametrize("method_name", ["cutout", "overlay", "crop", "blur"])
def test_outputs_keep_icc_profile_and_drop_other_metadata(predictor, method_name):
    icc_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] = "N"
    buffer = io.BytesIO()
    Image.open(ASTRONAUT).save(buffer, "JPEG", exif=exif, icc_profile=icc_profile, comment="text")
    output = getattr(predictor.predict(buffer.getvalue()), method_name)()
    assert output.info == {"icc_profile": icc_profile}
    assert not output.getexif()


def test_mutating_input_image_does_not_change_result(predictor):
    image = Image.open(ASTRONAUT).copy()
    result = predictor.predict(image)
    image.paste(0, (0, 0, *image.size))
    assert np.array_equal(result.cutout(), predictor.predict(ASTRONAUT).cutout())


def test_mutating_mask_array_does_not_change_other_outputs(predictor):
    result = predictor.predict(ASTRONAUT)
    result.mask[:] = 0
    assert result.box is not None
    assert result.mask_image().getbbox() is not None


def test_public_api_accepts_documented_keyword_arguments():
    result = lfsal.load(model="mobile", threads=1).predict(photo=ASTRONAUT)
    assert result.cutout(background="white", refine=False).mode == "RGB"
    assert not np.array_equal(result.overlay(colour="blue"), result.overlay())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_repeated_prediction_does_not_leak_memory(predictor):
    for _ in range(10):  # Warm up the allocators and caches.
        predictor.predict(ASTRONAUT).cutout()
    baseline_bytes = get_resident_memory_bytes()
    for _ in range(20):
        predictor.predict(ASTRONAUT).cutout()
    assert get_resident_memory_bytes() - baseline_bytes < 5_000_000


@pytest.mark.parametrize(
    ("orientation", "size"),
    [*((orientation, (701, 403)) for orientation in EXIF_TRANSPOSES), (6, (2403, 1601))],
)
def test_second_pass_follows_exif_orientation(predictor, orientation, size):
    inverse_orientation = {6: 8, 8: 6}.get(orientation, orientation)
    image = Image.open(BUDGIE).crop((100, 140, 380, 340)).resize(size)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    buffer = io.BytesIO()
    image.transpose(EXIF_TRANSPOSES[inverse_orientation]).save(
        buffer, "JPEG", quality=98, exif=exif
    )
    actual = np.asarray(predictor.predict(buffer.getvalue()).cutout("black"), np.int16)
    expected = np.asarray(predictor.predict(image).cutout("black"))
    assert np.abs(actual - expected).mean() < 0.05 * expected.mean()


def test_cutout_is_writable(predictor):
    cutout = predictor.predict(BUDGIE).cutout()
    cutout.load()[0, 0] = (1, 2, 3, 4)
    assert cutout.getpixel((0, 0)) == (1, 2, 3, 4)


def test_pickled_result_gives_same_cutout(predictor):
    result = predictor.predict(BUDGIE)
    assert np.array_equal(pickle.loads(pickle.dumps(result)).cutout(), result.cutout())


def test_background_image_covers_output_without_distortion(predictor, tmp_path):
    background = Image.new("RGB", (60, 600), "red")
    background.paste("blue", (0, 250, 60, 350))
    background.save(tmp_path / "background.png")
    result = predictor.predict(BUDGIE)
    for source in (background, tmp_path / "background.png", str(tmp_path / "background.png")):
        assert np.array_equal(result.cutout(source), result.cutout("blue"))
    with pytest.raises(ValueError, match="neither a color nor an image file"):
        result.cutout("missing.png")


def test_background_image_is_converted_to_profile_of_photo(predictor):
    photo = Image.open(BUDGIE)
    photo.info["gamma"] = 1.0  # Linear, in which sRGB's 128 is 55.
    output = predictor.predict(photo).cutout(Image.new("RGB", (9, 9), (128, 128, 128)))
    assert np.allclose(output.getpixel((0, 0)), 55, atol=2)


@pytest.mark.parametrize("aspect", [None, 0.3, 4])
def test_trimmed_cutout_has_whole_subject_and_margin(aspect):
    scene = create_scene([(60, 90, 190, 330), (480, 0, 580, 70)])
    result = create_fake_predictor().predict(draw_scene(scene))
    full, trimmed = result.cutout(), result.cutout(aspect=aspect, margin=0.1)
    subject = full.crop(full.getbbox())
    left, top, right, bottom = box = trimmed.getbbox()
    assert np.array_equal(trimmed.crop(box), subject)
    distances = (left, top, trimmed.width - right, trimmed.height - bottom)
    assert min(distances) == pytest.approx(0.1 * max(subject.size), abs=1)
    if aspect:
        assert trimmed.width / trimmed.height == pytest.approx(aspect, rel=0.02)
    assert result.cutout("white", aspect=aspect, margin=0.1).size == trimmed.size


def test_crop_has_aspect_is_inside_image_and_contains_subject_that_fits():
    rng = np.random.default_rng(0)
    for _ in range(500):
        width, height = rng.integers(50, 900, 2).tolist()
        left, right = sorted(rng.choice(width + 1, 2, replace=False).tolist())
        top, bottom = sorted(rng.choice(height + 1, 2, replace=False).tolist())
        aspect, margin = float(np.exp(rng.uniform(-1, 1))), rng.choice([0, 0.1, 1])
        subject_box = (left, top, right, bottom)
        box = select_crop(subject_box, np.ones((8, 8)), (width, height), aspect, margin)
        assert 0 <= box[0] < box[2] <= width
        assert 0 <= box[1] < box[3] <= height
        assert box[2] - box[0] == pytest.approx((box[3] - box[1]) * aspect, abs=1 + aspect)
        if right - left <= height * aspect and bottom - top <= width / aspect:
            assert np.less_equal(box[:2], (left, top)).all()
            assert np.greater_equal(box[2:], (right, bottom)).all()


def test_crop_that_cannot_contain_subject_keeps_top_or_densest_columns():
    probabilities = np.zeros((100, 100), np.float32)
    probabilities[20:90, 60:80] = probabilities[80:90, 10:60] = 1
    arguments = ((10, 20, 80, 90), probabilities, (100, 100))
    assert select_crop(*arguments, aspect=4, margin=0)[1] == 20
    assert select_crop(*arguments, aspect=0.2, margin=0)[::2] == (60, 80)


@pytest.mark.parametrize(
    ("method_name", "arguments"),
    [
        ("crop", {"aspect": 0}),
        ("crop", {"aspect": float("nan")}),
        ("cutout", {"margin": -0.1}),
        ("cutout", {"margin": 10}),
        ("blur", {"radius": 8}),
    ],
)
def test_out_of_range_parameter_is_rejected(predictor, method_name, arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))} must be"):
        getattr(predictor.predict(BUDGIE), method_name)(**arguments)


def test_second_thread_does_not_change_outputs_of_large_jpeg(predictor):
    buffer = io.BytesIO()
    Image.open(ASTRONAUT).resize((2100, 2100)).save(buffer, "JPEG")
    threaded_predictor = lfsal.Predictor(predictor.path, threads=2, backend=predictor.backend)
    for render in (lfsal.Result.cutout, lfsal.Result.blur):
        expected = render(predictor.predict(buffer.getvalue()))
        assert render(threaded_predictor.predict(buffer.getvalue())) == expected


def test_outputs_of_large_jpeg_are_independent_and_have_no_exif_data(predictor):
    buffer, exif = io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Artist] = "private"
    Image.open(ASTRONAUT).resize((1400, 1400)).save(buffer, "JPEG", exif=exif)
    result = predictor.predict(buffer.getvalue())
    original_crop, cutout = result.crop(), result.cutout()
    fresh_cutout = predictor.predict(buffer.getvalue()).cutout()

    assert cutout == fresh_cutout and result.crop() == original_crop
    assert not fresh_cutout.getexif() and fresh_cutout.format is None


@pytest.mark.parametrize("output_name", ["matte", "cutout", "blur"])
def test_large_jpeg_without_subject_is_not_decoded_again(predictor, monkeypatch, output_name):
    buffer = io.BytesIO()
    Image.new("RGB", (2400, 1800), "gray").save(buffer, "JPEG")
    result = predictor.predict(buffer.getvalue())
    monkeypatch.setattr(Image, "open", lambda *_, **__: pytest.fail("decoded a second time"))

    assert getattr(result, output_name)().size == (2400, 1800)


def test_mask_does_not_load_refiner(predictor, tmp_path):
    refiner = Refiner(1, tmp_path / "missing.onnx", tmp_path / "missing.onnx")
    result = lfsal.Predictor(predictor.path, 1, predictor.backend, refiner).predict(BUDGIE)
    assert result.mask.any()
    assert result.overlay().size == result.size
    with pytest.raises(lfsal.ModelError, match=r"missing\.onnx"):
        result.matte()


def test_refiner_is_rejected_as_saliency_model():
    with pytest.raises(lfsal.ModelError, match="kind 'refiner' cannot find subjects"):
        lfsal.load(FRAME_REFINER_PATH)
