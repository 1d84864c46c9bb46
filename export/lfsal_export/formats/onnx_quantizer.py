"""int8 quantization of an ONNX graph, by ONNX Runtime with lfsal's activation ranges."""

import copy
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization

from lfsal.array_types import Probabilities, UInt8Array
from lfsal.metadata import INPUT_NAME, OUTPUT_NAME
from lfsal_export.formats import onnx_int8_passes, onnx_passes
from lfsal_export.quantization.activation_ranges import (
    ActivationRange,
    compute_activation_ranges,
    select_quantized_op_range,
)
from lfsal_export.quantization.bias_correction import compute_channel_means
from lfsal_export.quantization.graph_quantizer import OpCost, QuantizationSettings

_QUANTIZED_OP_TYPES = (
    *("Conv", "Relu", "Clip", "Add", "Mul"),
    *("Resize", "MaxPool", "GlobalAveragePool", "Concat", "Slice"),
)
_MIN_QUANTIZED_WEIGHT_COUNT = 1100
"""Higher than for TFLite, so more layers stay in float, which is more accurate."""


class OnnxQuantizer:
    """The `GraphQuantizer` for the float `model`, which it does not modify."""

    def __init__(
        self,
        model: onnx.ModelProto,
        calibration_samples: Sequence[UInt8Array],
        error_exponent: float,
    ) -> None:
        self._model = model
        self._calibration_samples = calibration_samples
        self._ranges_by_exponent: dict[float, dict[str, ActivationRange]] = {}
        self.float_content = model.SerializeToString()

        weight_counts = onnx_passes.count_convolution_weights(model.graph)
        self.op_costs = [
            OpCost(weight_count, weight_count * position_count)
            for weight_count, position_count in zip(
                weight_counts, onnx_passes.count_output_positions(model.graph), strict=True
            )
        ]
        quantized_indices = select_quantized_op_range(weight_counts, _MIN_QUANTIZED_WEIGHT_COUNT)
        self.default_settings = QuantizationSettings(error_exponent, frozenset(quantized_indices))

        instrumented_model = copy.deepcopy(model)
        onnx_passes.expose_intermediate_tensors(instrumented_model.graph)
        self._instrumented_session = _create_session(instrumented_model.SerializeToString())

    def quantize_graph(self, settings: QuantizationSettings) -> bytes:
        """Return the serialized model in QDQ form, with per-channel weights."""
        model = copy.deepcopy(self._model)
        if settings.correct_biases:
            onnx_passes.correct_biases(
                model.graph, settings.quantized_op_indices, self._channel_means
            )
        float_node_names = [
            node.name
            for index, node in enumerate(model.graph.node)
            if index not in settings.quantized_op_indices
        ]
        ranges = self._get_ranges(settings.error_exponent)
        return _quantize_model(model, ranges, float_node_names).SerializeToString()

    def predict_masks(self, content: bytes, samples: Sequence[UInt8Array]) -> list[Probabilities]:
        """Return the S x S output of the serialized model `content` for each of `samples`."""
        session = _create_session(content)
        return [
            session.run([OUTPUT_NAME], {INPUT_NAME: pixels[None]})[0][0, ..., 0]
            for pixels in samples
        ]

    @cached_property
    def _channel_means(self) -> dict[str, NDArray[np.float32]]:
        input_names = {node.input[0] for node in self._model.graph.node if node.op_type == "Conv"}
        return compute_channel_means(
            self._compute_activations, self._calibration_samples, input_names, spatial_axes=(2, 3)
        )

    def _get_ranges(self, error_exponent: float) -> dict[str, ActivationRange]:
        if error_exponent not in self._ranges_by_exponent:
            hardswish_inputs = onnx_passes.find_hardswish_inputs(self._model.graph)
            ranges = compute_activation_ranges(
                self._compute_activations,
                self._calibration_samples,
                hardswish_inputs,
                error_exponent,
            )
            for name in hardswish_inputs:
                ranges[name] = onnx_int8_passes.align_hardswish_range(ranges[name])
            self._ranges_by_exponent[error_exponent] = ranges
        return self._ranges_by_exponent[error_exponent]

    def _compute_activations(self, pixels: UInt8Array) -> dict[str, Any]:
        output_names = [output.name for output in self._instrumented_session.get_outputs()]
        outputs = self._instrumented_session.run(output_names, {INPUT_NAME: pixels[None]})
        return dict(zip(output_names, outputs, strict=True))


def _create_session(content: bytes) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])


def _quantize_model(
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
