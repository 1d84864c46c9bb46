"""Supervised losses. Unless stated otherwise, logits and masks are B x 1 x H x W.

Masks have values in [0, 1]. This module must not import `lfsal_training.models`, which imports it.
"""

import torch.nn.functional as F
from torch import Tensor

_NON_BATCH_DIMS = (1, 2, 3)

_IOU_SMOOTHING_PER_PIXEL = 1e-3
"""Added to the intersection and the union, so that IoU is 1 if both maps are empty."""

_E_MEASURE_EPSILON = 1e-6


def downsample_mask(mask: Tensor, like: Tensor) -> Tensor:
    """Average-pool `mask` to the height and width of `like`."""
    return F.adaptive_avg_pool2d(mask, (like.shape[-2], like.shape[-1]))


def compute_edge_weights(mask: Tensor, strength: float) -> Tensor:
    """Return the per-pixel loss weights `1 + strength * |local_mean - mask|`.

    The local mean covers about 24 x 24 pixels and is computed at stride 8. The weight is 1 far
    from the mask's boundary, and approaches `1 + strength` on thin structures and in narrow gaps.
    """
    block_means = F.avg_pool2d(mask, 8)
    local_mean = F.avg_pool2d(block_means, 3, stride=1, padding=1, count_include_pad=False)
    local_mean = F.interpolate(local_mean, mask.shape[-2:], mode="bilinear", align_corners=False)
    return 1 + strength * (local_mean - mask).abs()


def cross_entropy_loss(logits: Tensor, mask: Tensor) -> Tensor:
    """Return the mean binary cross-entropy, L_CE in DUT-LFSaliency. `logits` may have any size."""
    logits = F.interpolate(logits, mask.shape[-2:], mode="bilinear", align_corners=False)
    return F.binary_cross_entropy_with_logits(logits, mask)


def bce_iou_loss(logits: Tensor, mask: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return binary cross-entropy plus (1 - soft IoU), per image and averaged over the batch.

    `weights` has the shape of `mask`, and weights the pixels in both terms.
    """
    if weights is None:
        weights = mask.new_ones(()).expand_as(mask)
    pixel_losses = F.binary_cross_entropy_with_logits(logits, mask, weights, reduction="none")
    probabilities = logits.sigmoid()
    intersection = (probabilities * mask * weights).sum(_NON_BATCH_DIMS)
    union = ((probabilities + mask) * weights).sum(_NON_BATCH_DIMS) - intersection
    smoothing = _IOU_SMOOTHING_PER_PIXEL * mask[0].numel()
    iou = (intersection + smoothing) / (union + smoothing)
    cross_entropy = pixel_losses.sum(_NON_BATCH_DIMS) / weights.sum(_NON_BATCH_DIMS)
    return (cross_entropy + 1 - iou).mean()


def e_measure_loss(logits: Tensor, mask: Tensor) -> Tensor:
    """Return 1 - E-measure (enhanced-alignment measure), a term of GFRNet's Eq. 11.

    The measure is computed on probabilities instead of a thresholded map, to be differentiable.
    """
    probabilities = logits.sigmoid()
    centered_prediction = probabilities - probabilities.mean(_NON_BATCH_DIMS, keepdim=True)
    centered_mask = mask - mask.mean(_NON_BATCH_DIMS, keepdim=True)
    numerator = 2 * centered_prediction * centered_mask + _E_MEASURE_EPSILON
    denominator = centered_prediction**2 + centered_mask**2 + _E_MEASURE_EPSILON
    alignment = numerator / denominator
    return 1 - ((1 + alignment) ** 2 / 4).mean()


def recruiting_loss(slice_logits: Tensor, mask: Tensor, diversity: float) -> Tensor:
    """Return the recruiting loss of DUT-LFSaliency's Eq. 1, averaged over the slices.

    It is the cross-entropy minus `diversity` times the mean squared difference over all pairs of
    slices. The difference is taken between probabilities, not logits, to give a lower bound.

    Args:
        slice_logits: B x N x h x w, for N slices.
        mask: B x 1 x H x W.
        diversity: The paper's lambda.
    """
    target = downsample_mask(mask, slice_logits).expand_as(slice_logits)
    cross_entropy = F.binary_cross_entropy_with_logits(slice_logits, target)
    # The mean squared difference over all pairs equals twice the unbiased variance.
    return cross_entropy - diversity * 2 * slice_logits.sigmoid().var(1).mean()


def alpha_loss(logits: Tensor, alpha: Tensor, weights: Tensor) -> Tensor:
    """Return the L1 error of alpha and of its gradients at two scales, plus some cross-entropy.

    The L1 error keeps uncertain edges crisp, the gradient term rewards strands, and the
    cross-entropy corrects confident errors, where the sigmoid's slope is 0.
    """
    error = weights * (logits.sigmoid() - alpha)
    loss = error.abs().mean() + 0.2 * F.binary_cross_entropy_with_logits(logits, alpha, weights)
    for level in (error, F.avg_pool2d(error, 2)):
        loss = loss + 0.5 * (level.diff(dim=2).abs().mean() + level.diff(dim=3).abs().mean())
    return loss
