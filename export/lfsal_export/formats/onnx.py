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
from lfsal.metadata import INPUT_NAME, METADATA_KEY, ModelInfo
from lfsal_export.compatibility import AcceleratorSupport
from lfsal_export.formats import onnx_lowering, onnx_passes, onnx_refiner_passes
from lfsal_export.formats.onnx_compatibility import check_onnx_compatibility
from lfsal_export.formats.onnx_quantizer import quantize_model
from lfsal_export.quantization.activation_ranges import select_error_exponent
from lfsal_training.inference.export_wrappers import NhwcExportWrapper, SaliencyGraph
from lfsal_training.models.refiner import Refiner


class OnnxConverter:
    """Traces `graph` at side length `input_size`, and writes `.onnx` files."""

    def __init__(self, graph: SaliencyGraph, input_size: int) -> None:
        self._float_model = simplify_model(trace_graph(graph, input_size))
        self._has_refiner = any(isinstance(module, Refiner) for module in graph.modules())
        if self._has_refiner:
            onnx_refiner_passes.rewrite_narrow_ops(self._float_model.graph)
        self._error_exponent = select_error_exponent(graph)

    def write_model(
        self, path: Path, model_info: ModelInfo, calibration_samples: Sequence[UInt8Array]
    ) -> None:
        """Write the file. fp16 applies to weights; int8 to weights and activations."""
        model = copy.deepcopy(self._float_model)
        if self._has_refiner and model_info.input_type == "uint8":
            onnx_refiner_passes.separate_narrow_resizes(model.graph)
        if model_info.precision == "fp16":
            onnx_passes.cast_weights_to_fp16(model.graph)
        elif model_info.precision == "int8":
            model = quantize_model(model, calibration_samples, self._error_exponent)
        save_model(model, path, model_info)

    def check_compatibility(self, path: Path) -> list[AcceleratorSupport]:
        """Return the support of ONNX Runtime's mobile execution providers."""
        return check_onnx_compatibility(path)


def simplify_model(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a traced `model` with folded constants, portable ops and no debug metadata."""
    model, _ = onnxsim.simplify(model)
    onnx_passes.strip_debug_metadata(model.graph)
    onnx_lowering.lower_to_portable_ops(model.graph)
    return model


def save_model(model: onnx.ModelProto, path: Path, model_info: ModelInfo) -> None:
    """Give `model` the input type and the metadata of `model_info`, and write it to `path`."""
    if model_info.input_type == "float32":
        # This variant is for accelerators, so their op support outweighs the CPU's latency.
        onnx_passes.use_float_input(model.graph)
        onnx_lowering.decompose_hard_activations(model.graph)
    onnx_passes.insert_optimization_barriers(model.graph)
    # PyTorch writes a newer IR version than the opset requires, which older runtimes reject.
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
    onnx.helper.set_model_props(model, {METADATA_KEY: model_info.to_json(PLACEHOLDER_CHECKSUM)})
    onnx.save(model, path)
    onnx.checker.check_model(path, full_check=True)
    embed_checksum(path)


def trace_graph(graph: SaliencyGraph, input_size: int, optimize: bool = True) -> onnx.ModelProto:
    """Return `graph` with a uint8 image. Unless `optimize`, its weights are unchanged."""
    wrapper = NhwcExportWrapper(graph)
    inputs = wrapper.create_example_inputs(input_size)
    inputs[INPUT_NAME] = inputs[INPUT_NAME].to(torch.uint8)
    try:
        program = torch.onnx.export(
            wrapper,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=graph.output_names,
            optimize=optimize,
            opset_version=18,
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        # The first line of this error is generic advice. Its cause names the problem.
        raise ModelError(summarize_error(error.__cause__ or error)) from error
    assert program is not None
    return program.model_proto
