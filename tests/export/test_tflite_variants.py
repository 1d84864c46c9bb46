"""The float-input and full-integer TFLite files, and every TFLite variant in MediaPipe."""

import functools
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lfsal
from helpers import ROOT
from lfsal.backends.tflite import create_interpreter
from lfsal_export import pipeline
from lfsal_export.formats import AVAILABLE_FORMATS, create_converter
from lfsal_export.reference_files import INTEGRATION_TOLERANCES, get_expected_output_paths
from lfsal_training.checkpoint import load_checkpoint

pytestmark = [
    pytest.mark.xdist_group("exported"),
    pytest.mark.skipif("tflite" not in AVAILABLE_FORMATS, reason="litert-torch is not installed"),
]

FIXTURES = ROOT / "tests/fixtures/format_v1"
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


@pytest.fixture(scope="module")
def variants(tmp_path_factory):
    """Return the results for a small student, by file name. All are from one trace."""
    checkpoint = load_checkpoint(FIXTURES / "checkpoints/student.safetensors")
    export = functools.partial(
        pipeline.export,
        checkpoint,
        tmp_path_factory.mktemp("variants"),
        ["tflite"],
        data=FIXTURES / "dataset",
    )
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(pipeline, "create_converter", functools.cache(create_converter))
        results = export(input_type="float32") + export(["int8-full"])
    assert [result.failures for result in results] == [[]] * 4
    return {result.path.name: result for result in results}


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


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_gpu_delegate_takes_whole_float_input_file(variants, precision):
    result = variants[f"student-{precision}-float-input.tflite"]
    assert result.compatibility[0].describe() == "GPU: all"
    assert read_interface(result.path) == [
        ("image", np.float32, (0, 0)),
        ("probability", np.float32, (0, 0)),
    ]
    model_info = lfsal.load(result.path).info
    assert (model_info.input_type, model_info.format_version) == ("float32", 1)


def test_full_integer_file_has_no_float_tensor(variants):
    result = variants["student-int8-full.tflite"]
    assert [support.describe() for support in result.compatibility] == ["GPU: all", "NPU: all"]
    assert read_interface(result.path) == [
        ("image", np.uint8, (1, 0)),
        ("probability", np.uint8, (1 / 256, 0)),
    ]


def test_full_integer_file_is_refused_by_version_1_readers(variants):
    assert lfsal.load(variants["student-int8-full.tflite"].path).info.format_version == 2


def test_mediapipe_segmenter_gives_expected_output(
    exported, variants, offline_environment, tmp_path
):
    package_directory = tmp_path / "packages"
    requirements_path = Path(__file__).with_name("mediapipe-requirements.txt")
    install_options = ["--no-deps", "--target", package_directory, "-r", requirements_path]
    subprocess.run(
        [sys.executable, "-m", "uv", "--quiet", "pip", "install", *install_options], check=True
    )
    results = exported("mobile") | variants
    model_paths = [result.path for name, result in results.items() if name.endswith(".tflite")]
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
