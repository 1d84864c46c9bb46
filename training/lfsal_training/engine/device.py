"""Selection of the device and the precision, and the layout of a distributed run."""

import os
from dataclasses import dataclass
from typing import Literal, Self

import torch

from lfsal.errors import LfsalError
from lfsal_training.arguments import DEVICE_NAMES


@dataclass(frozen=True)
class ProcessLayout:
    """The position of this process among those that `torchrun` started.

    Attributes:
        rank: Index among all processes.
        world_size: Number of processes.
        local_rank: Index among the processes on this machine.
        local_world_size: Number of processes on this machine.
    """

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_world_size: int = 1

    @classmethod
    def from_environment(cls) -> Self:
        """Read the layout from `torchrun`'s environment variables."""
        return cls(
            rank=int(os.environ.get("RANK", 0)),
            world_size=int(os.environ.get("WORLD_SIZE", 1)),
            local_rank=int(os.environ.get("LOCAL_RANK", 0)),
            local_world_size=int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
        )


def select_device(requested: str | None = None) -> str:
    """Choose the PyTorch device type, and check that it is available.

    Args:
        requested: "cpu", "cuda" or "mps". None selects "cuda" if it is available, otherwise "cpu".

    Returns:
        The device type.

    Raises:
        LfsalError: If `requested` is unknown or unavailable.
    """
    if requested is None:
        return "cuda" if torch.cuda.is_available() else "cpu"
    if requested not in DEVICE_NAMES:
        raise LfsalError(f"device must be one of {', '.join(DEVICE_NAMES)}, got {requested!r}")
    if not torch.get_device_module(requested).is_available():
        is_built = getattr(torch.backends, requested).is_built()
        cause = "finds no such GPU" if is_built else "was built without support for it"
        raise LfsalError(
            f"device {requested} is not available: PyTorch {torch.__version__} {cause}; "
            "pass --device cpu"
        )
    return requested


def select_precision(device: str = "cpu") -> Literal["bf16-mixed", "16-mixed", "32-true"]:
    """Return Lightning's precision setting: mixed where `device` supports it natively."""
    if device == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(False) else "16-mixed"
    has_bfloat16 = device == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return "bf16-mixed" if has_bfloat16 else "32-true"
