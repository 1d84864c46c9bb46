"""Resolution of pretrained model names to file paths."""

import json
import os
from importlib.util import find_spec
from pathlib import Path

from lfsal.backends import is_backend_available
from lfsal.errors import ModelError

ModelNameOrPath = str | os.PathLike[str]

DEFAULT_MODEL = "mobile"
REFINER_MODEL = "refiner"
_PACKAGE_DIRECTORY = Path(__file__).parent
BUNDLED_MODEL_PATH = _PACKAGE_DIRECTORY / f"{DEFAULT_MODEL}.onnx"
"""The ONNX export of `DEFAULT_MODEL`."""

OPTIONAL_MODELS = ("large", "shufflenet", "resnet18", "vgg16", "focal-light", "gfrnet-light")
"""The pretrained models of the distribution `lfsal-models`, which is built from `weights/`."""


def list_pretrained_checkpoints() -> dict[str, Path]:
    """Return the paths of the installed pretrained checkpoints, by model name."""
    directories = [_PACKAGE_DIRECTORY / "weights"]
    if not directories[0].is_dir():  # An editable installation.
        directories = [_PACKAGE_DIRECTORY.parents[1] / "weights"]
    elif spec := find_spec("lfsal_models"):
        directories += map(Path, spec.submodule_search_locations or ())
    return {
        path.stem: path
        for directory in directories
        for path in sorted(directory.glob("*.safetensors"))
    }


def resolve_model_path(model: ModelNameOrPath) -> Path:
    """Return the checkpoint of a pretrained model's name, or else `model` as an existing path."""
    checkpoint_paths = list_pretrained_checkpoints()
    if isinstance(model, str) and model in checkpoint_paths:
        return checkpoint_paths[model]
    path = Path(model)
    if path.suffix and path.exists():
        return path
    if model in OPTIONAL_MODELS:
        raise ModelError(f"{model}: the model is not installed; {_describe_models_installation()}")
    raise ModelError(
        f"{model}: not an existing model file or a pretrained model ({', '.join(checkpoint_paths)})"
    )


def resolve_inference_model_path(model: ModelNameOrPath) -> Path:
    """Return the ONNX file of a pretrained RGB model's name, otherwise `resolve_model_path`'s."""
    if model == DEFAULT_MODEL:
        return BUNDLED_MODEL_PATH
    path = resolve_model_path(model)
    graph_path = path.with_suffix(".onnx")
    return graph_path if model in OPTIONAL_MODELS and graph_path.exists() else path


def resolve_loadable_model_path(model: ModelNameOrPath) -> Path:
    """Return `resolve_model_path(model)`, or the model's ONNX file if PyTorch is not installed."""
    path = resolve_model_path(model)
    inference_path = resolve_inference_model_path(model)
    return path if path == inference_path or is_backend_available(path) else inference_path


def _describe_models_installation() -> str:
    """Return the command that installs `lfsal-models` from the source that lfsal came from."""
    from importlib.metadata import distribution  # Deferred to reduce start-up time.

    origin = json.loads(distribution("lfsal").read_text("direct_url.json") or "{}")
    if repository := origin.get("vcs_info"):
        url = f"{repository['vcs']}+{origin['url']}@{repository['commit_id']}#subdirectory=weights"
    elif "dir_info" in origin:
        url = f"{origin['url']}/weights"
    else:
        return "in a clone of lfsal, run: pip install ./weights"
    return f'run: pip install "lfsal-models @ {url}"'
