"""TFLite export: converted by litert-torch and quantized by ai-edge-quantizer."""

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import litert_torch

from lfsal.array_types import UInt8Array
from lfsal.backends.checksums import compute_checksum
from lfsal.backends.tflite import METADATA_FILE_NAME
from lfsal.metadata import INTEGER_OUTPUT_FORMAT_VERSION, ModelInfo
from lfsal_export.compatibility import AcceleratorSupport
from lfsal_export.formats import FULL_INTEGER_PRECISION, INT8_PRECISIONS, tflite_passes
from lfsal_export.formats.tflite_compatibility import check_tflite_compatibility
from lfsal_export.formats.tflite_graph import TfliteGraph
from lfsal_export.formats.tflite_lowering import lower_ops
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
from lfsal_export.formats.tflite_quantizer import quantize_model
from lfsal_export.quantization.activation_ranges import select_error_exponent
from lfsal_training.inference.export_wrappers import NhwcExportWrapper, SaliencyGraph


class TfliteConverter:
    """Traces `source_graph` at side length `input_size`, and writes `.tflite` files."""

    def __init__(self, source_graph: SaliencyGraph, input_size: int) -> None:
        # The graph has a float32 image until a file is saved.
        wrapper = NhwcExportWrapper(source_graph)
        inputs = wrapper.create_example_inputs(input_size)
        graph = TfliteGraph(litert_torch.convert(wrapper, sample_kwargs=inputs).model_content())
        tflite_passes.rename_tensors(graph, source_graph.output_names)
        lower_ops(graph)
        use_zero_padding_for_max_pools(graph)
        split_wide_concatenations(graph)
        fold_scalar_multiplications(graph)
        self._float_flatbuffer = graph.to_bytes()
        self._error_exponent = select_error_exponent(source_graph)

    def write_model(
        self, path: Path, model_info: ModelInfo, calibration_samples: Sequence[UInt8Array]
    ) -> None:
        """Write the file. fp16 applies to weights and biases; int8 to activations as well."""
        flatbuffer = self._float_flatbuffer
        if model_info.precision in INT8_PRECISIONS:
            is_full_integer = model_info.precision == FULL_INTEGER_PRECISION
            flatbuffer = quantize_model(
                flatbuffer, calibration_samples, self._error_exponent, is_full_integer
            )
        graph = TfliteGraph(flatbuffer)
        if model_info.precision == "fp16":
            tflite_passes.cast_weights_to_fp16(graph)
        save_model(graph, path, model_info)

    def check_compatibility(self, path: Path) -> list[AcceleratorSupport]:
        """Return the support of the GPU delegate and of an integer-only NPU."""
        return check_tflite_compatibility(path.read_bytes())


def save_model(graph: TfliteGraph, path: Path, model_info: ModelInfo) -> None:
    """Give `graph` the input type and the metadata of `model_info`, and write it to `path`."""
    if model_info.precision == FULL_INTEGER_PRECISION:
        model_info = replace(model_info, format_version=INTEGER_OUTPUT_FORMAT_VERSION)
    elif model_info.input_type == "uint8":
        tflite_passes.use_uint8_input(graph)
    if model_info.kind != "refiner":  # It describes an image segmenter.
        add_standard_metadata(graph, model_info)
    flatbuffer = graph.to_bytes()
    path.write_bytes(flatbuffer)
    metadata = model_info.to_json(compute_checksum([flatbuffer]))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(zipfile.ZipInfo(LABELS_FILE_NAME), LABELS_FILE_CONTENT)
        archive.writestr(zipfile.ZipInfo(METADATA_FILE_NAME), metadata)
