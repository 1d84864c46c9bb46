"""Migration of `resume.ckpt` files from earlier format versions."""

from collections import defaultdict
from typing import Any

from torch import nn

from lfsal_training.config.schema import TrainConfig

RESUME_FORMAT_VERSION = 3


def migrate_from_version_1(state: dict[str, Any], module: nn.Module, config: TrainConfig) -> None:
    """Convert a version 1 training state in place.

    Version 1 has no activation ranges, another prefix for the feature adapters, and optimizer
    groups without parameter names.

    Args:
        state: The contents of `resume.ckpt`.
        module: The objective that will load it.
        config: The `[train]` table of the run.
    """
    tensors = {
        name.replace("tutor.adapters.", "feature_loss.adapters."): tensor
        for name, tensor in state["state_dict"].items()
    }
    state["state_dict"] = module.state_dict() | tensors

    names_by_group = defaultdict(list)
    for name, parameter in module.named_parameters():
        if parameter.requires_grad:
            lr = config.encoder_lr if "encoder" in name else config.lr
            names_by_group[lr, config.weight_decay if parameter.ndim > 1 else 0.0].append(name)
    groups = state["optimizer_states"][0]["param_groups"]
    for group, names in zip(groups, names_by_group.values(), strict=True):
        group["param_names"] = names


def migrate_from_version_2(state: dict[str, Any]) -> None:
    """Convert a version 2 training state, whose names lack the prefix `objective.`, in place."""
    prefix = "objective."
    state["state_dict"] = {prefix + name: tensor for name, tensor in state["state_dict"].items()}
    for group in state["optimizer_states"][0]["param_groups"]:
        group["param_names"] = [prefix + name for name in group["param_names"]]
