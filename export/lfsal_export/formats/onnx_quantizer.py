"""int8 quantization of an ONNX graph, by ONNX Runtime with lfsal's activation ranges."""

import copy
import math
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from lfsal.array_types import UInt8Array
from lfsal.metadata import INPUT_NAME
from lfsal_export.formats import onnx_int8_passes
from lfsal_export.quantization.activation_ranges import (
    ActivationRange,
    compute_activation_ranges,
    select_quantized_op_range,
)

_QUANTIZED_OP_TYPES = (
    *("Conv", "Relu", "Clip", "Add", "Mul"),
    *("Resize", "MaxPool", "GlobalAveragePool", "Concat", "Slice"),
)
_MIN_QUANTIZED_WEIGHT_COUNT = 1100
"""Higher than for TFLite, so more layers stay in float, which is more accurate."""


def quantize_model(
    model: onnx.ModelProto, calibration_samples: Sequence[UInt8Array], error_exponent: float
) -> onnx.ModelProto:
    """Return a float model with a uint8 input in QDQ form, with per-channel weights."""
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    weight_counts = [
        math.prod(shapes[node.input[1]]) if node.op_type == "Conv" else 0
        for node in model.graph.node
    ]
    quantized_indices = select_quantized_op_range(weight_counts, _MIN_QUANTIZED_WEIGHT_COUNT)
    float_node_names = [
        node.name for index, node in enumerate(model.graph.node) if index not in quantized_indices
    ]
    ranges = _compute_ranges(model, calibration_samples, error_exponent)
    return _quantize_with_ranges(model, ranges, float_node_names)


def find_hardswish_inputs(graph: onnx.GraphProto) -> list[str]:
    """Return the names of the tensors whose only consumer is a HardSwish node."""
    consumer_counts = Counter(name for node in graph.node for name in node.input)
    return [
        node.input[0]
        for node in graph.node
        if node.op_type == "HardSwish" and consumer_counts[node.input[0]] == 1
    ]


def _compute_ranges(
    model: onnx.ModelProto, calibration_samples: Sequence[UInt8Array], error_exponent: float
) -> dict[str, ActivationRange]:
    instrumented_model = copy.deepcopy(model)
    node_output_names = {name for node in model.graph.node for name in node.output}
    instrumented_model.graph.output.extend(
        value for value in model.graph.value_info if value.name in node_output_names
    )
    options = onnxruntime.SessionOptions()
    # Idle threads would otherwise spin while the activations are sampled.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(
        instrumented_model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    output_names = [output.name for output in session.get_outputs()]

    def compute_activations(pixels: UInt8Array) -> dict[str, Any]:
        outputs = session.run(output_names, {INPUT_NAME: pixels[None]})
        return dict(zip(output_names, outputs, strict=True))

    hardswish_inputs = find_hardswish_inputs(model.graph)
    ranges = compute_activation_ranges(
        compute_activations, calibration_samples, hardswish_inputs, error_exponent
    )
    for name in hardswish_inputs:
        ranges[name] = onnx_int8_passes.align_hardswish_range(ranges[name])
    return ranges


def _quantize_with_ranges(
    model: onnx.ModelProto, ranges: dict[str, ActivationRange], float_node_names: list[str]
) -> onnx.ModelProto:
    tensor_ranges = {
        name: quantization.TensorData(
            lowest=np.array(minimum, np.float32), highest=np.array(maximum, np.float32)
        )
        for name, (minimum, maximum) in ranges.items()
    }
    weight_ranges = {
        name: [{"axis": 0, "rmin": -limit, "rmax": limit} for limit in limits]
        for name, limits in onnx_int8_passes.compute_weight_limits(model.graph).items()
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        # Given a calibration cache, `quantize_static` uses its ranges and does not calibrate.
        cache_path = Path(temporary_directory, "ranges.json")
        quantized_path = Path(temporary_directory, "quantized.onnx")
        quantization.save_tensors_data(
            quantization.TensorsData(quantization.CalibrationMethod.MinMax, tensor_ranges),
            cache_path,
        )
        quantization.quantize_static(
            model,
            quantized_path,
            calibration_cache_path=cache_path,
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=list(_QUANTIZED_OP_TYPES),
            nodes_to_exclude=float_node_names,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            extra_options={"WeightSymmetric": True, "TensorQuantOverrides": weight_ranges},
        )
        quantized_model = onnx.load(quantized_path)
    onnx_int8_passes.quantize_hardswish(quantized_model.graph)
    return quantized_model
