"""Augmentation that mixes the images of a batch, on their device, for an online teacher to label.

Labeled datasets mostly show one large, centered object. Mixed images add small, cropped and
multiple objects, whose saliency the original masks do not determine.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_FOREGROUND_ZOOM_RANGE = (0.35, 2.0)
_BACKGROUND_ZOOM_RANGE = (0.7, 2.5)
_MAX_ASPECT_CHANGE = 0.15
_BORDER_SLOPE = 12
"""The weight of the unpadded region rises from 0 to 1 over the inverse of this grid distance."""


def mix_batch(image: Tensor, mask: Tensor) -> Tensor:
    """Warp each image and composite it over another one of the batch.

    The alpha channel is one of four, at random: the mask, the unpadded region, a random constant
    (mixup), or 1.

    Args:
        image: Float pixels, B x 3 x S x S.
        mask: Masks in [0, 1], B x 1 x S x S.

    Returns:
        The mixed images, B x 3 x S x S.
    """
    batch_size = len(image)
    warped = _apply_random_affine(torch.cat([image, mask], 1), *_FOREGROUND_ZOOM_RANGE)
    foreground, warped_mask, unpadded = warped.split([3, 1, 1], 1)
    background = _apply_random_affine(image.roll(1, 0), *_BACKGROUND_ZOOM_RANGE)[:, :3]

    mixup = torch.rand(batch_size, 1, 1, 1, device=image.device).expand_as(unpadded)
    alpha_masks = torch.stack([warped_mask * unpadded, unpadded, mixup, torch.ones_like(unpadded)])
    mode_indices = torch.randint(len(alpha_masks), (batch_size,), device=image.device)
    alpha = alpha_masks[mode_indices, torch.arange(batch_size, device=image.device)]
    return background.lerp(foreground, alpha)


def _apply_random_affine(batch: Tensor, min_zoom: float, max_zoom: float) -> Tensor:
    """Zoom and shift each sample with reflection padding. An added channel is 0 in the padding."""

    def sample_uniform(channel_count: int) -> Tensor:
        return torch.rand(len(batch), 1, 1, channel_count, device=batch.device)

    zoom = min_zoom * (max_zoom / min_zoom) ** sample_uniform(1)
    aspect = 1 + _MAX_ASPECT_CHANGE * (2 * sample_uniform(2) - 1)
    shift = (2 * sample_uniform(2) - 1) * ((zoom - 1).abs() + 0.1)

    size = batch.shape[-1]
    axis = (2 * torch.arange(size, device=batch.device) + 1) / size - 1
    grid = (torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1) - shift) / (zoom * aspect)
    blurred = F.avg_pool2d(batch, 3, 1, 1, count_include_pad=False)
    antialiased = batch.lerp(blurred, (0.5 / zoom - 0.5).clamp(0, 1))
    warped = F.grid_sample(antialiased, grid, padding_mode="reflection", align_corners=False)
    unpadded = (_BORDER_SLOPE * (1 - grid.abs().amax(-1))).clamp(0, 1)
    return torch.cat([warped, unpadded[:, None]], 1)
