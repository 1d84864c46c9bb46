"""Files written by earlier releases open in this one and give the recorded outputs."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch
from PIL import Image

import lfsal
from helpers import ROOT
from lfsal_training.checkpoint import load_checkpoint
from lfsal_training.recipe import load_recipe
from lfsal_training.trainer import train

FIXTURES = ROOT / "tests/fixtures/format_v1"
EXPECTED_OUTPUTS = safetensors.numpy.load_file(FIXTURES / "expected/outputs.safetensors")
V2_FIXTURES = ROOT / "tests/fixtures/format_v2"
V2_EXPECTED_OUTPUTS = safetensors.numpy.load_file(V2_FIXTURES / "expected/outputs.safetensors")
INPUT_PIXELS = np.asarray(Image.open(FIXTURES / "input.png"))


def read_log(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def fixture_copy(tmp_path, monkeypatch):
    """A writable copy of the fixtures as the working directory: `run.json` has relative paths."""
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "format_v1"))
    return tmp_path / "format_v1"


@pytest.mark.parametrize("kind", ["student", "focal", "gfrnet", "rgb-teacher", "wrapped"])
def test_checkpoint_reproduces_recorded_logits(kind):
    network = None
    if kind == "wrapped":
        network = torch.nn.Sequential(
            torch.nn.Conv2d(3, 8, 3, 2, 1), torch.nn.ReLU(), torch.nn.Conv2d(8, 1, 3, 1, 1)
        )
    checkpoint = load_checkpoint(FIXTURES / f"checkpoints/{kind}.safetensors", network)
    image = torch.tensor(INPUT_PIXELS).permute(2, 0, 1)[None]
    stack = torch.stack([image.roll(shift, -1) for shift in range(12)], 1)

    with torch.no_grad():
        output = checkpoint.model.run({"image": image, "stack": stack, "depth": image[:, :1]})

    assert checkpoint.header.model.kind == kind
    np.testing.assert_allclose(output.logits, EXPECTED_OUTPUTS[f"{kind}.safetensors"], atol=2e-3)


@pytest.mark.parametrize(
    ("file_name", "max_mean_error"),
    [("student-fp16.onnx", 1e-5), ("student-int8.tflite", 2e-3), ("student-fp16.mlpackage", 1e-3)],
)
def test_exported_file_reproduces_recorded_probabilities(file_name, max_mean_error):
    if file_name.endswith(".mlpackage"):
        pytest.importorskip("coremltools")
    predictor = lfsal.load(FIXTURES / "exports" / file_name)

    probabilities = predictor.predict(INPUT_PIXELS).probabilities

    source = load_checkpoint(FIXTURES / "checkpoints/student.safetensors")
    assert predictor.info.checkpoint_sha256 == source.sha256
    assert np.abs(probabilities - EXPECTED_OUTPUTS[file_name]).mean() < max_mean_error


def test_version_2_checkpoint_reproduces_recorded_logits():
    checkpoint = load_checkpoint(V2_FIXTURES / "checkpoints/student.safetensors")

    with torch.no_grad():
        output = checkpoint.model.run({"image": torch.tensor(INPUT_PIXELS).permute(2, 0, 1)[None]})

    assert checkpoint.header.format_version == 2
    np.testing.assert_allclose(output.logits, V2_EXPECTED_OUTPUTS["student.safetensors"], atol=2e-3)


@pytest.mark.parametrize("file_name", sorted(V2_EXPECTED_OUTPUTS.keys() - {"student.safetensors"}))
def test_version_2_export_reproduces_recorded_probabilities(file_name):
    if file_name.endswith(".mlpackage"):
        pytest.importorskip("coremltools")
    predictor = lfsal.load(V2_FIXTURES / "exports" / file_name)

    errors = np.abs(predictor.predict(INPUT_PIXELS).probabilities - V2_EXPECTED_OUTPUTS[file_name])

    assert file_name.startswith(f"student-{predictor.info.precision}")
    assert errors.mean() < (2e-3 if "int8" in file_name else 1e-3)


def test_version_2_run_resumes_with_its_history(fixture_copy, capfd):
    overrides = json.loads((V2_FIXTURES / "runs/overrides.json").read_text())["supervised"]
    run_directory = (V2_FIXTURES / "runs/supervised").copy_into(fixture_copy / "runs")
    stored_log = read_log(run_directory / "log.jsonl")

    train(load_recipe("mobile", overrides), ["dataset"], run_directory)

    assert "Resuming at step 5" in capfd.readouterr().err
    actual_log = read_log(run_directory / "log.jsonl")
    expected_log = read_log(V2_FIXTURES / "expected/supervised.jsonl")
    assert actual_log[: len(stored_log)] == stored_log
    assert [row["step"] for row in actual_log] == [row["step"] for row in expected_log]
    assert actual_log[-1]["loss"] == pytest.approx(expected_log[-1]["loss"], rel=0.02)


# The online run's recorded S-measure is that of an empty map, because its faint maps were zeroed.
# Fake quantization draws random scales, so the other run agrees only approximately.
@pytest.mark.parametrize(
    ("run_name", "keys", "relative_tolerance"),
    [
        ("online-teacher", ("loss", "mask", "sides", "sfd", "features"), 0.02),
        ("quantization-aware", ("mask", "sfd", "s_measure"), 0.1),
    ],
)
def test_unfinished_run_resumes_with_its_history(
    fixture_copy, capfd, run_name, keys, relative_tolerance
):
    overrides = json.loads((fixture_copy / "runs/overrides.json").read_text())[run_name]
    run_directory = fixture_copy / "runs" / run_name
    stored_log = read_log(run_directory / "log.jsonl")

    path = train(load_recipe("mobile", overrides), ["dataset"], run_directory)

    assert "Resuming at step 5" in capfd.readouterr().err
    assert load_checkpoint(path).header.training["step"] == 8
    actual_log = read_log(run_directory / "log.jsonl")
    expected_log = read_log(FIXTURES / f"expected/{run_name}.jsonl")
    assert actual_log[: len(stored_log)] == stored_log
    assert [row["step"] for row in actual_log] == [row["step"] for row in expected_log]
    assert actual_log[-1].keys() >= expected_log[-1].keys()
    for key in keys:
        assert actual_log[-1][key] == pytest.approx(expected_log[-1][key], rel=relative_tolerance)


def test_bench_report_keeps_stored_runs(fixture_copy, cli):
    stored_runs = json.loads((fixture_copy / "report/bench.json").read_text())["runs"]

    assert cli("bench", "exports/student-fp16.onnx", "--seconds", "0", "-o", "report").code == 0

    assert json.loads((fixture_copy / "report/bench.json").read_text())["runs"][1:] == stored_runs
    assert "student-int8.tflite" in (fixture_copy / "report/report.html").read_text()
