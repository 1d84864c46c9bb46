"""A recursive per-pixel filter that reduces flicker in the model output of consecutive frames.

The Android library and the web demo implement the same filter. All three are tested against
`tests/vectors/temporal_smoothing.json`. The constants were chosen on DAVIS 2016's training videos.
"""

from typing import NamedTuple

import numpy as np

from lfsal.array_types import FloatArray, Probabilities, UInt8Array

# The terms of the weight of the previous output. See `TemporalSmoother`.
_UNCERTAINTY_GAIN = 2
_RISE_GAIN = 0.5
_COLOR_DISTANCE_GAIN = 0.005
_MAX_WEIGHT = 0.9

# A scene cut is a mean color distance above `gain * std(green channel) + offset`. The threshold is
# relative to the frame's contrast so that cuts between dark scenes are detected too.
_SCENE_CUT_CONTRAST_GAIN = 1.8
_SCENE_CUT_OFFSET = 12


class _State(NamedTuple):
    model_input: UInt8Array
    probabilities: Probabilities
    frame_size: tuple[int, int]


class TemporalSmoother:
    """An exponential moving average of probabilities, with an adaptive weight for each pixel.

    With the model output `p`, the previous smoothed output `q`, and the L1 distance `d` between
    the pixel's 8-bit RGB values in this model input and the previous one, the output is
    `p + w * (q - p)`, where

        w = clip(2 * sqrt(p * (1 - p)) + 0.5 * (p - q) - 0.005 * d, 0, 0.9)

    Flicker occurs where the model is uncertain, so the previous output has most weight there. A
    color change indicates motion, where averaging would leave a trail. Probabilities fall faster
    than they rise for the same reason.

    An instance holds the state of one video, and is not thread-safe.
    """

    def __init__(self) -> None:
        """Create a smoother with no previous frame."""
        self._state: _State | None = None

    def reset(self) -> None:
        """Discard the previous frame, so that the next output is not smoothed."""
        self._state = None

    def smooth_probabilities(
        self, probabilities: Probabilities, model_input: UInt8Array, frame_size: tuple[int, int]
    ) -> Probabilities:
        """Smooth the model output for the next frame.

        Args:
            probabilities: The model's S x S output for this frame.
            model_input: The S x S x 3 RGB array that was passed to the model.
            frame_size: The frame's width and height before it was resized to S x S.

        Returns:
            S x S probabilities. They are `probabilities` itself for the first frame, at a scene
            cut, and when `frame_size` changes.
        """
        previous = self._state
        if previous is not None and previous.frame_size == frame_size:
            color_distances = _compute_color_distances(model_input, previous.model_input)
            if not _is_scene_cut(color_distances, model_input):
                probabilities = _blend_probabilities(
                    probabilities, previous.probabilities, color_distances
                )
        # Copied, because the caller may reuse its buffers or modify the result.
        self._state = _State(model_input.copy(), probabilities.copy(), frame_size)
        return probabilities


def _compute_color_distances(first: UInt8Array, second: UInt8Array) -> FloatArray:
    """Return each pixel's sum of absolute channel differences, in [0, 765]."""
    differences = np.maximum(first, second) - np.minimum(first, second)
    red, green, blue = differences.astype(np.float32).transpose(2, 0, 1)
    distances: FloatArray = red + green + blue  # Faster than `sum` over an axis of length 3.
    return distances


def _is_scene_cut(color_distances: FloatArray, model_input: UInt8Array) -> bool:
    contrast = model_input[..., 1].astype(np.float32).std()
    return bool(color_distances.mean() > _SCENE_CUT_CONTRAST_GAIN * contrast + _SCENE_CUT_OFFSET)


def _blend_probabilities(
    current: FloatArray, previous: FloatArray, color_distances: FloatArray
) -> Probabilities:
    # A dequantized model output can exceed [0, 1] by a rounding error.
    uncertainty = np.sqrt(np.abs(current * (1 - current)))
    rise = current - previous
    weights = (
        _UNCERTAINTY_GAIN * uncertainty + _RISE_GAIN * rise - _COLOR_DISTANCE_GAIN * color_distances
    )
    smoothed: Probabilities = current - weights.clip(0, _MAX_WEIGHT) * rise
    return smoothed
