"""`lfsal export` and `pipeline.export`: output, failure handling and format selection."""

import os
import re
import shutil
import subprocess
import sys
import warnings
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image

from helpers import ROOT
from lfsal import LfsalError
from lfsal.filesystem import MANIFEST_FILE_NAME, write_output
from lfsal.image.encoding import save_image
from lfsal.model_registry import BUNDLED_MODEL_PATH
from lfsal_export import formats, pipeline
from lfsal_export.parity import ParityMetrics, ParityReport
from lfsal_training.checkpoint import load_checkpoint

ONNX_FP16_ARGUMENTS = ("--format", "onnx", "--precision", "fp16")
INSTALL_COMMAND = 'pip install ".[export]"'


class FakeConverter:
    """Prints to every channel and copies the bundled ONNX file, which passes in fp16 and int8."""

    def __init__(self, failing_precision=None):
        self.failing_precision = failing_precision

    def check_compatibility(self, path):
        return []

    def write_model(self, path, model_info, calibration_samples):
        print("python stdout")
        print("python stderr", file=sys.stderr)
        os.write(1, b"native stdout\n")
        os.write(2, b"native stderr\n")
        warnings.warn("converter warning", stacklevel=1)
        if model_info.precision == self.failing_precision:
            path.write_bytes(b"partial output")
            raise RuntimeError("conversion failed\nsecond line of the error")
        shutil.copy(BUNDLED_MODEL_PATH, path)


class InvalidFileConverter:
    def write_model(self, path, model_info, calibration_samples):
        path.write_bytes(b"not a model")


@pytest.fixture
def set_converter(monkeypatch):
    """Return a function that makes the pipeline use the given converter for every format."""
    return lambda converter: monkeypatch.setattr(pipeline, "create_converter", lambda *_: converter)


@pytest.fixture
def set_missing_packages(monkeypatch):
    """Return a function after which exactly the given converter packages appear to be missing."""

    def patch_find_spec(*missing_packages):
        def find_spec(name):
            return None if name in missing_packages else object()

        monkeypatch.setattr(formats, "find_spec", find_spec)

    return patch_find_spec


def list_file_names(directory):
    return sorted(path.name for path in directory.iterdir() if path.name != MANIFEST_FILE_NAME)


def create_parity_report(iou, **compute_unit_errors):
    metrics = ParityMetrics(max_error=0, mean_error=0, iou=iou, min_image_iou=iou, latency_ms=1)
    return ParityReport(metrics, np.zeros((256, 256), np.float32), compute_unit_errors)


def test_table_reports_compute_unit_errors_without_failing(
    cli, set_converter, monkeypatch, tmp_path
):
    report = create_parity_report(1, CPU_AND_NE=0.25)
    monkeypatch.setattr(pipeline.ParityChecker, "check_file", Mock(return_value=report))
    set_converter(FakeConverter())
    run = cli("export", "mobile", "-o", tmp_path, *ONNX_FP16_ARGUMENTS)
    assert run.code == 0
    assert "CPU_AND_NE: mean error 2.5e-01" in run.out


def test_export_command_prints_result_table(cli, data, tmp_path):
    checkpoint_path = ROOT / "tests/fixtures/format_v2/checkpoints/student.safetensors"
    output_directory = tmp_path / "out"
    options = [*ONNX_FP16_ARGUMENTS, "--size", "128", "--data", data]

    run = cli("export", checkpoint_path, "-o", output_directory, *options)

    assert run.code == 0
    header, row = run.out.splitlines()
    assert (
        " ".join(header.split())
        == "file size MB max error mean error IoU min IoU latency ms accelerators parity"
    )
    assert (row.split()[0], row.split()[-1]) == ("student-fp16.onnx", "passed")
    assert re.search(r"Core ML: all.*, NNAPI: ", row)
    assert np.load(output_directory / "student-fp16-onnx-expected.npy").shape == (128, 128)


def test_failed_export_keeps_log_with_output_and_traceback(cli, set_converter, tmp_path):
    set_converter(FakeConverter(failing_precision="fp16"))

    run = cli("export", "mobile", "-o", tmp_path, *ONNX_FP16_ARGUMENTS)

    log_path = tmp_path / "mobile-export.log"
    assert run.code == 1
    assert f"mobile-fp16.onnx not written: conversion failed; see {log_path}\n" in run.err
    assert list_file_names(tmp_path) == [log_path.name]
    log_text = log_path.read_text(encoding="utf-8")
    for expected in (
        "python stdout",
        "python stderr",
        "native stdout",
        "native stderr",
        "converter warning",
        "Traceback (most recent call last)",
        "second line of the error",
    ):
        assert expected in log_text
        assert expected not in run.out + run.err


def test_successful_export_removes_log(set_converter, tmp_path):
    set_converter(FakeConverter(failing_precision="fp16"))
    (failed_result,) = pipeline.export("mobile", tmp_path, ["onnx"], ["fp16"])
    assert failed_result.log_path.is_file()

    set_converter(FakeConverter())
    (result,) = pipeline.export("mobile", tmp_path, ["onnx"], ["fp16"])

    assert (result.failures, result.log_path) == ([], None)
    assert list_file_names(tmp_path) == [
        "mobile-fp16-onnx-expected.npy",
        "mobile-fp16-onnx-expected.png",
        "mobile-fp16.onnx",
        "mobile-reference-input.png",
    ]


def test_conversion_error_does_not_stop_other_precisions(set_converter, tmp_path):
    set_converter(FakeConverter(failing_precision="fp32"))
    results = pipeline.export("mobile", tmp_path, ["onnx"], ["fp32", "fp16"])
    assert [result.failures for result in results] == [["conversion failed"], []]
    assert [result.path.exists() for result in results] == [False, True]
    assert results[0].log_path.is_file()


def test_int8_parity_failure_gives_advice(cli, set_converter, monkeypatch, tmp_path):
    report = create_parity_report(0.9)
    monkeypatch.setattr(pipeline.ParityChecker, "check_file", Mock(return_value=report))
    set_converter(FakeConverter())

    run = cli("export", "mobile", "-o", tmp_path, "--format", "onnx", "--precision", "int8")

    assert run.code == 1
    assert "IoU 0.900 is below 0.97; calibrate on more in-domain images with --data" in run.err


def test_failed_trace_runs_once_per_format(set_missing_packages, monkeypatch, tmp_path):
    traced_formats = []

    def raise_tracing_error(format_name, *_):
        traced_formats.append(format_name)
        raise RuntimeError("unsupported op")

    set_missing_packages()
    monkeypatch.setattr(pipeline, "create_converter", raise_tracing_error)

    results = pipeline.export("mobile", tmp_path, ["onnx", "tflite"])

    assert traced_formats == ["onnx", "tflite"]
    assert [result.failures for result in results] == [["tracing failed: unsupported op"]] * 6
    assert results[0].log_path.read_text(encoding="utf-8").count("Traceback") == 2


def test_onnx_tracing_failure_names_cause(tmp_path):
    def raise_when_traced(module, inputs):
        if torch.compiler.is_exporting():
            raise NotImplementedError("custom layer is not traceable")

    checkpoint = load_checkpoint("mobile")
    checkpoint.model.register_forward_pre_hook(raise_when_traced)

    (result,) = pipeline.export(checkpoint, tmp_path, ["onnx"], ["fp32"])

    assert result.failures == ["tracing failed: custom layer is not traceable"]
    assert "raise_when_traced" in result.log_path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("precision", "converter"),
    [
        pytest.param("fp16", FakeConverter(failing_precision="fp16"), id="conversion-error"),
        pytest.param("fp16", InvalidFileConverter(), id="load-error"),
        pytest.param("fp32", FakeConverter(), id="parity-failure"),
    ],
)
def test_failed_reexport_keeps_earlier_files(cli, set_converter, tmp_path, precision, converter):
    earlier_paths = [tmp_path / f"mobile-{precision}.onnx", tmp_path / "mobile-reference-input.png"]
    write_output(earlier_paths[0], BUNDLED_MODEL_PATH.read_bytes())
    save_image(Image.new("RGB", (256, 256)), earlier_paths[1])
    expected_contents = [path.read_bytes() for path in earlier_paths]
    set_converter(converter)

    run = cli("export", "mobile", "-o", tmp_path, "--format", "onnx", "--precision", precision)

    assert run.code == 1
    assert "not written (the earlier export is unchanged)" in run.err
    assert ".part" not in run.err
    assert [path.read_bytes() for path in earlier_paths] == expected_contents


@pytest.mark.parametrize(
    ("keyword_arguments", "expected_message"),
    [
        ({"formats": ["pb"]}, "formats must be one or more of onnx, tflite, coreml, got ['pb']"),
        ({"formats": "onnx"}, "formats must be one or more of onnx, tflite, coreml, got 'onnx'"),
        (
            {"precisions": []},
            "precisions must be one or more of fp32, fp16, int8, int8-full, got []",
        ),
        ({"input_type": "int8"}, "input_type must be uint8 or float32, got 'int8'"),
        ({"size": 100}, "size must be a multiple of 32 from 32 to 2048, got 100"),
        ({"size": 0}, "size must be a multiple of 32 from 32 to 2048, got 0"),
    ],
)
def test_export_rejects_invalid_arguments(tmp_path, keyword_arguments, expected_message):
    with pytest.raises(LfsalError) as error_info:
        pipeline.export("mobile", tmp_path / "out", **keyword_arguments)
    assert str(error_info.value) == expected_message
    assert not (tmp_path / "out").exists()


def test_default_export_skips_unavailable_formats(
    cli, set_converter, set_missing_packages, tmp_path
):
    set_missing_packages("litert_torch", "coremltools")
    set_converter(FakeConverter())

    run = cli("export", "mobile", "-o", tmp_path, "--precision", "fp16")

    assert run.code == 0
    (notice,) = [line for line in run.err.splitlines() if "tflite" in line or "coreml" in line]
    assert notice.startswith(
        "Skipping tflite and coreml: litert_torch, coremltools are not installed"
    )
    assert [line.split()[0] for line in run.out.splitlines()[1:]] == ["mobile-fp16.onnx"]


def test_export_rejects_unavailable_explicit_format(cli, set_missing_packages, tmp_path):
    set_missing_packages("coremltools")

    run = cli("export", "mobile", "-o", tmp_path / "out", "--format", "onnx", "--format", "coreml")

    assert run.code == 1
    (message,) = run.err.splitlines()
    assert message.startswith("lfsal: format coreml is unavailable: coremltools is not installed")
    assert INSTALL_COMMAND in message
    assert not (tmp_path / "out").exists()


def test_export_without_converters_prints_install_command(cli, set_missing_packages, tmp_path):
    set_missing_packages("onnxsim", "litert_torch", "coremltools")
    run = cli("export", "mobile", "-o", tmp_path / "out")
    assert run.code == 1
    (message,) = run.err.splitlines()
    assert message.endswith(INSTALL_COMMAND)


def test_available_formats_are_detected_without_importing_converters():
    script = """
import sys
sys.modules["litert_torch"] = sys.modules["coremltools"] = None  # `find_spec` then returns None.
import lfsal_export.commands
from lfsal_export.formats import AVAILABLE_FORMATS
assert AVAILABLE_FORMATS == ("onnx",), AVAILABLE_FORMATS
assert not {"torch", "onnx", "onnxsim", "ai_edge_quantizer"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
