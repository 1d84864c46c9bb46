"""Passes that make a float TFLite graph faster, and change its output only by rounding."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.schema_py_generated import ActivationFunctionType, BuiltinOperator

from lfsal_export.formats.tflite_graph import CONVOLUTION_OPCODES, TfliteGraph, get_fused_activation

_MAX_CONCATENATION_INPUT_COUNT = 4
"""The limit of XNNPACK in TFLite 2.14."""
_RELU_ACTIVATIONS = (ActivationFunctionType.RELU, ActivationFunctionType.RELU6)
_LINEAR_OPCODES = (BuiltinOperator.MEAN, BuiltinOperator.MUL, BuiltinOperator.PAD)
"""Ops whose output is multiplied by a factor if one of their inputs is."""


def use_zero_padding_for_max_pools(graph: TfliteGraph) -> None:
    """Replace each negative PADV2 between a ReLU and a max pool with a zero PAD.

    The converter pads a max pool's input with negative infinity, which XNNPACK does not
    support. The output of a ReLU is non-negative, so zero padding gives the same maximum.
    """
    relu_outputs = {
        op.outputs[0] for op in graph.ops if get_fused_activation(op) in _RELU_ACTIVATIONS
    }
    max_pool_inputs = {
        op.inputs[0] for op in graph.ops if graph.get_opcode(op) == BuiltinOperator.MAX_POOL_2D
    }
    for op in list(graph.ops):
        if (
            graph.get_opcode(op) == BuiltinOperator.PADV2
            and op.inputs[0] in relu_outputs
            and op.outputs[0] in max_pool_inputs
            and graph.read_constant(op.inputs[2]).item() < 0
        ):
            pad_op = graph.create_op(BuiltinOperator.PAD, op.inputs[:2], op.outputs[0])
            graph.replace_op(op, [pad_op])


def split_wide_concatenations(graph: TfliteGraph) -> None:
    """Replace each CONCATENATION that has too many inputs for XNNPACK with nested ones."""
    for op in list(graph.ops):
        if graph.get_opcode(op) != BuiltinOperator.CONCATENATION:
            continue
        axis = op.builtinOptions.axis
        while len(op.inputs) > _MAX_CONCATENATION_INPUT_COUNT:
            input_indices = list(op.inputs)
            excess_count = len(input_indices) - _MAX_CONCATENATION_INPUT_COUNT
            group_size = min(excess_count + 1, _MAX_CONCATENATION_INPUT_COUNT)
            # The narrowest run of inputs is merged, because its data is copied twice.
            lengths = [graph.get_shape(index)[axis] for index in input_indices]
            group_lengths = np.convolve(lengths, np.ones(group_size, int), "valid")
            start = int(group_lengths.argmin())
            group = slice(start, start + group_size)
            shape = graph.get_shape(op.outputs[0])
            shape[axis] = int(group_lengths[start])
            merged_index = graph.add_tensor(shape, graph.get_type_name(op.outputs[0]))
            options = schema.ConcatenationOptionsT(axis=axis)
            merge_op = graph.create_op(
                BuiltinOperator.CONCATENATION, input_indices[group], merged_index, options
            )
            input_indices[group] = [merged_index]
            op.inputs = input_indices
            graph.replace_op(op, [merge_op, op])


def fold_scalar_multiplications(graph: TfliteGraph) -> None:
    """Remove each MUL by a constant scalar that the following convolutions' weights can absorb.

    Such ops come from the input's normalization, and from hard-sigmoid and hard-swish.
    """
    for op in list(graph.ops):
        if not _is_scalar_multiplication(graph, op):
            continue
        convolutions = find_dependent_convolutions(graph, op.outputs[0])
        if convolutions is None:
            continue
        factor = graph.read_constant(op.inputs[1]).item()
        for convolution in convolutions:
            graph.scale_constant_input(convolution, 1, factor)
        graph.redirect_consumers(op.outputs[0], op.inputs[0])
        graph.replace_op(op, [])


def decompose_hardswish(graph: TfliteGraph) -> list[str]:
    """Replace each HARD_SWISH with `x * relu6(x + 3) * 1/6`, which XNNPACK runs in int8.

    Returns:
        The names of the tensors whose only consumer was a HARD_SWISH.
    """
    hardswish_input_names = []
    for op in list(graph.ops):
        if graph.get_opcode(op) != BuiltinOperator.HARD_SWISH:
            continue
        input_index = int(op.inputs[0])
        if len(graph.list_consumers(input_index)) == 1:
            hardswish_input_names.append(graph.get_tensor_name(input_index))
        relu6_index = graph.add_tensor(graph.get_shape(input_index))
        product_index = graph.add_tensor(graph.get_shape(input_index))
        offset_index = graph.add_constant(np.array([3], np.float32))
        factor_index = graph.add_constant(np.array([1 / 6], np.float32))
        add_options = schema.AddOptionsT(fusedActivationFunction=ActivationFunctionType.RELU6)
        add_op = graph.create_op(
            BuiltinOperator.ADD, [input_index, offset_index], relu6_index, add_options
        )
        new_ops = [
            add_op,
            _create_mul_op(graph, [input_index, relu6_index], product_index),
            _create_mul_op(graph, [product_index, factor_index], op.outputs[0]),
        ]
        graph.replace_op(op, new_ops)
    return hardswish_input_names


def find_dependent_convolutions(graph: TfliteGraph, tensor_index: int) -> list[Any] | None:
    """Return the convolutions at the ends of all paths from a tensor.

    The result is None unless a factor on each of its channels reaches their inputs unchanged.
    """
    channel_axis = graph.get_shape(tensor_index)[3:]
    convolutions = []
    scaled_indices = [tensor_index]
    for scaled_index in scaled_indices:  # The list grows during the iteration.
        if (
            scaled_index in graph.output_indices
            or graph.get_shape(scaled_index)[3:] != channel_axis
        ):
            return None
        for op in graph.list_consumers(scaled_index):
            opcode = graph.get_opcode(op)
            if sum(index in scaled_indices for index in op.inputs) > 1:
                return None
            if opcode in CONVOLUTION_OPCODES:
                if op.inputs[0] != scaled_index or not graph.is_constant(op.inputs[1]):
                    return None
                convolutions.append(op)
            elif (
                opcode in _LINEAR_OPCODES
                and get_fused_activation(op) == ActivationFunctionType.NONE
            ):
                scaled_indices.append(op.outputs[0])
            else:
                return None
    return convolutions


def _is_scalar_multiplication(graph: TfliteGraph, op: Any) -> bool:
    return (
        graph.get_opcode(op) == BuiltinOperator.MUL
        and get_fused_activation(op) == ActivationFunctionType.NONE
        and graph.is_constant(op.inputs[1])
        and graph.read_constant(op.inputs[1]).size == 1
        and graph.get_shape(op.inputs[0]) == graph.get_shape(op.outputs[0])
    )


def _create_mul_op(graph: TfliteGraph, input_indices: list[int], output_index: int) -> Any:
    return graph.create_op(BuiltinOperator.MUL, input_indices, output_index, schema.MulOptionsT())
