"""The export formats, their converters, and the packages that each converter requires."""

import pkgutil
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from lfsal.array_types import UInt8Array
from lfsal.errors import LfsalError
from lfsal.metadata import ModelInfo
from lfsal_export.compatibility import AcceleratorSupport

if TYPE_CHECKING:
    from lfsal_training.models.base import SaliencyModel


class Converter(Protocol):
    """Traces a graph once, in its constructor, and then writes it in any precision."""

    def write_model(
        self, path: Path, model_info: ModelInfo, calibration_samples: Sequence[UInt8Array]
    ) -> None:
        """Write the model to `path` in `model_info.precision`, with `model_info` as metadata.

        The input tensor has the type `model_info.input_type`, and values from 0 to 255.
        The metadata includes the file's checksum; see `lfsal.backends.checksums`.
        `calibration_samples` are S x S x 3 model inputs, and are used only for int8.
        """

    def check_compatibility(self, path: Path) -> list[AcceleratorSupport]:
        """Return each accelerator's support for a file that was written, without running it."""


class _FormatSpec(NamedTuple):
    suffix: str
    converter_class: str
    """An import string. Importing a converter takes seconds, so it is deferred until needed."""
    required_packages: tuple[str, ...]
    """Top-level import names."""


_FORMAT_SPECS = {
    "onnx": _FormatSpec(
        ".onnx", "lfsal_export.formats.onnx:OnnxConverter", ("onnx", "onnxscript", "onnxsim")
    ),
    "tflite": _FormatSpec(
        ".tflite",
        "lfsal_export.formats.tflite:TfliteConverter",
        ("litert_torch", "ai_edge_litert", "ai_edge_quantizer"),
    ),
    "coreml": _FormatSpec(
        ".mlpackage", "lfsal_export.formats.coreml:CoreMLConverter", ("coremltools",)
    ),
}

FORMAT_SUFFIXES = {name: spec.suffix for name, spec in _FORMAT_SPECS.items()}
PRECISIONS = ("fp32", "fp16", "int8")
"""The precisions that are exported by default."""
FULL_INTEGER_PRECISION = "int8-full"
"""int8 without any floating-point tensor, for NPUs. It is exported only on request."""
FLOAT_PRECISIONS = ("fp32", "fp16")
ALL_PRECISIONS = (*PRECISIONS, FULL_INTEGER_PRECISION)
INT8_PRECISIONS = ("int8", FULL_INTEGER_PRECISION)
INPUT_TYPES = ("uint8", "float32")


def _find_missing_packages(format_name: str) -> list[str]:
    """Return the required packages that are not installed, without importing any."""
    required_packages = _FORMAT_SPECS[format_name].required_packages
    return [package for package in required_packages if find_spec(package) is None]


def list_available_formats() -> tuple[str, ...]:
    """Return the formats whose converter packages are all installed."""
    return tuple(name for name in _FORMAT_SPECS if not _find_missing_packages(name))


AVAILABLE_FORMATS = list_available_formats()


def describe_missing_packages(format_names: Sequence[str]) -> str:
    """Return one line that names the packages missing for `format_names`, and the remedy."""
    packages = [package for name in format_names for package in _find_missing_packages(name)]
    description = (
        f"{', '.join(packages)} {'is' if len(packages) == 1 else 'are'} not installed; "
        'in a clone of lfsal, run: pip install ".[export]"'
    )
    if set(format_names) != {"onnx"}:
        description += " (on Windows and on Linux on Arm, it installs only the onnx converter)"
    return description


def validate_formats(format_names: Sequence[str]) -> None:
    """Raise `LfsalError` if `format_names` is empty, or one is unknown or not installed."""
    if not format_names and not list_available_formats():
        raise LfsalError(f"no export format is available: {describe_missing_packages(['onnx'])}")
    if not format_names or not set(format_names) <= _FORMAT_SPECS.keys():
        raise LfsalError(
            f"formats must be one or more of {', '.join(_FORMAT_SPECS)}, got {format_names!r}"
        )
    for name in format_names:
        if _find_missing_packages(name):
            raise LfsalError(f"format {name} is unavailable: {describe_missing_packages([name])}")


def create_converter(
    format_name: str, model: SaliencyModel, input_size: int, refiner: SaliencyModel | None = None
) -> Converter:
    """Return a converter that has traced `model`, fused with `refiner` if any, at `input_size`."""
    # This module is imported by `lfsal --help`, which must not import PyTorch.
    from lfsal_training.inference.export_wrappers import create_graph
    from lfsal_training.inference.shuffle_folding import fold_channel_shuffles
    from lfsal_training.models.vit_segmenter import VitSegmenter

    if isinstance(model, VitSegmenter):
        model = model.copy_with_fixed_size(input_size if refiner is None else model.config.size)
    converter_class = pkgutil.resolve_name(_FORMAT_SPECS[format_name].converter_class)
    return converter_class(create_graph(fold_channel_shuffles(model), refiner), input_size)
