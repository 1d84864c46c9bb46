"""Selection of the ops to quantize and of each activation's quantization range."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import nn

from lfsal.array_types import UInt8Array
from lfsal_training.quantization import HARDSWISH_INPUT_MIN

_VALUES_PER_SAMPLE = 4096
_HISTOGRAM_BIN_COUNT = 512
_QUANTIZATION_STEP_COUNT = 255
_CANDIDATE_FRACTIONS = np.geomspace(1, 0.1, 40)
"""Candidate bounds of a range, as fractions of the observed minimum and maximum."""


class ActivationRange(NamedTuple):
    """The interval that is mapped to the 8-bit grid. Values outside it are clipped."""

    minimum: float
    maximum: float

    @property
    def step_size(self) -> float:
        """The distance between two values of the grid."""
        return (self.maximum - self.minimum) / _QUANTIZATION_STEP_COUNT


def select_error_exponent(model: nn.Module) -> float:
    """Return the exponent p of the Lp error that calibration minimizes for `model`.

    It is 1.5 if `model` has grouped convolutions, otherwise 2. A larger p clips fewer outliers
    and gives a larger quantization step. A dense convolution averages the resulting rounding
    errors over many weights; a depthwise one has too few weights to do so.
    """
    has_grouped_convolution = any(
        isinstance(module, nn.Conv2d) and module.groups > 1 for module in model.modules()
    )
    return 1.5 if has_grouped_convolution else 2


def compute_activation_ranges(
    compute_activations: Callable[[UInt8Array], Mapping[str, NDArray[Any]]],
    calibration_samples: Sequence[UInt8Array],
    hardswish_input_names: Collection[str],
    error_exponent: float,
) -> dict[str, ActivationRange]:
    """Return the range of each float32 tensor that minimizes rounding plus clipping error.

    `compute_activations` runs the float graph on one sample, and returns its tensors by name.
    A tensor in `hardswish_input_names` must have no other consumer: hard-swish is 0 below
    `HARDSWISH_INPUT_MIN`, so clipping there causes no error. Every range includes 0.
    """
    rng = np.random.default_rng(0)
    sampled_values = defaultdict(list)
    for pixels in calibration_samples:
        for name, activation in compute_activations(pixels).items():
            if activation.dtype == np.float32:
                indices = rng.integers(activation.size, size=_VALUES_PER_SAMPLE)
                sampled_values[name].append(activation.ravel()[indices])

    ranges = {}
    for name, chunks in sampled_values.items():
        values = np.concatenate(chunks)
        if name in hardswish_input_names:
            values = values.clip(min=HARDSWISH_INPUT_MIN)
        ranges[name] = _find_optimal_range(values, error_exponent)
    return ranges


def _find_optimal_range(values: NDArray[np.float32], exponent: float) -> ActivationRange:
    """Return the candidate bounds with the smallest Lp error on a histogram of `values`."""
    minimum = min(float(values.min()), 0.0)
    maximum = max(float(values.max()), 0.0)
    # Zero is exactly representable in every range, so it adds no error.
    counts, bin_edges = np.histogram(values[values != 0], _HISTOGRAM_BIN_COUNT, (minimum, maximum))
    bin_centers = (bin_edges[1:] + bin_edges[:-1]) / 2

    lower_bounds = minimum * _CANDIDATE_FRACTIONS
    upper_bounds = maximum * _CANDIDATE_FRACTIONS
    lower_clipping_errors = np.maximum(lower_bounds[:, None] - bin_centers, 0) ** exponent @ counts
    upper_clipping_errors = np.maximum(bin_centers - upper_bounds[:, None], 0) ** exponent @ counts

    # Rows index the lower bound, and columns the upper bound.
    step_sizes = (upper_bounds - lower_bounds[:, None]) / _QUANTIZATION_STEP_COUNT
    # The expected value of |error|^p when the error is uniform within half a step of 0.
    rounding_errors = counts.sum() * (step_sizes / 2) ** exponent / (exponent + 1)
    total_errors = lower_clipping_errors[:, None] + upper_clipping_errors + rounding_errors
    lower_index, upper_index = np.unravel_index(total_errors.argmin(), total_errors.shape)
    return ActivationRange(float(lower_bounds[lower_index]), float(upper_bounds[upper_index]))


def select_quantized_op_range(weight_counts: Sequence[int], min_weight_count: int) -> range:
    """Return the indices of the ops to quantize, given each op's number of convolution weights.

    The range starts at the first convolution with `min_weight_count` weights, because rounding
    errors do not average out in smaller ones. It ends before the last convolution, so the logits
    are computed in float.
    """
    convolution_indices = [index for index, count in enumerate(weight_counts) if count > 0]
    start_index = next(
        (index for index in convolution_indices if weight_counts[index] >= min_weight_count), 0
    )
    return range(start_index, convolution_indices[-1])
