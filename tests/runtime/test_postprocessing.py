"""Mask upsampling, the second pass and the matte, on synthetic images."""

import json

import numpy as np
import pytest
from PIL import Image, ImageFilter
from record_matte_vectors import (
    ELLIPSES_BY_NAME,
    REPOSITORY_ROOT,
    VECTOR_DIRECTORY,
    compute_geometry,
    create_color_predictor,
    draw_synthetic_image,
)
from scipy import ndimage

import lfsal
from helpers import ASTRONAUT, make_ellipse_sample
from lfsal.image.decoding import DecodedImage
from lfsal.postprocessing import tiling
from lfsal.postprocessing.components import MIN_RELATIVE_AREA, find_components
from lfsal.postprocessing.mask_upsampling import resize_probabilities, resize_rgb, upsample_mask
from lfsal.postprocessing.matte import render_matte
from lfsal.postprocessing.second_pass import predict_regions

VECTORS = json.loads((VECTOR_DIRECTORY / "index.json").read_text())


@pytest.fixture(scope="module")
def color_predictor(predictor):
    return create_color_predictor(predictor)


def make_result(image, probabilities):
    """Return a result with the given model output, and no second pass."""
    decoded = DecodedImage(image)
    return lfsal.Result(decoded, decoded.to_model_input(256), probabilities, ASTRONAUT)


def count_misclassified_pixels(mask, ground_truth):
    return np.count_nonzero((mask > 127) != (np.asarray(ground_truth) > 127))


def count_semitransparent_pixels(mask):
    return np.count_nonzero((mask > 25) & (mask < 230))


@pytest.mark.parametrize("size", [(1, 1), (400, 300), (90, 2000), (3000, 40), (256, 256)])
def test_upsample_mask_matches_pillow_bilinear_resize(size):
    source = np.random.default_rng(0).integers(0, 256, (256, 256), np.uint8)
    expected = Image.fromarray(source).resize(size, Image.Resampling.BILINEAR)
    actual = upsample_mask(np.float32(source / 255), size)
    assert np.abs(actual.astype(int) - expected).max() <= 2


def test_only_upsample_mask_suppresses_probabilities_below_threshold():
    probabilities = np.full((8, 8), 0.4, np.float32)
    assert np.array_equal(upsample_mask(probabilities, (20, 10)), np.zeros((10, 20)))
    assert np.array_equal(resize_probabilities(probabilities, (20, 10)), np.full((10, 20), 102))


@pytest.mark.parametrize("size", [(1500, 1100), (333, 2001)])
def test_refinement_aligns_and_sharpens_blurred_boundary(size):
    _, ground_truth = make_ellipse_sample(3, size)
    foreground = Image.new("RGB", size, "orange")
    background = Image.new("RGB", size, "navy")
    image = Image.composite(foreground, background, ground_truth)
    blurred_mask = ground_truth.resize((256, 256)).filter(ImageFilter.GaussianBlur(1.5))
    probabilities = np.roll(np.float32(blurred_mask) / 255, shift=1, axis=0)

    refined = np.asarray(make_result(image, probabilities).matte())
    unrefined = upsample_mask(probabilities, size)

    unrefined_error_count = count_misclassified_pixels(unrefined, ground_truth)
    assert count_misclassified_pixels(refined, ground_truth) < unrefined_error_count / 2
    assert count_semitransparent_pixels(refined) < count_semitransparent_pixels(unrefined) / 2


def test_cutout_is_independent_of_tile_size(predictor, monkeypatch):
    image = Image.open(ASTRONAUT).resize((900, 700))
    tiled = np.asarray(predictor.predict(image).cutout("green"), int)
    monkeypatch.setattr(tiling, "_TILE_HEIGHT", 1000)
    monkeypatch.setattr(tiling, "_MIN_TILE_WIDTH", 1000)
    assert np.abs(tiled - predictor.predict(image).cutout("green")).max() <= 2


@pytest.mark.parametrize("size", [(1, 1), (700, 500), (90, 900)])
def test_resize_rgb_matches_pillow_bilinear_resize(size):
    source = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    expected = Image.fromarray(source).resize(size, Image.Resampling.BILINEAR)
    assert np.abs(np.asarray(resize_rgb(source, size), int) - expected).max() <= 2


@pytest.mark.parametrize("seed", range(8))
def test_components_match_scipy(seed):
    rng = np.random.default_rng(seed)
    probabilities = np.float32(rng.random((40, 40)) < rng.uniform(0.1, 0.6))
    labels, _ = ndimage.label(probabilities, np.ones((3, 3)))
    areas = np.bincount(labels.ravel())[1:]
    expected = [
        (area, (columns.start, rows.start, columns.stop, rows.stop))
        for area, (rows, columns) in zip(areas, ndimage.find_objects(labels), strict=True)
        if area >= MIN_RELATIVE_AREA * areas.max()
    ]
    actual = [(np.diff(runs[:, 1:]).sum(), box) for box, runs in find_components(probabilities)]
    assert sorted(actual) == sorted(expected)


def test_second_pass_recovers_thin_part_of_small_subject(color_predictor):
    pixels = np.full((3000, 3000, 3), (20, 40, 130), np.uint8)
    pixels[1000:1200, 1000:1040] = pixels[1000:1040, 1000:1200] = (240, 150, 40)
    pixels[1120:1124, 1040:1180] = (240, 150, 40)  # A third of a model pixel.
    result = color_predictor.predict(pixels)
    assert result.mask[1122, 1100:1170].max() < 128
    assert np.asarray(result.matte())[1122, 1100:1170].min() > 200


def test_second_pass_that_finds_nothing_is_discarded(color_predictor):
    image = DecodedImage(draw_synthetic_image("separate"))
    pixels = image.to_model_input(256)
    probabilities = color_predictor.backend.run(pixels)
    regions = predict_regions(image, pixels, probabilities, lambda _: np.zeros_like(probabilities))
    alpha = np.asarray(render_matte(image, tiling.split_into_tiles(regions)))
    assert (alpha[150:270, 100:150] == 255).all()


def test_matte_fades_out_before_the_border_of_a_box(color_predictor):
    image = DecodedImage(draw_synthetic_image("many"))
    pixels = image.to_model_input(256)
    probabilities = color_predictor.backend.run(pixels)
    regions = predict_regions(image, pixels, probabilities, lambda _: np.ones_like(probabilities))
    inside = np.asarray(render_matte(image, tiling.split_into_tiles(regions)).crop(regions[0].box))
    assert inside.mean() > 200
    assert max(inside[[0, -1]].max(), inside[:, [0, -1]].max()) <= 1


@pytest.mark.parametrize(("name", "expected"), [("separate", 3), ("large", 1), ("many", 2)])
def test_inference_count_is_one_for_mask_and_bounded_for_cutout(
    color_predictor, monkeypatch, name, expected
):
    calls = []
    run = color_predictor.backend.run
    monkeypatch.setattr(color_predictor.backend, "run", lambda x: calls.append(x) or run(x))
    result = color_predictor.predict(draw_synthetic_image(name))
    assert result.mask.any()
    assert result.subjects
    assert result.crop(1).width
    assert len(calls) == 1
    assert result.matte().size == result.cutout().size == result.blur().size
    assert len(calls) == expected


def test_cutout_has_no_fringe_of_old_background():
    _, shape = make_ellipse_sample(3, (900, 700))
    shape = shape.filter(ImageFilter.GaussianBlur(3))
    colors = [Image.new("RGB", shape.size, color) for color in ("black", "white")]
    image = Image.composite(*colors, shape)
    result = make_result(image, np.float32(shape.resize((256, 256))) / 255)
    naive = Image.composite(image, colors[0], result.matte())
    assert np.sum(result.cutout("black")) < 0.5 * np.sum(naive)


def test_blur_has_no_halo_and_keeps_subject(color_predictor):
    _, shape = make_ellipse_sample(3, (900, 700))
    pixels = np.random.default_rng(0).integers(0, 40, (700, 900, 3), np.uint8)
    pixels[..., 2] += 150
    is_subject = np.asarray(shape) > 127
    pixels[is_subject, 0] += 200
    pixels[is_subject, 2] -= 150
    blurred = np.asarray(color_predictor.predict(pixels).blur())
    outside = blurred[~ndimage.binary_dilation(is_subject, iterations=3)]
    assert outside[:, 0].max() < 30
    assert outside[:, 1].std() < 2
    is_inside = ndimage.binary_erosion(is_subject, iterations=3)
    assert np.array_equal(blurred[is_inside], pixels[is_inside])


def test_subjects_are_separate_sorted_and_exclude_specks(color_predictor):
    result = color_predictor.predict(draw_synthetic_image("separate"))
    assert result.mask[303, 403] > 127
    expected_boxes = np.clip(ELLIPSES_BY_NAME["separate"], 0, None)[[0, 2, 1]]
    assert np.abs([subject.box for subject in result.subjects] - expected_boxes).max() <= 2
    for subject in result.subjects:
        assert subject.area == np.count_nonzero(subject.mask > 127)
        assert 0.9 < subject.confidence <= 1
    assert sum((subject.mask > 127).astype(int) for subject in result.subjects).max() == 1


@pytest.mark.parametrize("case", VECTORS["synthetic"], ids=lambda case: case["image"])
def test_synthetic_vectors_are_current(color_predictor, case):
    result = color_predictor.predict(VECTOR_DIRECTORY / case["image"])
    assert json.loads(json.dumps(compute_geometry(result))).items() <= case.items()
    for name in ("cutout", "blur"):
        expected = np.asarray(Image.open(VECTOR_DIRECTORY / case[name]), int)
        assert np.abs(expected - getattr(result, name)()).mean() < 0.05


@pytest.mark.parametrize("case", VECTORS["photos"], ids=lambda case: case["onnx_matte"])
def test_photo_vectors_are_current(predictor, case):
    actual = np.asarray(predictor.predict(REPOSITORY_ROOT / case["image"]).matte()) > 127
    expected = np.asarray(Image.open(VECTOR_DIRECTORY / case["onnx_matte"])) > 127
    assert (actual & expected).sum() > 0.995 * (actual | expected).sum()
