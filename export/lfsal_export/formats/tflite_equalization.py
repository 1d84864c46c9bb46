"""Cross-layer equalization: rescaling channels so that they share one quantization range better."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.schema_py_generated import ActivationFunctionType, BuiltinOperator
from numpy.typing import NDArray

from lfsal.array_types import UInt8Array
from lfsal_export.formats.tflite_graph import CONVOLUTION_OPCODES, TfliteGraph, get_fused_activation
from lfsal_export.formats.tflite_optimizations import find_dependent_convolutions

_MAX_GAIN = 4
_SAMPLE_STRIDE = 2


def equalize_channels(
    graph: TfliteGraph,
    compute_activations: Callable[[UInt8Array], Mapping[str, NDArray[Any]]],
    calibration_samples: Sequence[UInt8Array],
) -> None:
    """Amplify the weak channels before and after each depthwise convolution.

    An activation has one scale for all channels, so a weak channel gets few levels. Its gain is
    the square root of its ratio to the strongest channel, and the next convolutions' weights are
    divided by it. The float graph's output is unchanged.
    """
    candidates = {
        graph.get_tensor_name(op.outputs[0]): (op, consumers)
        for op in graph.ops
        if (consumers := _find_compensating_convolutions(graph, op))
    }
    if not candidates:
        return
    peaks = dict.fromkeys(candidates, np.finfo(np.float32).tiny)
    for pixels in calibration_samples[::_SAMPLE_STRIDE]:
        activations = compute_activations(pixels)
        for name in candidates:
            peaks[name] = np.maximum(peaks[name], np.abs(activations[name]).max(axis=(0, 1, 2)))

    for name, (op, consumers) in candidates.items():
        gains = 1 / np.sqrt(np.maximum(peaks[name] / peaks[name].max(), _MAX_GAIN**-2))
        # Dense weights are stored as OHWI, and depthwise weights as IHWO.
        is_dense = graph.get_opcode(op) == BuiltinOperator.CONV_2D
        graph.scale_constant_input(op, 1, gains[:, None, None, None] if is_dense else gains)
        graph.scale_constant_input(op, 2, gains)
        for consumer in consumers:
            graph.scale_constant_input(consumer, 1, 1 / gains)


def insert_shortcut_convolutions(graph: TfliteGraph) -> None:
    """Put an identity convolution on each residual shortcut from a depthwise convolution's input.

    An ADD cannot undo a gain, so `equalize_channels` would otherwise skip that input. The new
    convolution is depthwise and 1 x 1, so its weights are quantized exactly.
    """
    depthwise_inputs = {
        op.inputs[0]
        for op in graph.ops
        if graph.get_opcode(op) == BuiltinOperator.DEPTHWISE_CONV_2D
    }
    convolution_outputs = {
        op.outputs[0] for op in graph.ops if graph.get_opcode(op) in CONVOLUTION_OPCODES
    }
    for op in [op for op in graph.ops if graph.get_opcode(op) == BuiltinOperator.ADD]:
        for shortcut_index in set(op.inputs) & depthwise_inputs & convolution_outputs:
            shape = graph.get_shape(shortcut_index)
            weight_index = graph.add_constant(np.ones((1, 1, 1, shape[3]), np.float32))
            bias_index = graph.add_constant(np.zeros(shape[3], np.float32))
            output_index = graph.add_tensor(shape)
            identity_op = graph.create_op(
                BuiltinOperator.DEPTHWISE_CONV_2D,
                [shortcut_index, weight_index, bias_index],
                output_index,
                schema.DepthwiseConv2DOptionsT(strideH=1, strideW=1, depthMultiplier=1),
            )
            op.inputs = [output_index if index == shortcut_index else index for index in op.inputs]
            graph.replace_op(op, [identity_op, op])


def _find_compensating_convolutions(graph: TfliteGraph, op: Any) -> list[Any]:
    """Return the convolutions that can undo a gain on each output channel of `op`, if any."""
    if (
        graph.get_opcode(op) not in CONVOLUTION_OPCODES
        or get_fused_activation(op)
        not in (ActivationFunctionType.NONE, ActivationFunctionType.RELU)
        or not all(map(graph.is_constant, op.inputs[1:]))
    ):
        return []
    consumers = find_dependent_convolutions(graph, op.outputs[0]) or []
    channel_count = graph.get_shape(op.outputs[0])[3]
    has_depthwise = BuiltinOperator.DEPTHWISE_CONV_2D in map(graph.get_opcode, [op, *consumers])
    # The last axis differs in a grouped convolution, and with a depth multiplier.
    are_aligned = all(graph.get_shape(other.inputs[1])[3] == channel_count for other in consumers)
    return consumers if has_depthwise and are_aligned else []
