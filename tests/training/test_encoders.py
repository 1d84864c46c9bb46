"""Stage selection, freezing and dilation in `Encoder`."""

import pytest
import timm
import torch
from torch import nn

from lfsal.errors import ModelError
from lfsal_training.models.encoders import Encoder


def get_trainable_modules(encoder, depth):
    """Return the paths of the trainable parameters in `encoder.body`, cut to `depth` components."""
    return {
        ".".join(name.split(".")[:depth])
        for name, parameter in encoder.body.named_parameters()
        if parameter.requires_grad
    }


@pytest.mark.parametrize(
    "name", ["resnet18", "vgg11_bn", "mobilenetv3_small_050", "shufflenet_v2_x0_5"]
)
@pytest.mark.parametrize("stage_count", [0, 1, 2])
def test_freeze_matches_autograd_dependencies(name, stage_count):
    encoder = Encoder(name, (4, 8, 16)).requires_grad_(True)
    parameters = dict(encoder.named_parameters())
    features = encoder(torch.rand(2, 3, 32, 32))

    def get_dependencies(feature):
        gradients = torch.autograd.grad(
            feature.sum(), list(parameters.values()), allow_unused=True, retain_graph=True
        )
        return {key for key, grad in zip(parameters, gradients, strict=True) if grad is not None}

    expected = get_dependencies(features[-1])
    if stage_count:
        expected -= get_dependencies(features[stage_count - 1])

    encoder.freeze(stage_count)

    assert {key for key, parameter in parameters.items() if parameter.requires_grad} == expected


def test_freeze_replaces_previous_setting():
    encoder = Encoder("resnet18", (4, 8, 16, 32))

    encoder.freeze(9)
    assert get_trainable_modules(encoder, 1) == set()

    encoder.freeze(2)
    assert get_trainable_modules(encoder, 1) == {"layer3", "layer4"}


def test_frozen_stages_update_batch_norm_statistics():
    encoder = Encoder("resnet18", (4, 8))
    encoder.freeze(1)

    encoder(torch.rand(2, 3, 32, 32))

    assert not encoder.body.bn1.weight.requires_grad
    assert encoder.body.bn1.running_mean.any()


def test_stages_after_last_stride_are_removed():
    assert len(Encoder("mobilenetv3_small_050", (4, 8, 16)).body.blocks) == 4
    assert len(Encoder("shufflenet_v2_x0_5", (4, 8)).body.stages) == 2


def test_dilate_last_stage_changes_only_last_stage():
    encoder = Encoder("vgg11", (4, 8, 16))

    encoder.dilate_last_stage()

    dilations = [module.dilation for module in encoder.modules() if isinstance(module, nn.Conv2d)]
    assert dilations == [(1, 1)] * 6 + [(2, 2)] * 2
    assert [x.shape[-1] for x in encoder(torch.rand(1, 3, 64, 64))] == [16, 8, 4]


def test_squeeze_excite_replacement_matches_timm():
    encoder = Encoder("mobilenetv3_small_050", (4, 8, 16))
    reference = timm.create_model("mobilenetv3_small_050", features_only=True)
    assert not reference.load_state_dict(encoder.body.state_dict(), strict=False).unexpected_keys
    image = torch.rand(2, 3, 64, 64)

    assert type(encoder.body.blocks[0][0].se) is not type(reference.blocks[0][0].se)
    torch.testing.assert_close(encoder(image), reference(image)[1:4], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("unknown_model", {"strides": (4, 8)}, "not a model in timm"),
        ("resnet18", {"strides": (4, 64)}, r"subset of \[2, 4, 8, 16, 32\].*got \[4, 64\]"),
        ("resnet18", {"strides": (8, 4)}, "ascending"),
        ("shufflenet_v2_x0_5", {"strides": (4, 8), "relu_stem": True}, "relu_stem requires"),
    ],
)
def test_encoder_rejects_invalid_arguments(name, options, message):
    with pytest.raises(ModelError, match=message):
        Encoder(name, **options)
