"""The wheel, installed in separate environments outside the checkout."""

import json
import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes
from pathlib import PurePosixPath

import numpy as np
import pillow_heif
import pytest
from packaging.specifiers import SpecifierSet
from PIL import Image

import lfsal
from helpers import ASTRONAUT, ROOT, compute_iou
from lfsal.image.decoding import DecodedImage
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


def run_uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def create_environment(directory, *requirements, python=sys.executable):
    run_uv("venv", "--no-project", "--python", python, directory)
    run_uv("pip", "install", "--python", directory / "bin/python", *requirements)
    return directory


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("dist")
    run_uv("build", "--wheel", "--out-dir", output_directory, ROOT)
    return next(output_directory.glob("*.whl"))


@pytest.fixture(scope="module")
def wheel_paths(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return [PurePosixPath(name) for name in archive.namelist()]


@pytest.fixture(scope="module")
def base_environment(wheel, tmp_path_factory):
    directory = tmp_path_factory.mktemp("environment")
    return create_environment(directory, wheel, "--constraint", ROOT / "constraints.txt")


@pytest.fixture
def run_lfsal(base_environment, tmp_path):
    def run_command(*arguments):
        command = [base_environment / "bin/lfsal", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run_command


def test_wheel_is_under_size_limit(wheel):
    assert wheel.stat().st_size < 25_000_000


def test_wheel_contains_data_files(wheel_paths):
    recipe_paths = (ROOT / "training/lfsal_training/recipes").rglob("*.toml")
    recipe_names = {path.relative_to(ROOT / "training").as_posix() for path in recipe_paths}
    assert any(name.endswith("/mobile.toml") for name in recipe_names)
    expected = recipe_names | {
        "lfsal/mobile.onnx",
        "lfsal/weights/mobile.safetensors",
        "lfsal_export/images/CREDITS.md",
    }
    assert expected <= {str(path) for path in wheel_paths}


def test_wheel_excludes_maintainer_scripts(wheel_paths):
    script_names = {path.name for path in (ROOT / "benchmarks/scripts").glob("[a-z]*.py")}
    assert script_names
    for path in wheel_paths:
        assert path.name not in script_names
        assert "scripts" not in path.parts
        assert path.suffix != ".sh"


def test_wheel_requires_supported_python_version(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
        specifier = SpecifierSet(message_from_bytes(archive.read(name))["Requires-Python"])
    supported_versions = specifier.filter(f"3.{minor}" for minor in range(10, 20))
    assert list(supported_versions) == [(ROOT / ".python-version").read_text().strip()]


def test_base_install_predicts(run_lfsal, tmp_path, predictor):
    assert run_lfsal("predict", ASTRONAUT, "-o", "mask.png").returncode == 0
    assert compute_iou(Image.open(tmp_path / "mask.png"), predictor.predict(ASTRONAUT).mask) > 0.999
    assert "mobile.onnx" in run_lfsal("info", "mobile").stdout
    assert "export" in run_lfsal("--help").stdout


def test_base_install_decodes_heif(run_lfsal, tmp_path, predictor):
    pillow_heif.from_pillow(Image.open(ASTRONAUT)).save(tmp_path / "image.heic")
    assert run_lfsal("predict", "image.heic", "-o", "mask.png").returncode == 0
    assert compute_iou(Image.open(tmp_path / "mask.png"), predictor.predict(ASTRONAUT).mask) > 0.95


def test_base_install_benchmarks(run_lfsal):
    process = run_lfsal("bench", "mobile", "--seconds", "0", "--json", "-o", "report")
    (row,) = json.loads(process.stdout)["models"]
    assert row["model"] == "mobile.onnx"
    assert min(row["p50_ms"], row["peak_mb"]) > 0


@pytest.mark.parametrize(
    ("extra", "arguments"),
    [
        ("export", ["export", "mobile", "-o", "out"]),
        ("bench", ["claims"]),
        ("train", ["train", "mobile", "--data", ".", "-o", "out"]),
        ("tflite", ["info", ROOT / "weights/mobile-int8.tflite"]),
    ],
)
def test_base_install_names_missing_extra(run_lfsal, extra, arguments):
    (line,) = run_lfsal(*arguments).stderr.splitlines()
    assert f'pip install ".[{extra}]"' in line


@pytest.mark.skipif(not PYTHON_3_11, reason="tflite-runtime needs Linux and Python 3.11")
def test_tflite_exports_run_in_legacy_runtime(tmp_path, exported):
    # Many apps still embed this predecessor of LiteRT.
    environment = create_environment(
        tmp_path / "environment", "tflite-runtime==2.14.0", "numpy<2", python=PYTHON_3_11
    )
    for model_name in ("mobile", "shufflenet", "resnet18", "vgg16"):
        for result in exported(model_name).values():
            if result.path.suffix != ".tflite":
                continue
            model = lfsal.load(result.path)
            # The limit is on the mean over images, as in the parity check. Float files use one.
            is_int8 = model.info.precision == "int8"
            paths = PARITY_IMAGE_PATHS if is_int8 else [ASTRONAUT]
            inputs = [DecodedImage(path).to_model_input(model.info.input_size) for path in paths]
            np.save(tmp_path / "input.npy", inputs)
            command = [environment / "bin/python", "-c", TFLITE_RUNTIME_SCRIPT, result.path]
            subprocess.run(command, cwd=tmp_path, check=True)
            expected = [model.backend.run(pixels) for pixels in inputs]
            error = np.abs(np.load(tmp_path / "output.npy") - expected)
            assert error.mean() < 0.01
