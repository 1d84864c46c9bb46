"""Selection of the device and the precision, and the layout of a distributed run."""

import os
import re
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
    """Check that `requested` is available. None selects "cuda" if it is usable, otherwise "cpu"."""
    if requested is None:
        return "cuda" if torch.cuda.is_available() and _has_cuda_kernels() else "cpu"
    if requested not in DEVICE_NAMES:
        raise LfsalError(f"device must be one of {', '.join(DEVICE_NAMES)}, got {requested!r}")
    if not torch.get_device_module(requested).is_available():
        is_built = getattr(torch.backends, requested).is_built()
        cause = "finds no such GPU" if is_built else "was built without support for it"
        raise LfsalError(
            f"device {requested} is not available: PyTorch {torch.__version__} {cause}; "
            "pass --device cpu"
        )
    if requested == "cuda" and not _has_cuda_kernels():
        raise LfsalError(
            f"device cuda is not usable: PyTorch {torch.__version__} has no kernels for the "
            f"{torch.cuda.get_device_name()}; install a build that has, or pass --device cpu"
        )
    return requested


def _has_cuda_kernels() -> bool:
    """Return whether the GPU is as recent as the oldest one that PyTorch was compiled for."""
    major, minor = torch.cuda.get_device_capability()
    versions = re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))
    return 10 * major + minor >= min(map(int, versions), default=0)  # ROCm builds list none.


def select_precision(device: str = "cpu") -> Literal["bf16-mixed", "16-mixed", "32-true"]:
    """Return Lightning's precision setting: mixed on a CUDA GPU."""
    if device == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(False) else "16-mixed"
    return "32-true"
