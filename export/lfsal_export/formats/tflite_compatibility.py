"""Which ops of a TFLite graph the GPU delegate and an integer-only NPU take.

The GPU rules follow LiteRT's `gpu_compatibility.cc`, and the delegate's limit of four dimensions.
They cover the ops of convolutional networks, and count any other op as unsupported. LiteRT's own
`ModelAnalyzer` cannot replace them: in the Python package, it accepts every graph.
"""

from collections.abc import Callable
from typing import Any

from ai_edge_litert.schema_py_generated import ActivationFunctionType, MirrorPadMode

from lfsal_export.compatibility import AcceleratorSupport
from lfsal_export.formats.tflite_graph import TfliteGraph, get_fused_activation

_MAX_RANK = 4
_GPU_ACTIVATION_TYPES = {"float16", "float32", "int8", "uint8"}
_NPU_TYPES = {"int8", "uint8", "int32"}
"""int32 is the type of biases, and of parameters such as axes and sizes."""

_SINGLE_INPUT_OPS = {
    *("ABS", "AVERAGE_POOL_2D", "DEPTH_TO_SPACE", "DEQUANTIZE", "ELU", "EXP", "GELU", "HARD_SWISH"),
    *("LEAKY_RELU", "LOG", "LOGISTIC", "MAX_POOL_2D", "MEAN", "NEG", "QUANTIZE", "REDUCE_MAX"),
    *("REDUCE_MIN", "RELU", "RELU6", "RELU_N1_TO_1", "RESHAPE", "RESIZE_NEAREST_NEIGHBOR", "RSQRT"),
    *("SPACE_TO_DEPTH", "SPLIT", "SPLIT_V", "SQRT", "SQUARE", "SUM", "TANH", "TILE", "TRANSPOSE"),
}
"""Supported if only one input is not a constant."""
_UNRESTRICTED_OPS = {
    *("BATCH_MATMUL", "CONCATENATION", "CONV_2D", "DIV", "FULLY_CONNECTED", "MAXIMUM", "MINIMUM"),
    *("PACK", "POW", "PRELU", "SQUARED_DIFFERENCE", "SUB", "TRANSPOSE_CONV"),
}


def check_tflite_compatibility(flatbuffer: bytes) -> list[AcceleratorSupport]:
    """Return the support of the GPU delegate and of an integer-only NPU for a TFLite model."""
    graph = TfliteGraph(flatbuffer)
    return [
        _partition_graph(graph, "GPU", _is_supported_on_gpu),
        _partition_graph(graph, "NPU", _is_supported_on_npu),
    ]


def _partition_graph(
    graph: TfliteGraph, accelerator: str, is_supported: Callable[[TfliteGraph, Any], bool]
) -> AcceleratorSupport:
    """Run each op at its earliest stage. Even stages are on the CPU; odd ones are partitions."""
    stages_by_tensor = dict.fromkeys(graph.input_indices, 0)
    unsupported_ops = set()
    for op in graph.ops:
        input_stages = [stages_by_tensor[index] for index in op.inputs if index in stages_by_tensor]
        if not input_stages:
            continue  # An op on constants, such as fp16 weights, is evaluated at load time.
        is_delegated = is_supported(graph, op)
        stage = max(input_stages)
        if stage % 2 != is_delegated:
            stage += 1
        stages_by_tensor |= dict.fromkeys(op.outputs, stage)
        if not is_delegated:
            unsupported_ops.add(graph.get_op_name(op))
    partition_count = sum(stage % 2 for stage in set(stages_by_tensor.values()))
    return AcceleratorSupport(accelerator, partition_count, tuple(sorted(unsupported_ops)))


def _is_supported_on_npu(graph: TfliteGraph, op: Any) -> bool:
    return all(
        graph.get_type_name(index) in _NPU_TYPES and len(graph.get_shape(index)) <= _MAX_RANK
        for index in (*op.inputs, *op.outputs)
        if index >= 0
    )


def _is_supported_on_gpu(graph: TfliteGraph, op: Any) -> bool:
    runtime_inputs = [index for index in op.inputs if index >= 0 and not graph.is_constant(index)]
    has_supported_tensors = all(
        graph.get_type_name(index) in _GPU_ACTIVATION_TYPES
        and len(graph.get_shape(index)) <= _MAX_RANK
        for index in (*runtime_inputs, *op.outputs)
    )
    return (
        has_supported_tensors
        and get_fused_activation(op) != ActivationFunctionType.SIGN_BIT
        and _has_supported_gpu_parameters(graph, op, has_single_input=len(runtime_inputs) == 1)
    )


def _has_supported_gpu_parameters(graph: TfliteGraph, op: Any, has_single_input: bool) -> bool:
    options = op.builtinOptions
    input_shape = graph.get_shape(op.inputs[0])
    has_image_rank = len(input_shape) in (3, 4)
    match graph.get_op_name(op):
        case "ADD" | "MUL":
            return _can_broadcast_on_gpu(input_shape, graph.get_shape(op.inputs[1]))
        case "DEPTHWISE_CONV_2D":
            return input_shape[3] in (1, graph.get_shape(op.outputs[0])[3])
        case "GATHER":
            indices = op.inputs[1]
            return graph.get_type_name(indices) == "int32" and len(graph.get_shape(indices)) == 1
        case "MIRROR_PAD":
            return has_single_input and has_image_rank and options.mode == MirrorPadMode.REFLECT
        case "PAD" | "PADV2" | "SLICE":
            return has_single_input and has_image_rank
        case "RESIZE_BILINEAR":
            return has_single_input and not (options.alignCorners and options.halfPixelCenters)
        case "SOFTMAX":
            return options.beta == 1
        case "STRIDED_SLICE":
            changes_axes = options.ellipsisMask or options.newAxisMask or options.shrinkAxisMask
            return has_image_rank and not changes_axes
        case op_name:
            return op_name in _UNRESTRICTED_OPS or (
                op_name in _SINGLE_INPUT_OPS and has_single_input
            )


def _can_broadcast_on_gpu(first_shape: list[int], second_shape: list[int]) -> bool:
    shorter, longer = sorted([first_shape, second_shape], key=len)
    if len(shorter) <= 1 or len(shorter) == len(longer):
        return True
    if len(longer) != _MAX_RANK:
        return False
    batch_size, _, _, channel_count = longer
    if len(shorter) == 3:
        return batch_size == 1
    return shorter == [batch_size, channel_count] or (batch_size == 1 and shorter == [1, 1])
