"""Core ML export: an ML Program with an image input, converted and compressed by coremltools."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import coremltools as ct
import numpy as np
import torch
from coremltools.optimize.coreml import (
    OpLinearQuantizerConfig,
    OptimizationConfig,
    linear_quantize_weights,
)

from lfsal.array_types import UInt8Array
from lfsal.backends.checksums import PLACEHOLDER_CHECKSUM, embed_checksum
from lfsal.metadata import INPUT_NAME, METADATA_KEY, ModelInfo
from lfsal_export.compatibility import AcceleratorSupport
from lfsal_training.inference.export_wrappers import SaliencyGraph


class CoreMLConverter:
    """Traces `graph` at side length `input_size`, and writes `.mlpackage` directories."""

    def __init__(self, graph: SaliencyGraph, input_size: int) -> None:
        self._example_inputs = graph.create_example_inputs(input_size)
        self._output_names = graph.output_names
        program = torch.export.export(graph, tuple(self._example_inputs.values()))
        self._program = program.run_decompositions({})
        self._packages: dict[ct.precision, ct.models.MLModel] = {}

    def write_model(
        self, path: Path, model_info: ModelInfo, calibration_samples: Sequence[UInt8Array]
    ) -> None:
        """Write the package. int8 quantizes only weights, so `calibration_samples` is unused."""
        is_fp32 = model_info.precision == "fp32"
        package = self._convert_program(ct.precision.FLOAT32 if is_fp32 else ct.precision.FLOAT16)
        if model_info.precision == "int8":
            config = OptimizationConfig(OpLinearQuantizerConfig())
            package = linear_quantize_weights(package, config)
        model_info = dataclasses.replace(model_info, input_layout="image", input_type="RGB")
        package.user_defined_metadata[METADATA_KEY] = model_info.to_json(PLACEHOLDER_CHECKSUM)
        package.license = model_info.licence
        package.short_description = "Separates the subject of a photo from its background."
        package.save(str(path))
        embed_checksum(path)

    def check_compatibility(self, path: Path) -> list[AcceleratorSupport]:
        """Return nothing: Core ML assigns ops to compute units only on the device."""
        return []

    def _convert_program(self, precision: ct.precision) -> ct.models.MLModel:
        """Convert once per compute precision, which the fp16 and int8 packages share."""
        if precision not in self._packages:
            inputs = [
                ct.ImageType(name, tensor.shape, color_layout=ct.colorlayout.RGB)
                if name == INPUT_NAME
                else ct.TensorType(name, tensor.shape, np.float32)
                for name, tensor in self._example_inputs.items()
            ]
            self._packages[precision] = ct.convert(
                self._program,
                inputs=inputs,
                outputs=[ct.TensorType(name, dtype=np.float32) for name in self._output_names],
                minimum_deployment_target=ct.target.iOS16,
                compute_precision=precision,
                skip_model_load=True,
            )
        return self._packages[precision]
