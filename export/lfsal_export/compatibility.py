"""The static check of how much of an exported graph each accelerator takes."""

from pathlib import Path
from typing import NamedTuple

from lfsal_export.formats import FORMAT_SUFFIXES

_MAX_LISTED_OP_TYPE_COUNT = 2
_LEGACY_PROVIDER = "Core ML NeuralNetwork"
"""Superseded by the ML Program format, and omitted to keep the table narrow."""


class AcceleratorSupport(NamedTuple):
    """The part of a graph that one accelerator takes. The other ops run on the CPU.

    Attributes:
        accelerator: The name of the delegate or execution provider.
        partition_count: The number of separate groups of supported ops. Data is copied between
            the CPU and the accelerator for each.
        unsupported_ops: The types of the ops that it refuses.
    """

    accelerator: str
    partition_count: int
    unsupported_ops: tuple[str, ...]

    def describe(self) -> str:
        """Return a summary such as `GPU: all but CAST`."""
        if self.partition_count == 0:
            summary = "none"
        elif self.partition_count > 1:
            summary = f"{self.partition_count} partitions"
        elif not self.unsupported_ops:
            summary = "all"
        elif len(self.unsupported_ops) <= _MAX_LISTED_OP_TYPE_COUNT:
            summary = f"all but {' and '.join(self.unsupported_ops)}"
        else:
            summary = "1 partition"
        return f"{self.accelerator}: {summary}"


def check_compatibility(path: Path) -> list[AcceleratorSupport]:
    """Return each accelerator's support for the exported file at `path`, without running it.

    The list is empty for Core ML, which assigns ops to compute units only on the device.
    """
    # Each check imports packages that only its own format requires.
    if path.suffix == FORMAT_SUFFIXES["tflite"]:
        from lfsal_export.formats.tflite_compatibility import check_tflite_compatibility

        return check_tflite_compatibility(path.read_bytes())
    if path.suffix == FORMAT_SUFFIXES["onnx"]:
        from lfsal_export.formats.onnx_compatibility import check_onnx_compatibility

        return [
            AcceleratorSupport(support.provider, support.partition_count, support.unsupported_ops)
            for support in check_onnx_compatibility(path)
            if support.provider != _LEGACY_PROVIDER
        ]
    return []
