"""ONNX export: traced by torch.export, simplified by onnxsim and quantized by ONNX Runtime."""

import copy
from collections.abc import Sequence
from pathlib import Path

import onnx
import onnxsim
import torch

from lfsal.array_types import UInt8Array
from lfsal.backends.checksums import PLACEHOLDER_CHECKSUM, embed_checksum
from lfsal.errors import ModelError, summarize_error
from lfsal.metadata import INPUT_NAME, METADATA_KEY, OUTPUT_NAME, ModelInfo
from lfsal_export.formats import onnx_lowering, onnx_passes
from lfsal_export.formats.onnx_quantizer import OnnxQuantizer
from lfsal_export.quantization.activation_ranges import select_error_exponent
from lfsal_export.quantization.refinement import refine_settings
from lfsal_training.inference.export_wrappers import NhwcExportWrapper
from lfsal_training.models.base import SaliencyModel


class OnnxConverter:
    """Traces `model` at side length `input_size`, and writes `.onnx` files."""

    def __init__(self, model: SaliencyModel, input_size: int) -> None:
        self._float_model, _ = onnxsim.simplify(_trace_model(model, input_size))
        onnx_passes.strip_debug_metadata(self._float_model.graph)
        onnx_lowering.lower_to_portable_ops(self._float_model.graph)
        self._error_exponent = select_error_exponent(model)

    def write_model(
        self, path: Path, model_info: ModelInfo, calibration_samples: Sequence[UInt8Array]
    ) -> None:
        """Write the file. fp16 applies to weights; int8 to weights and activations."""
        model = copy.deepcopy(self._float_model)
        if model_info.precision == "fp16":
            onnx_passes.cast_weights_to_fp16(model.graph)
        elif model_info.precision == "int8":
            quantizer = OnnxQuantizer(model, calibration_samples, self._error_exponent)
            model = onnx.load_from_string(quantizer.quantize_graph(quantizer.default_settings))
        _save_model(model, path, model_info)

    def write_refined_model(
        self, path: Path, model_info: ModelInfo, calibration_samples: Sequence[UInt8Array]
    ) -> str:
        """Write an int8 file with refined settings, and return their description."""
        quantizer = OnnxQuantizer(self._float_model, calibration_samples, self._error_exponent)
        settings, description = refine_settings(quantizer, calibration_samples)
        _save_model(onnx.load_from_string(quantizer.quantize_graph(settings)), path, model_info)
        return description


def _save_model(model: onnx.ModelProto, path: Path, model_info: ModelInfo) -> None:
    if model_info.input_type == "float32":
        # This variant is for accelerators, so their op support outweighs the CPU's latency.
        onnx_passes.use_float_input(model.graph)
        onnx_lowering.decompose_hard_activations(model.graph)
    onnx_passes.insert_optimization_barriers(model.graph)
    # PyTorch writes a newer IR version than the opset requires, which older runtimes reject.
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
    onnx.helper.set_model_props(model, {METADATA_KEY: model_info.to_json(PLACEHOLDER_CHECKSUM)})
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)
    embed_checksum(path)


def _trace_model(model: SaliencyModel, input_size: int) -> onnx.ModelProto:
    try:
        program = torch.onnx.export(
            NhwcExportWrapper(model).eval(),
            (torch.zeros(1, input_size, input_size, 3, dtype=torch.uint8),),
            input_names=[INPUT_NAME],
            output_names=[OUTPUT_NAME],
            opset_version=18,
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        # The first line of this error is generic advice. Its cause names the problem.
        raise ModelError(summarize_error(error.__cause__ or error)) from error
    assert program is not None
    return program.model_proto
