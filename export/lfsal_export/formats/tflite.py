"""TFLite export: converted by litert-torch and quantized by ai-edge-quantizer."""

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import litert_torch
import torch

from lfsal.array_types import UInt8Array
from lfsal.backends.checksums import compute_checksum
from lfsal.backends.tflite import METADATA_FILE_NAME
from lfsal.metadata import INPUT_NAME, INTEGER_OUTPUT_FORMAT_VERSION, ModelInfo
from lfsal_export.formats import FULL_INTEGER_PRECISION, INT8_PRECISIONS, tflite_passes
from lfsal_export.formats.tflite_graph import TfliteGraph
from lfsal_export.formats.tflite_metadata import (
    LABELS_FILE_CONTENT,
    LABELS_FILE_NAME,
    add_standard_metadata,
)
from lfsal_export.formats.tflite_optimizations import (
    fold_scalar_multiplications,
    split_wide_concatenations,
    use_zero_padding_for_max_pools,
)
from lfsal_export.formats.tflite_quantizer import TfliteQuantizer
from lfsal_export.quantization.activation_ranges import select_error_exponent
from lfsal_export.quantization.refinement import refine_settings
from lfsal_training.inference.export_wrappers import TfliteExportWrapper
from lfsal_training.models.base import SaliencyModel


class TfliteConverter:
    """Traces `model` at side length `input_size`, and writes `.tflite` files."""

    def __init__(self, model: SaliencyModel, input_size: int) -> None:
        # The graph has a float32 input until a file is saved.
        example_input = torch.zeros(1, input_size, input_size, 3)
        converted_model = litert_torch.convert(
            TfliteExportWrapper(model).eval(), sample_kwargs={INPUT_NAME: example_input}
        )
        graph = TfliteGraph(converted_model.model_content())
        tflite_passes.rename_tensors(graph)
        use_zero_padding_for_max_pools(graph)
        split_wide_concatenations(graph)
        fold_scalar_multiplications(graph)
        self._float_flatbuffer = graph.to_bytes()
        self._error_exponent = select_error_exponent(model)

    def write_model(
        self, path: Path, model_info: ModelInfo, calibration_samples: Sequence[UInt8Array]
    ) -> None:
        """Write the file. fp16 applies to weights and biases; int8 to activations as well."""
        flatbuffer = self._float_flatbuffer
        if model_info.precision in INT8_PRECISIONS:
            quantizer = self._create_quantizer(model_info, calibration_samples)
            flatbuffer = quantizer.quantize_graph(quantizer.default_settings)
        graph = TfliteGraph(flatbuffer)
        if model_info.precision == "fp16":
            tflite_passes.cast_weights_to_fp16(graph)
        save_model(graph, path, model_info)

    def write_refined_model(
        self, path: Path, model_info: ModelInfo, calibration_samples: Sequence[UInt8Array]
    ) -> str:
        """Write an int8 file with refined settings, and return their description."""
        quantizer = self._create_quantizer(model_info, calibration_samples)
        settings, description = refine_settings(
            quantizer,
            calibration_samples,
            allow_float_layers=model_info.precision != FULL_INTEGER_PRECISION,
        )
        save_model(TfliteGraph(quantizer.quantize_graph(settings)), path, model_info)
        return description

    def _create_quantizer(
        self, model_info: ModelInfo, calibration_samples: Sequence[UInt8Array]
    ) -> TfliteQuantizer:
        return TfliteQuantizer(
            self._float_flatbuffer,
            calibration_samples,
            self._error_exponent,
            is_full_integer=model_info.precision == FULL_INTEGER_PRECISION,
        )


def save_model(graph: TfliteGraph, path: Path, model_info: ModelInfo) -> None:
    """Give `graph` the input type and the metadata of `model_info`, and write it to `path`."""
    if model_info.precision == FULL_INTEGER_PRECISION:
        model_info = replace(model_info, format_version=INTEGER_OUTPUT_FORMAT_VERSION)
    elif model_info.input_type == "uint8":
        tflite_passes.use_uint8_input(graph)
    add_standard_metadata(graph, model_info)
    flatbuffer = graph.to_bytes()
    path.write_bytes(flatbuffer)
    metadata = model_info.to_json(compute_checksum([flatbuffer]))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(zipfile.ZipInfo(LABELS_FILE_NAME), LABELS_FILE_CONTENT)
        archive.writestr(zipfile.ZipInfo(METADATA_FILE_NAME), metadata)
