"""`CustomModelAdapter`, which trains a user-defined network."""

from collections import OrderedDict

import pytest
import torch
from torch import nn

from lfsal.errors import ModelError
from lfsal_training.models import create_model
from lfsal_training.models.custom import CustomModelConfig


def create_adapter(child_names, **options):
    """Adapt a network that has one nested convolution per name, followed by an output layer."""
    children = OrderedDict((name, nn.Sequential(nn.Conv2d(3, 3, 1))) for name in child_names)
    children["output"] = nn.Conv2d(3, 1, 1)
    return create_model(CustomModelConfig(size=32, **options), network=nn.Sequential(children))


@pytest.mark.parametrize(
    ("child_names", "encoder", "expected_child"),
    [
        (["encoder", "neck"], None, "encoder"),
        (["backbone", "position_encoder"], None, "backbone"),
        (["backbone", "encoder"], None, "encoder"),
        (["position_encoder"], None, None),
        (["trunk", "encoder"], "trunk", "trunk"),
        (["trunk", "encoder"], "trunk.0", "trunk"),
    ],
)
def test_encoder_lr_scales_select_configured_or_default_submodule(
    child_names, encoder, expected_child
):
    model = create_adapter(child_names, encoder=encoder, features=child_names[0])

    scales = model.get_encoder_lr_scales()

    actual = {name: scales[weight] for name, weight in model.named_parameters() if weight in scales}
    expected = {f"network.{expected_child}.0.{name}": 1.0 for name in ("weight", "bias")}
    assert actual == (expected if expected_child else {})


@pytest.mark.parametrize("key", ["encoder", "features"])
def test_adapter_rejects_unknown_submodule(key):
    with pytest.raises(ModelError, match=f"model.{key}: network has no submodule missing.*trunk"):
        create_adapter(["trunk"], **{key: "missing"})


def test_adapter_rejects_multi_channel_logits():
    with pytest.raises(ModelError, match=r"got shape \[1, 2, 32, 32\]"):
        create_model(CustomModelConfig(size=32), network=nn.Conv2d(3, 2, 1))


def test_head_initially_preserves_network_logits():
    with_head = create_adapter(["trunk"], features="trunk")
    without_head = create_model(CustomModelConfig(size=32), network=with_head.network)
    image = torch.rand(1, 3, 32, 32) * 255

    torch.testing.assert_close(with_head(image).logits, without_head(image).logits)
    assert with_head.schemes == ("mfd", "afd", "sfd")
    assert without_head.schemes == ("sfd",)
