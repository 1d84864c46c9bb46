"""int8 quantization of a TFLite graph, by ai-edge-quantizer with lfsal's activation ranges."""

from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from math import prod
from typing import Any

import numpy as np
from ai_edge_quantizer import Quantizer, recipe
from ai_edge_quantizer.qtyping import TFLOperationName
from numpy.typing import NDArray

from lfsal.array_types import Probabilities, UInt8Array
from lfsal.backends.tflite import TfliteSession, create_interpreter
from lfsal_export.formats import tflite_passes
from lfsal_export.formats.tflite_equalization import equalize_channels, insert_shortcut_convolutions
from lfsal_export.formats.tflite_graph import CONVOLUTION_OPCODES, TfliteGraph
from lfsal_export.formats.tflite_optimizations import (
    decompose_hardswish,
    fold_scalar_multiplications,
)
from lfsal_export.quantization.activation_ranges import (
    ActivationRange,
    compute_activation_ranges,
    select_quantized_op_range,
)
from lfsal_export.quantization.bias_correction import compute_channel_means
from lfsal_export.quantization.graph_quantizer import OpCost, QuantizationSettings

_MIN_QUANTIZED_WEIGHT_COUNT = 1000
_UNQUANTIZED_OP_TYPES = (TFLOperationName.INPUT, TFLOperationName.OUTPUT, TFLOperationName.SOFTMAX)
"""These stay in float unless the graph is full-integer. XNNPACK has no int8 softmax."""


class TfliteQuantizer:
    """The `GraphQuantizer` for a float model.

    Args:
        flatbuffer: The model, with a float32 input.
        calibration_samples: Model inputs of shape S x S x 3.
        error_exponent: The default exponent p of the Lp error that activation ranges minimize.
        is_full_integer: Quantize every op, and make the input and the output uint8.
    """

    def __init__(
        self,
        flatbuffer: bytes,
        calibration_samples: Sequence[UInt8Array],
        error_exponent: float,
        is_full_integer: bool = False,
    ) -> None:
        graph = TfliteGraph(flatbuffer)
        if is_full_integer:  # Otherwise, MobileNetV3's only such shortcut stays in float.
            insert_shortcut_convolutions(graph)
        equalize_channels(
            graph, ActivationRecorder(graph.to_bytes()).compute_activations, calibration_samples
        )
        self._hardswish_input_names = decompose_hardswish(graph)
        fold_scalar_multiplications(graph)
        self.float_content = graph.to_bytes()
        self._graph = graph
        self._compute_activations = ActivationRecorder(self.float_content).compute_activations
        self._calibration_samples = calibration_samples
        self._is_full_integer = is_full_integer
        self._ranges_by_exponent: dict[float, dict[str, ActivationRange]] = {}

        self.op_costs = [_compute_op_cost(graph, op) for op in graph.ops]
        quantized_indices = range(len(graph.ops))
        if not is_full_integer:
            quantized_indices = select_quantized_op_range(
                [cost.weight_count for cost in self.op_costs], _MIN_QUANTIZED_WEIGHT_COUNT
            )
        self.default_settings = QuantizationSettings(error_exponent, frozenset(quantized_indices))

    def quantize_graph(self, settings: QuantizationSettings) -> bytes:
        """Return the flatbuffer with per-channel int8 weights and int8 activations."""
        graph = TfliteGraph(self.float_content)
        if settings.correct_biases:
            tflite_passes.correct_biases(graph, settings.quantized_op_indices, self._channel_means)
        ranges = self._get_ranges(settings.error_exponent)
        tflite_passes.prevent_bias_overflow(graph, settings.quantized_op_indices, ranges)
        quantizer = Quantizer(bytearray(graph.to_bytes()), recipe.static_wi8_ai8())
        if not self._is_full_integer:
            self._exclude_float_ops(quantizer, settings)
        calibration_result = {
            name: {"min": np.array([minimum], np.float32), "max": np.array([maximum], np.float32)}
            for name, (minimum, maximum) in ranges.items()
        }
        result = quantizer.quantize(
            calibration_result, enable_progress_bar=False, enable_progress_report=False
        )
        if not self._is_full_integer:
            return bytes(result.quantized_model)
        graph = TfliteGraph(result.quantized_model)
        tflite_passes.use_uint8_input(graph)
        tflite_passes.use_uint8_output(graph)
        return graph.to_bytes()

    def predict_masks(self, content: bytes, samples: Sequence[UInt8Array]) -> list[Probabilities]:
        """Return the S x S output of the flatbuffer `content` for each of `samples`."""
        session = TfliteSession(content)
        return [session.run(pixels) for pixels in samples]

    def _exclude_float_ops(self, quantizer: Quantizer, settings: QuantizationSettings) -> None:
        float_output_names = [
            self._graph.get_tensor_name(op.outputs[0])
            for index, op in enumerate(self._graph.ops)
            if index not in settings.quantized_op_indices
        ]
        # A recipe rule selects ops by type and by a regular expression on their output names.
        for op_type in _UNQUANTIZED_OP_TYPES:
            quantizer.update_quantization_recipe(".*", op_type, algorithm_key="no_quantize")
        quantizer.update_quantization_recipe(
            f"^({'|'.join(float_output_names)});?$",
            TFLOperationName.ALL_SUPPORTED,
            algorithm_key="no_quantize",
        )

    @cached_property
    def _channel_means(self) -> dict[str, NDArray[np.float32]]:
        convolution_input_names = {
            self._graph.get_tensor_name(op.inputs[0])
            for op in self._graph.ops
            if self._graph.get_opcode(op) in CONVOLUTION_OPCODES
        }
        return compute_channel_means(
            self._compute_activations,
            self._calibration_samples,
            convolution_input_names,
            spatial_axes=(1, 2),
        )

    def _get_ranges(self, error_exponent: float) -> dict[str, ActivationRange]:
        if error_exponent not in self._ranges_by_exponent:
            ranges = compute_activation_ranges(
                self._compute_activations,
                self._calibration_samples,
                self._hardswish_input_names,
                error_exponent,
            )
            self._ranges_by_exponent[error_exponent] = ranges | self._compute_pixel_ranges()
        return self._ranges_by_exponent[error_exponent]

    def _compute_pixel_ranges(self) -> dict[str, ActivationRange]:
        """Return the full range of each tensor before the first convolution: one step per level."""
        graph = self._graph
        pixels = np.zeros_like(self._calibration_samples[0])
        pixels[0] = 255
        activations = self._compute_activations(pixels)
        input_ops = takewhile(lambda op: graph.get_opcode(op) not in CONVOLUTION_OPCODES, graph.ops)
        indices = [graph.input_index, *(op.outputs[0] for op in input_ops)]
        return {
            name: ActivationRange(float(activations[name].min()), float(activations[name].max()))
            for name in map(graph.get_tensor_name, indices)
        }


class ActivationRecorder:
    """Runs the float model in `flatbuffer`, which has a float32 input, and keeps every tensor."""

    def __init__(self, flatbuffer: bytes) -> None:
        graph = TfliteGraph(flatbuffer)
        output_indices = [int(index) for op in graph.ops for index in op.outputs]
        graph.set_outputs(output_indices)
        self._interpreter = create_interpreter(graph.to_bytes())
        self._input_index = graph.input_index
        self._indices_by_name = {
            graph.get_tensor_name(index): index for index in (graph.input_index, *output_indices)
        }

    def compute_activations(self, pixels: UInt8Array) -> dict[str, Any]:
        """Return the input and the output of each op for S x S x 3 `pixels`, by tensor name."""
        self._interpreter.set_tensor(self._input_index, pixels[None].astype(np.float32))
        self._interpreter.invoke()
        return {
            name: self._interpreter.get_tensor(index)
            for name, index in self._indices_by_name.items()
        }


def _compute_op_cost(graph: TfliteGraph, op: Any) -> OpCost:
    if graph.get_opcode(op) not in CONVOLUTION_OPCODES:
        return OpCost(0, 0)
    weight_count = prod(graph.get_shape(op.inputs[1]))
    return OpCost(weight_count, weight_count * prod(graph.get_shape(op.outputs[0])[1:3]))
