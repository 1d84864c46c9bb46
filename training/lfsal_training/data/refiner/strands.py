"""Drawn hair, whose alpha is exact."""

import cv2
import numpy as np
import torch
from torch import Tensor

from lfsal.array_types import UInt8Array
from lfsal_training.data.augmentation.batch_operations import (
    blur,
    ramp,
    sample_smooth_noise,
    sample_uniform,
)
from lfsal_training.data.refiner.crops import CROP_SIZE

_CANVAS_SIZE = 2 * CROP_SIZE
_FRACTION_BITS = 4
_LAYER_DENSITIES = (1.5, 3, 7)
_LAYER_DEPTHS = (0.01, 0.15, 0.35)
"""The blurred alpha at which each layer starts. The sparse one extends farthest."""


def draw_strands(seed: int) -> UInt8Array:
    """Return a `CROP_SIZE` image whose channels are sparse, medium and dense hair of one style."""
    rng = np.random.default_rng(seed)
    direction, spread = rng.uniform(0, 2 * np.pi), rng.choice([0.15, 0.5, 3])
    curl, segment_count = rng.choice([0.02, 0.06, 0.18]), rng.choice([10, 25, 40, 70])
    lock_width = rng.choice([3, 6, 15])
    layers = []
    for density in _LAYER_DENSITIES:
        canvas = np.zeros((_CANVAS_SIZE, _CANVAS_SIZE), np.uint8)
        for _ in range(int(density * rng.uniform(300, 900) / segment_count)):
            # The strands of one lock have about the same origin, angle and curvature.
            strand_count = rng.integers(1, int(3 + 2 * density))
            turns = rng.normal(0, curl) + rng.normal(0, curl / 4, segment_count).cumsum()
            angles = (turns + rng.normal(0, 0.015, (strand_count, segment_count))).cumsum(1)
            angles += rng.normal(rng.normal(direction, spread), 0.08, (strand_count, 1))
            root = rng.uniform(-80, _CANVAS_SIZE + 80, 2)
            origins = rng.normal(root, lock_width, (strand_count, 1, 2))
            paths = origins + 5 * np.dstack([np.cos(angles), np.sin(angles)]).cumsum(1)
            for path in (paths * 2**_FRACTION_BITS).astype(np.int32):
                opacity, thickness = int(rng.integers(140, 256)), int(rng.geometric(0.75))
                cv2.polylines(
                    canvas, [path], False, opacity, thickness, cv2.LINE_AA, _FRACTION_BITS
                )
        layers.append(cv2.resize(canvas, (CROP_SIZE, CROP_SIZE), interpolation=cv2.INTER_AREA))
    return np.dstack(layers)


def add_hair(
    foreground: Tensor, alpha: Tensor, mean_color: Tensor, strands: Tensor
) -> tuple[Tensor, Tensor]:
    """Replace a random part of each boundary by strands that thin out with distance.

    Args:
        foreground: The subjects' colors, B x 3 x S x S.
        alpha: Their opacity, B x 1 x S x S.
        mean_color: The local mean of `foreground`.
        strands: Views of `draw_strands`, in [0, 1].

    Returns:
        The new `foreground` and `alpha`.
    """
    depth = blur(alpha, 8).lerp(blur(alpha, 16), sample_uniform(alpha, -0.3, 1.4).clamp(0, 1))
    core_depth = sample_uniform(alpha, 0.35, 0.85)
    transparency = 1 - alpha * ramp(depth + 0.25 * strands[:, 2:], core_depth, core_depth + 0.15)
    for layer, layer_depth in zip(strands.split(1, 1), _LAYER_DEPTHS, strict=True):
        start = layer_depth * sample_uniform(alpha, 0.5, 1.5)
        transparency = transparency * (1 - layer * ramp(depth, start, 1.3 * start + 0.03))

    texture = strands.mean(1, keepdim=True) - 0.15 + 0.1 * sample_smooth_noise(alpha, 48)
    shading = (1 + sample_uniform(alpha, 0.1, 0.8) * texture) * sample_uniform(alpha, 0.85, 1.1)
    hair_color = torch.clamp((mean_color + 8) * shading - 8, 0, 255)
    region = ramp(sample_smooth_noise(alpha, 3) + sample_uniform(alpha, 0.4, 2.2), 0, 0.5)
    return (
        foreground.lerp(hair_color, region * ramp(depth, 1, 0.85)),
        alpha.lerp(1 - transparency, region),
    )
