"""The documentation's Python examples, first command, API signatures and links."""

import ast
import functools
import inspect
import pkgutil
import re
import runpy
import shlex
import shutil
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

import lfsal
from helpers import ASTRONAUT, ROOT, create_dataset
from lfsal.model_registry import BUNDLED_MODEL_PATH
from lfsal_export.sample_images import SAMPLE_IMAGE_DIRECTORY

MARKDOWN_PATTERNS = (
    "*.md",
    "android_demo/*.md",
    "docs/**/*.md",
    "export/lfsal_export/images/*.md",
    "tests/fixtures/**/*.md",
    "web_demo/*.md",
    "weights/*.md",
)
MARKDOWN_PATHS = sorted(path for pattern in MARKDOWN_PATTERNS for path in ROOT.glob(pattern))
API_REFERENCE_PATH = ROOT / "docs" / "api.md"
CODE_BLOCK_PATTERN = re.compile(
    r"^```(?P<language>\w*)\n(?P<source>.*?)^```$", re.MULTILINE | re.DOTALL
)
TINY_RECIPE_OVERRIDES = ["model.size=64", "train.batch=4", "train.epochs=12", "train.lr=1e-2"]


def get_relative_name(path):
    return path.relative_to(ROOT).as_posix()


def list_code_blocks(path, language):
    matches = CODE_BLOCK_PATTERN.finditer(path.read_text("utf-8"))
    return [match["source"] for match in matches if match["language"] == language]


def read_prose(path):
    return CODE_BLOCK_PATTERN.sub("", path.read_text("utf-8"))


def list_anchors(path):
    """Return the anchor that GitHub generates for each heading."""
    headings = re.findall(r"^#+ (.+)$", read_prose(path), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]


def list_broken_links(path):
    broken_links = []
    for link in re.findall(r"\]\(([^)\s]+)\)", read_prose(path)):
        url = urlsplit(link)
        if url.scheme:
            continue
        target_path = path.parent / url.path if url.path else path
        is_valid = target_path.exists()
        if is_valid and url.fragment:
            is_valid = url.fragment in list_anchors(target_path)
        if not is_valid:
            broken_links.append(link)
    return broken_links


def list_documented_signatures():
    """Return `(module:name, parameters)` for each callable in the API reference's tables."""
    signatures = []
    module_name = None
    for line in read_prose(API_REFERENCE_PATH).splitlines():
        if heading := re.fullmatch(r"## `(.+)`", line):
            module_name = heading[1]
        elif row := re.match(r"\| `([\w.]+)\(([^`]*)\)` \|", line):
            signatures.append((f"{module_name}:{row[1]}", row[2]))
    return signatures


PYTHON_EXAMPLES = [
    pytest.param(source, id=f"{get_relative_name(path)}-{index}")
    for path in MARKDOWN_PATHS
    for index, source in enumerate(list_code_blocks(path, "python"))
]


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory that contains the files that the examples read."""
    shutil.copytree(SAMPLE_IMAGE_DIRECTORY, tmp_path / SAMPLE_IMAGE_DIRECTORY.relative_to(ROOT))
    shutil.copy(ASTRONAUT, tmp_path / "dog.jpg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    return tmp_path


def create_exported_model(working_directory):
    model_directory = working_directory / "build" / "models"
    model_directory.mkdir(parents=True)
    # A matte file has the same interface.
    shutil.copy(BUNDLED_MODEL_PATH, model_directory / "mobile-matte-fp16.onnx")


def configure_tiny_training(working_directory, monkeypatch):
    """Create a synthetic DUTS-TR, shrink the recipe and the U-Net, and disable its download."""
    import segmentation_models_pytorch as smp

    from lfsal_training.recipe import load_recipe

    def load_tiny_recipe(recipe, overrides=()):
        return load_recipe(recipe, [*overrides, *TINY_RECIPE_OVERRIDES])

    create_tiny_unet = functools.partial(
        smp.Unet, encoder_weights=None, encoder_depth=3, decoder_channels=(16, 8, 8)
    )
    create_dataset(working_directory / "DUTS-TR", 12, "DUTS-TR-Image", "DUTS-TR-Mask")
    monkeypatch.setattr("lfsal_training.recipe.load_recipe", load_tiny_recipe)
    monkeypatch.setattr(smp, "Unet", create_tiny_unet)


@pytest.mark.parametrize("source", PYTHON_EXAMPLES)
def test_python_example_runs(source, working_directory, monkeypatch):
    create_exported_model(working_directory)
    if "lfsal_training.trainer" in source:
        configure_tiny_training(working_directory, monkeypatch)
    script_path = working_directory / "example.py"
    script_path.write_text(source, "utf-8")

    runpy.run_path(str(script_path), run_name="__main__")

    if "lfsal_export.pipeline" in source:
        # `export` returns its failures instead of raising them.
        assert list(working_directory.glob("models/*.onnx"))
        assert not list(working_directory.glob("models/*-export.log"))


@pytest.mark.parametrize("path", MARKDOWN_PATHS, ids=get_relative_name)
def test_python_examples_are_all_collected(path):
    fence_count = len(re.findall(r"```\s*py", path.read_text("utf-8"), re.IGNORECASE))
    assert len(list_code_blocks(path, "python")) == fence_count


def test_readme_first_predict_command_writes_cutout(cli, working_directory):
    shell_lines = list_code_blocks(ROOT / "README.md", "sh")[0].splitlines()
    command_line = next(line for line in shell_lines if line.startswith("lfsal predict "))
    arguments = shlex.split(command_line, comments=True)[1:]

    run = cli(*arguments)

    assert run.code == 0, run.err
    with Image.open(working_directory / arguments[arguments.index("-o") + 1]) as cutout:
        foreground_fraction = (np.asarray(cutout.getchannel("A")) > 127).mean()
    assert 0.1 < foreground_fraction < 0.9


@pytest.mark.parametrize("path", MARKDOWN_PATHS, ids=get_relative_name)
def test_relative_links_resolve(path):
    assert list_broken_links(path) == []


def test_list_broken_links_detects_missing_files_and_anchors(tmp_path):
    path = tmp_path / "page.md"
    path.write_text(
        "## The `paper`'s claims\n"
        "[a](#the-papers-claims) [b](page.md#missing) [c](missing.md) [d](#comment)\n"
        "```sh\n# comment\n```\n"
    )
    assert list_broken_links(path) == ["page.md#missing", "missing.md", "#comment"]


@pytest.mark.parametrize(("name", "parameter_list"), list_documented_signatures())
def test_api_reference_matches_parameter_names(name, parameter_list):
    definition = ast.parse(f"def function({parameter_list}): pass")
    documented_names = [node.arg for node in ast.walk(definition) if isinstance(node, ast.arg)]
    parameters = inspect.signature(pkgutil.resolve_name(name)).parameters
    assert documented_names == [parameter for parameter in parameters if parameter != "self"]


@pytest.mark.parametrize("name", lfsal.__all__)
def test_api_reference_lists_runtime_export(name):
    assert f"| `{name}" in API_REFERENCE_PATH.read_text("utf-8")
