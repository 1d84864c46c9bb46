"""Load time, first-run latency and peak memory of a model, measured in a subprocess."""

import json
import re
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import TypedDict

from lfsal.errors import ModelError
from lfsal_benchmarks.profiling.targets import load_benchmark_target
from lfsal_benchmarks.profiling.timing import measure_latency_ms

_RUNTIME_MODULES = {
    ".onnx": "onnxruntime",
    ".tflite": "ai_edge_litert.interpreter",
    ".mlpackage": "coremltools",
    ".safetensors": "lfsal_training.inference.torch_backend",
}
"""Modules that are imported before measuring, so that `load_ms` excludes import time."""


class ColdStartMetrics(TypedDict):
    """Measurements of a new process. Memory is None on platforms other than Linux and macOS.

    `peak_mb` is the peak resident set size, and `model_mb` is the part that the model added.
    """

    load_ms: float
    first_run_ms: float
    peak_mb: float | None
    model_mb: float | None


def measure_cold_start(path: Path, thread_count: int) -> ColdStartMetrics:
    """Load and run a model, whose native runtime must be available, in a new Python process."""
    arguments = [sys.executable, "-P", "-m", __name__, str(path), str(thread_count)]
    process = subprocess.run(arguments, capture_output=True, text=True, errors="replace")
    if process.returncode:
        cause = process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
        raise ModelError(f"{path}: inference failed in the benchmark subprocess ({cause})")
    return json.loads(process.stdout.splitlines()[-1])


def _get_peak_rss_mb() -> float | None:
    if sys.platform == "linux":  # On Linux, ru_maxrss is inherited from the parent process.
        (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return int(kibibytes) * 1024 / 1e6
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return None


def _measure_in_current_process(path: Path, thread_count: int) -> ColdStartMetrics:
    import_module(_RUNTIME_MODULES.get(path.suffix.lower(), "lfsal"))
    baseline_mb = _get_peak_rss_mb()
    start_time = time.perf_counter()
    target = load_benchmark_target(path, thread_count)
    load_ms = (time.perf_counter() - start_time) * 1000

    assert target.run_model_only
    first_run_ms = measure_latency_ms(target.run_model_only)
    target.run_model_only()  # ONNX Runtime allocates its memory pattern on the second run.
    peak_mb = _get_peak_rss_mb()
    return {
        "load_ms": load_ms,
        "first_run_ms": first_run_ms,
        "peak_mb": peak_mb,
        "model_mb": peak_mb - baseline_mb if peak_mb and baseline_mb else None,
    }


if __name__ == "__main__":
    print(json.dumps(_measure_in_current_process(Path(sys.argv[1]), int(sys.argv[2]))))
