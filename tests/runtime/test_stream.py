"""`Stream`: following and temporal smoothing."""

import numpy as np
import pytest
from PIL import Image
from record_matte_vectors import FakeModel, create_fake_predictor, create_scene, draw_scene

from helpers import ASTRONAUT, make_ellipse_sample
from lfsal import PhotoError
from lfsal.stream import DETECTION_COUNT, DETECTION_INTERVAL

SUBJECT_BOX, OTHER_BOX = (40, 100, 140, 260), (450, 280, 540, 360)


def create_noisy_frames(count):
    image = np.asarray(Image.open(ASTRONAUT).resize((200, 160)))
    noise = np.random.default_rng(0).normal(0, 10, (count, *image.shape))
    return (image + noise).clip(0, 255).astype(np.uint8)


def predict_boxes(stream, *boxes):
    """Return the boxes of the subjects in a frame that shows `boxes`, rounded to tens."""
    subjects = stream.predict(draw_scene(create_scene(boxes))).subjects
    return [tuple(round(value, -1) for value in subject.box) for subject in subjects]


def test_stream_reduces_flicker_caused_by_sensor_noise(predictor):
    frames = create_noisy_frames(8)
    stream = predictor.stream()
    plain = np.float32([predictor.predict(frame).mask for frame in frames])
    smoothed = np.float32([stream.predict(frame).mask for frame in frames])
    assert np.abs(np.diff(smoothed, axis=0)).mean() < 0.6 * np.abs(np.diff(plain, axis=0)).mean()


def test_moving_subject_is_followed_with_one_inference_per_frame():
    model = FakeModel()
    stream = create_fake_predictor(model).stream()
    for offset in range(0, 320, 20):
        box = (40 + offset, 100, 140 + offset, 260)
        assert predict_boxes(stream, box) == [box]
    assert model.inference_count == 16 + 1 + 15 // DETECTION_INTERVAL


def test_new_object_joins_only_after_it_has_persisted():
    stream = create_fake_predictor().stream()
    predict_boxes(stream, SUBJECT_BOX)
    for _ in range(DETECTION_COUNT * DETECTION_INTERVAL - 1):
        assert predict_boxes(stream, SUBJECT_BOX, OTHER_BOX) == [SUBJECT_BOX]
    for _ in range(2):
        assert predict_boxes(stream, SUBJECT_BOX, OTHER_BOX) == [SUBJECT_BOX, OTHER_BOX]


def test_lost_subject_is_replaced_at_once():
    stream = create_fake_predictor().stream()
    predict_boxes(stream, SUBJECT_BOX)
    assert predict_boxes(stream, OTHER_BOX) == [OTHER_BOX]


@pytest.mark.parametrize(
    "selection", [{"largest": True}, {"point": (90, 180)}, {"box": (30, 90, 150, 270)}]
)
def test_selection_is_kept_while_subject_is_hidden(selection):
    stream = create_fake_predictor().stream(**selection)
    for _ in range(DETECTION_COUNT * DETECTION_INTERVAL + 1):
        assert predict_boxes(stream, SUBJECT_BOX, OTHER_BOX) == [SUBJECT_BOX]
    assert predict_boxes(stream, OTHER_BOX) == []
    assert predict_boxes(stream, SUBJECT_BOX, OTHER_BOX) == [SUBJECT_BOX]


def test_selection_is_found_again_beside_its_last_position():
    stream = create_fake_predictor().stream(largest=True)
    predict_boxes(stream, SUBJECT_BOX, OTHER_BOX)
    assert predict_boxes(stream, OTHER_BOX) == []
    assert predict_boxes(stream, (200, 100, 300, 260), OTHER_BOX) == [(200, 100, 300, 260)]


def test_lost_selection_is_not_replaced_by_its_neighbor():
    neighbor_box = (160, 100, 220, 200)
    stream = create_fake_predictor().stream(largest=True)
    predict_boxes(stream, SUBJECT_BOX, neighbor_box)
    for _ in range(2):
        assert predict_boxes(stream, neighbor_box) == []


def test_invalid_selection_is_rejected(predictor):
    with pytest.raises(ValueError, match="at most one"):
        predictor.stream(point=(1, 1), largest=True)
    with pytest.raises(ValueError, match="outside the 512x512 image"):
        predictor.stream(point=(600, 1)).predict(ASTRONAUT)


@pytest.mark.parametrize("event", ["none", "reset", "scene cut", "size change"])
def test_stream_restarts_only_after_an_event(predictor, event):
    first, second = create_noisy_frames(2)
    stream = predictor.stream()
    stream.predict(first)
    if event == "reset":
        stream.reset()
    elif event == "scene cut":
        second, _ = make_ellipse_sample(0, (200, 160))
    elif event == "size change":
        second = second[1:]
    expected = predictor.stream().predict(second).probabilities
    assert np.array_equal(stream.predict(second).probabilities, expected) == (event != "none")


def test_invalid_frame_or_modified_result_leaves_the_state_unchanged(predictor):
    first, second = create_noisy_frames(2)
    stream, reference_stream = predictor.stream(), predictor.stream()
    stream.predict(first).probabilities[:] = 0
    reference_stream.predict(first)
    with pytest.raises(PhotoError, match="shape"):
        stream.predict(first[..., 0])
    assert np.array_equal(stream.predict(second).mask, reference_stream.predict(second).mask)
