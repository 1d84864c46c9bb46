"""Quantization ranges and a rewrite that let ONNX Runtime use its fastest integer kernels."""

import math

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto
from onnx.helper import make_node

from lfsal_export.formats.onnx_graph import (
    GraphIndex,
    Replacement,
    add_initializer,
    get_attributes,
    replace_nodes,
)
from lfsal_export.quantization.activation_ranges import ActivationRange
from lfsal_training.quantization import HARDSWISH_INPUT_MIN

_UINT8_MAX = 255


def align_hardswish_range(activation_range: ActivationRange) -> ActivationRange:
    """Return a range with about the same maximum, whose grid has -3 as the uint8 value 0.

    `quantize_hardswish` requires that of a hard-swish input.
    """
    width = activation_range.maximum - HARDSWISH_INPUT_MIN
    zero_point = round(_UINT8_MAX * -HARDSWISH_INPUT_MIN / width)
    if zero_point == 0:
        return activation_range
    scale = -HARDSWISH_INPUT_MIN / zero_point
    return ActivationRange(HARDSWISH_INPUT_MIN, (_UINT8_MAX - zero_point) * scale)


def quantize_hardswish(graph: GraphProto) -> None:
    """Rewrite each HardSwish of a dequantized, aligned tensor as a uint8 Clip and a QDQ Mul.

    ONNX Runtime has no integer kernel for HardSwish, which is `x * min(x + 3, 6) / 6` for x >= -3.
    If the uint8 value 0 stands for -3, then the same bytes with a zero point of 0 stand for x + 3.
    So the second factor takes only a Clip, and the result is exact.
    """
    replace_nodes(graph, {"HardSwish": _rewrite_hardswish})


def _rewrite_hardswish(node: NodeProto, graph: GraphProto, index: GraphIndex) -> Replacement:
    dequantize = index.find_producer(node.input[0], "DequantizeLinear")
    if dequantize is None:
        return None
    scale, zero_point = (index.read_initializer(name).item() for name in dequantize.input[1:])
    if not math.isclose(-zero_point * scale, HARDSWISH_INPUT_MIN, rel_tol=1e-5):
        return None
    gate = f"{node.output[0]}.gate"
    zero = add_initializer(graph, f"{gate}.zero", np.uint8(0))
    maximum = add_initializer(graph, f"{gate}.max", np.uint8(min(2 * zero_point, _UINT8_MAX)))
    gate_scale = add_initializer(graph, f"{gate}.scale", np.float32(scale / 6))
    return [
        make_node("Clip", [dequantize.input[0], zero, maximum], [f"{gate}.quantized"]),
        make_node("DequantizeLinear", [f"{gate}.quantized", gate_scale, zero], [gate]),
        make_node("Mul", [node.input[0], gate], node.output),
    ]


def compute_weight_limits(graph: GraphProto) -> dict[str, NDArray[np.float32]]:
    """Return the magnitude to map to 127 in each output channel of each Conv, by weight name.

    On x86 processors without VNNI, the kernels for signed weights add the products of two adjacent
    weights in 16 bits, with saturation. The limit therefore covers the sum of each such pair as
    well as each weight: the rounded pair sums to at most 128, and 128 x 255 fits. Depthwise kernels
    do not add in pairs.
    """
    index = GraphIndex(graph)
    limits = {}
    for node in graph.node:
        if node.op_type != "Conv" or node.input[1] not in index.initializers:
            continue
        weights = index.read_initializer(node.input[1])
        rows = np.moveaxis(weights, 1, -1).reshape(len(weights), -1)  # In the kernels' order.
        is_depthwise = weights.shape[:2] == (get_attributes(node).get("group", 1), 1)
        if not is_depthwise:
            rows = np.hstack([rows, rows[:, :-1:2] + rows[:, 1::2]])
        limits[node.input[1]] = np.abs(rows).max(axis=1)
    return limits
