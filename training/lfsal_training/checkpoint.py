"""Checkpoints: a `.safetensors` file whose header has all that is needed to rebuild the model."""

import hashlib
import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from torch import Tensor

from lfsal.errors import ModelError, wrap_model_errors
from lfsal.filesystem import write_atomically
from lfsal.metadata import METADATA_KEY, ModelInfo, parse_versioned_json
from lfsal.model_registry import ModelNameOrPath, resolve_model_path
from lfsal_training.config.base import BaseConfig, ModelName, parse_config
from lfsal_training.config.data import RenderConfig
from lfsal_training.constants import UNSPECIFIED_LICENCE
from lfsal_training.models import AnyModelConfig, create_model
from lfsal_training.models.base import SaliencyModel

CHECKPOINT_FORMAT_VERSION = 2
"""Version 1 has no `weights_crc32`."""


class CheckpointHeader(BaseConfig, kw_only=True, frozen=True):
    """The metadata of a checkpoint.

    Attributes:
        format_version: Version of the checkpoint format.
        name: Name of the model.
        licence: Terms of the weights.
        model: The architecture.
        training: A record of the training run, with the earlier runs under `previous_stages`.
        weights_crc32: Checksum of the tensors.
    """

    format_version: int = CHECKPOINT_FORMAT_VERSION
    name: ModelName
    licence: str = UNSPECIFIED_LICENCE
    model: AnyModelConfig
    training: dict[str, Any] = msgspec.field(default_factory=dict)
    weights_crc32: int | None = None


@dataclass(frozen=True)
class Checkpoint:
    """A loaded checkpoint.

    Attributes:
        path: The file.
        header: Its metadata.
        model: The model, in evaluation mode.
        sha256: Hash of the file.
    """

    path: Path
    header: CheckpointHeader
    model: SaliencyModel
    sha256: str

    @property
    def render_config(self) -> RenderConfig:
        """The rendering settings of the training run, without `depth_model`.

        That key names a model to download, which only the user's own recipe may do.
        """
        table = self.header.training.get("recipe", {}).get("render", {})
        return parse_config(RenderConfig, table | {"depth_model": None})

    def make_model_info(self, precision: str, size: int | None = None) -> ModelInfo:
        """Create the metadata of an export, by default at the model's training size."""
        return ModelInfo(
            name=self.header.name,
            input_size=size or self.header.model.size,
            precision=precision,
            checkpoint_sha256=self.sha256,
            licence=self.header.licence,
        )


def get_stored_tensors(model: torch.nn.Module) -> dict[str, Tensor]:
    """Copy a model's state dict to the CPU, in the data types that a checkpoint stores.

    Args:
        model: The model.

    Returns:
        Weights in fp16. Vectors keep their type, since variances can exceed the range of fp16.
    """
    tensors = {}
    for name, tensor in model.state_dict().items():
        dtype = torch.half if tensor.ndim > 1 and tensor.is_floating_point() else tensor.dtype
        tensors[name] = tensor.detach().to("cpu", dtype).contiguous().clone()
    return tensors


def find_non_finite_tensors(tensors: dict[str, Tensor]) -> list[str]:
    """Return the names of the tensors that contain NaN or infinity."""
    return [name for name, tensor in tensors.items() if not tensor.isfinite().all()]


def save_checkpoint(model: SaliencyModel, path: Path, **header_fields: Any) -> None:
    """Write a checkpoint atomically.

    Args:
        model: The model.
        path: The `.safetensors` file to write.
        **header_fields: `name`, and optionally `licence` and `training`.

    Raises:
        ModelError: If a weight is not finite when stored. The file is left unchanged.
    """
    tensors = get_stored_tensors(model)
    if names := find_non_finite_tensors(tensors):
        raise ModelError(f"cannot write {path}: {names[0]} has non-finite values")
    header_fields |= {"model": model.config.to_dict(), "weights_crc32": _compute_crc32(tensors)}
    header = parse_config(CheckpointHeader, header_fields)
    content = safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(header.to_dict())})
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def read_header(path: Path) -> CheckpointHeader:
    """Read the metadata of the checkpoint at `path` without loading its tensors."""
    with safetensors.safe_open(path, "pt") as file:
        text = (file.metadata() or {}).get(METADATA_KEY)
    return parse_config(CheckpointHeader, parse_versioned_json(text, CHECKPOINT_FORMAT_VERSION))


def load_checkpoint(model: ModelNameOrPath, network: torch.nn.Module | None = None) -> Checkpoint:
    """Load a checkpoint and rebuild its model. Nothing is downloaded.

    Args:
        model: A pretrained model's name, or the path of a `.safetensors` file.
        network: For a checkpoint of kind "wrapped", the module to load the weights into.

    Returns:
        The checkpoint.

    Raises:
        ModelError: If the file is missing, corrupt, of a newer format or not a checkpoint.
    """
    path = resolve_model_path(model)
    with wrap_model_errors(path):
        if path.suffix != ".safetensors":
            raise ModelError(
                "not a checkpoint; pass a .safetensors file or a pretrained model name"
            )
        header = read_header(path)
        content = path.read_bytes()
        tensors = safetensors.torch.load(content)
        if header.weights_crc32 is None:
            if names := find_non_finite_tensors(tensors):
                raise ModelError(f"the file is corrupt: {names[0]} has non-finite values")
        elif header.weights_crc32 != _compute_crc32(tensors):
            raise ModelError("the file is corrupt: the weights do not match their checksum")
        saliency_model = create_model(header.model, network=network)
        saliency_model.load_state_dict(tensors)
    return Checkpoint(path, header, saliency_model.eval(), hashlib.sha256(content).hexdigest())


def _compute_crc32(tensors: dict[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, checksum)
    return checksum
