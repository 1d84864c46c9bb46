"""The ONNX Runtime backend."""

import os
from pathlib import Path
from typing import Any

import onnxruntime

from lfsal.array_types import FloatArray, Probabilities, UInt8Array
from lfsal.backends import RefinerOutput, require_finite_output
from lfsal.backends.checksums import verify_checksum
from lfsal.backends.fork_safety import register_thread_pool_owner
from lfsal.metadata import INPUT_NAME, LOGITS_INPUT_NAME, METADATA_KEY, ModelInfo

_LOG_SEVERITY_FATAL = 4


def create_session(
    path: Path, threads: int | None, retain_memory: bool = True
) -> onnxruntime.InferenceSession:
    """Return an ONNX Runtime session on the CPU. `threads=None` is one per physical core.

    `retain_memory` keeps the buffers of intermediate tensors between calls.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    options.log_severity_level = _LOG_SEVERITY_FATAL  # Errors are also raised as exceptions.
    options.enable_cpu_mem_arena = retain_memory
    options.enable_mem_pattern = retain_memory
    options.enable_mem_reuse = retain_memory
    # Stop spin-waiting between calls, when decoding and postprocessing need the CPUs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Searching for equal constants slows down loading, and does not speed up inference.
    session = onnxruntime.InferenceSession(
        path, options, ["CPUExecutionProvider"], disabled_optimizers=["ConstantSharing"]
    )
    register_thread_pool_owner(session)
    return session


class OnnxBackend:
    """A `Backend` for `.onnx` files. Calls to `run` can execute concurrently."""

    runtime = "ONNX Runtime"
    native = True

    def __init__(self, path: Path, threads: int | None, retain_memory: bool = True) -> None:
        verify_checksum(path)
        self._path = path
        self._absolute_path = path.absolute()
        self._session = create_session(path, threads, retain_memory)
        self._retain_memory = retain_memory
        self._process_id = os.getpid()
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.info = ModelInfo.from_json(metadata.get(METADATA_KEY))

    def run(self, pixels: UInt8Array) -> Probabilities:
        """Return the S x S probabilities for S x S x 3 `pixels`; see `Backend.run`."""
        (output,) = self._run_session(None, pixels)
        return require_finite_output(output[0, ..., 0], self._path)

    def refine(self, pixels: UInt8Array, logits: FloatArray) -> RefinerOutput:
        """Run the refiner on S x S x 3 `pixels` and S/4 x S/4 float32 `logits`."""
        outputs = self._run_session(
            RefinerOutput._fields, pixels, **{LOGITS_INPUT_NAME: logits[None, ..., None]}
        )
        return RefinerOutput(*(output.squeeze() for output in outputs))

    def _run_session(
        self, output_names: tuple[str, ...] | None, pixels: UInt8Array, **inputs: FloatArray
    ) -> list[Any]:
        if self._process_id != os.getpid():
            # A worker may have held a lock of the inherited thread pool at the time of the fork.
            self._session = create_session(self._absolute_path, 1, self._retain_memory)
            self._process_id = os.getpid()
        inputs[INPUT_NAME] = pixels[None].astype(self.info.input_type, copy=False)
        return self._session.run(output_names, inputs)
