"""`lfsal bench`: profiling and reports."""

import base64
import io
import itertools
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch  # noqa: F401 (The cold start test requires its memory in this process.)
from onnx import TensorProto, helper, numpy_helper
from PIL import Image, ImageOps

from helpers import ASTRONAUT, ROOT, compute_iou
from lfsal.errors import LfsalError
from lfsal.model_registry import BUNDLED_MODEL_PATH
from lfsal_benchmarks.profiling import memory, runner, timing
from lfsal_benchmarks.profiling.targets import load_benchmark_target
from lfsal_benchmarks.reporting import report
from lfsal_benchmarks.reporting.scatter_plot import PlotPoint, render_scatter_plot

INT8_MODEL_PATH = ROOT / "weights" / "mobile-int8.tflite"
STORED_REPORT_PATH = ROOT / "tests/fixtures/format_v1/report/bench.json"
ZIP_END_RECORD_BYTES = 22


def create_brightness_model(path, input_channels=3, image_size=(32, 48), output_channels=1):
    """Write a third-party ONNX model: a 3 x 3 convolution whose logit is the pixel's brightness."""
    weight = np.zeros((output_channels, input_channels, 3, 3), np.float32)
    weight[..., 1, 1] = 5
    input_shape = ["n", input_channels, *image_size]
    output_shape = ["n", output_channels, *image_size]
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)],
        "brightness",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, output_shape)],
        [numpy_helper.from_array(weight, "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    onnx.save(model, path)
    return path


@pytest.fixture(autouse=True)
def shorten_measurements(monkeypatch):
    """Time one call per round, and start no subprocess per model."""
    monkeypatch.setattr(timing, "_MIN_ROUND_MS", 0)
    monkeypatch.setattr(runner, "measure_cold_start", lambda *_: {})


def run_bench(cli, *arguments):
    run = cli("bench", *arguments, "--seconds", 0, "--json")
    assert run.code == 0, run.err
    return json.loads(run.out)


def test_bench_measures_checkpoint_onnx_and_tflite_consistently(cli):
    result = run_bench(cli, "mobile", BUNDLED_MODEL_PATH, INT8_MODEL_PATH)
    assert result["machine"]["onnxruntime"]
    torch_row, onnx_row, tflite_row = result["models"]
    assert [row["runtime"] for row in result["models"]] == ["PyTorch", "ONNX Runtime", "LiteRT"]
    assert tflite_row["size_mb"] == INT8_MODEL_PATH.stat().st_size / 1e6
    assert torch_row["gmac"] == onnx_row["gmac"] == tflite_row["gmac"]
    assert onnx_row["parameters_m"] == pytest.approx(torch_row["parameters_m"], rel=0.02)
    for row in result["models"]:
        assert 0 < row["p50_ms"] <= row["p95_ms"]
        assert row["fps"] == pytest.approx(1000 / row["p50_ms"])
        assert row["photo_to_mask_ms"] > 0


@pytest.mark.parametrize(
    "model_path", [BUNDLED_MODEL_PATH, INT8_MODEL_PATH], ids=lambda path: path.suffix
)
def test_bench_measures_cold_start_in_a_subprocess(cli, monkeypatch, model_path):
    monkeypatch.setattr(runner, "measure_cold_start", memory.measure_cold_start)
    result = run_bench(cli, model_path, "--threads", 2)
    assert result["machine"]["threads"] == 2
    (row,) = result["models"]
    assert min(row["load_ms"], row["first_run_ms"]) > 0
    # This process has imported torch, and the subprocess must not inherit its peak memory.
    assert row["peak_mb"] < memory._get_peak_rss_mb() / 2


@pytest.mark.exhaustive
def test_cold_start_of_checkpoint_includes_memory_of_torch():
    metrics = memory.measure_cold_start(ROOT / "weights/mobile.safetensors", 1)
    assert min(metrics["load_ms"], metrics["first_run_ms"]) > 0
    assert metrics["peak_mb"] > 2 * memory.measure_cold_start(BUNDLED_MODEL_PATH, 1)["peak_mb"]


@pytest.mark.xdist_group("exported")
def test_bench_omits_latency_without_native_runtime(cli, exported):
    export_result = exported("mobile-fp16.mlpackage")
    if load_benchmark_target(export_result.path, 1).run_model_only:
        pytest.skip("requires Core ML export on a platform without the Core ML runtime")
    (row,) = run_bench(cli, export_result.path)["models"]
    assert [row[key] for key in ("p50_ms", "fps", "load_ms", "peak_mb")] == [None] * 4
    assert row["gmac"] == pytest.approx(0.3, abs=0.05)


def test_bench_counts_and_scores_third_party_onnx(cli, tmp_path, data):
    model_path = create_brightness_model(tmp_path / "static.onnx")
    (row,) = run_bench(cli, model_path, "--data", data)["models"]
    assert row["parameters_m"] == 27e-6
    assert row["gmac"] == 27 * 32 * 48 / 1e9
    assert row["s_measure"] > 0.9
    assert "imagenet input assumed" in row["note"]


def test_bench_uses_default_size_for_dynamic_dimensions(cli, tmp_path):
    model_path = create_brightness_model(tmp_path / "dynamic.onnx", image_size=("h", "w"))
    (row,) = run_bench(cli, model_path)["models"]
    assert row["gmac"] == 27 * 256 * 256 / 1e9


def test_bench_times_but_does_not_score_multichannel_output(cli, tmp_path, data):
    model_path = create_brightness_model(tmp_path / "classes.onnx", output_channels=5)
    (row,) = run_bench(cli, model_path, "--data", data)["models"]
    assert row["p50_ms"] > 0
    assert "expected a single-channel first output" in row["note"]
    assert "s_measure" not in row


def test_bench_scores_tflite_identically_without_metadata(cli, tmp_path, data):
    model_path = tmp_path / "no-metadata.tflite"
    content = INT8_MODEL_PATH.read_bytes()[:-ZIP_END_RECORD_BYTES]
    model_path.write_bytes(content.replace(b"probability", b"third_party"))
    actual, expected = run_bench(cli, model_path, INT8_MODEL_PATH, "--data", data)["models"]
    assert "third-party" in actual["note"]
    assert actual["s_measure"] == expected["s_measure"]


def test_bench_reports_path_and_cause_for_unsupported_files(cli, tmp_path):
    corrupt_path = tmp_path / "bad.tflite"
    corrupt_path.write_bytes(b"not a model")
    expected_messages = {
        corrupt_path: "corrupt or invalid",
        create_brightness_model(tmp_path / "gray.onnx", input_channels=1): "RGB",
        ASTRONAUT: "unsupported model file suffix",
    }
    for path, expected_message in expected_messages.items():
        (line,) = cli("bench", path).err.splitlines()
        assert path.name in line
        assert expected_message in line


def test_report_is_self_contained_keeps_earlier_runs_and_escapes_names(cli, tmp_path, data):
    model_path = shutil.copy(BUNDLED_MODEL_PATH, tmp_path / "<script>[b].onnx")
    output_directory = tmp_path / "report"

    run_bench(cli, INT8_MODEL_PATH, "-o", output_directory)
    run = cli("bench", model_path, "--data", data, "--seconds", 0, "-o", output_directory)

    assert "<script>[b].onnx" in run.out
    html = (output_directory / "report.html").read_text()
    assert "<script" not in html
    assert "&lt;script&gt;[b].onnx" in html
    assert INT8_MODEL_PATH.name in html
    assert html.count("<svg") == 2
    assert {url[:10] for url in re.findall(r'(?:src|href)="(.*?)"', html)} == {"data:image"}


def test_report_shows_dataset_samples_worst_cases_and_measures(cli, tmp_path, data):
    for path in (data / "images/0004.jpg", data / "masks/0004.png"):
        path.rename(path.with_stem("<b>"))
    ImageOps.invert(Image.open(data / "masks/<b>.png")).save(data / "masks/<b>.png")
    model_path = create_brightness_model(tmp_path / "brightness.onnx")

    result = run_bench(cli, model_path, "--data", data, "-o", tmp_path / "report")

    assert list(result) == ["machine", "models"]
    (run,) = json.loads((tmp_path / "report/bench.json").read_text())["runs"]
    samples, worst_cases = run["galleries"]
    assert samples["row_labels"] == ["image", "ground truth", "brightness.onnx"]
    assert worst_cases["sample_names"][0] == "<b>"
    assert worst_cases["scores"] == sorted(worst_cases["scores"])
    thumbnail = Image.open(io.BytesIO(base64.b64decode(worst_cases["thumbnails"][1][0])))
    expected = Image.open(data / "masks/<b>.png").resize((144, 108))
    assert compute_iou(thumbnail.convert("L"), expected) > 0.95
    html = (tmp_path / "report/report.html").read_text()
    assert "<b>" not in html
    assert "Input images" not in html
    assert html.count(">brightness.onnx</text>") == 2
    header_row = re.search("<tr>(.*?)</tr>", html)[1]
    assert re.findall("<dt>(.*?)</dt>", html) == re.findall("<th>(.*?)</th>", header_row)[1:]


@pytest.mark.parametrize("file_name", ["report.html", "bench.json"])
def test_report_does_not_overwrite_unrelated_files(cli, tmp_path, file_name):
    (tmp_path / file_name).write_text("[1]")
    assert file_name in cli("bench", BUNDLED_MODEL_PATH, "-o", tmp_path).err
    assert (tmp_path / file_name).read_text() == "[1]"


def test_edited_report_is_replaced_only_with_overwrite(tmp_path):
    stored_run = json.loads(STORED_REPORT_PATH.read_text())["runs"][0]
    report.BenchmarkReport(tmp_path).add_run(stored_run)
    with (tmp_path / "report.html").open("a") as file:
        file.write("<p>notes")
    with pytest.raises(LfsalError, match="pass --overwrite"):
        report.BenchmarkReport(tmp_path)
    report.BenchmarkReport(tmp_path, overwrite=True).add_run(stored_run)
    assert len(json.loads((tmp_path / "bench.json").read_text())["runs"]) == 2


def test_report_keeps_every_concurrent_run(tmp_path):
    stored_run = json.loads(STORED_REPORT_PATH.read_text())["runs"][0]
    model_names = [f"model-{index}.onnx" for index in range(6)]
    reports = {name: report.BenchmarkReport(tmp_path) for name in model_names}

    def add_run(name):
        reports[name].add_run(stored_run | {"models": [stored_run["models"][0] | {"model": name}]})

    with ThreadPoolExecutor(len(model_names)) as executor:
        list(executor.map(add_run, model_names))

    runs = json.loads((tmp_path / "bench.json").read_text())["runs"]
    assert sorted(run["models"][0]["model"] for run in runs) == model_names
    html = (tmp_path / "report.html").read_text()
    assert all(name in html for name in model_names)


def test_scatter_plot_has_logarithmic_x_axis_and_upward_y_axis():
    points = [PlotPoint("1", 1, 0.8), PlotPoint("2", 10, 0.85), PlotPoint("3", 100, 0.9)]
    svg = render_scatter_plot(points, "x", "y")
    x, y = np.array(re.findall(r'cx="(.*?)" cy="(.*?)"', svg), float).T
    assert x[1] == pytest.approx(x[[0, 2]].mean(), abs=0.1)
    assert y[0] > y[1] > y[2]


def test_scatter_plot_separates_labels_of_coincident_points():
    points = [PlotPoint(f"model-{index}.onnx", 5, 0.9) for index in range(10)]
    svg = render_scatter_plot(points, "x", "y")
    labels = re.findall(r'y="([\d.]+)" text-anchor="(\w+)">(model-\d.onnx)<', svg)
    assert [text for _, _, text in labels] == [point.label for point in points]
    for first, second in itertools.combinations(labels, 2):
        assert first[1] != second[1] or abs(float(first[0]) - float(second[0])) >= 12


def test_latencies_are_interleaved_and_exclude_warm_up(monkeypatch):
    def measure_constant_latency(function):
        function()
        return 100.0

    monkeypatch.setattr(timing, "measure_latency_ms", measure_constant_latency)
    calls = []
    functions = {"a": lambda: calls.append("a"), "b": lambda: calls.append("b")}

    latencies = timing.collect_interleaved_latencies(functions, 0, min_round_count=2)

    assert "".join(calls) == "ababab"
    assert latencies == {"a": [100, 100], "b": [100, 100]}
