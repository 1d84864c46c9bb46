"""A backend for ONNX and TFLite files that have no lfsal metadata."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lfsal.array_types import Probabilities, UInt8Array
from lfsal.backends import require_finite_output
from lfsal.errors import ModelError
from lfsal.image.resize import resize_image
from lfsal.metadata import INPUT_NAME, OUTPUT_NAME, ModelInfo

DEFAULT_INPUT_SIZE = 256
"""The size used for dynamic input dimensions."""
NORMALIZATIONS = {
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "unit": (0, 255),
    "signed": (127.5, 127.5),
    "pixels": (0, 1),
}
"""Mean and standard deviation for 0-255 pixels, by `--foreign-input` value."""

_LFSAL_TFLITE_SIGNATURE = {"inputs": [INPUT_NAME], "outputs": [OUTPUT_NAME]}
_PROBABILITY_TOLERANCE = 0.01
"""An output that is further than this outside [0, 1] is interpreted as logits."""


@dataclass(frozen=True)
class _Session:
    """A model loaded in ONNX Runtime or LiteRT. `invoke` returns its dequantized first output."""

    runtime: str
    invoke: Callable[[NDArray[Any]], NDArray[Any]]
    input_shapes: list[list[Any]]
    input_dtype: np.dtype[Any]
    input_scale: float = 0
    """Quantization scale, or 0 if the input is not quantized."""
    input_zero_point: int = 0


class ThirdPartyBackend:
    """Runs a model with one NCHW or NHWC RGB input, whose first output is the saliency map.

    `normalization` is a key of `NORMALIZATIONS`. An unquantized uint8 input is not normalized.
    """

    native = True

    def __init__(self, path: Path, thread_count: int, normalization: str) -> None:
        open_session = _open_onnx if path.suffix.lower() == ".onnx" else _open_tflite
        self._path = path
        self._session = open_session(path, thread_count)
        self._lock = threading.Lock()  # A LiteRT interpreter is not thread-safe.
        input_shapes = self._session.input_shapes
        shape = [
            size if isinstance(size, int) and size > 0 else DEFAULT_INPUT_SIZE
            for size in input_shapes[0]
        ]
        if len(input_shapes) != 1 or len(shape) != 4 or 3 not in (shape[1], shape[3]):
            raise ModelError(f"expected one NCHW or NHWC RGB input, got shapes {input_shapes}")

        self._is_channels_first = shape[1] == 3
        height, width = shape[2:] if self._is_channels_first else shape[1:3]
        self._image_size = (width, height)
        mean, std = NORMALIZATIONS[normalization]
        self._mean = np.array(mean, np.float32)
        self._std = np.array(std, np.float32)
        self.runtime = self._session.runtime
        self.input_shape = [1, *shape[1:]]
        self.info = ModelInfo(
            name=path.stem,
            input_size=max(width, height),
            precision="",
            checkpoint_sha256="",
            licence="",
        )

    def make_inference_function(self, pixels: UInt8Array) -> Callable[[], NDArray[Any]]:
        """Return a function that runs only the model, on `pixels` preprocessed in advance."""
        return functools.partial(self._session.invoke, self._preprocess(pixels))

    def run(self, pixels: UInt8Array) -> Probabilities:
        """Return probabilities at the model's output resolution. Logits get a sigmoid."""
        tensor = self._preprocess(pixels)
        with self._lock:
            output = np.squeeze(self._session.invoke(tensor)).astype(np.float32)
        if output.ndim != 2:
            raise ModelError(f"expected a single-channel first output, got shape {output.shape}")
        require_finite_output(output, self._path)
        if output.min() < -_PROBABILITY_TOLERANCE or output.max() > 1 + _PROBABILITY_TOLERANCE:
            return (np.tanh(output / 2) + 1) / 2  # A sigmoid that cannot overflow.
        return output.clip(0, 1)

    def _preprocess(self, pixels: UInt8Array) -> NDArray[Any]:
        session = self._session
        tensor: NDArray[Any] = resize_image(Image.fromarray(pixels), self._image_size)
        if session.input_scale or session.input_dtype != np.uint8:
            tensor = (tensor - self._mean) / self._std
        if session.input_scale:
            limits = np.iinfo(session.input_dtype)
            tensor = np.rint(tensor / session.input_scale + session.input_zero_point)
            tensor = tensor.clip(limits.min, limits.max)
        if self._is_channels_first:
            tensor = tensor.transpose(2, 0, 1)
        return np.ascontiguousarray(tensor[None], session.input_dtype)


def _open_onnx(path: Path, thread_count: int) -> _Session:
    from lfsal.backends.onnx import OnnxBackend, create_session

    session = create_session(path, thread_count)
    inputs = session.get_inputs()
    input_name = inputs[0].name
    output_names = [session.get_outputs()[0].name]
    element_type = inputs[0].type.removeprefix("tensor(").removesuffix(")")
    return _Session(
        runtime=OnnxBackend.runtime,
        invoke=lambda tensor: session.run(output_names, {input_name: tensor})[0],
        input_shapes=[model_input.shape for model_input in inputs],
        input_dtype=np.dtype("float32" if element_type == "float" else element_type),
    )


def _open_tflite(path: Path, thread_count: int) -> _Session:
    from lfsal.backends.tflite import TfliteBackend, create_interpreter

    interpreter = create_interpreter(path.read_bytes(), thread_count)
    inputs = interpreter.get_input_details()
    has_lfsal_signature = _LFSAL_TFLITE_SIGNATURE in interpreter.get_signature_list().values()
    if has_lfsal_signature and inputs[0]["dtype"] == np.uint8:
        # The metadata is appended to the flatbuffer, so the graph still loads without it.
        raise ModelError("the model file is corrupt: it is an lfsal export without its metadata")
    output = interpreter.get_output_details()[0]
    input_scale, input_zero_point = inputs[0]["quantization"]
    output_scale, output_zero_point = output["quantization"]

    def invoke(tensor: NDArray[Any]) -> NDArray[Any]:
        interpreter.set_tensor(inputs[0]["index"], tensor)
        interpreter.invoke()
        result = interpreter.get_tensor(output["index"])
        if output_scale:
            return (result.astype(np.float32) - output_zero_point) * output_scale
        return result

    return _Session(
        runtime=TfliteBackend.runtime,
        invoke=invoke,
        input_shapes=[model_input["shape"].tolist() for model_input in inputs],
        input_dtype=np.dtype(inputs[0]["dtype"]),
        input_scale=input_scale,
        input_zero_point=input_zero_point,
    )
