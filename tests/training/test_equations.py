"""The equations of DUT-LFSaliency and GFRNet, compared with scalar reference implementations."""

from math import exp, log, sumprod, tanh
from statistics import fmean, pvariance

import pytest
import torch
from torch import nn

from lfsal_training.distillation.losses import compute_attention_divergence, compute_map_divergence
from lfsal_training.losses import e_measure_loss, recruiting_loss
from lfsal_training.models.focal_stream import MFSM
from lfsal_training.models.grfm import ARM, AWM, DRM, GRFM, VARIANTS, SliceFusion

SLICE_VALUES = [0.1 * (index + 1) for index in range(12)]
STACK = torch.tensor(SLICE_VALUES).view(12, 1, 1, 1)


def sigmoid(x):
    return 1 / (1 + exp(-x))


def softmax(values):
    return [exp(value) / sum(map(exp, values)) for value in values]


def create_pixel(*channel_values):
    """Return a 1 x C x 1 x 1 tensor."""
    return torch.tensor(channel_values, dtype=torch.float).view(1, -1, 1, 1)


def initialize_as_channel_sum(module):
    """Make each convolution in `module` sum its input channels, and each batch norm an identity."""
    for layer in module.eval().requires_grad_(False).modules():
        if isinstance(layer, nn.Conv2d):
            center = layer.kernel_size[0] // 2
            layer.weight.zero_()[..., center, center] = 1
            if layer.bias is not None:
                layer.bias.zero_()
        elif isinstance(layer, nn.BatchNorm2d):
            layer.running_var.fill_(1 - layer.eps)
    return module


def assert_values_close(actual, expected):
    """Compare the elements of tensor `actual` with a scalar or a flat list."""
    expected_values = expected if isinstance(expected, list) else [expected]
    assert actual.flatten().tolist() == pytest.approx(expected_values, rel=1e-3)


# DUT-LFSaliency


def test_recruiting_loss_matches_eq_1():
    logits = (0, 1, -2)
    probabilities = [sigmoid(logit) for logit in logits]
    cross_entropy = fmean(-log(p) for p in probabilities)
    pairwise_mse = sum((p - q) ** 2 for p in probabilities for q in probabilities) / 6

    loss = recruiting_loss(create_pixel(*logits), create_pixel(1), diversity=10)

    assert_values_close(loss, cross_entropy - 10 * pairwise_mse)


def test_recruiting_loss_does_not_reward_diverging_logits():
    assert recruiting_loss(create_pixel(*[1e4, -1e4] * 6), create_pixel(1), diversity=10) > 0


def test_recruiting_loss_is_non_negative_at_default_diversity():
    # Eleven slices are correct, and the logit of the first one varies.
    slice_logits = [create_pixel(logit, *[20] * 11) for logit in torch.linspace(-6, 6, 49)]
    mask = create_pixel(1)

    assert min(recruiting_loss(logits, mask, diversity=1) for logits in slice_logits) >= 0
    assert min(recruiting_loss(logits, mask, diversity=10) for logits in slice_logits) < 0


@pytest.mark.parametrize("normalize_attention", [False, True])
def test_mfsm_matches_eqs_2_and_3(normalize_attention):
    mfsm = initialize_as_channel_sum(
        MFSM(3, [1], kernel_size=1, step_count=3, normalize_attention=normalize_attention)
    )
    # The descriptor has the first slice in channel 0, the hidden state in channel 1, and 0.
    mfsm.from_slices.weight[1:] = 0
    mfsm.from_slices.weight[:, 1:] = 0
    mfsm.from_hidden.weight[::2] = 0
    mfsm.attention.weight[:, 1:] = 0
    mfsm.attention.weight[:, 0, 0, 0] = torch.arange(12) / 5
    mfsm.cells[0].gates.bias[:] = torch.tensor([0.1, -0.2, 0.3, -0.4])

    hidden_state = cell_state = output_gate_sum = 0
    for _ in range(3):
        descriptor = [SLICE_VALUES[0] - fmean(SLICE_VALUES), hidden_state, 0]
        normalized = (descriptor[0] - fmean(descriptor)) / (pvariance(descriptor) + 1e-5) ** 0.5
        attention_input = normalized if normalize_attention else SLICE_VALUES[0]
        expected_attention = [attention_input * index / 5 for index in range(12)]
        gate_input = hidden_state + sumprod(softmax(expected_attention), SLICE_VALUES)
        input_gate = sigmoid(gate_input + 0.1)
        forget_gate = sigmoid(gate_input - 0.2)
        output_gate = sigmoid(gate_input + 0.3)
        cell_state = forget_gate * cell_state + input_gate * tanh(gate_input - 0.4)
        hidden_state = output_gate * tanh(cell_state)
        output_gate_sum += output_gate

    logits, attention_logits = mfsm(torch.cat([STACK, 0 * STACK, 0 * STACK], 1)[None])

    assert_values_close(logits, output_gate_sum)
    assert_values_close(attention_logits, expected_attention)


@pytest.mark.parametrize("temperature", [1, 20])
def test_distillation_losses_match_eqs_4_to_6(temperature):
    student_logits = (1, -3, 2)
    teacher_logits = (4, 0, -1)

    def compute_scaled_kl(student, teacher):
        """Return temperature ** 2 * KL(teacher || student), for two sequences of class logits."""
        p = softmax([logit / temperature for logit in teacher])
        q = softmax([logit / temperature for logit in student])
        return temperature**2 * sum(p_i * log(p_i / q_i) for p_i, q_i in zip(p, q, strict=True))

    slice_divergences = [
        compute_scaled_kl([student, 0], [teacher, 0])
        for student, teacher in zip(student_logits, teacher_logits, strict=True)
    ]
    student = create_pixel(*student_logits)
    teacher = create_pixel(*teacher_logits)

    mfd_loss = compute_map_divergence(student, teacher, temperature)
    afd_loss = compute_attention_divergence(student, teacher, temperature)
    sfd_loss = compute_map_divergence(student[:, :1], teacher[:, :1], temperature)

    assert_values_close(mfd_loss, fmean(slice_divergences))
    assert_values_close(afd_loss, compute_scaled_kl(student_logits, teacher_logits))
    assert_values_close(sfd_loss, slice_divergences[0])


# GFRNet


def compute_reference_alignment(guide):
    return [value * guide / (value + guide) for value in SLICE_VALUES]


def compute_reference_arm(guide):
    weights = softmax(compute_reference_alignment(guide))
    weighted = [value * weight for value, weight in zip(SLICE_VALUES, weights, strict=True)]
    return [value + value * sigmoid(value * guide) for value in weighted]


def compute_reference_fusion(slice_values):
    return sum(slice_values) + 12 * max(slice_values)


def test_awm_matches_eq_5():
    awm = initialize_as_channel_sum(AWM(1))

    assert_values_close(awm(STACK, create_pixel(2)), compute_reference_alignment(2))


def test_awm_is_finite_for_zero_features():
    awm = initialize_as_channel_sum(AWM(1))

    assert awm(STACK * 0, create_pixel(0)).isfinite().all()


def test_arm_matches_eqs_6_and_7():
    refined, _ = initialize_as_channel_sum(ARM(1))(STACK, create_pixel(2))

    assert_values_close(refined, compute_reference_arm(2))


def test_slice_fusion_matches_eqs_8_and_9():
    two_samples = torch.cat([STACK, 2 * STACK])

    fused = initialize_as_channel_sum(SliceFusion(1, 3))(two_samples)

    expected = compute_reference_fusion(SLICE_VALUES)
    assert_values_close(fused, [expected, 2 * expected])


def test_drm_matches_eq_10():
    features = [[0.1, 0.5, 0.9], [0.3, 0.2, 1.6]]
    depth = [[1, 0, 0], [0.5, 0.5, 2]]
    drm = initialize_as_channel_sum(DRM(1))

    refined, _ = drm(torch.tensor(features).expand(12, 1, 2, 3), torch.tensor([[depth]]))

    for y in range(2):
        for x in range(3):
            row_logit = (sum(features[y]) + sum(depth[y])) / 3
            column_logit = sum(features[row][x] + depth[row][x] for row in range(2)) / 2
            expected = features[y][x] * sigmoid(row_logit) * sigmoid(column_logit)
            assert_values_close(refined[5, 0, y, x], expected)


@pytest.mark.parametrize("variant", ["full", "P0", "M0", "V1", "V0"])
def test_grfm_matches_eqs_1_to_4(variant):
    guide_values = {"image": 2, "depth": 0.5}
    image, depth = (x + x * sigmoid(x) for x in guide_values.values())  # Channel attention.
    image_branch = compute_reference_fusion(compute_reference_arm(image))
    depth_branch = compute_reference_fusion([x * sigmoid(x + depth) ** 2 for x in SLICE_VALUES])
    unrefined_branch = compute_reference_fusion(SLICE_VALUES)
    expected = {
        "full": image_branch + depth_branch + image_branch * depth_branch + image + depth,
        "P0": image_branch + depth_branch + image + depth,
        "M0": 2 * unrefined_branch + unrefined_branch**2 + image + depth,
        "V1": image_branch + image,
        "V0": unrefined_branch,
    }[variant]
    guides = {name: create_pixel(guide_values[name]) for name in VARIANTS[variant].guides}

    fused, _ = initialize_as_channel_sum(GRFM(1, 3, VARIANTS[variant]))(STACK, guides)

    assert_values_close(fused, expected)


def test_e_measure_loss_matches_eq_11():
    probabilities = [0.9, 0.6, 0.1, 0.2]
    mask = [1, 0, 0, 0]
    centered_pairs = [
        (p - fmean(probabilities), m - fmean(mask))
        for p, m in zip(probabilities, mask, strict=True)
    ]
    e_measure = fmean((1 + 2 * p * m / (p**2 + m**2)) ** 2 / 4 for p, m in centered_pairs)

    loss = e_measure_loss(create_pixel(*probabilities).logit(), create_pixel(*mask))

    assert_values_close(loss, 1 - e_measure)
