"""Temporal smoothing, and `Stream`."""

import json

import numpy as np
import pytest
from PIL import Image

from helpers import ASTRONAUT, ROOT, make_ellipse_sample
from lfsal import PhotoError
from lfsal.postprocessing.temporal_smoothing import TemporalSmoother
from lfsal.stream import Stream


def create_noisy_frames(count):
    image = np.asarray(Image.open(ASTRONAUT).resize((200, 160)))
    noise = np.random.default_rng(0).normal(0, 10, (count, *image.shape))
    return (image + noise).clip(0, 255).astype(np.uint8)


def test_smoother_matches_shared_test_vectors():
    vectors = json.loads((ROOT / "tests/vectors/temporal_smoothing.json").read_text())
    shape = (vectors["size"], vectors["size"])
    smoother = TemporalSmoother()
    for frame in vectors["frames"]:
        if frame["reset"]:
            smoother.reset()
        probabilities = np.float32(frame["probabilities"]).reshape(shape)
        model_input = np.uint8(frame["rgb"]).reshape(*shape, 3)
        actual = smoother.smooth_probabilities(probabilities, model_input, frame["frame_size"])
        assert actual.dtype == np.float32
        assert actual.ravel() == pytest.approx(frame["expected"], abs=vectors["tolerance"])
        assert np.array_equal(actual, probabilities) == frame["restarts"], frame["name"]


def test_stream_reduces_flicker_caused_by_sensor_noise(predictor):
    frames = create_noisy_frames(8)
    stream = Stream(predictor)
    plain = np.float32([predictor.predict(frame).mask for frame in frames])
    smoothed = np.float32([stream.predict(frame).mask for frame in frames])
    assert np.abs(np.diff(smoothed, axis=0)).mean() < 0.6 * np.abs(np.diff(plain, axis=0)).mean()


def test_repeated_frame_gives_the_single_image_prediction(predictor):
    (frame,) = create_noisy_frames(1)
    expected = predictor.predict(frame).probabilities
    stream = Stream(predictor)
    for _ in range(3):
        result = stream.predict(frame)
        assert np.array_equal(result.probabilities, expected)
        result.probabilities[:] = 0  # The stream's state must not alias a result.


@pytest.mark.parametrize("event", ["none", "reset", "scene cut", "size change"])
def test_smoothing_restarts_only_after_an_event(predictor, event):
    first, second = create_noisy_frames(2)
    stream = Stream(predictor)
    stream.predict(first)
    if event == "reset":
        stream.reset()
    elif event == "scene cut":
        second, _ = make_ellipse_sample(0, (200, 160))
    elif event == "size change":
        second = second[1:]
    actual = stream.predict(second).probabilities
    assert np.array_equal(actual, predictor.predict(second).probabilities) == (event != "none")


def test_invalid_frame_leaves_the_state_unchanged(predictor):
    first, second = create_noisy_frames(2)
    stream = Stream(predictor)
    reference_stream = Stream(predictor)
    stream.predict(first)
    reference_stream.predict(first)
    with pytest.raises(PhotoError, match="shape"):
        stream.predict(first[..., 0])
    assert np.array_equal(stream.predict(second).mask, reference_stream.predict(second).mask)
