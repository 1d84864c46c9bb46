"""The export-time rewrites of the PyTorch graph."""

import pytest
import torch
from torch import nn

from lfsal_training.inference.shuffle_folding import fold_channel_shuffles
from lfsal_training.models.student import StudentConfig


def create_student(encoder="shufflenet_v2_x0_5", **options):
    """Return a student whose batch norm parameters and statistics differ between channels."""
    torch.manual_seed(0)
    model = StudentConfig(encoder=encoder, **options).build()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.uniform_(module.weight, 0.5, 1.5)
            nn.init.uniform_(module.bias, -0.5, 0.5)
            module.momentum = 1
    with torch.no_grad():
        model(torch.rand(4, 3, 64, 64) * 255)
    return model.eval()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"strides": (8, 16)},
        {"strides": (4, 32), "decoder": "separable", "widths": (8, 16)},
        {"encoder": "shufflenet_v2_x1_0"},  # 58 channels per branch: some slices have odd sizes.
    ],
)
@torch.no_grad()
def test_folding_preserves_logits_and_original_model(options):
    model = create_student(**options)
    image = torch.rand(1, 3, 64, 64) * 255
    expected = model(image)

    actual = fold_channel_shuffles(model)(image)

    assert expected.logits.std() > 0.01
    torch.testing.assert_close(actual.slice_logits, expected.slice_logits, atol=1e-3, rtol=0)
    torch.testing.assert_close(actual.logits, expected.logits, atol=1e-3, rtol=0)
    assert torch.equal(model(image).logits, expected.logits)


def test_traced_graph_has_no_5d_tensor_and_no_training_branch():
    model = fold_channel_shuffles(create_student(strides=(4, 8)))

    program = torch.export.export(model, (torch.zeros(1, 3, 32, 32),))

    values = [node.meta.get("val") for node in program.graph.nodes]
    assert max(value.ndim for value in values if isinstance(value, torch.Tensor)) == 4
    targets = {node.target for node in program.graph.nodes}
    assert torch.ops.aten.mean.dim in targets
    assert torch.ops.aten.sum.dim_IntList not in targets


def test_model_without_shuffles_is_returned_unchanged():
    model = create_student("mobilenetv3_small_050", strides=(4, 8))

    assert fold_channel_shuffles(model) is model
