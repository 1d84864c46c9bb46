"""`lfsal bench-android`: TFLite latency on a device, via the demo app or `benchmark_model`.

`docs/benchmarks.md` specifies the app's intent extras and its JSON result.
"""

import json
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from lfsal.backends.tflite import read_verified_metadata
from lfsal.console import console
from lfsal.errors import LfsalError, wrap_model_errors
from lfsal_benchmarks.android import ACTIVITY, PACKAGE
from lfsal_benchmarks.android.adb import AdbDevice, AdbError, get_last_line
from lfsal_benchmarks.android.benchmark_model_log import (
    GPU_LIBRARY_PATTERN,
    DeviceResult,
    parse_benchmark_model_output,
)
from lfsal_benchmarks.result_types import BenchmarkRun, ResultRow

RESULT_PATH = f"/sdcard/Android/data/{PACKAGE}/files/benchmark.json"
METRIC_KEYS = ("load_ms", "first_run_ms", "p50_ms", "p95_ms", "fps", "peak_mb")
RUN_COUNT = 100
RESULT_TIMEOUT_SECONDS = 300
"""Maximum time to wait for the app's result, per model and delegate."""


def benchmark_on_device(
    model_paths: Sequence[Path],
    delegates: Sequence[str],
    thread_count: int,
    serial: str | None,
    executable_path: Path | None,
) -> BenchmarkRun:
    """Return one row per model and delegate. A failed one has no metrics, and its cause in `note`.

    `executable_path` is a build of Google's `benchmark_model`, or None to use the demo app.
    """
    for path in model_paths:
        _validate_tflite_file(path)
    device = AdbDevice(serial)
    if not executable_path:
        _check_app_installed(device)
    system_info = device.get_system_info()
    system_info["threads"] = thread_count
    system_info["tool"] = "benchmark_model" if executable_path else "app"

    rows = []
    with _create_temporary_directory(device) as device_directory:
        device_model_path = f"{device_directory}/model.tflite"
        if executable_path:
            command = _push_benchmark_model(device, executable_path, device_directory)
        for path in model_paths:
            device.push_file(path, device_model_path)
            device.run_shell("chmod", "-R", "755", device_directory)
            for delegate in dict.fromkeys(delegates):
                console.print(f"Measuring {path.name} on the {delegate.upper()}")
                if executable_path:
                    result = _run_benchmark_model(
                        device, command, device_model_path, delegate, thread_count
                    )
                else:
                    result = _run_app_benchmark(device, device_model_path, delegate, thread_count)
                row = _make_row(path, delegate, result, device.get_thermal_status())
                if row["note"]:
                    console.print(f"lfsal: {path}: {row['note']}")
                rows.append(row)
    return {"machine": system_info, "models": rows}


def _validate_tflite_file(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(8)[4:] != b"TFL3":
            raise LfsalError(f"{path}: not a TFLite file (the identifier 'TFL3' is missing)")
    with wrap_model_errors(path):
        read_verified_metadata(path.read_bytes())


def _check_app_installed(device: AdbDevice) -> None:
    if "package:" not in device.run_shell("pm", "path", PACKAGE, check=False):
        raise AdbError(
            f"the demo app {PACKAGE} is not installed on the device; run `make apk` and "
            "`adb install build/android/lfsal-demo.apk`, or pass --benchmark-model"
        )


@contextmanager
def _create_temporary_directory(device: AdbDevice) -> Iterator[str]:
    device_directory = f"/data/local/tmp/lfsal-{secrets.token_hex(4)}"
    device.run_shell("mkdir", device_directory)
    try:
        yield device_directory
    finally:
        with suppress(AdbError):
            device.run_shell("rm", "-r", device_directory)


def _run_app_benchmark(
    device: AdbDevice, model_path: str, delegate: str, thread_count: int
) -> DeviceResult:
    run_id = secrets.token_hex(8)
    extras = (
        *("--es", "id", run_id),
        *("--es", "model", model_path),
        *("--es", "delegate", delegate),
        *("--ei", "threads", thread_count),
        *("--ei", "runs", RUN_COUNT),
    )
    # -S restarts the app, so that peak memory does not include earlier models.
    output = device.run_shell("am", "start", "-S", "-W", "-n", ACTIVITY, *extras)
    if "Error" in output:
        raise AdbError(f"cannot start {ACTIVITY}: {get_last_line(output)}")

    deadline = time.monotonic() + RESULT_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        is_running = bool(device.run_shell("pidof", PACKAGE, check=False).strip())
        with suppress(ValueError):  # The result file does not exist yet.
            result = json.loads(device.run_shell("cat", RESULT_PATH, check=False))
            if result.get("id") == run_id:
                return result
        if not is_running:
            return {"error": "the app crashed; see `adb logcat -b crash`"}
        time.sleep(1)
    return {
        "error": f"timed out after {RESULT_TIMEOUT_SECONDS} seconds; the device must be unlocked"
    }


def _push_benchmark_model(
    device: AdbDevice, executable_path: Path, device_directory: str
) -> list[str]:
    """Push the executable and its libraries, and return the command that starts it."""
    device_executable_path = f"{device_directory}/benchmark_model"
    device.push_file(executable_path, device_executable_path)
    library_paths = sorted(executable_path.parent.glob(GPU_LIBRARY_PATTERN))
    for path in library_paths:
        device.push_file(path, f"{device_directory}/{path.name}")
    environment = ["env", f"LD_LIBRARY_PATH={device_directory}"] if library_paths else []
    return [*environment, device_executable_path]


def _run_benchmark_model(
    device: AdbDevice, command: Sequence[str], model_path: str, delegate: str, thread_count: int
) -> DeviceResult:
    output = device.run_shell(
        *command,
        f"--graph={model_path}",
        f"--num_threads={thread_count}",
        f"--num_runs={RUN_COUNT}",
        f"--use_gpu={'true' if delegate == 'gpu' else 'false'}",
        "--report_peak_memory_footprint=true",
        check=False,
    )
    return parse_benchmark_model_output(output, delegate)


def _make_row(
    path: Path, delegate: str, result: DeviceResult, thermal_status: str | None
) -> ResultRow:
    error = result.get("error")
    delegated_op_count = result.get("delegated_op_count")
    op_count = result.get("op_count")
    delegated_percent = None
    if delegated_op_count is not None and op_count:
        delegated_percent = 100 * delegated_op_count / op_count
    processor = delegate.upper()
    if delegate == "gpu" and delegated_op_count == 0:
        error = error or "the GPU delegate took no ops"
    elif delegate == "gpu" and delegated_percent is not None and delegated_percent < 100:
        processor = "GPU+CPU"
    metrics = {} if error else result
    return {
        "model": path.name,
        "runtime": f"TFLite {processor}",
        "size_mb": path.stat().st_size / 1e6,
        **{key: float(metrics[key]) if metrics.get(key) else None for key in METRIC_KEYS},
        "delegated_op_count": delegated_op_count,
        "op_count": op_count,
        "delegated_percent": delegated_percent,
        "thermal": thermal_status,
        "note": f"inference failed on the {delegate.upper()}: {error}" if error else "",
    }
