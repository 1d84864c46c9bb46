"""Supervised losses. The equations of the papers are tested in test_equations.py."""

import subprocess
import sys
from math import log

import pytest
import torch

from lfsal_training.losses import bce_iou_loss, compute_edge_weights, downsample_mask


def create_mask(rows):
    return torch.tensor(rows, dtype=torch.float)[None, None]


def test_losses_module_has_no_circular_import():
    subprocess.run([sys.executable, "-c", "import lfsal_training.losses"], check=True)


def test_downsample_mask_returns_foreground_fraction():
    mask = create_mask([[1, 1, 1, 0], [1, 1, 0, 0]])

    assert downsample_mask(mask, torch.empty(1, 1, 1, 2)).flatten().tolist() == [1, 0.25]


def test_bce_iou_loss_of_zero_logits():
    mask = create_mask([[1, 1], [0, 0]])

    # The intersection is 1 and the union is 3. Smoothing adds 0.001 per pixel to both.
    assert bce_iou_loss(torch.zeros_like(mask), mask) == pytest.approx(log(2) + 1 - 1.004 / 3.004)


def test_bce_iou_loss_applies_pixel_weights_to_both_terms():
    logits = create_mask([[0.8, 0.4]]).logit()

    loss = bce_iou_loss(logits, create_mask([[1, 0]]), weights=create_mask([[3, 1]]))

    cross_entropy = -(3 * log(0.8) + log(0.6)) / 4
    iou = (3 * 0.8 + 0.002) / (3 + 0.4 + 0.002)
    assert loss == pytest.approx(cross_entropy + 1 - iou)


def test_bce_iou_loss_is_zero_for_correct_empty_prediction():
    mask = torch.zeros(1, 1, 8, 8)

    assert bce_iou_loss(mask - 30, mask) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_edge_weights_are_one_for_constant_mask(value):
    mask = torch.full((2, 1, 32, 48), value)

    torch.testing.assert_close(compute_edge_weights(mask, 4), torch.ones_like(mask))


def test_edge_weights_decay_with_distance_from_boundary():
    mask = torch.zeros(1, 1, 32, 64)
    mask[..., 32:] = 1

    weights = compute_edge_weights(mask, 4)

    # The local mean rises linearly from 0 at x = 20 to 1 at x = 44. Pixel centers are at x + 0.5.
    left_half = [1 + 4 * max(0, (x + 0.5 - 20) / 24) for x in range(32)]
    expected = torch.tensor(left_half + left_half[::-1]).expand_as(mask)
    torch.testing.assert_close(weights, expected)


@pytest.mark.parametrize("strength", [0, 4])
def test_edge_weights_peak_on_thin_structures(strength):
    mask = torch.zeros(1, 1, 64, 64)
    mask[..., 28] = 1

    weights = compute_edge_weights(mask, strength)

    # A line of width 1 covers 1/24 of the averaging window.
    assert weights[0, 0, 32, 28] == pytest.approx(1 + strength * 23 / 24)
    torch.testing.assert_close(compute_edge_weights(1 - mask, strength), weights)
