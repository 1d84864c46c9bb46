"""The float-input and full-integer TFLite files, and TFLite files in other runtimes."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lfsal
from helpers import create_environment, run_uv
from lfsal.backends.tflite import create_interpreter, read_verified_metadata
from lfsal.image.decoding import DecodedImage
from lfsal.metadata import parse_versioned_json
from lfsal_export.output_files import INTEGRATION_TOLERANCES, get_expected_output_paths
from lfsal_export.sample_images import PARITY_IMAGE_PATHS

pytestmark = pytest.mark.xdist_group("exported")

PYTHON_3_11 = shutil.which("python3.11", path="/usr/bin")
TFLITE_RUNTIME_SCRIPT = """
import sys, numpy
from tflite_runtime.interpreter import Interpreter
interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
outputs = []
for pixels in numpy.load("input.npy"):
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], pixels[None])
    interpreter.invoke()
    outputs.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0, ..., 0])
numpy.save("output.npy", outputs)
"""
MEDIAPIPE_SCRIPT = """
import json, pathlib, sys
import mediapipe, numpy
from mediapipe.tasks.metadata import metadata_schema_py_generated, schema_py_generated
from mediapipe.tasks.python import BaseOptions, vision

for model_path, input_path in json.loads(sys.argv[1]).items():
    name = pathlib.Path(model_path).name
    options = vision.ImageSegmenterOptions(BaseOptions(model_asset_path=model_path))
    with vision.ImageSegmenter.create_from_options(options) as segmenter:
        assert segmenter.labels == ["foreground"], segmenter.labels
        (mask,) = segmenter.segment(mediapipe.Image.create_from_file(input_path)).confidence_masks
        numpy.save(f"{name}.npy", mask.numpy_view()[..., 0])

    model = schema_py_generated.Model.GetRootAs(pathlib.Path(model_path).read_bytes())
    entry = model.Metadata(model.MetadataLength() - 1)
    content = model.Buffers(entry.Buffer()).DataAsNumpy().tobytes()
    metadata = metadata_schema_py_generated.ModelMetadata.GetRootAs(content)
    pathlib.Path(f"{name}.txt").write_bytes(metadata.Name() + b": " + metadata.License())
"""


@pytest.fixture
def offline_environment():
    """Return environment variables that keep MediaPipe from sending its usage metrics."""
    with socket.socket() as refusing_socket:  # It is bound, but does not listen.
        refusing_socket.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{refusing_socket.getsockname()[1]}"
        yield os.environ | {"https_proxy": proxy, "no_proxy": "", "NO_PROXY": ""}


def read_interface(model_path):
    interpreter = create_interpreter(model_path.read_bytes())
    tensors = interpreter.get_input_details() + interpreter.get_output_details()
    return [(tensor["name"], tensor["dtype"], tensor["quantization"]) for tensor in tensors]


@pytest.mark.parametrize(
    "precision", ["fp32", "fp16", pytest.param("int8", marks=pytest.mark.exhaustive)]
)
def test_gpu_delegate_takes_whole_float_input_file(exported, precision):
    result = exported(f"mobile-{precision}-float-input.tflite")
    assert result.compatibility[0].describe() == "GPU: all"
    assert read_interface(result.path) == [
        ("image", np.float32, (0, 0)),
        ("probability", np.float32, (0, 0)),
    ]
    model_info = lfsal.load(result.path).info
    assert (model_info.input_type, model_info.format_version) == ("float32", 1)


def test_full_integer_file_has_no_float_tensor(exported):
    result = exported("mobile-int8-full.tflite")
    assert [support.describe() for support in result.compatibility] == ["GPU: all", "NPU: all"]
    assert read_interface(result.path) == [
        ("image", np.uint8, (1, 0)),
        ("probability", np.uint8, (1 / 256, 0)),
    ]


def test_full_integer_file_is_refused_by_version_1_readers(exported):
    def parse_as_version_1(file_name):
        metadata = read_verified_metadata(exported(file_name).path.read_bytes())
        return parse_versioned_json(metadata, max_version=1)

    assert parse_as_version_1("mobile-int8.tflite")["precision"] == "int8"
    with pytest.raises(lfsal.ModelError, match="supports at most 1; upgrade lfsal"):
        parse_as_version_1("mobile-int8-full.tflite")


def test_mediapipe_segmenter_gives_expected_output(exported, offline_environment, tmp_path):
    package_directory = tmp_path / "packages"
    requirements_path = Path(__file__).with_name("mediapipe-requirements.txt")
    install_options = ["--no-deps", "--target", package_directory, "-r", requirements_path]
    run_uv("pip", "install", *install_options)
    variants = ("fp32", "fp16", "int8", "int8-full", "fp16-float-input", "matte-fp16")
    model_paths = [exported(f"mobile-{variant}.tflite").path for variant in variants]
    model_infos = [lfsal.load(path).info for path in model_paths]
    inputs_by_model = {
        str(path): str(path.with_name(f"{model_info.name}-reference-input.png"))
        for path, model_info in zip(model_paths, model_infos, strict=True)
    }

    subprocess.run(
        [sys.executable, "-c", MEDIAPIPE_SCRIPT, json.dumps(inputs_by_model)],
        cwd=tmp_path,
        env=offline_environment | {"PYTHONPATH": str(package_directory)},
        check=True,
    )

    for path, model_info in zip(model_paths, model_infos, strict=True):
        errors = np.abs(
            np.load(tmp_path / f"{path.name}.npy") - np.load(get_expected_output_paths(path)[0])
        )
        assert errors.mean() <= INTEGRATION_TOLERANCES[model_info.precision], path.name
        metadata_text = (tmp_path / f"{path.name}.txt").read_text("utf-8")
        assert metadata_text == f"{model_info.name}: {model_info.licence}"


@pytest.mark.skipif(not PYTHON_3_11, reason="tflite-runtime needs Linux and Python 3.11")
@pytest.mark.parametrize(
    "stems",
    [
        pytest.param(
            ["mobile-fp32", "mobile-fp16", "mobile-int8", "mobile-matte-fp16"], id="mobile"
        ),
        pytest.param(["shufflenet-int8"], id="shufflenet", marks=pytest.mark.exhaustive),
    ],
)
def test_exports_run_in_legacy_runtime(tmp_path, exported, stems):
    # Many apps still embed this predecessor of LiteRT.
    environment = create_environment(
        tmp_path / "environment", "tflite-runtime==2.14.0", "numpy<2", python=PYTHON_3_11
    )
    for stem in stems:
        model = lfsal.load(exported(f"{stem}.tflite").path)
        # The limit is on the mean over images, as in the parity check. Float files use one.
        paths = PARITY_IMAGE_PATHS if "int8" in stem else PARITY_IMAGE_PATHS[:1]
        inputs = [DecodedImage(path).to_model_input(model.info.input_size) for path in paths]
        np.save(tmp_path / "input.npy", inputs)
        command = [environment / "bin/python", "-c", TFLITE_RUNTIME_SCRIPT, model.path]
        subprocess.run(command, cwd=tmp_path, check=True)
        expected = [model.backend.run(pixels) for pixels in inputs]
        assert np.abs(np.load(tmp_path / "output.npy") - expected).mean() < 0.01, stem
