"""Exact rewrites of the refiner's ops on few channels, for which ONNX Runtime has slow kernels."""

import numpy as np
from onnx import GraphProto, NodeProto
from onnx.helper import make_node

from lfsal_export.formats.onnx_graph import (
    GraphIndex,
    Replacement,
    add_initializer,
    get_attributes,
    replace_nodes,
)

_CHANNEL_ALIGNMENT = 4
"""A convolution runs in the blocked (NCHWc) layout if this divides its input's channel count."""
_MIN_FULL_RESOLUTION = 256
"""At a smaller side length, the separate resizes and the convolution are not faster."""


def rewrite_narrow_ops(graph: GraphProto) -> None:
    """Apply the rewrites that every execution provider supports. `graph` must have shapes."""
    rewrites = {
        "Add": _fold_offset,
        "AveragePool": _convolve_pool,
        "Conv": _align_channels,
        "ReduceSum": _unroll_sum,
    }
    replace_nodes(graph, rewrites)


def separate_narrow_resizes(graph: GraphProto) -> None:
    """Resize each axis separately in the full-resolution upsamplings. Only the CPU supports this.

    The NCHW kernel computes one value at a time. So it resizes only the width, and the NHWC kernel
    resizes the height, with the width as its channel axis.
    """
    replace_nodes(graph, {"Resize": _separate_resize})


def _separate_resize(node: NodeProto, graph: GraphProto, index: GraphIndex) -> Replacement:
    if len(node.input) != 3:
        return None
    name = node.output[0]
    _, channel_count, height, width = index.shapes[name]
    _, _, height_scale, width_scale = index.read_initializer(node.input[2])
    if channel_count >= _CHANNEL_ALIGNMENT or height < _MIN_FULL_RESOLUTION or height_scale < 2:
        return None
    steps = [
        ("Resize", np.float32([1, 1, 1, width_scale])),
        ("Reshape", np.array([channel_count, -1, 1, width], np.int64)),
        ("Resize", np.float32([1, height_scale, 1, 1])),
        ("Reshape", np.array([1, channel_count, height, width], np.int64)),
    ]
    tensor_names = [node.input[0], *(f"{name}.step{step}" for step in range(3)), name]
    nodes = []
    for step, (op_type, values) in enumerate(steps):
        source, output = tensor_names[step : step + 2]
        argument = add_initializer(graph, f"{output}.argument", values)
        if op_type == "Resize":
            inputs = [source, node.input[1], argument]
            nodes.append(make_node(op_type, inputs, [output], **get_attributes(node)))
        else:
            nodes.append(make_node(op_type, [source, argument], [output]))
    return nodes


def _fold_offset(node: NodeProto, graph: GraphProto, index: GraphIndex) -> Replacement:
    """Add a scalar to a convolution's bias, so that the next op stays in the blocked layout."""
    conv = index.find_producer(node.input[0], "Conv")
    if conv is None or len(conv.input) < 3 or node.input[1] not in index.initializers:
        return None
    offset = index.read_initializer(node.input[1])
    if offset.ndim > 0:
        return None
    bias = index.read_initializer(conv.input[2]) + offset
    inputs = [*conv.input[:2], add_initializer(graph, f"{node.output[0]}.bias", bias)]
    return [make_node("Conv", inputs, node.output, **get_attributes(conv))]


def _unroll_sum(node: NodeProto, graph: GraphProto, index: GraphIndex) -> Replacement:
    """Use a Split and two Adds for a sum over three channels."""
    name = node.output[0]
    input_shape = index.shapes[node.input[0]]
    if input_shape[:2] != [1, 3] or index.shapes[name] != [1, 1, *input_shape[2:]]:
        return None
    channels = [f"{name}.channel{channel}" for channel in range(3)]
    return [
        make_node("Split", node.input[:1], channels, axis=1, num_outputs=3),
        make_node("Add", channels[:2], [f"{name}.partial"]),
        make_node("Add", [f"{name}.partial", channels[2]], [name]),
    ]


def _convolve_pool(node: NodeProto, graph: GraphProto, index: GraphIndex) -> Replacement:
    """Use a Conv for the block means of the image."""
    attributes = get_attributes(node)
    kernel_shape, strides = attributes["kernel_shape"], attributes["strides"]
    _, channel_count, height, _ = index.shapes[node.input[0]]
    if channel_count != 3 or height < _MIN_FULL_RESOLUTION or not kernel_shape == strides == [4, 4]:
        return None
    weights = np.eye(3, dtype=np.float32)[..., None, None] * np.full((4, 4), 1 / 16, np.float32)
    inputs = [node.input[0], add_initializer(graph, f"{node.output[0]}.weights", weights)]
    return [make_node("Conv", inputs, node.output, strides=strides, pads=attributes.get("pads"))]


def _align_channels(node: NodeProto, graph: GraphProto, index: GraphIndex) -> Replacement:
    """Append channels with zero weights to a concatenation, until its width is aligned."""
    concat = index.find_producer(node.input[0], "Concat")
    if concat is None or get_attributes(node).get("group", 1) != 1:
        return None
    weights = index.read_initializer(node.input[1])
    padding = -weights.shape[1] % _CHANNEL_ALIGNMENT
    fillers = [name for name in concat.input if index.shapes[name][1] == padding]
    if not fillers:
        return None
    name = node.output[0]
    padded_weights = np.pad(weights, [(0, 0), (0, padding), (0, 0), (0, 0)])
    inputs = [f"{name}.aligned", add_initializer(graph, f"{name}.weights", padded_weights)]
    return [
        make_node("Concat", [*concat.input, fillers[0]], inputs[:1], axis=1),
        make_node("Conv", [*inputs, *node.input[2:]], node.output, **get_attributes(node)),
    ]
