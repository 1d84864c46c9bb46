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
from lfsal.metadata import INPUT_NAME, METADATA_KEY, OUTPUT_NAME, ModelInfo
from lfsal_training.inference.export_wrappers import NchwExportWrapper
from lfsal_training.models.base import SaliencyModel


class CoreMLConverter:
    """Traces `model` at side length `input_size`, and writes `.mlpackage` directories."""

    def __init__(self, model: SaliencyModel, input_size: int) -> None:
        self._input_shape = (1, 3, input_size, input_size)
        example_input = torch.zeros(self._input_shape)
        program = torch.export.export(NchwExportWrapper(model).eval(), (example_input,))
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
        package.short_description = "The probability that each pixel belongs to the foreground."
        package.save(str(path))
        embed_checksum(path)

    def _convert_program(self, precision: ct.precision) -> ct.models.MLModel:
        """Convert once per compute precision, which the fp16 and int8 packages share."""
        if precision not in self._packages:
            image = ct.ImageType(INPUT_NAME, self._input_shape, color_layout=ct.colorlayout.RGB)
            self._packages[precision] = ct.convert(
                self._program,
                inputs=[image],
                outputs=[ct.TensorType(OUTPUT_NAME, dtype=np.float32)],
                minimum_deployment_target=ct.target.iOS16,
                compute_precision=precision,
                skip_model_load=True,
            )
        return self._packages[precision]
