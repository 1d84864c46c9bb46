"""The Muon optimizer (Jordan et al., 2024), for a whole model with convolutions.

`torch.optim.Muon` takes only matrices, and needs a second optimizer for the other parameters.
"""

from collections.abc import Callable
from typing import Any, override

import torch
from torch import Tensor

_MOMENTUM = 0.95
_UPDATE_RMS = 0.2
"""About the root mean square of AdamW's updates, so that one learning rate serves both."""
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEP_COUNT = 5


class Muon(torch.optim.AdamW):
    """Orthogonalizes the momentum of weights that mix channels. The other parameters use AdamW."""

    @override
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None and parameter.ndim > 1 and parameter.shape[1] > 1:
                    self._update_weight(parameter, parameter.grad, group)
                    parameter.grad = None  # AdamW skips it.
        super().step()
        return loss

    @torch.no_grad()
    def _update_weight(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state = self.state[weight]
        if not state:  # AdamW requires "step" when it loads a state.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        update = orthogonalize(gradient.lerp(momentum, _MOMENTUM).flatten(1))
        step_size = group["lr"] * _UPDATE_RMS * max(update.shape) ** 0.5
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.sub_(update.reshape(weight.shape), alpha=step_size)


def orthogonalize(matrix: Tensor) -> Tensor:
    """Return `matrix` with singular values of about 1, by a Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_NEWTON_SCHULZ_STEP_COUNT):
        gram = matrix @ matrix.T
        matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
    return matrix
