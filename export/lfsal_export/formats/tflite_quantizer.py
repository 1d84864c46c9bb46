"""int8 quantization of a TFLite graph, by ai-edge-quantizer with lfsal's activation ranges."""

from collections.abc import Sequence
from itertools import takewhile
from math import prod
from typing import Any

import numpy as np
from ai_edge_quantizer import Quantizer, recipe
from ai_edge_quantizer.qtyping import TFLOperationName

from lfsal.array_types import UInt8Array
from lfsal.backends.tflite import create_interpreter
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

_MIN_QUANTIZED_WEIGHT_COUNT = 1000
_UNQUANTIZED_OP_TYPES = (TFLOperationName.INPUT, TFLOperationName.OUTPUT, TFLOperationName.SOFTMAX)
"""These stay in float unless the graph is full-integer. XNNPACK has no int8 softmax."""


def quantize_model(
    flatbuffer: bytes,
    calibration_samples: Sequence[UInt8Array],
    error_exponent: float,
    is_full_integer: bool = False,
) -> bytes:
    """Return a float model with per-channel int8 weights and int8 activations.

    `flatbuffer` has a float32 input. With `is_full_integer`, every op is quantized, and the input
    and the output are uint8.
    """
    graph = TfliteGraph(flatbuffer)
    if is_full_integer:  # Otherwise, MobileNetV3's only such shortcut stays in float.
        insert_shortcut_convolutions(graph)
    equalize_channels(
        graph, ActivationRecorder(graph.to_bytes()).compute_activations, calibration_samples
    )
    hardswish_input_names = decompose_hardswish(graph)
    fold_scalar_multiplications(graph)

    recorder = ActivationRecorder(graph.to_bytes())
    ranges = compute_activation_ranges(
        recorder.compute_activations, calibration_samples, hardswish_input_names, error_exponent
    )
    ranges |= _compute_pixel_ranges(graph, recorder)
    quantized_indices = range(len(graph.ops))
    if not is_full_integer:
        weight_counts = [_count_convolution_weights(graph, op) for op in graph.ops]
        quantized_indices = select_quantized_op_range(weight_counts, _MIN_QUANTIZED_WEIGHT_COUNT)
    tflite_passes.prevent_bias_overflow(graph, quantized_indices, ranges)

    quantizer = Quantizer(bytearray(graph.to_bytes()), recipe.static_wi8_ai8())
    if not is_full_integer:
        _exclude_float_ops(quantizer, graph, quantized_indices)
    calibration_result = {
        name: {"min": np.array([minimum], np.float32), "max": np.array([maximum], np.float32)}
        for name, (minimum, maximum) in ranges.items()
    }
    result = quantizer.quantize(
        calibration_result, enable_progress_bar=False, enable_progress_report=False
    )
    graph = TfliteGraph(result.quantized_model)
    if is_full_integer:
        tflite_passes.use_uint8_input(graph)
        tflite_passes.use_uint8_output(graph)
    return graph.to_bytes()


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


def _count_convolution_weights(graph: TfliteGraph, op: Any) -> int:
    is_convolution = graph.get_opcode(op) in CONVOLUTION_OPCODES
    return prod(graph.get_shape(op.inputs[1])) if is_convolution else 0


def _exclude_float_ops(quantizer: Quantizer, graph: TfliteGraph, quantized_indices: range) -> None:
    float_output_names = [
        graph.get_tensor_name(op.outputs[0])
        for index, op in enumerate(graph.ops)
        if index not in quantized_indices
    ]
    # A recipe rule selects ops by type and by a regular expression on their output names.
    for op_type in _UNQUANTIZED_OP_TYPES:
        quantizer.update_quantization_recipe(".*", op_type, algorithm_key="no_quantize")
    quantizer.update_quantization_recipe(
        f"^({'|'.join(float_output_names)});?$",
        TFLOperationName.ALL_SUPPORTED,
        algorithm_key="no_quantize",
    )


def _compute_pixel_ranges(
    graph: TfliteGraph, recorder: ActivationRecorder
) -> dict[str, ActivationRange]:
    """Return the full range of each tensor before the first convolution: one step per level."""
    pixels = np.zeros(graph.get_shape(graph.input_index)[1:], np.uint8)
    pixels[0] = 255
    activations = recorder.compute_activations(pixels)
    input_ops = takewhile(lambda op: graph.get_opcode(op) not in CONVOLUTION_OPCODES, graph.ops)
    indices = [graph.input_index, *(op.outputs[0] for op in input_ops)]
    return {
        name: ActivationRange(float(activations[name].min()), float(activations[name].max()))
        for name in map(graph.get_tensor_name, indices)
    }
