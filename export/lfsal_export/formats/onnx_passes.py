"""Passes that modify an ONNX graph in place."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from lfsal.metadata import INPUT_NAME
from lfsal_export.formats.onnx_graph import add_initializer, remove_unused_tensors

_BARRIER_CONSTANT_NAME = "smallest_normal"


def strip_debug_metadata(graph: onnx.GraphProto) -> None:
    """Remove the exporter's stack traces, which contain paths of the exporting machine."""
    tensors = (*graph.value_info, *graph.input, *graph.output, *graph.initializer)
    for message in (graph, *graph.node, *tensors):
        message.ClearField("metadata_props")


def use_float_input(graph: onnx.GraphProto) -> None:
    """Change the type of the image from uint8 to float32, and remove the Cast that reads it."""
    graph_input = graph.input[0]
    (cast,) = [node for node in graph.node if graph_input.name in node.input]
    graph_input.type.tensor_type.elem_type = TensorProto.FLOAT
    for node in graph.node:
        node.input[:] = [cast.input[0] if name == cast.output[0] else name for name in node.input]
    graph.node.remove(cast)
    remove_unused_tensors(graph)


def cast_weights_to_fp16(graph: onnx.GraphProto) -> None:
    """Store float32 initializers of rank 2 or more as fp16, each with a Cast back to float32.

    The runtime folds the casts at load time. Arithmetic stays in float32, which is faster than
    fp16 on most CPUs. A convolution of unnormalized pixels keeps its float32 weights, because
    the pixels' mean would amplify their rounding errors.
    """
    pixel_names = {INPUT_NAME}
    excluded_names = set()
    for node in graph.node:
        if node.op_type in ("Cast", "Transpose") and node.input[0] in pixel_names:
            pixel_names.add(node.output[0])
        elif node.op_type == "Conv" and node.input[0] in pixel_names:
            excluded_names.add(node.input[1])
    for tensor in graph.initializer:
        is_weight = tensor.data_type == TensorProto.FLOAT and len(tensor.dims) > 1
        if is_weight and tensor.name not in excluded_names:
            original_name = tensor.name
            values = numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(values, f"{original_name}.fp16"))
            cast = helper.make_node("Cast", [tensor.name], [original_name], to=TensorProto.FLOAT)
            graph.node.insert(0, cast)


def insert_optimization_barriers(graph: onnx.GraphProto) -> None:
    """Insert a no-op Sub node where a graph optimization of ONNX Runtime increases latency.

    - Before the last Resize. The blocked (NCHWc) layout would pad its one channel to 8 or 16.
    - Between a float MaxPool and a QuantizeLinear. The quantization would be moved before the
      pooling, which is about ten times slower on uint8.

    It subtracts 1e-38, because the runtime would remove a subtraction of 0. Unlike Max, Sub is
    supported by every mobile execution provider.
    """
    producer_types = {name: node.op_type for node in graph.node for name in node.output}
    quantized_names = {node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    barrier_names = {
        node.output[0]
        for node in graph.node
        if node.op_type == "MaxPool"
        and producer_types.get(node.input[0]) == "Relu"
        and node.output[0] in quantized_names
    }
    if resize_nodes := [node for node in graph.node if node.op_type == "Resize"]:
        barrier_names.add(resize_nodes[-1].input[0])
    if not barrier_names:
        return

    add_initializer(graph, _BARRIER_CONSTANT_NAME, np.finfo(np.float32).smallest_normal)
    # In reverse order, an insertion does not shift the indices that remain to be visited.
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        output_name = node.output[0]
        if output_name in barrier_names:
            node.output[0] = f"{output_name}.before_barrier"
            barrier_inputs = [node.output[0], _BARRIER_CONSTANT_NAME]
            graph.node.insert(index + 1, helper.make_node("Sub", barrier_inputs, [output_name]))
