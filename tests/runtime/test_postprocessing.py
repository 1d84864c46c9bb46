"""Mask upsampling, the second pass and the matte, on synthetic images."""

import json

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps
from record_matte_vectors import (
    REPOSITORY_ROOT,
    VECTORS_PATH,
    FakeModel,
    create_fake_predictor,
    create_scene,
    draw_scene,
    record_fake_model_vectors,
)
from scipy import ndimage

import lfsal
from helpers import make_ellipse_sample
from lfsal.image.decoding import DecodedImage
from lfsal.postprocessing.components import MIN_RELATIVE_AREA, find_components
from lfsal.postprocessing.mask_upsampling import resize_probabilities, upsample_mask
from lfsal.postprocessing.matte import Layer, render_matte, replace_background
from lfsal.postprocessing.spans import find_uncovered_boxes

VECTORS = json.loads(VECTORS_PATH.read_text())
SEPARATE_BOXES = [(60, 90, 190, 330), (480, 0, 580, 70), (200, 110, 240, 160)]
SPECK_BOX = (400, 300, 408, 308)


def predict_scene(*arguments, model=None):
    return create_fake_predictor(model).predict(draw_scene(create_scene(*arguments)))


def create_model_predictor(predictor, model):
    """Return a predictor with the saliency model `model` and the real refiner."""
    return lfsal.Predictor(predictor.path, 1, model)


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


@pytest.mark.parametrize("box", [(0, 0, 1, 1), (13, 7, 713, 507), (5, 0, 45, 600)])
def test_rendering_by_spans_equals_resizing_whole_layer(box):
    rng = np.random.default_rng(0)
    alpha = make_ellipse_sample(3, (128, 128))[1].filter(ImageFilter.BoxBlur(2))
    foreground = Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8))
    layer = Layer(box, alpha, foreground, alpha.point(lambda value: 255 - value))
    image = DecodedImage(rng.integers(0, 256, (600, 800, 3), np.uint8))
    size = (box[2] - box[0], box[3] - box[1])
    opacity, color, weight = (part.resize(size, Image.Resampling.BILINEAR) for part in layer[1:])
    expected_matte, expected = Image.new("L", image.size), Image.new("RGB", image.size, "green")
    actual = image.copy_rgb()
    expected_matte.paste(opacity, box)
    expected.paste(Image.composite(color, image.crop(box), weight), box, opacity)

    replace_background(actual, None, [layer], lambda _: "green", use_thread=True)

    assert np.abs(np.asarray(render_matte(image, [layer]), int) - expected_matte).max() <= 1
    assert np.abs(np.asarray(actual, int) - expected).max() <= 2


def test_uncovered_boxes_complete_a_partition_of_the_image():
    boxes = [(0, 0, 30, 70), (30, 10, 45, 200), (60, 65, 100, 66)]
    counts = np.zeros((200, 100), int)
    for left, top, right, bottom in [*boxes, *find_uncovered_boxes(boxes, (100, 200))]:
        counts[top:bottom, left:right] += 1
    assert (counts == 1).all()


@pytest.mark.parametrize("seed", range(8))
def test_components_match_scipy(seed):
    rng = np.random.default_rng(seed)
    is_foreground = rng.random((40, 50)) < rng.uniform(0.1, 0.6)
    labels, _ = ndimage.label(is_foreground, np.ones((3, 3)))
    areas = np.bincount(labels.ravel())[1:]
    expected = {
        ((columns.start, rows.start, columns.stop, rows.stop), (labels == index + 1).tobytes())
        for index, (rows, columns) in enumerate(ndimage.find_objects(labels))
        if areas[index] >= MIN_RELATIVE_AREA * areas.max()
    }
    assert {(box, mask.tobytes()) for box, mask in find_components(is_foreground)} == expected


def test_subject_that_continues_past_its_box_is_complete():
    result = predict_scene([(200, 150, 280, 230)], [(280, 130, 390, 250), (200, 230, 280, 250)])
    assert result.box == pytest.approx((200, 150, 280, 230), abs=2)
    assert result.matte().getbbox() == pytest.approx((200, 130, 390, 250), abs=2)


def test_second_pass_that_finds_nothing_is_discarded(predictor):
    model = FakeModel()
    result = create_model_predictor(predictor, model).predict(
        draw_scene(create_scene(SEPARATE_BOXES))
    )
    model.run = lambda pixels: np.zeros(pixels.shape[:2], np.float32)
    assert (np.asarray(result.matte())[150:270, 100:150] == 255).all()


@pytest.mark.parametrize(
    ("boxes", "expected_count"),
    [
        (SEPARATE_BOXES, 3),
        ([(10, 5, 590, 390)], 1),
        ([(30 + 110 * index, 60, 70 + 110 * index, 210) for index in range(5)], 2),
    ],
)
def test_inference_count_is_one_for_mask_and_bounded_for_cutout(boxes, expected_count):
    model = FakeModel()
    result = predict_scene(boxes, model=model)
    assert result.mask.any()
    assert result.subjects
    assert result.crop(1).width
    assert model.inference_count == 1
    assert result.matte().size == result.cutout().size == result.blur().size
    assert model.inference_count == expected_count


@pytest.mark.parametrize("refine", [True, False])
def test_speck_does_not_move_frame_of_cutout(refine):
    subject_box = (100, 60, 380, 330)
    expected = predict_scene([subject_box]).cutout(refine=refine, aspect=1, margin=0)
    actual = predict_scene([subject_box, (392, 340, 400, 348)]).cutout(
        refine=refine, aspect=1, margin=0
    )
    assert actual.size == expected.size
    assert actual.getbbox() == expected.getbbox()


def test_cutout_has_no_fringe_of_old_background(predictor):
    shape = make_ellipse_sample(3, (900, 700))[1].filter(ImageFilter.GaussianBlur(3))
    image = ImageOps.invert(shape).convert("RGB")
    model = FakeModel()
    model.run = lambda pixels: 1 - pixels[..., 0] / np.float32(255)
    result = create_model_predictor(predictor, model).predict(image)
    naive = Image.composite(image, Image.new("RGB", shape.size), result.matte())
    assert np.sum(result.cutout("black")) < 0.5 * np.sum(naive)


def test_blur_has_no_halo_and_keeps_subject():
    is_subject = np.asarray(make_ellipse_sample(3, (900, 700))[1]) > 127
    pixels = np.random.default_rng(0).integers(0, 40, (700, 900, 3), np.uint8)
    pixels[is_subject, 0] += 200
    blurred = np.asarray(create_fake_predictor().predict(pixels).blur())
    outside = blurred[~ndimage.binary_dilation(is_subject, iterations=3)]
    assert outside[:, 0].max() < 30
    assert outside[:, 1].std() < 2
    is_inside = ndimage.binary_erosion(is_subject, iterations=3)
    assert np.array_equal(blurred[is_inside], pixels[is_inside])


def test_subjects_are_separate_sorted_and_exclude_specks():
    result = predict_scene([*SEPARATE_BOXES, SPECK_BOX])
    assert result.mask[304, 404] > 127
    boxes = [subject.box for subject in result.subjects]
    assert np.abs(np.subtract(boxes, SEPARATE_BOXES)).max() <= 2
    for subject in result.subjects:
        assert subject.area == np.count_nonzero(subject.mask > 127)
        assert 0.9 < subject.confidence <= 1
    assert sum((subject.mask > 127).astype(int) for subject in result.subjects).max() == 1


def test_fake_model_vectors_are_current():
    assert json.loads(json.dumps(record_fake_model_vectors())).items() <= VECTORS.items()


@pytest.mark.parametrize("case", VECTORS["mattes"], ids=lambda case: case["matte"])
def test_matte_vectors_are_current(predictor, case):
    actual = np.asarray(predictor.predict(REPOSITORY_ROOT / case["image"]).matte(), int)
    assert np.abs(actual - Image.open(REPOSITORY_ROOT / case["matte"])).mean() < 0.25
