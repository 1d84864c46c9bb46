"""Each op of the MIL interpreter, against NumPy."""

import math

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

from lfsal import ModelError
from lfsal_export.formats.coreml_evaluator import OP_EVALUATORS, MilInterpreter

mb = pytest.importorskip("coremltools.converters.mil").Builder

X = np.random.default_rng(0).normal(0, 4, (1, 2, 4, 6)).astype(np.float32)
WEIGHT = np.random.default_rng(1).normal(size=(2, 1, 2, 2)).astype(np.float32)
CHANNEL_VALUES = np.float32([0.5, 2])
PER_CHANNEL = CHANNEL_VALUES[:, None, None]
PADDING = {"pad_type": "custom", "pad": [1, 0, 0, 1]}
"""Asymmetric, so that a wrong order of axes or sides changes the result."""


def pad_input(value):
    return np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 1)], constant_values=value)


def extract_windows(array):
    """Return the 2 x 2 windows of `array` at stride 2, on two trailing axes."""
    return sliding_window_view(array, (2, 2), axis=(2, 3))[:, :, ::2, ::2]


def upsample_width_bilinearly(array):
    """Double the width with half-pixel centers."""
    width = array.shape[-1]
    positions = (np.arange(2 * width) + 0.5) / 2 - 0.5
    return np.apply_along_axis(lambda row: np.interp(positions, range(width), row), -1, array)


def evaluate_function(build_output):
    """Evaluate, on `X`, the MIL function whose body `build_output` builds from its input."""
    program = mb.program(input_specs=[mb.TensorSpec(X.shape)])(build_output)
    return MilInterpreter(program.functions["main"]).evaluate(torch.from_numpy(X))[0].numpy()


# The keys are op types, with an optional variant after a hyphen.
OP_CASES = {
    "add": (lambda x: mb.add(x=x, y=PER_CHANNEL), X + PER_CHANNEL),
    "sub": (lambda x: mb.sub(x=1.0, y=x), 1 - X),
    "mul": (lambda x: mb.mul(x=x, y=x), X * X),
    "real_div": (lambda x: mb.real_div(x=x, y=PER_CHANNEL), X / PER_CHANNEL),
    "cast": (lambda x: mb.cast(x=x, dtype="fp16"), X.astype(np.float16).astype(np.float32)),
    "identity": (lambda x: mb.identity(x=x), X),
    "relu": (lambda x: mb.relu(x=x), X.clip(min=0)),
    "thresholded_relu": (lambda x: mb.thresholded_relu(x=x, alpha=-3.0), np.where(X < -3, 0, X)),
    "relu6": (lambda x: mb.relu6(x=mb.mul(x=x, y=2.0)), (2 * X).clip(0, 6)),
    "clip": (lambda x: mb.clip(x=x, alpha=-1.0, beta=2.0), X.clip(-1, 2)),
    "silu": (lambda x: mb.silu(x=x), X / (1 + np.exp(-X))),
    "gelu": (lambda x: mb.gelu(x=x), X * (1 + np.vectorize(math.erf)(X / math.sqrt(2))) / 2),
    "sigmoid": (lambda x: mb.sigmoid(x=x), 1 / (1 + np.exp(-X))),
    "sigmoid_hard": (lambda x: mb.sigmoid_hard(x=x, alpha=0.2, beta=0.5), (X / 5 + 0.5).clip(0, 1)),
    "softmax": (lambda x: mb.softmax(x=x, axis=1), np.exp(X) / np.exp(X).sum(axis=1)),
    "reduce_mean": (
        lambda x: mb.reduce_mean(x=x, axes=[2, 3], keep_dims=True),
        X.mean(axis=(2, 3), keepdims=True),
    ),
    "conv": (
        lambda x: mb.conv(
            x=x, weight=WEIGHT, bias=CHANNEL_VALUES, strides=[2, 2], groups=2, **PADDING
        ),
        np.einsum("nchwij,cij->nchw", extract_windows(pad_input(0)), WEIGHT[:, 0]) + PER_CHANNEL,
    ),
    "linear": (
        lambda x: mb.linear(
            x=mb.reshape(x=x, shape=[8, 6]), weight=X[0, :, 0], bias=CHANNEL_VALUES
        ),
        X.reshape(8, 6) @ X[0, :, 0].T + CHANNEL_VALUES,
    ),
    "matmul": (lambda x: mb.matmul(x=x, y=x, transpose_x=True), X.mT @ X),
    "matmul-transpose-y": (lambda x: mb.matmul(x=x, y=x, transpose_y=True), X @ X.mT),
    "layer_norm": (
        lambda x: mb.layer_norm(x=x, axes=[-1], gamma=X[0, 0, 0], beta=X[0, 0, 1], epsilon=0.1),
        (X - X.mean(3, keepdims=True)) / np.sqrt(X.var(3, keepdims=True) + 0.1) * X[0, 0, 0]
        + X[0, 0, 1],
    ),
    "batch_norm": (
        lambda x: mb.batch_norm(
            x=x,
            mean=CHANNEL_VALUES,
            variance=2 * CHANNEL_VALUES,
            gamma=3 * CHANNEL_VALUES,
            beta=4 * CHANNEL_VALUES,
            epsilon=0.1,
        ),
        (X - PER_CHANNEL) / np.sqrt(2 * PER_CHANNEL + 0.1) * 3 * PER_CHANNEL + 4 * PER_CHANNEL,
    ),
    "exp": (lambda x: mb.exp(x=x), np.exp(X)),
    "log": (lambda x: mb.log(x=mb.mul(x=x, y=x), epsilon=0.1), np.log(X * X + 0.1)),
    "reduce_sum": (lambda x: mb.reduce_sum(x=x, axes=[1], keep_dims=True), X.sum(1, keepdims=True)),
    "avg_pool": (
        lambda x: mb.avg_pool(x=x, kernel_sizes=[2, 2], strides=[2, 2], **PADDING),
        extract_windows(pad_input(0)).mean(axis=(4, 5)),
    ),
    "avg_pool-exclude-padding": (
        lambda x: mb.avg_pool(
            x=x, kernel_sizes=[2, 2], strides=[2, 2], exclude_padding_from_average=True, **PADDING
        ),
        np.nanmean(extract_windows(pad_input(np.nan)), axis=(4, 5)),
    ),
    "max_pool": (
        lambda x: mb.max_pool(x=x, kernel_sizes=[2, 2], strides=[2, 2], **PADDING),
        extract_windows(pad_input(-np.inf)).max(axis=(4, 5)),
    ),
    "pad": (lambda x: mb.pad(x=x, pad=PADDING["pad"], constant_val=7.0), pad_input(7)),
    "upsample_bilinear": (
        lambda x: mb.upsample_bilinear(x=x, scale_factor_width=2, align_corners=False),
        upsample_width_bilinearly(X),
    ),
    "upsample_nearest_neighbor": (
        lambda x: mb.upsample_nearest_neighbor(x=x, scale_factor_height=2, scale_factor_width=3),
        X.repeat(2, axis=2).repeat(3, axis=3),
    ),
    "reshape": (lambda x: mb.reshape(x=x, shape=[8, -1]), X.reshape(8, 6)),
    "expand_dims": (lambda x: mb.expand_dims(x=x, axes=[2]), X[:, :, None]),
    "squeeze": (lambda x: mb.squeeze(x=x, axes=[0]), X[0]),
    "pixel_shuffle": (
        lambda x: mb.pixel_shuffle(x=mb.reshape(x=x, shape=[1, 4, 2, 6]), upscale_factor=2),
        X.reshape(2, 2, 2, 6).transpose(2, 0, 3, 1).reshape(1, 1, 4, 12),
    ),
    "transpose": (lambda x: mb.transpose(x=x, perm=[0, 2, 3, 1]), X.transpose(0, 2, 3, 1)),
    "concat": (
        lambda x: mb.concat(values=[x, mb.relu(x=x)], axis=1),
        np.concatenate([X, X.clip(min=0)], axis=1),
    ),
    "concat-interleave": (
        lambda x: mb.concat(values=[x, x], axis=1, interleave=True),
        X.repeat(2, axis=1),
    ),
    "concat-interleave-negative-axis": (
        lambda x: mb.concat(values=[x, x], axis=-1, interleave=True),
        X.repeat(2, axis=-1),
    ),
    "split": (lambda x: mb.split(x=x, num_splits=2, axis=3)[1], X[..., 3:]),
    "split-sizes": (lambda x: mb.split(x=x, split_sizes=[1, 5], axis=3)[1], X[..., 1:]),
    "slice_by_index": (
        lambda x: mb.slice_by_index(x=x, begin=[0, 1, 0, 2], end=[1, 2, 3, 5]),
        X[:1, 1:2, :3, 2:5],
    ),
    "slice_by_index-masks": (
        lambda x: mb.slice_by_index(
            x=x,
            begin=[0, 1, 2, 1],
            end=[1, 2, 3, 0],
            stride=[1, 1, 1, 2],
            begin_mask=[False, False, True, False],
            end_mask=[False, False, False, True],
            squeeze_mask=[False, True, False, False],
        ),
        X[:1, 1, :3, 1::2],
    ),
}


@pytest.mark.parametrize("case_name", OP_CASES)
def test_op_matches_numpy(case_name):
    build_output, expected = OP_CASES[case_name]
    actual = evaluate_function(build_output)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_every_supported_op_has_a_test_case():
    assert {name.partition("-")[0] for name in OP_CASES} == OP_EVALUATORS.keys()


@pytest.mark.parametrize(
    ("build_output", "expected_message"),
    [
        (lambda x: mb.tanh(x=x), "op 'tanh'"),
        (lambda x: mb.layer_norm(x=x, axes=[1]), "layer_norm axes"),
        (lambda x: mb.gelu(x=x, mode="TANH_APPROXIMATION"), "gelu mode"),
        (lambda x: mb.pad(x=x, pad=[1, 1], mode="reflect"), "pad mode='reflect'"),
        (lambda x: mb.conv(x=x, weight=WEIGHT, groups=2, pad_type="same"), "pad_type='same'"),
    ],
)
def test_interpreter_rejects_unsupported_ops(build_output, expected_message):
    with pytest.raises(ModelError, match=f"does not support {expected_message}"):
        evaluate_function(build_output)
