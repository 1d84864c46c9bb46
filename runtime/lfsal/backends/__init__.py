"""The inference backend interface, and backend selection by file suffix."""

import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from lfsal.array_types import FloatArray, Probabilities, UInt8Array
from lfsal.errors import LfsalError, ModelError, require_extra, wrap_model_errors
from lfsal.metadata import ModelInfo

_BUILTIN_BACKENDS = {
    ".onnx": "lfsal.backends.onnx:OnnxBackend",
    ".tflite": "lfsal.backends.tflite:TfliteBackend",
}
if sys.platform == "darwin":
    _BUILTIN_BACKENDS[".mlpackage"] = "lfsal.backends.coreml:CoreMLBackend"
_EXTRA_BY_SUFFIX = {
    ".tflite": "tflite",
    ".safetensors": "train",
    ".mlpackage": "coreml" if sys.platform == "darwin" else "export",
}


class Backend(Protocol):
    """A model loaded in an inference runtime; the type of the `lfsal.backends` entry points.

    Implementations must be thread-safe. They are constructed with two positional arguments: the
    model path, and the thread count or None for the backend's default.

    Attributes:
        info: The model file's metadata.
        runtime: The runtime's display name.
        native: False if the graph runs in a reference interpreter, whose latency is not
            representative of the deployment runtime.
    """

    info: ModelInfo
    runtime: str
    native: bool

    def run(self, pixels: UInt8Array) -> Probabilities:
        """Run inference on one image.

        Args:
            pixels: An S x S x 3 RGB array, where S is `info.input_size`.

        Returns:
            S x S foreground probabilities.

        Raises:
            ModelError: The output contains NaN or infinity.
        """


class RefinerOutput(NamedTuple):
    """The refiner's float32 outputs. The field names are those of the graph's tensors.

    Attributes:
        alpha: S x S opacities in [0, 1].
        foreground: The subject's S/4 x S/4 x 3 colors near its edges, in [0, 255].
        foreground_weight: The S x S weights in [0, 1] with which `foreground` replaces the input.
    """

    alpha: FloatArray
    foreground: FloatArray
    foreground_weight: FloatArray


class RefinerBackend(Backend, Protocol):
    """A `Backend` that can also run a model of kind `refiner`."""

    def refine(self, pixels: UInt8Array, logits: FloatArray) -> RefinerOutput:
        """Run the refiner on S x S x 3 `pixels` and S/4 x S/4 float32 `logits`."""


def open_backend(path: Path, threads: int | None = None) -> Backend:
    """Load a model file in the backend for its suffix. `threads=None` is the backend's default."""
    extra = _EXTRA_BY_SUFFIX.get(path.suffix.lower(), "all")
    with require_extra(extra, path), wrap_model_errors(path):
        backend_class = _import_backend_class(path)
        return backend_class(path, threads)


def is_backend_available(path: Path) -> bool:
    """Return whether the backend for the suffix of `path` can be imported. No file is read."""
    try:
        with wrap_model_errors(path):
            _import_backend_class(path)
    except LfsalError, ImportError:
        return False
    return True


def require_finite_output(output: Probabilities, path: Path) -> Probabilities:
    """Return `output`, or reject NaN and infinity, which would become an empty mask."""
    if not np.isfinite(output).all():
        raise ModelError(
            f"{path}: the model's output contains NaN or infinity; "
            "the file is corrupt or its weights are invalid"
        )
    return output


def _import_backend_class(path: Path) -> Callable[[Path, int | None], Backend]:
    """Import the backend for the suffix of `path`. Built-in backends take precedence."""
    suffix = path.suffix.lower()
    if suffix in _BUILTIN_BACKENDS:
        return pkgutil.resolve_name(_BUILTIN_BACKENDS[suffix])

    from importlib.metadata import entry_points  # Deferred to reduce start-up time.

    plugin_backends = {entry.name: entry.value for entry in entry_points(group="lfsal.backends")}
    if suffix not in plugin_backends:
        supported_suffixes = ", ".join(sorted(_BUILTIN_BACKENDS | plugin_backends))
        raise ModelError(
            f"{path}: unsupported model file suffix '{path.suffix}'; "
            f"expected one of {supported_suffixes}"
        )
    return pkgutil.resolve_name(plugin_backends[suffix])
