"""`Result.select`."""

import numpy as np
import pytest
from record_matte_vectors import create_fake_predictor, create_scene, draw_scene

from helpers import ASTRONAUT

LARGE_BOX, SMALL_BOX, IGNORED_BOX = (60, 90, 190, 330), (480, 0, 580, 70), (320, 250, 390, 320)


@pytest.fixture(scope="module")
def result():
    scene = create_scene([LARGE_BOX, SMALL_BOX], [IGNORED_BOX])
    return create_fake_predictor().predict(draw_scene(scene))


@pytest.mark.parametrize(
    ("arguments", "expected_box", "expected_count"),
    [
        ({"largest": True}, LARGE_BOX, 1),
        ({"point": (500, 30)}, SMALL_BOX, 1),
        ({"point": np.array([350.5, 280.5])}, IGNORED_BOX, 1),
        ({"point": [(100, 200), (350, 280), (280, 60)]}, (60, 90, 390, 330), 2),
        ({"box": (300, 230, 410, 340)}, IGNORED_BOX, 1),
    ],
)
def test_every_output_has_only_the_selection(result, arguments, expected_box, expected_count):
    selected = result.select(**arguments)
    assert len(selected.subjects) == expected_count
    for box in (selected.box, selected.matte().getbbox(), selected.cutout().getbbox()):
        assert box == pytest.approx(expected_box, abs=3)
    assert selected.mask_image().getbbox() == pytest.approx(expected_box, abs=6)
    assert selected.probabilities.shape == result.probabilities.shape
    assert len(result.subjects) == 2


def test_subject_is_selected_only_from_its_own_result(result):
    assert result.select(subject=result.subjects[1]).box == pytest.approx(SMALL_BOX, abs=2)
    with pytest.raises(ValueError, match="this result's subjects"):
        result.select(largest=True).select(subject=result.subjects[1])


def test_nothing_outside_box_is_kept(predictor):
    left, top, right, bottom = box = (150, 20, 310, 200)
    selected = predictor.predict(ASTRONAUT).select(box=box)
    for alpha in (selected.mask, np.asarray(selected.matte())):
        assert alpha[120, 225] > 240
        assert np.count_nonzero(alpha) == np.count_nonzero(alpha[top:bottom, left:right])


@pytest.mark.parametrize("arguments", [{"point": (280, 60)}, {"box": (250, 20, 350, 120)}])
def test_finding_nothing_gives_empty_result(result, arguments):
    selected = result.select(**arguments)
    assert not selected.has_foreground
    assert selected.cutout().getbbox() is None
    assert selected.select(largest=True).subjects == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one"),
        ({"point": (1, 1), "largest": True}, "exactly one"),
        ({"point": (600, 10)}, r"point \(600, 10\) is outside the 600x400 image"),
        ({"point": (float("nan"), 10)}, "outside"),
        ({"point": (1, 2, 3)}, "point must be"),
        ({"point": []}, "point must be"),
        ({"box": (-1, 0, 10, 10)}, "outside the 600x400 image"),
        ({"box": (10, 10, 10, 20)}, "is empty"),
    ],
)
def test_invalid_selection_is_rejected(result, arguments, message):
    with pytest.raises(ValueError, match=message):
        result.select(**arguments)
