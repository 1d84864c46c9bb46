"""Passes that replace ONNX ops with equivalents that the mobile execution providers support."""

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

_FULL_REGION = np.float32([0, 0, 0, 0, 1, 1, 1, 1])


def lower_to_portable_ops(graph: GraphProto) -> None:
    """Apply the replacements that cost no time on a CPU. `graph` must have shape information."""
    lowerings = {
        "ReduceMean": _lower_spatial_mean,
        "Unsqueeze": _lower_unsqueeze,
        "Resize": _lower_resize,
    }
    replace_nodes(graph, lowerings)


def decompose_hard_activations(graph: GraphProto) -> None:
    """Rewrite each HardSigmoid and HardSwish with Mul, Add and Clip.

    NNAPI and Core ML's NeuralNetwork format support neither op. The CPU provider fuses them into
    the preceding convolution, so it runs the decomposed graph more slowly.
    """
    replace_nodes(graph, dict.fromkeys(["HardSigmoid", "HardSwish"], _decompose_activation))


def _lower_spatial_mean(node: NodeProto, graph: GraphProto, index: GraphIndex) -> Replacement:
    """Use GlobalAveragePool for a mean over height and width. It also has an int8 kernel."""
    input_shape = index.shapes.get(node.input[0], [])
    if len(input_shape) != 4 or index.shapes.get(node.output[0]) != [*input_shape[:2], 1, 1]:
        return None
    return [make_node("GlobalAveragePool", node.input[:1], node.output)]


def _lower_unsqueeze(node: NodeProto, graph: GraphProto, index: GraphIndex) -> Replacement:
    """Use Reshape, since Core ML's NeuralNetwork format has no Unsqueeze."""
    if not (shape := index.shapes.get(node.output[0])) or not all(shape):
        return None
    shape_name = add_initializer(graph, f"{node.output[0]}.shape", np.array(shape, np.int64))
    return [make_node("Reshape", [node.input[0], shape_name], node.output)]


def _lower_resize(node: NodeProto, graph: GraphProto, index: GraphIndex) -> Replacement:
    """Give a Resize an explicit region and scales, if float32 represents the scales exactly."""
    # ONNX Runtime's usability checker treats an omitted input as one with a dynamic shape, and
    # starts a new partition there.
    input_shape = index.shapes.get(node.input[0], [])
    output_shape = index.shapes.get(node.output[0], [])
    has_sizes = len(node.input) == 4 and not node.input[1]
    if not has_sizes or len(input_shape) != 4 or len(output_shape) != 4 or not all(input_shape):
        return None
    scales = np.divide(output_shape, input_shape)
    attributes = get_attributes(node)
    if "axes" in attributes or (scales.astype(np.float32) != scales).any():
        return None
    inputs = [
        node.input[0],
        add_initializer(graph, f"{node.output[0]}.roi", _FULL_REGION),
        add_initializer(graph, f"{node.output[0]}.scales", scales.astype(np.float32)),
    ]
    return [make_node("Resize", inputs, node.output, **attributes)]


def _decompose_activation(node: NodeProto, graph: GraphProto, index: GraphIndex) -> Replacement:
    is_hardswish = node.op_type == "HardSwish"
    x, output = node.input[0], node.output[0]
    default_constants = {"alpha": 1 / 6 if is_hardswish else 0.2, "beta": 0.5, "min": 0, "max": 1}
    alpha, beta, minimum, maximum = (
        add_initializer(graph, f"{output}.{name}", np.float32(value))
        for name, value in (default_constants | get_attributes(node)).items()
    )
    gate = f"{output}.gate" if is_hardswish else output
    nodes = [
        make_node("Mul", [x, alpha], [f"{output}.scaled"]),
        make_node("Add", [f"{output}.scaled", beta], [f"{output}.shifted"]),
        make_node("Clip", [f"{output}.shifted", minimum, maximum], [gate]),
    ]
    return [*nodes, make_node("Mul", [x, gate], [output])] if is_hardswish else nodes
