"""The wheel, installed in separate environments outside the checkout."""

import json
import os
import shlex
import subprocess
import zipfile
from email import message_from_bytes
from pathlib import PurePosixPath

import pillow_heif
import pytest
from packaging.specifiers import SpecifierSet
from PIL import Image

import lfsal
from helpers import ASTRONAUT, ROOT, compute_iou, create_environment, run_uv
from lfsal.model_registry import OPTIONAL_MODELS

pytestmark = pytest.mark.xdist_group("install")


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
    def run_command(*arguments, **variables):
        command = [base_environment / "bin/lfsal", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
        )

    return run_command


def test_wheel_is_under_size_limit(wheel):
    assert wheel.stat().st_size < 25_000_000


def test_wheel_contains_data_files(wheel_paths):
    recipe_paths = (ROOT / "training/lfsal_training/recipes").rglob("*.toml")
    recipe_names = {path.relative_to(ROOT / "training").as_posix() for path in recipe_paths}
    assert any(name.endswith("/mobile.toml") for name in recipe_names)
    expected = recipe_names | {
        "lfsal/mobile.onnx",
        "lfsal/refiner-frame.onnx",
        "lfsal/refiner-photo.onnx",
        "lfsal/weights/mobile.safetensors",
        "lfsal/weights/refiner.safetensors",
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


def test_models_wheel_makes_every_name_resolve(run_lfsal, tmp_path):
    assert "pip install ./weights" in run_lfsal("info", "resnet18").stderr
    run_uv("build", "--wheel", "--out-dir", tmp_path, ROOT / "weights")
    directory = tmp_path / "packages"
    run_uv("pip", "install", "--no-cache", "--target", directory, *tmp_path.glob("*.whl"))

    checkpoint_names = {path.stem for path in directory.glob("lfsal_models/*.safetensors")}
    assert checkpoint_names == set(OPTIONAL_MODELS)
    graph_names = {path.stem for path in directory.glob("lfsal_models/*.onnx")}
    assert graph_names == {"large", "shufflenet", "resnet18", "vgg16"}
    for name in ("large", "shufflenet"):
        process = run_lfsal("info", name, "--json", PYTHONPATH=str(directory))
        assert json.loads(process.stdout)["name"] == name
    assert '".[train]"' in run_lfsal("info", "focal-light", PYTHONPATH=str(directory)).stderr


def test_git_install_gives_command_that_installs_large(tmp_path):
    repository = tmp_path / "repository"
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    git += ["-c", "core.compression=0", f"--git-dir={repository}"]
    subprocess.run([*git, "init", "--quiet", "--bare"], check=True)
    patterns = ["*.*", "LICENSE", "VERSION", "runtime", "training", "export", "benchmarks"]
    patterns += [
        f"weights/{name}*" for name in ("pyproject", "TERMS", "large", "mobile", "refiner")
    ]
    paths = [path for pattern in patterns for path in ROOT.glob(pattern) if path.name[0] != "."]
    subprocess.run([*git, f"--work-tree={ROOT}", "add", *paths], cwd=ROOT, check=True)
    subprocess.run([*git, f"--work-tree={ROOT}", "commit", "-qm", "Test"], cwd=ROOT, check=True)
    options = ["--constraint", ROOT / "constraints.txt"]
    environment = create_environment(
        tmp_path / "environment", f"git+{repository.as_uri()}", *options
    )
    command = [
        environment / "bin/lfsal",
        "predict",
        ASTRONAUT,
        "-o",
        "mask.png",
        "--model",
        "large",
    ]

    message = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    install_command = shlex.split(message.partition("; run: ")[2])
    run_uv(*install_command, "--python", environment / "bin/python")
    subprocess.run(command, cwd=tmp_path, check=True)

    assert not list(environment.glob("lib/*/site-packages/torch"))
    expected = lfsal.load(ROOT / "weights/large.safetensors").predict(ASTRONAUT).mask
    assert compute_iou(Image.open(tmp_path / "mask.png"), expected) > 0.999
