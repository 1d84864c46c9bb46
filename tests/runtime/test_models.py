"""Model name resolution, model loading and `lfsal info`."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import onnx
import pytest

import lfsal
from helpers import ROOT
from lfsal.model_registry import BUNDLED_MODEL_PATH, resolve_loadable_model_path
from lfsal_export.sample_images import PARITY_IMAGE_PATHS

TFLITE_PATH = ROOT / "weights" / "mobile-int8.tflite"
CHECKPOINT_PATH = ROOT / "weights" / "mobile.safetensors"
TORCH_BACKEND_MODULE = "lfsal_training.inference.torch_backend"
STORED_EXPORT_DIRECTORY = ROOT / "tests/fixtures/format_v1/exports"
FORK_SCRIPT = """
import os, signal, sys
import numpy as np
import lfsal

model_path = sys.argv[1]
pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
predictor = lfsal.load(model_path, threads=3)
expected = predictor.predict(pixels).probabilities
for child_action in ("exit", "predict", "reload"):
    if child_pid := os.fork():
        _, status = os.waitpid(child_pid, 0)
        assert status == 0, (child_action, status)
        assert np.array_equal(predictor.predict(pixels).probabilities, expected)
        continue
    signal.alarm(20)  # Ends the child if it hangs.
    if child_action == "reload":
        predictor = lfsal.load(model_path, threads=3)
    if child_action != "exit":
        assert np.allclose(predictor.predict(pixels).probabilities, expected, atol=1e-5)
    break  # The child must exit through interpreter shutdown, which destroys thread pools.
"""


@pytest.mark.parametrize(
    "model_path", [BUNDLED_MODEL_PATH, TFLITE_PATH, CHECKPOINT_PATH], ids=lambda path: path.suffix
)
@pytest.mark.parametrize("size_fraction", [0, 0.5])
def test_info_reports_truncated_model_in_one_line(tmp_path, cli, model_path, size_fraction):
    content = model_path.read_bytes()
    truncated_path = tmp_path / model_path.name
    truncated_path.write_bytes(content[: int(len(content) * size_fraction)])
    result = cli("info", truncated_path)
    assert result.code == 1
    assert result.err.count("\n") == 1
    assert str(truncated_path) in result.err
    assert "corrupt" in result.err


@pytest.mark.parametrize(
    ("metadata", "expected_message"),
    [
        ({}, "metadata key 'lfsal' is missing"),
        ({"lfsal": '{"format_version": 99}'}, "format_version is 99.*upgrade lfsal"),
    ],
    ids=["missing", "newer-version"],
)
def test_load_rejects_unsupported_metadata(tmp_path, metadata, expected_message):
    model = onnx.load(BUNDLED_MODEL_PATH)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(lfsal.ModelError, match=expected_message):
        lfsal.load(tmp_path / "model.onnx")


def test_unknown_model_name_error_lists_pretrained_models():
    with pytest.raises(lfsal.ModelError, match=r"pretrained model \(.*mobile"):
        lfsal.load("mobil")


def test_unsupported_suffix_error_lists_supported_suffixes():
    with pytest.raises(lfsal.ModelError, match=r"suffix '\.toml'.*\.onnx"):
        lfsal.load(ROOT / "pyproject.toml")


def test_load_rejects_zero_threads():
    with pytest.raises(ValueError, match="threads must be at least 1, got 0"):
        lfsal.load(threads=0)


def test_default_model_resolves_to_checkpoint_without_loading_it(monkeypatch):
    backend_class = Mock()
    monkeypatch.setattr(f"{TORCH_BACKEND_MODULE}.TorchBackend", backend_class)
    assert resolve_loadable_model_path("mobile") == CHECKPOINT_PATH
    backend_class.assert_not_called()


def test_default_model_resolves_to_bundled_onnx_without_torch(monkeypatch):
    monkeypatch.delitem(sys.modules, TORCH_BACKEND_MODULE, raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)  # `import torch` raises ModuleNotFoundError.
    assert resolve_loadable_model_path("mobile") == BUNDLED_MODEL_PATH
    assert resolve_loadable_model_path(CHECKPOINT_PATH) == CHECKPOINT_PATH


def test_info_reads_metadata_independently_of_file_name(tmp_path, cli):
    renamed_path = tmp_path / "vgg16-fp32.tflite"
    shutil.copy(TFLITE_PATH, renamed_path)
    metadata = json.loads(cli("info", renamed_path, "--json").out)
    assert metadata["name"] == "mobile"
    assert metadata["precision"] == "int8"
    assert metadata["input_size"] == 256
    assert "Research use" in metadata["licence"]


@pytest.mark.parametrize(
    "model_path", [BUNDLED_MODEL_PATH, TFLITE_PATH], ids=lambda path: path.suffix
)
def test_predictor_is_thread_safe(model_path):
    predictor = lfsal.load(model_path, threads=1)
    image_paths = PARITY_IMAGE_PATHS * 3
    assert image_paths
    with ThreadPoolExecutor(6) as executor:
        masks = list(executor.map(lambda path: predictor.predict(path).mask, image_paths))
    expected_masks = {path: predictor.predict(path).mask for path in PARITY_IMAGE_PATHS}
    for path, mask in zip(image_paths, masks, strict=True):
        assert np.array_equal(mask, expected_masks[path])


@pytest.mark.parametrize(
    "model_path", [BUNDLED_MODEL_PATH, TFLITE_PATH, CHECKPOINT_PATH], ids=lambda path: path.suffix
)
def test_forked_child_exits_after_load(model_path, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")  # Three threads must not spin on fewer CPUs.
    subprocess.run([sys.executable, "-c", FORK_SCRIPT, model_path], check=True)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("command_name", ["predict", "bench"])
def test_onnx_without_checksum_rejects_non_finite_output(cli, tmp_path, command_name, value):
    model = onnx.load(STORED_EXPORT_DIRECTORY / "student-fp16.onnx")
    output_name = model.graph.output[0].name
    model.graph.node[-1].output[0] = "finite"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([value]), "offset"))
    model.graph.node.append(onnx.helper.make_node("Add", ["finite", "offset"], [output_name]))
    model_path = tmp_path / "model.onnx"
    onnx.save(model, model_path)
    inputs = [PARITY_IMAGE_PATHS[0], "--model"] if command_name == "predict" else []

    result = cli(command_name, *inputs, model_path, "-o", tmp_path / "output.png")

    assert result.code == 1
    assert f"{model_path}: the model's output contains NaN or infinity" in result.err
    assert not (tmp_path / "output.png").exists()


def test_tflite_rejects_non_finite_output(monkeypatch):
    predictor = lfsal.load(STORED_EXPORT_DIRECTORY / "student-int8.tflite")
    output = np.full((1, 64, 64, 1), np.nan, np.float32)
    monkeypatch.setattr("ai_edge_litert.interpreter.Interpreter.get_tensor", lambda *_: output)
    with pytest.raises(lfsal.ModelError, match="NaN or infinity"):
        predictor.predict(PARITY_IMAGE_PATHS[0])
