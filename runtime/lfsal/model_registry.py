"""Resolution of pretrained model names to file paths."""

import os
from pathlib import Path

from lfsal.backends import is_backend_available
from lfsal.errors import ModelError

ModelNameOrPath = str | os.PathLike[str]

DEFAULT_MODEL = "mobile"
_PACKAGE_DIRECTORY = Path(__file__).parent
BUNDLED_MODEL_PATH = _PACKAGE_DIRECTORY / f"{DEFAULT_MODEL}.onnx"
"""The ONNX export of `DEFAULT_MODEL`, which runs without PyTorch."""

_WHEEL_WEIGHTS_DIRECTORY = _PACKAGE_DIRECTORY / "weights"
_REPOSITORY_WEIGHTS_DIRECTORY = _PACKAGE_DIRECTORY.parents[1] / "weights"
_REPOSITORY_ONLY_MODELS = (
    "large",
    "shufflenet",
    "resnet18",
    "vgg16",
    "focal-light",
    "gfrnet-light",
)


def list_pretrained_checkpoints() -> dict[str, Path]:
    """List the installed pretrained checkpoints.

    Returns:
        Checkpoint paths by model name. A wheel contains only `DEFAULT_MODEL`.
    """
    for directory in (_WHEEL_WEIGHTS_DIRECTORY, _REPOSITORY_WEIGHTS_DIRECTORY):
        if directory.is_dir():
            return {path.stem: path for path in sorted(directory.glob("*.safetensors"))}
    return {}


def resolve_model_path(model: ModelNameOrPath) -> Path:
    """Resolve a model name or path to an existing file.

    Args:
        model: A pretrained model name, or the path of a model file.

    Returns:
        The checkpoint path for a name; otherwise `model` as a `Path`.

    Raises:
        ModelError: `model` is neither an installed pretrained model nor an existing file.
    """
    checkpoint_paths = list_pretrained_checkpoints()
    if isinstance(model, str) and model in checkpoint_paths:
        return checkpoint_paths[model]
    path = Path(model)
    if path.suffix and path.exists():
        return path
    if model in _REPOSITORY_ONLY_MODELS:
        raise ModelError(
            f"{model}: the pretrained checkpoint is not installed; use weights/{model}.safetensors "
            f"from a clone of lfsal, or run `lfsal train {model} --data DIR -o DIR`"
        )
    raise ModelError(
        f"{model}: not an existing model file or a pretrained model ({', '.join(checkpoint_paths)})"
    )


def resolve_loadable_model_path(model: ModelNameOrPath) -> Path:
    """Resolve a model name or path, with a fallback for installations without the `train` extra.

    Args:
        model: A pretrained model name, or the path of a model file.

    Returns:
        `BUNDLED_MODEL_PATH` if `model` is `DEFAULT_MODEL` and its checkpoint or the PyTorch backend
        is unavailable; otherwise `resolve_model_path(model)`.

    Raises:
        ModelError: `model` is neither an installed pretrained model nor an existing file.
    """
    if model != DEFAULT_MODEL:
        return resolve_model_path(model)
    checkpoint_path = list_pretrained_checkpoints().get(DEFAULT_MODEL)
    if checkpoint_path is not None and is_backend_available(checkpoint_path):
        return checkpoint_path
    return BUNDLED_MODEL_PATH
