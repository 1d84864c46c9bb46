"""A parser for the log of `benchmark_model`, in TensorFlow Lite's and in LiteRT's build."""

import re
from typing import Any

from lfsal_benchmarks.android.adb import get_last_line

GPU_LIBRARY_PATTERN = "libLiteRt*.so"
"""The libraries that LiteRT's build loads at run time, such as its GPU accelerator."""

type DeviceResult = dict[str, Any]
"""An `error` message, or the metrics and, where known, `delegated_op_count` and `op_count`."""

_DELEGATE_NAME_PATTERNS = {
    "cpu": r"(?i:\w*NNPACK\w*)",
    "gpu": r"(?i:\w*GPU\w*|LITERT_(?:CL|GL|OPENCL|OPENGL|VULKAN)\w*)",
}
_GPU_SPLIT_PATTERN = r"(\d+) operations will run on the GPU, and the remaining (\d+) operations"
_UNSUPPORTED_OPS_PATTERN = re.compile(
    r"Following operations are not supported by GPU delegate:\s*(.*?)\s*"
    r"(?:\d+|No) operations will run on the GPU[^\n]*",
    re.DOTALL,
)
"""A notice that the tool logs as an error, although the other ops can still be delegated."""


def parse_benchmark_model_output(output: str, delegate: str = "cpu") -> DeviceResult:
    """Return the metrics in the log, with None for those that it lacks, or an `error`.

    The tool falls back to the CPU with at most a warning. So a GPU run has metrics only if the log
    shows that the GPU delegate took some of the graph.
    """
    metrics = _parse_metrics(output)
    op_counts = _parse_op_counts(output, delegate)
    if delegate == "gpu" and not _has_run_on_gpu(output, op_counts):
        fallback = "the log does not show that the GPU delegate ran" if metrics else None
        return {"error": _find_gpu_error(output) or fallback or get_last_line(output)}
    if not metrics:
        return {"error": _find_error(output) or get_last_line(output)}
    return metrics | op_counts


def _parse_metrics(output: str) -> DeviceResult:
    """Return the metrics, or an empty dictionary if the log has no summary."""

    def find_last_number(prefix_pattern: str, scale: float = 1) -> float | None:
        matches = re.findall(prefix_pattern + r"\s*([\d.]+(?:e\+?\d+)?)", output)
        return float(matches[-1]) * scale if matches else None

    summary_scale = 1e-3 if "Inference timings in us" in output else 1
    mean_ms = find_last_number(r"Inference \(avg\):", summary_scale)
    if not mean_ms:
        return {}
    median_ms = find_last_number("median=", 1e-3)
    return {
        "load_ms": find_last_number("(?:Init|Model initialization):", summary_scale),
        "first_run_ms": find_last_number(r"(?:First inference|Warmup \(first\)):", summary_scale),
        "p50_ms": median_ms,
        "p95_ms": find_last_number("p95=", 1e-3),
        "fps": 1000 / (median_ms or mean_ms),
        "peak_mb": find_last_number(r"(?:via periodic monitoring|Peak memory):"),
    }


def _parse_op_counts(output: str, delegate: str) -> dict[str, int]:
    """Return `delegated_op_count` and `op_count`, or an empty dictionary if the log lacks them."""
    name_pattern = _DELEGATE_NAME_PATTERNS[delegate]
    pattern = rf"Replacing (\d+) out of (\d+) node\(s\) with delegate \({name_pattern}\)"
    if match := re.search(pattern, output):
        return {"delegated_op_count": int(match[1]), "op_count": int(match[2])}
    if delegate == "gpu" and (match := re.search(_GPU_SPLIT_PATTERN, output)):
        return {"delegated_op_count": int(match[1]), "op_count": int(match[1]) + int(match[2])}
    return {}


def _has_run_on_gpu(output: str, op_counts: dict[str, int]) -> bool:
    # The op counts are logged before the delegate is initialized, which can still fail.
    if re.search("Restored original execution plan|GPU delegate.* will not be executed", output):
        return False
    is_applied = re.search("applied GPU delegate, and the model graph will be", output)
    return bool(is_applied or op_counts.get("delegated_op_count"))


def _find_gpu_error(output: str) -> str | None:
    """Return why the GPU delegate did not run, if the log says."""
    if "GPU accelerator could not be loaded and registered" in output:
        return (
            "GPU accelerator could not be loaded and registered; put its library "
            f"({GPU_LIBRARY_PATTERN}, for this device) in the directory of --benchmark-model"
        )
    if error := _find_error(output):
        return error
    if notice := _UNSUPPORTED_OPS_PATTERN.search(output):
        return f"the delegate does not support the graph: {'; '.join(notice[1].splitlines())}"
    if "will not be executed by the delegate" in output:
        return "the delegate does not support the graph"
    return None


def _find_error(output: str) -> str | None:
    """Return the first error that is not a notice. Later errors only report its consequences."""
    log = _UNSUPPORTED_OPS_PATTERN.sub("", output)
    # LiteRT's build logs a stack of source locations, and then the message after a "└".
    for message in re.findall(r"^(?:└ |(?:└ )?ERROR: )(.*)", log, re.MULTILINE):
        text = re.sub(r"^(ERROR: )?(\[\S+:\d+\])?", "", message).strip()
        if text and not text.startswith(("Falling back to OpenGL", "Can not open OpenCL")):
            return text
    return None
