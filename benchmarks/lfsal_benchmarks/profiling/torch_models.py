"""Forward functions, parameter counts and multiply-accumulate counts of PyTorch models."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from lfsal_benchmarks.profiling.timing import BenchmarkFunction
from lfsal_training.constants import SLICE_COUNT
from lfsal_training.models.base import SaliencyModel

_INPUT_DIMENSIONS = {"image": (3,), "stack": (SLICE_COUNT, 3), "depth": (1,)}
"""The dimensions between batch and height, by input name."""


def make_forward_function(model: SaliencyModel) -> BenchmarkFunction:
    """Return a function that runs `model` on one random sample, and waits for its device.

    `model` is switched to evaluation mode and to the channels-last memory format in place.
    """
    device = next(model.parameters()).device
    model.eval().to(memory_format=torch.channels_last)
    inputs = [_make_random_input(name, model.config.size, device) for name in model.inputs]

    @torch.no_grad()
    def run_forward() -> None:
        model(*inputs)
        if device.type == "cuda":
            torch.cuda.synchronize()

    return run_forward


def count_parameters(model: SaliencyModel) -> int:
    """Return the number of parameters in `model`, trainable or frozen."""
    return sum(parameter.numel() for parameter in model.parameters())


def count_macs(model: SaliencyModel) -> int:
    """Return the number of multiply-accumulate operations in one forward pass of `model`."""
    with FlopCounterMode(display=False) as counter:
        make_forward_function(model)()
    return counter.get_total_flops() // 2


def _make_random_input(name: str, size: int, device: torch.device) -> torch.Tensor:
    pixels = 255 * torch.rand(1, *_INPUT_DIMENSIONS[name], size, size, device=device)
    # Channels-last strides. `torch.channels_last` does not support the 5-D focal stack.
    return pixels.movedim(-3, -1).contiguous().movedim(-1, -3)
