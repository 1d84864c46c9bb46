"""The `[augment]` table for `data.on_device`: views of images and masks, a batch at a time."""

import math

import torch
from torch import Tensor

from lfsal_training.config.data import AugmentationConfig
from lfsal_training.data.augmentation.batched import (
    box_filter,
    compress_blocks,
    create_backdrop,
    create_grid,
    create_shadow,
    jitter_colors,
    resample,
    sample_bernoulli,
    sample_uniform,
)

_CLOSE_UP_ZOOM_RANGE = (1.4, 2.4)
_DISTANT_ZOOM_RANGE = (0.45, 1)
_MARGIN_GAP = 0.04
"""The distance from the subject at which a reflected margin ends, where the image spans 2."""


def create_views(
    samples: Tensor, has_mask: Tensor, config: AugmentationConfig
) -> dict[str, Tensor]:
    """Augment a batch. Only subjects that have a mask are moved to another background.

    Args:
        samples: B x 4 x S x S RGB pixels and masks, in [0, 255].
        has_mask: B x 1 x 1 x 1 booleans, false for unlabeled images.
        config: The `[augment]` table.

    Returns:
        `image`, `mask` and `has_mask`, as `TrainingDataset` gives them.
    """
    is_on_backdrop = has_mask & sample_bernoulli(samples, config.backdrop_probability)
    is_distant = has_mask & sample_bernoulli(samples, config.zoom_out_probability)
    grid = torch.where(
        is_on_backdrop | is_distant,
        _sample_distant_grid(samples[:, 3] > 0),
        _sample_grid(samples, config),
    )
    image, mask = resample(samples, grid).split([3, 1], 1)

    alpha, backdrop = mask / 255, create_backdrop(samples)
    shadow = create_shadow(alpha, 10) * sample_uniform(samples, -0.3, 0.6).clamp_min(0)
    image = torch.where(is_on_backdrop, (backdrop * (1 - shadow)).lerp(image, alpha), image)

    is_empty = sample_bernoulli(samples, config.negative_probability)
    image = jitter_colors(torch.where(is_empty, backdrop, image), config.color_jitter_probability)
    image = torch.where(
        sample_bernoulli(samples, config.degradation_probability), _degrade(image), image
    )
    image = image.round().contiguous(memory_format=torch.channels_last)
    return {"image": image, "mask": mask * ~is_empty, "has_mask": has_mask | is_empty}


def _sample_grid(samples: Tensor, config: AugmentationConfig) -> Tensor:
    is_close_up = sample_bernoulli(samples, config.close_up_probability)
    log_zoom = _sample_log(samples, config.zoom) + sample_uniform(samples, -0.1, 0.1, 2)
    log_zoom = log_zoom * sample_bernoulli(samples, 0.8)
    scale = (
        torch.where(is_close_up, _sample_log(samples, _CLOSE_UP_ZOOM_RANGE), log_zoom).neg().exp()
    )
    max_offset = (1 - scale).abs() * torch.where(is_close_up, 0.5, 1)
    angle = math.radians(config.rotate) * sample_uniform(samples, -1, 1)
    return create_grid(
        samples.shape[-1],
        scale,
        angle * sample_bernoulli(samples, 0.3),
        max_offset * sample_uniform(samples, -1, 1, 2),
    )


def _sample_distant_grid(is_subject: Tensor) -> Tensor:
    """Shrink B x S x S masks and reflect only the margins around the subject, like `zoom_out`."""
    size = is_subject.shape[-1]
    is_occupied = torch.stack([is_subject.any(1), is_subject.any(2)], 1).byte()
    leading, trailing = (
        (2 / size * side.argmax(2) - _MARGIN_GAP)[..., None, None].clamp_min(1e-4)
        for side in (is_occupied, is_occupied.flip(2))
    )
    has_leading, has_trailing = leading > _MARGIN_GAP, trailing > _MARGIN_GAP
    scale = _sample_log(leading, _DISTANT_ZOOM_RANGE).neg().exp()
    scale = torch.where(has_leading | has_trailing, scale, 1)
    # A subject that the image's border cuts off stays at that border.
    position = torch.where(has_leading, sample_uniform(scale, -1, 1, 2), 1)
    position = torch.where(has_trailing, position, -1)
    grid = create_grid(size, scale, torch.zeros_like(scale[:, :1]), position * (scale - 1))

    def reflect(distance: Tensor, width: Tensor) -> Tensor:
        return width - (distance % (2 * width) - width).abs()

    grid = torch.where(grid < -1, reflect(-1 - grid, leading) - 1, grid)
    return torch.where(grid > 1, 1 - reflect(grid - 1, trailing), grid)


def _sample_log(batch: Tensor, value_range: tuple[float, float]) -> Tensor:
    return sample_uniform(batch, *map(math.log, value_range))


def _degrade(image: Tensor) -> Tensor:
    image = image.lerp(box_filter(image), sample_uniform(image, -0.5, 1))
    image = image * sample_uniform(image, 0.25, 2).clamp_max(1)
    image = image + sample_uniform(image, -4, 7).clamp_min(0) * torch.randn_like(image)
    return compress_blocks(image, sample_uniform(image, 1, 16)).clamp(0, 255)
