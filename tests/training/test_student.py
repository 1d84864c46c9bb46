"""The student architectures of the built-in recipes."""

import pytest
import torch

from lfsal_training.checkpoint import load_checkpoint, save_checkpoint
from lfsal_training.models.student import MultiFocusnessHead
from lfsal_training.recipe import load_recipe


@pytest.fixture(scope="module", params=["mobile", "shufflenet", "resnet18", "vgg16"])
def student(request):
    torch.manual_seed(0)
    return load_recipe(request.param).model.build()


def test_all_trainable_parameters_receive_gradients(student):
    output = student.train()(torch.rand(2, 3, 64, 64) * 255)
    losses = student.compute_losses(output, torch.rand(2, 1, 64, 64), edge_weight=4)
    sum(losses.values()).backward()

    assert output.slice_logits.shape == (2, 12, 16, 16)
    assert output.attention_logits.shape == (2, 12)
    for name, parameter in student.named_parameters():
        assert parameter.grad is not None or not parameter.requires_grad, name


def test_checkpoint_round_trip_preserves_config_and_logits(student, tmp_path):
    path = tmp_path / "student.safetensors"
    image = torch.rand(1, 3, 64, 64) * 255
    expected = student.eval()(image).slice_logits

    save_checkpoint(student, path, name="student")
    checkpoint = load_checkpoint(path)

    assert checkpoint.header.model == student.config
    actual = checkpoint.model(image).slice_logits
    assert (actual - expected).abs().max() < 0.01 * expected.abs().max()


def test_encoder_lr_scales_cover_only_encoder(student):
    scales = student.get_encoder_lr_scales()

    for name, parameter in student.named_parameters():
        assert scales.get(parameter) == (1.0 if name.startswith("encoder.") else None), name


def test_resnet18_size_matches_paper():
    model = load_recipe("resnet18").model.build()

    byte_count = sum(parameter.nbytes for parameter in model.parameters())

    assert byte_count == pytest.approx(47.0e6, rel=0.01)


@torch.no_grad()
def test_head_selects_slice_with_dominant_attention():
    head = MultiFocusnessHead(4)
    head.attention.bias[5] = 100

    output = head(torch.rand(1, 4, 3, 3))

    torch.testing.assert_close(output.logits[:, 0], output.slice_logits[:, 5] + head.fuse.bias)
