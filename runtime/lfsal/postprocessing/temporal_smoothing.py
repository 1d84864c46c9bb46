"""Scene cut detection, and a per-pixel filter that reduces flicker between consecutive frames."""

import numpy as np

from lfsal.array_types import UInt8Array
from lfsal.postprocessing.regions import Region, encode_probabilities

# The terms of the previous frame's weight. See `smooth_region`.
UNCERTAINTY_GAIN = 2
RISE_GAIN = 0.5
COLOR_DISTANCE_GAIN = 0.005
MAX_WEIGHT = 0.9

# A scene cut is a mean color distance above `gain * std(green channel) + offset`. The threshold is
# relative to the frame's contrast so that cuts between dark scenes are detected too.
SCENE_CUT_CONTRAST_GAIN = 1.8
SCENE_CUT_OFFSET = 12


def compare_frames(current: UInt8Array, previous: UInt8Array) -> tuple[UInt8Array, bool]:
    """Compute how much each pixel changed.

    Args:
        current: A frame, resized to S x S x 3.
        previous: The frame before it, in the same form.

    Returns:
        The S x S sums of absolute channel differences, limited to 255, and whether the frames are
        from different scenes.
    """
    differences = np.maximum(current, previous) - np.minimum(current, previous)
    red, green, blue = differences.astype(np.uint16).transpose(2, 0, 1)
    distances = red + green + blue  # Faster than `sum` over an axis of length 3.
    contrast = current[..., 1].astype(np.float32).std()
    is_cut = distances.mean() > SCENE_CUT_CONTRAST_GAIN * contrast + SCENE_CUT_OFFSET
    return np.minimum(distances, 255).astype(np.uint8), bool(is_cut)


def smooth_region(current: Region, previous: Region, color_distances: Region) -> Region:
    """Blend a prediction with the previous frame's, with an adaptive weight for each pixel.

    Flicker occurs where the model is uncertain, so the previous frame has most weight there. A
    color change indicates motion, where averaging would leave a trail. Probabilities fall faster
    than they rise for the same reason.

    Args:
        current: The prediction for this frame.
        previous: The smoothed prediction for the previous frame.
        color_distances: The distances from `compare_frames`, in place of logits.

    Returns:
        A prediction for the box of `current`.
    """
    probabilities = current.compute_probabilities()
    rise = probabilities - previous.resample(current.box).compute_probabilities()
    weights = (
        UNCERTAINTY_GAIN * np.sqrt(probabilities * (1 - probabilities))
        + RISE_GAIN * rise
        - np.float32(COLOR_DISTANCE_GAIN) * color_distances.resample(current.box).logits
    )
    smoothed = probabilities - weights.clip(0, MAX_WEIGHT) * rise
    return Region(current.box, encode_probabilities(smoothed))
