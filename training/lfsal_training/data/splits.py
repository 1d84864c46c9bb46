"""The train/validation split, and per-sample sampling weights."""

import hashlib
from collections.abc import Sequence

import numpy as np

from lfsal_training.data.discovery import SamplePaths
from lfsal_training.data.loading import read_sample_mask

MIN_FOREGROUND_FRACTION = 0.04
"""Smaller foreground fractions are clamped to this, so that a few samples cannot fill an epoch."""


def compute_sampling_weights(samples: Sequence[SamplePaths], exponent: float) -> list[float]:
    """Compute sampling weights that oversample small foregrounds.

    Args:
        samples: The samples whose masks are read.
        exponent: 0 gives uniform weights; 1 gives weights inversely proportional to the area.

    Returns:
        For each sample, its foreground fraction to the power of `-exponent`, or 1 if its mask is
        empty. The weights are not normalized.
    """
    weights = []
    for sample in samples:
        foreground_fraction = np.asarray(read_sample_mask(sample)).mean() / 255
        if foreground_fraction == 0:
            weights.append(1.0)
        else:
            weights.append(max(foreground_fraction, MIN_FOREGROUND_FRACTION) ** -exponent)
    return weights


def split_train_validation(
    samples: Sequence[SamplePaths], max_validation_count: int
) -> tuple[list[SamplePaths], list[SamplePaths]]:
    """Hold out a tenth of the samples, selected by the hash of their names.

    Args:
        samples: The samples to split. For unique names, their order does not affect the result.
        max_validation_count: Upper limit on the number of validation samples.

    Returns:
        The training and the validation samples, each sorted by hash. Both are non-empty if there
        are at least two samples and `max_validation_count` is positive.
    """
    ordered = sorted(samples, key=lambda sample: hashlib.sha256(sample.name.encode()).digest())
    target_count = max(1, len(samples) // 10)
    validation_count = min(target_count, max_validation_count, len(samples) - 1)
    return ordered[validation_count:], ordered[:validation_count]
