"""The Core ML backend (macOS only)."""

import threading
from pathlib import Path

import coremltools
import numpy as np
from PIL import Image

from lfsal.array_types import FloatArray, Probabilities, UInt8Array
from lfsal.backends import RefinerOutput, require_finite_output
from lfsal.backends.checksums import verify_checksum
from lfsal.metadata import INPUT_NAME, LOGITS_INPUT_NAME, METADATA_KEY, OUTPUT_NAME, ModelInfo


class CoreMLBackend:
    """A `Backend` for `.mlpackage` directories. A lock serializes calls to `run`."""

    runtime = "Core ML"
    native = True

    def __init__(self, path: Path, threads: int | None, compute_units: str = "ALL") -> None:
        """Load a package on a `coremltools.ComputeUnit`. Core ML has no setting for `threads`."""
        verify_checksum(path)
        self._path = path
        self._model = coremltools.models.MLModel(
            str(path), compute_units=coremltools.ComputeUnit[compute_units]
        )
        self.info = ModelInfo.from_json(self._model.user_defined_metadata.get(METADATA_KEY))
        self._lock = threading.Lock()

    def run(self, pixels: UInt8Array) -> Probabilities:
        """Return the S x S probabilities for S x S x 3 `pixels`; see `Backend.run`."""
        with self._lock:
            outputs = self._model.predict({INPUT_NAME: Image.fromarray(pixels)})
        return require_finite_output(np.asarray(outputs[OUTPUT_NAME][0, 0], np.float32), self._path)

    def refine(self, pixels: UInt8Array, logits: FloatArray) -> RefinerOutput:
        """Run the refiner on S x S x 3 `pixels` and S/4 x S/4 float32 `logits`."""
        inputs = {INPUT_NAME: Image.fromarray(pixels), LOGITS_INPUT_NAME: logits[None, None]}
        with self._lock:
            outputs = self._model.predict(inputs)
        return RefinerOutput(
            *(outputs[name].transpose(0, 2, 3, 1).squeeze() for name in RefinerOutput._fields)
        )
