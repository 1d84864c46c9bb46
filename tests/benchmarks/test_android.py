"""`lfsal bench-android`, against a fake adb."""

import json
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from helpers import ASTRONAUT, ROOT
from lfsal_benchmarks.android.adb import AdbDevice
from lfsal_benchmarks.android.benchmark_model_log import parse_benchmark_model_output

INT8_MODEL_PATH = ROOT / "weights" / "mobile-int8.tflite"
METRICS = {"load_ms": 30, "first_run_ms": 9, "p50_ms": 5, "p95_ms": 6, "fps": 200, "peak_mb": 80}
RUN_STATISTICS_LOG = """\
INFO: count=31 first=9000 min=5000 max=9000 avg=7000 median=7000 p95=8000
INFO: count=100 first=5100 curr=5000 min=4000 max=7000 avg=5200 std=90 p5=4100 median=5000 p95=6000
"""
TFLITE_SUMMARY_LOG = """\
INFO: Inference timings in us: Init: 30000, First inference: 9000, \
Warmup (avg): 7000, Inference (avg): 4e+03
INFO: Overall peak memory footprint (MB) via periodic monitoring: 80
"""
LITERT_SUMMARY_LOG = """\
========== BENCHMARK RESULTS ==========
INFO: [benchmark_litert_model.h:94] Model initialization: 30.00 ms
INFO: [benchmark_litert_model.h:96] Warmup (first):       9.00 ms
INFO: [benchmark_litert_model.h:100] Inference (avg):      4.00 ms (100 runs)
INFO: [benchmark_litert_model.h:130] Peak memory:          80.00 MB
"""
UNSUPPORTED_CAST_LOG = """\
ERROR: Following operations are not supported by GPU delegate:
CAST: Not supported Cast case. Input type: UINT8 and output type: FLOAT32
159 operations will run on the GPU, and the remaining 1 operations will run on the CPU.
"""
MISSING_LIBRARY_LOG = """\
WARNING: [gpu_registry.cc:155] GPU accelerator could not be loaded and registered.
"""


def format_delegation_log(delegated_op_count, op_count, name):
    return (
        f"VERBOSE: Replacing {delegated_op_count} out of {op_count} node(s) with delegate "
        f"({name}) node, yielding 1 partitions for subgraph 0.\n"
    )


class FakeAdb:
    """Installs `fake_adb.py` as `adb` in `directory` and reads its call log."""

    def __init__(self, directory):
        self._directory = directory

    def install(self, **overrides):
        state = {"devices": {"A1": "device"}, "app": {"cpu": METRICS, "gpu": METRICS}} | overrides
        (self._directory / "state.json").write_text(json.dumps(state))
        script_path = Path(__file__).with_name("fake_adb.py")
        argv = [sys.executable, "-S", str(script_path), str(self._directory)]
        executable_path = self._directory / "adb"
        executable_path.write_text(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
        executable_path.chmod(0o755)

    def read_calls(self):
        lines = (self._directory / "calls.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]


@pytest.fixture
def fake_adb(tmp_path, monkeypatch):
    """A `FakeAdb` whose directory is the only entry on PATH, so a real adb is never run."""
    directory = tmp_path / "adb"
    directory.mkdir()
    monkeypatch.setenv("PATH", str(directory))
    for name in ("ANDROID_HOME", "ANDROID_SERIAL"):
        monkeypatch.delenv(name, raising=False)
    return FakeAdb(directory)


def test_bench_android_reports_app_metrics(cli, fake_adb, tmp_path):
    fake_adb.install()
    model_path = shutil.copy(INT8_MODEL_PATH, tmp_path / "it's $HOME; a.tflite")

    run = cli("bench-android", model_path, "--json", "-o", tmp_path / "report")

    assert run.code == 0
    result = json.loads(run.out)
    assert result["machine"]["name"] == "Acme <One>"
    assert [row["runtime"] for row in result["models"]] == ["TFLite CPU", "TFLite GPU"]
    expected = METRICS | {"thermal": "moderate", "model": model_path.name}
    assert all(row.items() >= expected.items() for row in result["models"])
    assert "Acme &lt;One&gt;" in (tmp_path / "report" / "report.html").read_text()
    shell_commands = [call[3] for call in fake_adb.read_calls() if call[2:3] == ["shell"]]
    assert not any("HOME" in command for command in shell_commands)
    assert shell_commands[-1].startswith("rm -r /data/local/tmp/lfsal-")


def test_run_shell_quotes_arguments(fake_adb):
    fake_adb.install()
    AdbDevice().run_shell("ls", "a b; $(c) 'd'")
    assert shlex.split(fake_adb.read_calls()[-1][3]) == ["ls", "a b; $(c) 'd'"]


@pytest.mark.parametrize(
    ("gpu_result", "expected_message"),
    [({"error": "no CAST"}, "inference failed on the GPU: no CAST"), (None, "crashed")],
)
def test_bench_android_keeps_other_rows_when_delegate_fails(
    cli, fake_adb, gpu_result, expected_message
):
    fake_adb.install(app={"cpu": METRICS, "gpu": gpu_result})
    run = cli("bench-android", INT8_MODEL_PATH, "--json")
    assert run.code == 1
    assert expected_message in run.err
    assert [row["p50_ms"] for row in json.loads(run.out)["models"]] == [5, None]


@pytest.mark.parametrize(
    ("state", "expected_message"),
    [
        (None, "adb is not on PATH"),
        ({"devices": {}}, "no device is connected"),
        ({"devices": {"A1": "unauthorized"}}, "allow USB debugging"),
        ({"devices": {"A1": "offline"}}, "offline"),
        ({"devices": {"A1": "device", "B2": "device"}}, "--serial: A1, B2"),
        ({"app": None}, "make apk"),
        ({"disconnect_at": "pidof"}, "'A1' not found"),
    ],
)
def test_bench_android_reports_device_errors(cli, fake_adb, state, expected_message):
    if state:
        fake_adb.install(**state)
    run = cli("bench-android", INT8_MODEL_PATH)
    assert run.code == 1
    assert expected_message in run.err.splitlines()[-1]


def test_bench_android_selects_device_by_serial(cli, fake_adb):
    fake_adb.install(devices={"A1": "unauthorized", "B2": "device"})
    assert cli("bench-android", INT8_MODEL_PATH, "--serial", "B2", "--delegate", "cpu").code == 0
    assert {call[1] for call in fake_adb.read_calls()[1:]} == {"B2"}


def test_bench_android_rejects_unknown_serial(cli, fake_adb):
    fake_adb.install()
    run = cli("bench-android", INT8_MODEL_PATH, "--serial", "C3")
    assert "no connected device has serial C3" in run.err


def test_bench_android_rejects_non_tflite_file(cli, fake_adb):
    fake_adb.install()
    assert "not a TFLite file" in cli("bench-android", ASTRONAUT).err


def test_bench_android_rejects_checksum_mismatch(cli, fake_adb, tmp_path):
    fake_adb.install()
    model_path = tmp_path / "corrupt.tflite"
    model_path.write_bytes(b"\0\0\0\0TFL3")
    with zipfile.ZipFile(model_path, "a") as archive:
        archive.writestr("lfsal.json", json.dumps({"file_crc32": "01234567"}))
    assert f"{model_path}: the model file is corrupt" in cli("bench-android", model_path).err


def test_bench_android_runs_benchmark_model_without_app(cli, fake_adb):
    logs = {
        "cpu": RUN_STATISTICS_LOG + TFLITE_SUMMARY_LOG,
        "gpu": "ERROR: Failed to apply GPU delegate.\nERROR: Benchmarking failed.",
    }
    fake_adb.install(app=None, benchmark_model=logs)
    run = cli("bench-android", INT8_MODEL_PATH, "--benchmark-model", __file__, "--json")
    cpu_row, gpu_row = json.loads(run.out)["models"]
    assert cpu_row.items() >= METRICS.items()
    assert "Failed to apply GPU delegate" in gpu_row["note"]


@pytest.mark.parametrize(
    ("delegated_op_count", "expected"),
    [
        (160, {"runtime": "TFLite GPU", "delegated_percent": 100, "p50_ms": 5}),
        (40, {"runtime": "TFLite GPU+CPU", "delegated_percent": 25, "p50_ms": 5}),
        (0, {"delegated_percent": 0, "p50_ms": None, "fps": None}),
    ],
)
def test_bench_android_records_delegated_ops(cli, fake_adb, delegated_op_count, expected):
    op_counts = {"delegated_op_count": delegated_op_count, "op_count": 160}
    fake_adb.install(app={"gpu": METRICS | op_counts})
    run = cli("bench-android", INT8_MODEL_PATH, "--delegate", "gpu", "--json")
    (row,) = json.loads(run.out)["models"]
    assert row.items() >= (expected | op_counts).items()
    assert run.code == (0 if delegated_op_count else 1)


def test_bench_android_pushes_gpu_library(cli, fake_adb, tmp_path):
    for name in ("benchmark_model", "libLiteRtClGlAccelerator.so", "libunrelated.so"):
        (tmp_path / name).touch()
    log = format_delegation_log(160, 160, "LITERT_CL") + LITERT_SUMMARY_LOG
    fake_adb.install(app=None, benchmark_model={"gpu": log})

    options = ("--delegate", "gpu", "--benchmark-model", tmp_path / "benchmark_model")
    assert cli("bench-android", INT8_MODEL_PATH, *options).code == 0

    calls = fake_adb.read_calls()
    pushed_paths = [Path(call[4]) for call in calls if call[2:3] == ["push"]]
    directory = pushed_paths[0].parent
    expected_names = ["benchmark_model", "libLiteRtClGlAccelerator.so", "model.tflite"]
    assert pushed_paths == [directory / name for name in expected_names]
    (command,) = [call[3] for call in calls if "--use_gpu=true" in call[-1]]
    assert command.startswith(f"env LD_LIBRARY_PATH={directory} {directory}/benchmark_model ")


@pytest.mark.parametrize(
    ("log", "expected_error"),
    [
        ("ERROR: TfLiteGpuDelegate Init: out of memory\n", "TfLiteGpuDelegate Init: out of memory"),
        ("ERROR: Can not open OpenCL library\nERROR: Falling back to OpenGL\nERROR: EGL", "EGL"),
        ("ERROR: [model.cc:7]\n└ ERROR: [gpu.cc:9]\n└ Failed to compile\n", "Failed to compile"),
        ("Segmentation fault\n", "Segmentation fault"),
    ],
    ids=["tflite", "opengl", "litert", "crash"],
)
def test_parser_skips_unsupported_op_notice(log, expected_error):
    result = parse_benchmark_model_output(UNSUPPORTED_CAST_LOG + log, "gpu")
    assert result == {"error": expected_error}


@pytest.mark.parametrize(
    "summary", [TFLITE_SUMMARY_LOG, LITERT_SUMMARY_LOG], ids=["tflite", "litert"]
)
class TestParseBenchmarkModelOutput:
    def test_reads_all_metrics(self, summary):
        assert parse_benchmark_model_output(RUN_STATISTICS_LOG + summary) == METRICS

    def test_uses_mean_latency_without_percentiles(self, summary):
        expected = METRICS | {"p50_ms": None, "p95_ms": None, "fps": 250}
        assert parse_benchmark_model_output(summary) == expected

    @pytest.mark.parametrize(
        ("log", "expected_error"),
        [
            (MISSING_LIBRARY_LOG, "libLiteRt*.so"),
            ("", "does not show that the GPU delegate ran"),
            (
                "Though GPU delegate is explicitly applied, the model graph will not be executed "
                "by the delegate.\n",
                "does not support the graph",
            ),
            (UNSUPPORTED_CAST_LOG.replace("159", "No"), "the graph: CAST: Not supported"),
            (
                UNSUPPORTED_CAST_LOG + "ERROR: TfLiteGpuDelegate Init: out of memory\n"
                "ERROR: Restored original execution plan after delegate application failure.\n",
                "out of memory",
            ),
        ],
        ids=["no-library", "silent", "not-executed", "no-ops", "restored"],
    )
    def test_reports_cpu_fallback_as_error(self, summary, log, expected_error):
        log += format_delegation_log(159, 160, "TfLiteXNNPackDelegate") + summary
        result = parse_benchmark_model_output(log, "gpu")
        assert result.keys() == {"error"}
        assert expected_error in result["error"]

    @pytest.mark.parametrize(
        ("log", "delegate", "expected_counts"),
        [
            (format_delegation_log(90, 160, "TfLiteGpuDelegateV2"), "gpu", (90, 160)),
            (format_delegation_log(160, 160, "LITERT_CL"), "gpu", (160, 160)),
            (UNSUPPORTED_CAST_LOG, "gpu", (159, 160)),
            (
                "Explicitly applied GPU delegate, and the model graph will be completely executed "
                "by the delegate.\n",
                "gpu",
                (None, None),
            ),
            (MISSING_LIBRARY_LOG, "cpu", (70, 71)),
        ],
        ids=["tflite", "litert", "notice", "no-counts", "cpu"],
    )
    def test_counts_ops_of_requested_delegate(self, summary, log, delegate, expected_counts):
        log += format_delegation_log(70, 71, "TfLiteXNNPackDelegate") + summary
        result = parse_benchmark_model_output(log, delegate)
        assert (result.get("delegated_op_count"), result.get("op_count")) == expected_counts
        assert result["fps"] == 250
