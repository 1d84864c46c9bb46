"""The optimizer, its learning rate schedule, and restoring its state by parameter name."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from lfsal.errors import LfsalError
from lfsal_training.config.schema import TrainConfig
from lfsal_training.engine.muon import Muon

_MAX_WARMUP_STEPS = 300
_SGD_MOMENTUM = 0.9


def create_optimizer(
    named_parameters: Iterable[tuple[str, nn.Parameter]],
    encoder_lr_scales: dict[nn.Parameter, float],
    config: TrainConfig,
) -> torch.optim.Optimizer:
    """Create the optimizer. Only SGD applies weight decay to biases and normalization parameters.

    Args:
        named_parameters: The parameters. Frozen ones are left out.
        encoder_lr_scales: The result of `SaliencyModel.get_encoder_lr_scales`.
        config: The `[train]` table.

    Returns:
        The optimizer, at its peak learning rates.
    """
    is_sgd = config.optimizer == "sgd"
    groups = defaultdict(list)
    for name, parameter in named_parameters:
        if parameter.requires_grad:
            is_encoder = parameter in encoder_lr_scales
            lr = config.encoder_lr * encoder_lr_scales[parameter] if is_encoder else config.lr
            weight_decay = config.weight_decay if is_sgd or parameter.ndim > 1 else 0.0
            groups[lr, weight_decay].append((name, parameter))
    # For SGD these factors equal a scaled loss, whose gradients could overflow in fp16.
    scale = config.loss_scale
    parameter_groups = [
        {"params": parameters, "lr": lr * scale, "weight_decay": weight_decay / scale}
        for (lr, weight_decay), parameters in groups.items()
    ]
    if is_sgd:
        return torch.optim.SGD(parameter_groups, momentum=_SGD_MOMENTUM)
    if config.optimizer == "muon":
        return Muon(parameter_groups)
    return torch.optim.AdamW(parameter_groups, fused=True)


def compute_lr_factor(step: int, step_count: int, config: TrainConfig = TrainConfig()) -> float:  # noqa: B008
    """Return the multiplier of the learning rate at `step`, under `config.schedule`."""
    if config.schedule == "constant":
        return 1
    if config.schedule == "step":
        return config.lr_step_factor if step >= round(config.lr_step_start * step_count) else 1
    warmup_steps = min(_MAX_WARMUP_STEPS, 1 + step_count // 20)
    return min(1, (step + 1) / warmup_steps) * (1 + math.cos(math.pi * step / step_count)) / 2


def restore_moments(optimizer: torch.optim.Optimizer, stored_state: dict[str, Any]) -> None:
    """Restore each parameter's moments by name, and keep the optimizer's own learning rates.

    Args:
        optimizer: An optimizer from `create_optimizer`.
        stored_state: The state dict of an optimizer of the same parameters, in any grouping.

    Raises:
        LfsalError: If `stored_state` belongs to another type of optimizer.
    """
    stored_name = "sgd" if "momentum" in stored_state["param_groups"][0] else "adamw"
    if isinstance(optimizer, torch.optim.SGD) != (stored_name == "sgd"):
        raise LfsalError(
            f"cannot resume: the run has train.optimizer={stored_name}; "
            "pass its run.json as the recipe"
        )
    stored_indices = _index_parameters(stored_state)
    state = optimizer.state_dict()
    for name, index in _index_parameters(state).items():
        if stored_indices[name] in stored_state["state"]:
            state["state"][index] = stored_state["state"][stored_indices[name]]
    optimizer.load_state_dict(state)


def _index_parameters(optimizer_state: dict[str, Any]) -> dict[str, int]:
    return {
        name: index
        for group in optimizer_state["param_groups"]
        for name, index in zip(group["param_names"], group["params"], strict=True)
    }
