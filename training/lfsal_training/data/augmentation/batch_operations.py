"""Random operations on whole batches, which run on the training device.

Batches are B x C x S x S floats. Random values are drawn per sample, with the shape B x C x 1 x 1.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from lfsal_training.constants import MEAN_PIXEL_VALUE


def sample_uniform(batch: Tensor, low: float, high: float, channel_count: int = 1) -> Tensor:
    """Draw `channel_count` values from `low` to `high` for each sample of `batch`."""
    return torch.empty(len(batch), channel_count, 1, 1, device=batch.device).uniform_(low, high)


def sample_bernoulli(batch: Tensor, probability: float) -> Tensor:
    """Draw a boolean for each sample of `batch`, which is true with `probability`."""
    return sample_uniform(batch, 0, 1) < probability


def sample_smooth_noise(batch: Tensor, cell_count: int, channel_count: int = 1) -> Tensor:
    """Draw Gaussian noise on a grid of `cell_count` cells a side, at the size of `batch`."""
    noise = torch.randn(len(batch), channel_count, cell_count, cell_count, device=batch.device)
    return F.interpolate(noise, batch.shape[-1], mode="bicubic")


def ramp(x: Tensor, start: Tensor | float, stop: Tensor | float) -> Tensor:
    """Map `start` to 0 and `stop` to 1, linearly between them and constant outside."""
    return ((x - start) / (stop - start)).clamp(0, 1)


def box_filter(batch: Tensor) -> Tensor:
    """Average each 3 x 3 neighborhood."""
    return F.avg_pool2d(batch, 3, 1, 1, count_include_pad=False)


def blur(batch: Tensor, sigma: int) -> Tensor:
    """Approximate a Gaussian blur with a standard deviation of `sigma` pixels."""
    return F.interpolate(box_filter(F.avg_pool2d(batch, sigma)), batch.shape[-1], mode="bilinear")


def create_grid(size: int, scale: Tensor, angle: Tensor, center: Tensor) -> Tensor:
    """Create the source coordinates of a rotated view, with a random horizontal flip.

    Args:
        size: Width and height of the view, in pixels.
        scale: The view's width and height, as fractions of the source's.
        angle: The rotation, in radians.
        center: The view's center, where the source spans -1 to 1.

    Returns:
        B x 2 x `size` x `size` x and y coordinates.
    """
    axis = (2 * torch.arange(size, device=scale.device) + 1) / size - 1
    x, y = axis * (1 - 2 * sample_bernoulli(scale, 0.5).float()), axis[:, None]
    rotated = torch.cat([angle.cos() * x - angle.sin() * y, angle.sin() * x + angle.cos() * y], 1)
    return rotated * scale + center


def resample(batch: Tensor, grid: Tensor) -> Tensor:
    """Sample values in [0, 255] at the coordinates of `create_grid`, with reflection padding."""
    grid = grid.permute(0, 2, 3, 1)
    return F.grid_sample(batch, grid, "bicubic", "reflection", align_corners=False).clamp(0, 255)


def translate(batch: Tensor, offset: Tensor) -> Tensor:
    """Move each sample by B x 2 x 1 x 1 pixels in x and y, and repeat its border."""
    size = batch.shape[-1]
    axis = (2 * torch.arange(size, device=batch.device) + 1) / size - 1
    grid = torch.stack(torch.meshgrid(axis, axis, indexing="xy")) - offset * (2 / size)
    return F.grid_sample(batch, grid.permute(0, 2, 3, 1), "bilinear", "border", False)


def create_backdrop(batch: Tensor) -> Tensor:
    """Create plain RGB backgrounds: often pure white, and evenly or unevenly lit."""
    tint = sample_uniform(batch, -70, 70, 3) * sample_uniform(batch, -0.6, 1).clamp_min(0)
    lighting = sample_smooth_noise(batch, 3) * sample_uniform(batch, -12, 18).clamp_min(0)
    return (sample_uniform(batch, -25, 350) + tint + lighting).clamp(0, 255)


def create_shadow(alpha: Tensor, max_offset: float) -> Tensor:
    """Return the coverage of a soft shadow, moved by at most `max_offset` pixels, mostly down."""
    offset = max_offset * torch.cat(
        [sample_uniform(alpha, -1, 1), sample_uniform(alpha, -0.3, 1)], 1
    )
    return translate(blur(alpha, 2).lerp(blur(alpha, 8), sample_uniform(alpha, 0.2, 1)), offset)


def jitter_colors(pixels: Tensor, probability: float) -> Tensor:
    """Change the saturation, contrast, brightness and white balance of B x 3N x S x S pixels.

    Args:
        pixels: One or more RGB images per sample, which all get the same change.
        probability: The probability that a sample is changed.

    Returns:
        Pixels in [0, 255].
    """
    saturation = sample_uniform(pixels, 0.6, 1.4) * ~sample_bernoulli(pixels, 0.08)
    contrast = sample_uniform(pixels, 0.7, 1.3)
    gain = sample_uniform(pixels, 0.75, 1.25) * sample_uniform(pixels, 0.92, 1.08, 3)
    images = [rgb.mean(1, keepdim=True).lerp(rgb, saturation) for rgb in pixels.split(3, 1)]
    images = [((rgb - MEAN_PIXEL_VALUE) * contrast + MEAN_PIXEL_VALUE) * gain for rgb in images]
    return torch.where(
        sample_bernoulli(pixels, probability), torch.cat(images, 1).clamp(0, 255), pixels
    )


def apply_motion_blur(batch: Tensor, max_length: float) -> Tensor:
    """Average five copies along a line that spans at most `max_length` pixels in x and in y."""
    step = sample_uniform(batch, -max_length / 4, max_length / 4, 2)
    return torch.stack([translate(batch, index * step) for index in range(-2, 3)]).mean(0)


def compress_blocks(image: Tensor, step_size: Tensor) -> Tensor:
    """Simulate JPEG or video compression: subsample the chroma, and quantize the luma's 8 x 8 DCT.

    Args:
        image: RGB pixels, whose size is a multiple of 8.
        step_size: The quantization step of the lowest frequencies, for each sample.

    Returns:
        The degraded pixels.
    """
    indices = torch.arange(8, device=image.device)
    basis = F.normalize(torch.cos(torch.pi / 8 * indices[:, None] * (indices + 0.5)))
    kernels = torch.einsum("ay,bx->abyx", basis, basis).reshape(64, 1, 8, 8)
    steps = step_size * (1 + 0.4 * (indices[:, None] + indices)).reshape(1, 64, 1, 1)
    luma = image.mean(1, keepdim=True)
    coefficients = (F.conv2d(luma, kernels, stride=8) / steps).round() * steps
    chroma = F.interpolate(F.avg_pool2d(image - luma, 2), image.shape[-1], mode="bilinear")
    return F.conv_transpose2d(coefficients, kernels, stride=8) + chroma
