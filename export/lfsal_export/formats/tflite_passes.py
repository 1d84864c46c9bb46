"""Passes that set the interface and the stored weights of a TFLite graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.schema_py_generated import BuiltinOperator, TensorType

from lfsal.metadata import INPUT_NAME
from lfsal_export.formats.tflite_graph import CONVOLUTION_OPCODES, TfliteGraph
from lfsal_export.quantization.activation_ranges import ActivationRange

_OIHW_AXES = {
    BuiltinOperator.CONV_2D: (0, 3, 1, 2),
    BuiltinOperator.DEPTHWISE_CONV_2D: (3, 0, 1, 2),
}
"""Dense weights are stored as OHWI, and depthwise weights as IHWO."""
_FP16_DEQUANTIZE_VERSION = 3
"""The first version of the DEQUANTIZE op that accepts fp16."""
_UINT8_ZERO_POINT_OFFSET = 128
_MAX_QUANTIZED_WEIGHT = 127
_MAX_QUANTIZED_BIAS = 2**28
"""Leaves room in the int32 accumulator for the products, and for a change of the input's scale."""


def rename_tensors(graph: TfliteGraph, output_names: Sequence[str]) -> None:
    """Name the inputs as in the signature, the outputs `output_names`, and others `t<index>`."""
    for index, tensor in enumerate(graph.tensors):
        tensor.name = f"t{index}".encode()
    (signature,) = graph.model.signatureDefs
    # The converter names them `output_<position>`, and may reorder the subgraph's own list.
    for entry, name in zip(signature.outputs, output_names, strict=True):
        entry.name = name.encode()
    graph.set_outputs([entry.tensorIndex for entry in signature.outputs])
    for entry in (*signature.inputs, *signature.outputs):
        graph.tensors[entry.tensorIndex].name = entry.name


def use_uint8_input(graph: TfliteGraph) -> None:
    """Make the input uint8. A CAST converts it to float32, or a QUANTIZE to int8."""
    input_tensor = graph.tensors[graph.input_index]
    opcode = (
        BuiltinOperator.QUANTIZE if input_tensor.type == TensorType.INT8 else BuiltinOperator.CAST
    )
    converted_index = _copy_tensor(graph, graph.input_index)
    graph.redirect_consumers(graph.input_index, converted_index)
    graph.ops.insert(0, graph.create_op(opcode, [graph.input_index], converted_index))
    _convert_to_uint8(input_tensor)


def use_uint8_output(graph: TfliteGraph) -> None:
    """Convert the int8 output, which the last op writes, to uint8."""
    (output_index,) = graph.output_indices
    int8_index = _copy_tensor(graph, output_index)
    graph.ops[-1].outputs = [int8_index]
    graph.ops.append(graph.create_op(BuiltinOperator.QUANTIZE, [int8_index], output_index))
    _convert_to_uint8(graph.tensors[output_index])


def cast_weights_to_fp16(graph: TfliteGraph) -> None:
    """Store convolution weights and biases as fp16, each with a DEQUANTIZE to float32.

    The runtime evaluates those ops once, at load time. Biases are included because XNNPACK
    in TFLite 2.19 rejects a convolution with fp16 weights and a float32 bias. A convolution of
    unnormalized pixels stays in float32, because their mean would amplify its rounding errors.
    """
    dequantized_indices: dict[int, int] = {}  # By the index of the float32 constant.
    for op in graph.ops:
        is_convolution = graph.get_opcode(op) in CONVOLUTION_OPCODES
        if not is_convolution or graph.get_tensor_name(op.inputs[0]) == INPUT_NAME:
            continue
        op.inputs = list(op.inputs)
        for input_index, tensor_index in enumerate(op.inputs[1:], start=1):
            if not graph.is_constant(tensor_index):
                continue
            if tensor_index not in dequantized_indices:
                dequantized_indices[tensor_index] = graph.add_tensor(graph.get_shape(tensor_index))
            op.inputs[input_index] = dequantized_indices[tensor_index]

    dequantize_ops = []
    for constant_index, dequantized_index in dequantized_indices.items():
        fp16_index = graph.add_constant(graph.read_constant(constant_index).astype(np.float16))
        op = graph.create_op(BuiltinOperator.DEQUANTIZE, [fp16_index], dequantized_index)
        graph.model.operatorCodes[op.opcodeIndex].version = _FP16_DEQUANTIZE_VERSION
        dequantize_ops.append(op)
    graph.ops[:0] = dequantize_ops


def prevent_bias_overflow(
    graph: TfliteGraph, quantized_indices: range, ranges: Mapping[str, ActivationRange]
) -> None:
    """Raise one weight of each output channel whose bias would not fit in int32.

    A bias is quantized with the product of the input's and the weights' scales. In a channel whose
    weights are almost zero it overflows, and ai-edge-quantizer then stores the most negative
    value, whatever its sign. The new weight changes the output by about 0.01% of the bias.
    """
    for op in (graph.ops[index] for index in quantized_indices):
        if graph.get_opcode(op) not in CONVOLUTION_OPCODES or not graph.is_constant(op.inputs[2]):
            continue
        input_index, weight_index, bias_index = op.inputs
        input_scale = ranges[graph.get_tensor_name(input_index)].step_size
        if input_scale == 0:
            continue
        min_scales = np.abs(graph.read_constant(bias_index)) / (input_scale * _MAX_QUANTIZED_BIAS)
        min_weights = min_scales * _MAX_QUANTIZED_WEIGHT
        weights = graph.read_constant(weight_index).copy()
        oihw_view = weights.transpose(_OIHW_AXES[graph.get_opcode(op)])
        overflows = np.abs(oihw_view).max(axis=(1, 2, 3)) < min_weights
        if overflows.any():
            oihw_view[overflows, 0, 0, 0] = min_weights[overflows]
            op.inputs = [input_index, graph.add_constant(weights), bias_index]


def _copy_tensor(graph: TfliteGraph, tensor_index: int) -> int:
    copy_index = graph.add_tensor(graph.get_shape(tensor_index), graph.get_type_name(tensor_index))
    graph.tensors[copy_index].quantization = graph.tensors[tensor_index].quantization
    return copy_index


def _convert_to_uint8(tensor: Any) -> None:
    """Change the type of a float32 or int8 tensor. An int8 tensor keeps its range."""
    if tensor.type == TensorType.INT8:
        tensor.quantization = schema.QuantizationParametersT(
            scale=tensor.quantization.scale,
            zeroPoint=tensor.quantization.zeroPoint + _UINT8_ZERO_POINT_OFFSET,
        )
    tensor.type = TensorType.UINT8
