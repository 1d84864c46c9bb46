"""Batches for the refiner: real crops, and composites whose alpha and foreground are exact."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lfsal.refiner import LOGIT_STRIDE
from lfsal_training.data.augmentation.batch_operations import (
    apply_motion_blur,
    blur,
    box_filter,
    compress_blocks,
    create_backdrop,
    create_grid,
    create_shadow,
    jitter_colors,
    ramp,
    resample,
    sample_bernoulli,
    sample_smooth_noise,
    sample_uniform,
)
from lfsal_training.data.refiner.crops import decode_logits
from lfsal_training.data.refiner.storage import select_images
from lfsal_training.data.refiner.strands import add_hair

_PART_FRACTIONS = (0.4, 0.52, 0.9)
"""Where the real crops, the plain composites and those with hair end. The rest are solid shapes."""
_FRAME_INTERVAL = 8


class _Layers(NamedTuple):
    image: Tensor
    foreground: Tensor
    alpha: Tensor
    weights: Tensor
    logits: Tensor


@dataclass(frozen=True)
class BatchSynthesizer:
    """Creates training batches on the device of the indices that it is given.

    Attributes:
        crops: All crops, as N x 6 x H x W bytes.
        background_indices: The indices of the crops that serve as backgrounds.
        strands: Results of `draw_strands`, as N x 3 x H x W bytes.
    """

    crops: Tensor
    background_indices: Tensor
    strands: Tensor

    def create_batch(self, indices: Tensor, size: int) -> dict[str, Tensor]:
        """Create views of the crops at `indices`.

        Args:
            indices: One index of `crops` for each sample.
            size: Width and height of the views, in pixels.

        Returns:
            The refiner's inputs `image` and `logits`, its targets `alpha` and `foreground`, and the
            loss `weights`.
        """
        crops = select_images(self.crops, indices)
        views = _sample_views(crops, size, -0.35, 0.3, _sample_edge_points(crops[:, 3:4]))
        image, alpha, weights, logits = views.split([3, 1, 1, 1], 1)
        alpha = alpha / 255
        # The compositing equation, solved for the foreground with local mean colors.
        mean_color, background = (_compute_local_mean(image, x**4) for x in (alpha, 1 - alpha))
        foreground = mean_color + alpha * (image - background.lerp(mean_color, alpha))
        layers = _Layers(
            image, foreground.clamp(0, 255), alpha, weights / 255, decode_logits(logits)
        )

        boundaries = [int(fraction * len(indices)) for fraction in _PART_FRACTIONS]
        real, plain, hairy, solid = (
            _Layers(*part)
            for part in zip(*(x.tensor_split(boundaries) for x in layers), strict=True)
        )
        hairy = self._add_hair(hairy, mean_color.tensor_split(boundaries)[2])
        composites = self._replace_background(_concatenate(plain, hairy, self._draw_shapes(solid)))
        layers = _add_student_errors(_degrade(_concatenate(real, composites)))
        return layers._asdict() | {"logits": F.avg_pool2d(layers.logits, LOGIT_STRIDE)}

    def _sample_backgrounds(self, like: Tensor) -> Tensor:
        choices = torch.randint(len(self.background_indices), (len(like),), device=like.device)
        crops = select_images(self.crops, self.background_indices.to(like.device)[choices])
        return _sample_views(crops[:, :3], like.shape[-1], -0.2, 0.6)

    def _add_hair(self, layers: _Layers, mean_color: Tensor) -> _Layers:
        choices = torch.randint(len(self.strands), (len(mean_color),), device=mean_color.device)
        size = mean_color.shape[-1]
        strands = _sample_views(select_images(self.strands, choices), size, -0.45, 0.35) / 255
        # Strands that are out of focus, or far thinner than a pixel, merge into a soft edge.
        strands = strands.lerp(blur(strands, 2), sample_uniform(strands, -2, 1).clamp_min(0))
        foreground, alpha = add_hair(layers.foreground, layers.alpha, mean_color, strands)
        logits = _cover_gaps(layers.logits, alpha, 0.6)
        return layers._replace(foreground=foreground, alpha=alpha, logits=logits)

    def _draw_shapes(self, layers: _Layers) -> _Layers:
        """Replace the subjects by opaque shapes with corners, holes and thin parts."""
        like = layers.alpha
        field = sample_smooth_noise(like, 3) + sample_smooth_noise(like, 9) * sample_uniform(
            like, -0.3, 0.5
        ).clamp_min(0)
        corners = sample_smooth_noise(like, 2) + sample_uniform(like, 0.3, 1.5)
        body = ramp(torch.minimum(*map(_measure_contour_distance, (field, corners))), -0.6, 0.6)
        line_distance = _measure_contour_distance(sample_smooth_noise(like, 3)).abs()
        lines = ramp(sample_uniform(like, 0.5, 5) - line_distance, -0.6, 0.6)
        lines = lines * (blur(body, 16) > 0.02) * sample_bernoulli(like, 0.4)
        alpha = torch.maximum(body, lines)

        texture = self._sample_backgrounds(like)
        foreground = texture.lerp(create_backdrop(like), sample_uniform(like, -0.5, 1).clamp_min(0))
        logits = 16 * (blur(alpha, 4).lerp(blur(alpha, 8), sample_uniform(like, 0, 1)) - 0.42)
        logits = logits + 0.6 * sample_smooth_noise(like, 16)
        return _Layers(layers.image, foreground, alpha, torch.ones_like(alpha), logits)

    def _replace_background(self, layers: _Layers) -> _Layers:
        alpha = layers.alpha
        photo = self._sample_backgrounds(alpha) * sample_uniform(alpha, 0.75, 1.25, 3)
        photo = torch.where(sample_bernoulli(alpha, 0.15), blur(photo, 2), photo)
        photo = torch.where(sample_bernoulli(alpha, 0.15), blur(photo, 8), photo)
        # Some backgrounds get about the subject's color, so that color alone does not decide.
        color_difference = (layers.foreground - photo).mean((2, 3), keepdim=True)
        photo = photo + color_difference * sample_uniform(alpha, -2, 0.9).clamp_min(0)
        is_plain = sample_bernoulli(alpha, 0.3)
        background = torch.where(is_plain, create_backdrop(alpha), photo.clamp(0, 255))

        has_shadow = sample_uniform(alpha, 0, 1) < torch.where(is_plain, 0.5, 0.12)
        shadow = create_shadow(alpha, 22) * has_shadow
        background = background * (1 - shadow * sample_uniform(alpha, 0.15, 0.65))
        # The student often takes a part of the shadow for the subject.
        shadow_logits = sample_uniform(alpha, 4, 11) * shadow - 8
        return layers._replace(
            image=background.lerp(layers.foreground, alpha),
            weights=layers.weights.clamp_min(0.5),
            logits=torch.maximum(layers.logits, shadow_logits),
        )


def _concatenate(*parts: _Layers) -> _Layers:
    return _Layers(*(torch.cat(tensors) for tensors in zip(*parts, strict=True)))


def _sample_edge_points(alpha: Tensor) -> Tensor:
    """Draw B x 2 x 1 x 1 coordinates from -1 to 1, most likely where `alpha` has many edges."""
    variation = F.avg_pool2d(
        alpha.diff(dim=2)[..., 1:].abs() + alpha.diff(dim=3)[:, :, 1:].abs(), 17
    )
    indices = torch.multinomial(variation.flatten(1).square() + 1e-3, 1)[..., None, None]
    cell_count = variation.shape[-1]
    cells = torch.cat([indices % cell_count, indices // cell_count], 1)
    return 2 * (cells + sample_uniform(alpha, -1, 2, 2)) / cell_count - 1


def _sample_views(
    batch: Tensor,
    size: int,
    min_log_scale: float,
    max_log_scale: float,
    center: Tensor | None = None,
) -> Tensor:
    """Crop `size` pixels at a random scale, aspect ratio and angle, near `center` or anywhere."""
    log_scale = sample_uniform(batch, min_log_scale, max_log_scale)
    scale = size / batch.shape[-1] * (log_scale + sample_uniform(batch, -0.2, 0.2, 2)).exp()
    quarter_turns = sample_uniform(batch, 0, 4).floor() * sample_bernoulli(batch, 0.3)
    angle = sample_uniform(batch, -0.3, 0.3) + math.pi / 2 * quarter_turns
    max_offset = (1 - scale).clamp_min(0)
    center = sample_uniform(batch, -1, 1, 2) if center is None else center
    center = center.clamp(-max_offset, max_offset)
    return resample(batch, create_grid(size, scale, angle, center))


def _compute_local_mean(image: Tensor, weights: Tensor) -> Tensor:
    sums = F.avg_pool2d(torch.cat([image * weights, weights], 1), 2)
    sums = blur(sums, 2) + 0.02 * blur(sums, 8) + 1e-4 * sums.mean((2, 3), keepdim=True)
    return F.interpolate(sums[:, :3] / (sums[:, 3:] + 1e-12), image.shape[-1], mode="bilinear")


def _measure_contour_distance(field: Tensor) -> Tensor:
    """Approximate the signed distance, in pixels, from the contour where `field` is 0."""
    return field / (torch.hypot(*torch.gradient(field, dim=(2, 3))) + 1e-4)


def _cover_gaps(logits: Tensor, alpha: Tensor, probability: float) -> Tensor:
    """Cover thin parts and the gaps between them with one solid shape, as a student does."""
    hull = 24 * (blur(F.max_pool2d(alpha, 4), 2) - sample_uniform(alpha, 0.4, 0.8))
    hull = F.interpolate(hull, alpha.shape[-1], mode="bilinear")
    return torch.where(sample_bernoulli(alpha, probability), torch.maximum(logits, hull), logits)


def _degrade(layers: _Layers) -> _Layers:
    """Apply a camera's faults, and a video's to every `_FRAME_INTERVAL`-th sample."""
    colors = jitter_colors(torch.cat([layers.image, layers.foreground], 1), 0.8)
    image, foreground = colors.chunk(2, 1)
    softness = sample_uniform(image, -0.8, 0.8)
    image = image.lerp(box_filter(image), softness)
    alpha = layers.alpha.lerp(box_filter(layers.alpha), softness.clamp_min(0))
    image += sample_uniform(image, -4, 4).clamp_min(0.4) * torch.randn_like(alpha)
    image[1::2] = compress_blocks(image[1::2], sample_uniform(image[1::2], 1, 6))

    frames = image[::_FRAME_INTERVAL]
    frames = apply_motion_blur(frames, 7).lerp(blur(frames, 2), sample_uniform(frames, 0, 0.7))
    image[::_FRAME_INTERVAL] = compress_blocks(frames, sample_uniform(frames, 3, 18))
    # The blur erases strands, but a solid edge must still come out crisp.
    alpha[::_FRAME_INTERVAL] = ramp(box_filter(box_filter(alpha[::_FRAME_INTERVAL])), 0.25, 0.75)
    return layers._replace(image=image.clamp(0, 255).round(), foreground=foreground, alpha=alpha)


def _add_student_errors(layers: _Layers) -> _Layers:
    """Add what other students and other photos give: another confidence, and displaced edges."""
    alpha = layers.alpha
    logits = _cover_gaps(layers.logits.clamp(-8, 8), alpha, 0.15)
    logits = logits.lerp(blur(logits, 4), sample_uniform(alpha, -1, 1).clamp_min(0))
    coverage = blur(alpha, 16)
    error = sample_smooth_noise(alpha, 5) * ramp(coverage * (1 - coverage), 0, 0.12)
    logits = logits + error * sample_uniform(alpha, -3, 2.5).clamp_min(0)
    logits = logits + sample_uniform(alpha, -0.5, 0.9)
    return layers._replace(logits=logits * sample_uniform(alpha, -0.3, 0.6).exp())
