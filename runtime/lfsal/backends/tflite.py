"""The LiteRT (TFLite) backend."""

import io
import json
import threading
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from lfsal.array_types import FloatArray, Probabilities, UInt8Array
from lfsal.backends import RefinerOutput, require_finite_output
from lfsal.backends.checksums import compare_checksums, compute_checksum
from lfsal.backends.fork_safety import register_thread_pool_owner
from lfsal.metadata import CHECKSUM_KEY, INPUT_NAME, LOGITS_INPUT_NAME, METADATA_KEY, ModelInfo

METADATA_FILE_NAME = f"{METADATA_KEY}.json"
"""The metadata's name in the ZIP archive of associated files that is appended to a TFLite model."""


def create_interpreter(content: bytes, threads: int | None = None, **options: Any) -> Any:
    """Create an `ai_edge_litert` `Interpreter` with `options`, and allocate its tensors."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=content, num_threads=threads, **options)
    register_thread_pool_owner(interpreter)
    interpreter.allocate_tensors()
    return interpreter


class TfliteSession:
    """An interpreter that takes pixels and returns probabilities, whatever the tensors' types."""

    def __init__(self, content: bytes, threads: int | None = None, **options: Any) -> None:
        self._interpreter = create_interpreter(content, threads, **options)
        self._input = self._interpreter.get_input_details()[0]
        self._output = self._interpreter.get_output_details()[0]

    def run(self, pixels: UInt8Array) -> Probabilities:
        """Return the S x S probabilities for S x S x 3 `pixels`. It is not thread-safe."""
        batch = pixels[None].astype(self._input["dtype"], copy=False)
        self._interpreter.set_tensor(self._input["index"], batch)
        self._interpreter.invoke()
        output = self._interpreter.get_tensor(self._output["index"])[0, ..., 0]
        scale, zero_point = self._output["quantization"]
        return (output.astype(np.float32) - zero_point) * scale if scale else output

    def refine(self, pixels: UInt8Array, logits: FloatArray) -> RefinerOutput:
        """Run the refiner on S x S x 3 `pixels` and S/4 x S/4 float32 `logits`."""
        runner = self._interpreter.get_signature_runner()
        batch = pixels[None].astype(runner.get_input_details()[INPUT_NAME]["dtype"], copy=False)
        outputs = runner(**{INPUT_NAME: batch, LOGITS_INPUT_NAME: logits[None, ..., None]})
        return RefinerOutput(*(outputs[name].squeeze() for name in RefinerOutput._fields))


class TfliteBackend:
    """A `Backend` for `.tflite` files. A lock serializes calls to `run`."""

    runtime = "LiteRT"
    native = True

    def __init__(self, path: Path, threads: int | None) -> None:
        content = path.read_bytes()
        self.info = ModelInfo.from_json(read_verified_metadata(content))
        self._path = path
        self._session = TfliteSession(content, threads or 1)
        self._lock = threading.Lock()

    def run(self, pixels: UInt8Array) -> Probabilities:
        """Return the S x S probabilities for S x S x 3 `pixels`; see `Backend.run`."""
        with self._lock:
            output = self._session.run(pixels)
        return require_finite_output(output, self._path)

    def refine(self, pixels: UInt8Array, logits: FloatArray) -> RefinerOutput:
        """Run the refiner on S x S x 3 `pixels` and S/4 x S/4 float32 `logits`."""
        with self._lock:
            return self._session.refine(pixels, logits)


def read_verified_metadata(content: bytes) -> bytes | None:
    """Return a TFLite file's metadata or None, after verifying its checksum if it has one."""
    file = io.BytesIO(content)
    if not zipfile.is_zipfile(file):
        return None
    with zipfile.ZipFile(file) as archive:
        if METADATA_FILE_NAME not in archive.namelist():
            return None
        metadata = archive.read(METADATA_FILE_NAME)
        flatbuffer_size = min(entry.header_offset for entry in archive.infolist())
    if expected_checksum := json.loads(metadata).get(CHECKSUM_KEY):
        flatbuffer = memoryview(content)[:flatbuffer_size]
        compare_checksums(compute_checksum([flatbuffer]), expected_checksum)
    return metadata
