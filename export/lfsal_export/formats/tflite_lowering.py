"""Passes that replace the TFLite ops that the delegates refuse, or that XNNPACK runs slowly."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.schema_py_generated import BuiltinOperator

from lfsal_export.formats.tflite_graph import TfliteGraph

_MIN_VECTORIZED_CHANNEL_COUNT = 4
_CONVOLUTION_TILE_WIDTH = 16
"""XNNPACK computes up to this many output channels at once."""

type _Step = tuple[int, list[Any], list[int], Any]
"""An opcode, the constant inputs after the first input, the output shape and the options."""


def lower_ops(graph: TfliteGraph) -> None:
    """Apply every replacement. The graph's outputs change only by rounding."""
    _fuse_pixel_shuffles(graph)
    lowerings: dict[int, Callable[[TfliteGraph, Any], list[_Step] | None]] = {
        BuiltinOperator.RELU_0_TO_1: _lower_unit_clamp,
        BuiltinOperator.RESIZE_BILINEAR: _lower_narrow_resize,
        BuiltinOperator.SUM: _lower_channel_sum,
    }
    for op in list(graph.ops):
        lowering = lowerings.get(graph.get_opcode(op))
        if lowering and (steps := lowering(graph, op)):
            graph.replace_op(op, _create_ops(graph, steps, op.inputs[0], op.outputs[0]))


def _lower_unit_clamp(graph: TfliteGraph, op: Any) -> list[_Step]:
    """Use MAXIMUM and MINIMUM, since neither XNNPACK nor the GPU delegate has RELU_0_TO_1."""
    shape = graph.get_shape(op.outputs[0])
    return [
        (BuiltinOperator.MAXIMUM, [np.array(0, np.float32)], shape, None),
        (BuiltinOperator.MINIMUM, [np.array(1, np.float32)], shape, None),
    ]


def _lower_narrow_resize(graph: TfliteGraph, op: Any) -> list[_Step] | None:
    """Resize each axis separately in an upsampling of few channels."""
    # XNNPACK vectorizes a resize over the channels. So the width is resized first, and is then
    # treated as a part of the channel axis while the height is resized.
    _, input_height, _, channel_count = graph.get_shape(op.inputs[0])
    _, height, width, _ = graph.get_shape(op.outputs[0])
    if channel_count >= _MIN_VECTORIZED_CHANNEL_COUNT or height < 2 * input_height:
        return None

    def resize(*shape: int) -> _Step:
        size = np.array(shape[1:3], np.int32)
        return BuiltinOperator.RESIZE_BILINEAR, [size], list(shape), op.builtinOptions

    return [
        resize(1, input_height, width, channel_count),
        _reshape([1, input_height, 1, width * channel_count]),
        resize(1, height, 1, width * channel_count),
        _reshape([1, height, width, channel_count]),
    ]


def _lower_channel_sum(graph: TfliteGraph, op: Any) -> list[_Step] | None:
    """Sum few channels with a convolution that treats a run of pixels as one pixel."""
    shape = graph.get_shape(op.inputs[0])
    axes = graph.read_constant(op.inputs[1]).ravel().tolist()
    if len(shape) != 4 or axes != [3] or shape[3] >= _MIN_VECTORIZED_CHANNEL_COUNT:
        return None
    _, height, width, channel_count = shape
    run_length = math.gcd(width, _CONVOLUTION_TILE_WIDTH)
    weights = np.eye(run_length, dtype=np.float32).repeat(channel_count, axis=1)[:, None, None]
    return [
        _reshape([1, height, width // run_length, run_length * channel_count]),
        (
            BuiltinOperator.CONV_2D,
            [weights, np.zeros(run_length, np.float32)],
            [1, height, width // run_length, run_length],
            schema.Conv2DOptionsT(padding=schema.Padding.VALID, strideW=1, strideH=1),
        ),
        _reshape(graph.get_shape(op.outputs[0])),
    ]


def _fuse_pixel_shuffles(graph: TfliteGraph) -> None:
    """Use DEPTH_TO_SPACE for each chain of TRANSPOSE and RESHAPE ops that has the same effect."""
    for op in list(graph.ops):
        shape = graph.get_shape(op.inputs[0])
        if graph.get_opcode(op) != BuiltinOperator.TRANSPOSE or len(shape) != 4:
            continue
        _, height, width, channel_count = shape
        block_size = math.isqrt(channel_count)
        if shape[0] != 1 or block_size == 1 or block_size**2 != channel_count:
            continue
        indices = np.arange(math.prod(shape)).reshape(shape)
        expected = indices.reshape(height, width, block_size, block_size).swapaxes(1, 2).ravel()
        chain = _list_layout_ops(graph, op)
        for step in chain:
            if graph.get_opcode(step) == BuiltinOperator.TRANSPOSE:
                indices = indices.transpose(graph.read_constant(step.inputs[1]))
            indices = indices.reshape(graph.get_shape(step.outputs[0]))
        if not np.array_equal(indices.ravel(), expected):
            continue
        steps = [
            (
                BuiltinOperator.DEPTH_TO_SPACE,
                [],
                [1, height * block_size, width * block_size, 1],
                schema.DepthToSpaceOptionsT(blockSize=block_size),
            ),
            _reshape(list(indices.shape)),
        ]
        graph.replace_op(op, _create_ops(graph, steps, op.inputs[0], chain[-1].outputs[0]))
        for step in chain[1:]:
            graph.replace_op(step, [])


def _list_layout_ops(graph: TfliteGraph, first_op: Any) -> list[Any]:
    """Return `first_op`, and the TRANSPOSE and RESHAPE ops that follow it without a branch."""
    chain = [first_op]
    while len(consumers := graph.list_consumers(chain[-1].outputs[0])) == 1:
        if graph.get_op_name(consumers[0]) not in ("TRANSPOSE", "RESHAPE"):
            break
        chain += consumers
    return chain


def _reshape(shape: list[int]) -> _Step:
    return BuiltinOperator.RESHAPE, [np.array(shape, np.int32)], shape, None


def _create_ops(
    graph: TfliteGraph, steps: list[_Step], input_index: int, output_index: int
) -> list[Any]:
    """Return one op per step, each reading the output of the preceding one."""
    inner_indices = [graph.add_tensor(shape) for _, _, shape, _ in steps[:-1]]
    connections = pairwise([input_index, *inner_indices, output_index])
    return [
        graph.create_op(opcode, [source, *map(graph.add_constant, constants)], target, options)
        for (opcode, constants, _, options), (source, target) in zip(
            steps, connections, strict=True
        )
    ]
