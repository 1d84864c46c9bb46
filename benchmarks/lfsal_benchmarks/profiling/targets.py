"""Loading a model file of any supported format as a benchmark target."""

import functools
from dataclasses import dataclass
from pathlib import Path

from lfsal.backends import open_backend
from lfsal.errors import MissingMetadataError, require_extra, wrap_model_errors
from lfsal.image.decoding import DecodedImage
from lfsal.predictor import Predictor
from lfsal_benchmarks.profiling.third_party_backend import ThirdPartyBackend
from lfsal_benchmarks.profiling.timing import BenchmarkFunction
from lfsal_export.sample_images import PARITY_IMAGE_PATHS

BENCHMARK_IMAGE_PATH = PARITY_IMAGE_PATHS[0]
"""The input of all latency measurements: a 512 x 512 JPEG."""

_LIGHT_FIELD_MODEL_KINDS = ("focal", "gfrnet")


@dataclass(frozen=True)
class BenchmarkTarget:
    """A loaded model.

    Attributes:
        precision: Empty for a third-party model.
        run_model_only: Runs inference without pre- or postprocessing. None if the format's
            native runtime is unavailable.
        predictor: None if the model requires a focal stack.
        note: A caveat to show beside the results.
    """

    path: Path
    runtime: str
    precision: str
    input_size: int
    run_model_only: BenchmarkFunction | None
    predictor: Predictor | None = None
    note: str = ""


def load_benchmark_target(
    path: Path, thread_count: int, normalization: str = "imagenet"
) -> BenchmarkTarget:
    """Load a checkpoint, an exported file, or a third-party ONNX or TFLite file."""
    if is_light_field_checkpoint(path):
        return _load_light_field_target(path, thread_count)
    try:
        backend = open_backend(path, thread_count)
    except MissingMetadataError:
        if path.suffix.lower() not in (".onnx", ".tflite"):
            raise
        with require_extra("tflite", path), wrap_model_errors(path):
            backend = ThirdPartyBackend(path, thread_count, normalization)

    pixels = DecodedImage(BENCHMARK_IMAGE_PATH).to_model_input(backend.info.input_size)
    run_model_only: BenchmarkFunction | None
    if isinstance(backend, ThirdPartyBackend):
        run_model_only = backend.make_inference_function(pixels)
        note = f"third-party model: {normalization} input assumed"
    elif backend.native:
        run_model_only = functools.partial(backend.run, pixels)
        note = ""
    else:
        run_model_only = None
        note = "latency and memory require Apple's Core ML runtime"
    return BenchmarkTarget(
        path=path,
        runtime=backend.runtime,
        precision=backend.info.precision,
        input_size=backend.info.input_size,
        run_model_only=run_model_only,
        predictor=Predictor(path, backend=backend),
        note=note,
    )


def is_light_field_checkpoint(path: Path) -> bool:
    """Check whether the model file `path` is a teacher that requires a focal stack."""
    if path.suffix != ".safetensors":
        return False
    with require_extra("bench", path), wrap_model_errors(path):
        from lfsal_training.checkpoint import read_header

        return read_header(path).model.kind in _LIGHT_FIELD_MODEL_KINDS


def _load_light_field_target(path: Path, thread_count: int) -> BenchmarkTarget:
    import torch

    from lfsal_benchmarks.profiling.torch_models import make_forward_function
    from lfsal_training.checkpoint import load_checkpoint

    torch.set_num_threads(thread_count)
    model = load_checkpoint(path).model
    return BenchmarkTarget(
        path=path,
        runtime="PyTorch",
        precision="fp32",
        input_size=model.config.size,
        run_model_only=make_forward_function(model),
        note="focal stack input",
    )
