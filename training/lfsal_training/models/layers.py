"""Layers and tensor operations that convert to ONNX, TFLite and Core ML."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lfsal_training.constants import MEAN_PIXEL_VALUE

KernelSize = Literal[1, 3, 5, 7]

PIXEL_STD = 58.0


def normalize_pixels(pixels: Tensor) -> Tensor:
    """Standardize pixels in [0, 255] with ImageNet's statistics, averaged over the channels.

    Scalar operands are cheaper than per-channel operands in mobile runtimes.

    Args:
        pixels: A float tensor of any shape.

    Returns:
        The standardized values, in the same shape.
    """
    return (pixels - float(MEAN_PIXEL_VALUE)) * (1 / PIXEL_STD)


def resize_like(x: Tensor, like: Tensor) -> Tensor:
    """Resize `x` to the height and width of `like`.

    Bilinear interpolation with half-pixel centers is the only mode in which all three export
    formats agree.

    Args:
        x: A B x C x h x w tensor.
        like: A tensor whose last two dimensions are H and W.

    Returns:
        A B x C x H x W tensor.
    """
    return F.interpolate(x, size=like.shape[-2:], mode="bilinear", align_corners=False)


def conv(in_channels: int, out_channels: int, kernel_size: int = 3) -> nn.Conv2d:
    """Return a convolution with bias that preserves the height and width."""
    return nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)


def conv_bn_relu(
    in_channels: int,
    out_channels: int,
    kernel_size: int = 3,
    groups: int = 1,
    stride: int = 1,
    dilation: int = 1,
) -> nn.Sequential:
    """Return a convolution, batch norm and ReLU. The output size is the input size / `stride`."""
    padding = kernel_size // 2 * dilation
    return nn.Sequential(
        nn.Conv2d(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias=False
        ),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(),
    )


def separable_conv(in_channels: int, out_channels: int, kernel_size: int = 3) -> nn.Sequential:
    """Return a depthwise and a pointwise convolution, each followed by batch norm and ReLU."""
    depthwise = conv_bn_relu(in_channels, in_channels, kernel_size, groups=in_channels)
    pointwise = conv_bn_relu(in_channels, out_channels, 1)
    return nn.Sequential(*depthwise, *pointwise)


def global_pool(x: Tensor) -> Tensor:
    """Average B x C x H x W over the height and width, to B x C x 1 x 1."""
    if x.requires_grad and not torch.compiler.is_exporting():
        # The gradient of `mean` is not channels-last, which makes the backward pass of all
        # preceding layers several times slower.
        return x.sum((2, 3), keepdim=True) / (x.shape[2] * x.shape[3])
    return x.mean((2, 3), keepdim=True)
