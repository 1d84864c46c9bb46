"""Focal stack rendering, depth from focus, and synthetic and estimated depth."""

import itertools

import cv2
import numpy as np
import pytest
import torch

from helpers import make_ellipse_sample
from lfsal_training.config.data import RenderConfig
from lfsal_training.data.light_field.depth_from_focus import (
    compute_all_in_focus,
    compute_depth_from_focus,
)
from lfsal_training.data.light_field.rendering import render_stack
from lfsal_training.data.light_field.synthetic_depth import synthesize_depth
from lfsal_training.data.loading import load_samples

NOISELESS_CONFIG = RenderConfig(blur=(0.06, 0.06), noise=(0, 0))
TEXTURE = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)
STEP_DEPTH = np.tile(np.repeat(np.uint8([255, 0]), 48), (96, 1))
"""The left half is nearest and the right half is farthest."""


def render_seeded_stack(image, depth, config=NOISELESS_CONFIG):
    return render_stack(image, depth, config, np.random.default_rng(0))


def compute_max_depth_interval_iou(depth, foreground):
    """Return the highest IoU that thresholding `depth` to any one interval achieves."""
    ious = []
    for lower, upper in itertools.combinations(range(0, 257, 16), 2):
        selection = (depth >= lower) & (depth < upper)
        ious.append((selection & foreground).sum() / (selection | foreground).sum())
    return max(ious)


def test_slices_are_ordered_from_near_to_far_focus():
    stack = render_seeded_stack(TEXTURE, STEP_DEPTH)
    assert stack.shape == (12, 96, 96, 3)
    assert np.array_equal(stack[0, :, :48], TEXTURE[:, :48])
    assert np.array_equal(stack[11, :, 58:], TEXTURE[:, 58:])
    near_contrast = stack[:, :, :36].std(axis=(1, 2, 3))
    assert (np.diff(near_contrast) <= 0).all()
    assert near_contrast[11] < near_contrast[0] / 5


def test_point_spread_function_is_energy_preserving_disk():
    image = np.zeros((96, 96, 3), np.uint8)
    image[48, 48] = 255
    config = RenderConfig(blur=(0.026, 0.026), noise=(0, 0))
    response = render_seeded_stack(image, np.zeros((96, 96), np.uint8), config)[0, ..., 0]
    center_row = response[48, 44:53]
    assert center_row[3] == center_row[4] == center_row[5] > 0  # Uniform, unlike a Gaussian.
    assert center_row[0] == center_row[8] == response[45, 45] == 0
    assert ((response / 255) ** 2).sum() == pytest.approx(1, abs=0.05)


def test_blur_respects_occlusion_at_depth_edge():
    image = np.where(STEP_DEPTH[..., None], np.uint8([200, 0, 0]), np.uint8([0, 0, 200]))
    stack = render_seeded_stack(image, STEP_DEPTH).astype(int)
    # An in-focus foreground has no halo and no dark seam.
    assert np.abs(stack[0] - image).max() <= 1
    # A defocused foreground spreads over the background, and is translucent at its own edge.
    assert stack[11, 48, 50, 0] > 60
    assert stack[11, 48, 47, 0] < 190


def test_noise_is_zero_mean_and_uncorrelated_between_slices():
    gray = np.full((96, 96, 3), 100, np.uint8)
    stack = render_seeded_stack(gray, STEP_DEPTH, RenderConfig(noise=(3, 3))).astype(float)
    assert stack.mean() == pytest.approx(100, abs=0.1)
    assert (stack[0] - stack[1]).std() == pytest.approx(3 * 2**0.5, rel=0.05)


def test_all_in_focus_image_has_lower_error_than_any_slice():
    stack = render_seeded_stack(TEXTURE, STEP_DEPTH)
    expected = TEXTURE.astype(float)
    slice_errors = np.abs(stack - expected).mean(axis=(1, 2, 3))
    assert np.abs(compute_all_in_focus(stack) - expected).mean() < slice_errors.min() / 4


def test_depth_from_focus_recovers_rendered_depth():
    depth = compute_depth_from_focus(render_seeded_stack(TEXTURE, STEP_DEPTH))
    assert depth[:, :40].min() > 200
    assert depth[:, 60:].max() < 50


def test_synthetic_depth_does_not_leak_mask():
    max_ious = []
    is_foreground_nearest = []
    boundary_recalls = []
    is_foreground_coherent = []
    for seed in range(60):
        image, mask = map(np.asarray, make_ellipse_sample(seed, (96, 96)))
        depth = synthesize_depth(image, mask, np.random.default_rng(seed))
        foreground = mask > 127
        max_ious.append(compute_max_depth_interval_iou(depth, foreground))
        nearer_background_fraction = (depth[~foreground] > np.median(depth[foreground])).mean()
        is_foreground_nearest.append(nearer_background_fraction < 0.02)
        mask_edges = cv2.Canny(mask, 50, 100) > 0
        depth_edges = cv2.Canny(depth, 30, 60) > 0
        boundary_recalls.append(depth_edges[mask_edges].mean())
        is_foreground_coherent.append(depth[foreground].std() < depth.std())
    assert np.mean(max_ious) < 0.7
    assert np.mean(is_foreground_nearest) < 0.4
    assert np.mean(boundary_recalls) < 0.5
    assert np.mean(is_foreground_coherent) > 0.8


def test_estimated_depth_is_cached_per_image(data, tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    model_directory = tmp_path / "model"
    model_config = transformers.GLPNConfig(
        depths=[1] * 4, hidden_sizes=[8] * 4, num_attention_heads=[1] * 4, initializer_range=0.2
    )
    transformers.GLPNForDepthEstimation(model_config).save_pretrained(model_directory)
    transformers.GLPNImageProcessor().save_pretrained(model_directory)
    render_config = RenderConfig(depth_model=str(model_directory))
    samples = load_samples(["stack"], data, "train", render_config)
    assert len({sample.files["depth"].read_bytes() for sample in samples}) == 10

    monkeypatch.setattr(
        "lfsal_training.data.light_field.depth_io._load_depth_estimator",
        lambda depth_model: pytest.fail(f"{depth_model} was loaded although every map is cached"),
    )
    assert load_samples(["stack"], data, "train", render_config) == samples
