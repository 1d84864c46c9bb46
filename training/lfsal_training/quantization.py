"""Quantization-aware training (QAT), which keeps a model accurate after int8 export.

Without it, a network can rely on channels whose whole signal is smaller than one int8 step.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lfsal_training.models.base import ModelOutput, SaliencyModel

HARDSWISH_INPUT_MIN = -3.0
"""Hard-swish is 0 below this, so the quantization range of its input can start here."""

_OBSERVER_MOMENTUM = 0.1
_OBSERVED_SAMPLE_COUNT = 4
_MIN_RANGE_WIDTH = 1e-3


class FakeQuantize(nn.Module):
    """Rounds activations to an 8-bit grid, out of place and with a straight-through gradient.

    The range is a moving average of per-sample minima and maxima. Each call widens it by a random
    factor from 1 to 2, because the grid that export will choose is not known yet.

    Args:
        min_value: Lower limit of the observed range.
    """

    observed_range: Tensor

    def __init__(self, min_value: float | None = None) -> None:
        super().__init__()
        self.min_value = min_value
        self.register_buffer("observed_range", torch.zeros(2))

    def forward(self, x: Tensor) -> Tensor:
        """Update the range with the B x C x H x W tensor `x`, and return `x` fake-quantized."""
        self._observe(x.detach()[:_OBSERVED_SAMPLE_COUNT])
        low, high = self.observed_range
        step_size = (high - low).clamp_min(_MIN_RANGE_WIDTH) / 255
        zero_point = (-low / step_size).round().int()
        scale = step_size * (1 + torch.rand(()).item())
        if not x.is_cuda:  # PyTorch's primitive is slow on a CPU, and has no MPS kernel.
            return fake_quantize_on_cpu(x, scale.item(), int(zero_point))
        quantized = torch.fake_quantize_per_tensor_affine(x.float(), scale, zero_point, 0, 255)
        return quantized.to(x.dtype)

    def _observe(self, x: Tensor) -> None:
        dims = tuple(range(1, x.ndim))
        low = x.amin(dims).clamp(self.min_value, 0)
        high = x.amax(dims).clamp_min(0)
        batch_range = torch.stack([low, high]).mean(1, dtype=torch.float)
        average = self.observed_range.lerp(batch_range, _OBSERVER_MOMENTUM)
        self.observed_range.copy_(torch.where(self.observed_range.any(), average, batch_range))


def fake_quantize_on_cpu(x: Tensor, scale: float, zero_point: int) -> Tensor:
    """Compute `torch.fake_quantize_per_tensor_affine(x, scale, zero_point, 0, 255)`.

    Args:
        x: The activations. They are not modified.
        scale: The quantization step.
        zero_point: The level that represents 0.

    Returns:
        The rounded values, with a gradient of 1 where they were not clipped.
    """
    # Just under half a step beyond the outermost levels, which are still rounded to.
    clipped = F.hardtanh(x, (-0.499 - zero_point) * scale, (255.499 - zero_point) * scale)
    # The backward pass of `hardtanh` reads its input, so its output can be rounded in place.
    clipped.detach().mul_(1 / scale).round_().mul_(scale)
    return clipped


class ActivationQuantizer(nn.Module):
    """Holds one `FakeQuantize` for the input of each convolution and hard-swish of a model.

    They are not part of the model, so its checkpoint is the same with and without QAT. The first
    convolution has none, since its input is the 8-bit image.

    Args:
        model: The model to quantize.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        layers = [
            (name, module)
            for name, module in model.named_modules()
            if isinstance(module, nn.Conv2d | nn.Hardswish)
        ][1:]
        self.layer_names = [name for name, _ in layers]
        self.fake_quantizers = nn.ModuleList(
            FakeQuantize(HARDSWISH_INPUT_MIN if isinstance(module, nn.Hardswish) else None)
            for _, module in layers
        )

    @contextmanager
    def attach(self, model: nn.Module) -> Iterator[None]:
        """Fake-quantize the activations of `model` for the duration of the context."""
        with ExitStack() as hooks:
            for name, fake_quantize in zip(self.layer_names, self.fake_quantizers, strict=True):
                handle = model.get_submodule(name).register_forward_pre_hook(
                    lambda _, inputs, fake_quantize=fake_quantize: fake_quantize(inputs[0])
                )
                hooks.enter_context(handle)
            yield


def compute_quantization_error(
    model: SaliencyModel,
    quantizer: ActivationQuantizer,
    batch: dict[str, Tensor],
    reference: ModelOutput,
) -> Tensor:
    """Measure how much quantizing both weights and activations changes the probabilities.

    Weight quantization is simulated by uniform noise that is one to two int8 steps wide.

    Args:
        model: The model.
        quantizer: The activation quantizer of `model`.
        batch: The inputs.
        reference: The model's output for `batch`.

    Returns:
        The mean absolute difference, as a differentiable scalar.
    """
    noisy_weights = {}
    for name, weight in _get_conv_weights(model).items():
        noise_width = _compute_weight_scale(weight) * (1 + torch.rand(()).item())
        noisy_weights[name] = weight + noise_width * (torch.rand_like(weight) - 0.5)
    inputs = tuple(batch[name].float() for name in model.inputs)
    with quantizer.attach(model):
        output: ModelOutput = torch.func.functional_call(model, noisy_weights, inputs)
    return (output.logits.float().sigmoid() - reference.logits.float().sigmoid()).abs().mean()


@torch.no_grad()
def quantize_weights_in_place(model: nn.Module) -> None:
    """Round the convolution weights of `model` to the int8 grid that every export format uses."""
    for weight in _get_conv_weights(model).values():
        scale = _compute_weight_scale(weight)
        weight.div_(scale).round_().mul_(scale)


def _get_conv_weights(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in model.named_parameters() if weight.ndim == 4}


def _compute_weight_scale(weight: Tensor) -> Tensor:
    """Return the symmetric int8 scale of each output channel."""
    return weight.abs().amax((1, 2, 3), keepdim=True).clamp_min(1e-12) / 127
