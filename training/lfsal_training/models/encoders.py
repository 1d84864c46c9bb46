"""Image encoders: timm's feature extractors and torchvision's ShuffleNetV2."""

import logging
from collections.abc import Sequence
from typing import Any

import timm
import torch
import torchvision
from torch import Tensor, nn

from lfsal.errors import ModelError, summarize_error
from lfsal_training.models.layers import global_pool

# Suppress timm's warning about unused classifier weights, which an encoder always has.
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)

_PROBE_SIZE = 64
"""Height and width of the input that measures the stride and channel count of each feature map."""


def create_timm_model(name: str, pretrained: bool, **options: Any) -> Any:
    """Call `timm.create_model`, or raise `ModelError` if `name` is unknown or fails to load."""
    # `name` can come from an untrusted checkpoint, so reject "hf-hub:" and "local-dir:" sources.
    if ":" in name or not timm.is_model(name):
        raise ModelError(f"encoder {name} is not a model in timm's registry")
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except (RuntimeError, OSError, ValueError, TypeError) as error:
        hint = "; set train.pretrained = false to initialize it randomly" if pretrained else ""
        raise ModelError(f"cannot create encoder {name}: {summarize_error(error)}{hint}") from error


class Encoder(nn.Module):
    """Map normalized B x 3 x H x W images to one feature map per stride, in ascending order.

    A stage consists of the layers after one selected feature map, up to the next one. The first
    stage includes the stem. Layers after the last selected feature map are removed or frozen.

    Args:
        name: Name of a timm model or of a torchvision ShuffleNetV2.
        strides: Strides of the feature maps to return, in ascending order.
        relu_stem: Whether to replace the stem's activation with ReLU.
        pretrained: Whether to load the published weights.

    Attributes:
        channels: Channel count of each returned feature map.
    """

    def __init__(
        self, name: str, strides: Sequence[int], relu_stem: bool = False, pretrained: bool = False
    ) -> None:
        super().__init__()
        self.body: Any
        if name in torchvision.models.list_models(include="shufflenet_v2*"):
            self.body = ShuffleNetFeatures(name, pretrained)
        else:
            self.body = create_timm_model(name, pretrained, features_only=True)

        with torch.no_grad():
            features = self.body.eval()(torch.zeros(1, 3, _PROBE_SIZE, _PROBE_SIZE))
        index_by_stride = {
            _PROBE_SIZE // feature.shape[-1]: index for index, feature in enumerate(features)
        }
        if list(strides) != sorted(set(strides) & set(index_by_stride)):
            raise ModelError(
                f"strides must be an ascending subset of {list(index_by_stride)} for encoder "
                f"{name}, got {list(strides)}"
            )
        self.feature_indices = [index_by_stride[stride] for stride in strides]
        self.channels: list[int] = [features[index].shape[1] for index in self.feature_indices]

        if relu_stem:
            if not hasattr(self.body, "act1"):
                raise ModelError(f"relu_stem requires a stem activation act1, which {name} lacks")
            self.body.act1 = nn.ReLU()
        _replace_squeeze_excite(self.body)
        self.freeze(0)
        self._remove_unused_stages()
        self.train()

    def forward(self, x: Tensor) -> list[Tensor]:
        """Return the selected feature maps of normalized B x C x H x W images."""
        features = self.body(x)
        return [features[index] for index in self.feature_indices]

    def freeze(self, stage_count: int) -> None:
        """Freeze the parameters of the first `stage_count` stages, and unfreeze the other stages.

        This only sets `requires_grad`. In training mode, batch norm layers in frozen stages still
        normalize with batch statistics and update their running statistics.
        """
        used = self._get_upstream_parameters(len(self.feature_indices))
        frozen = self._get_upstream_parameters(stage_count)
        for parameter in self.parameters():
            parameter.requires_grad_(parameter in used and parameter not in frozen)

    def dilate_last_stage(self) -> None:
        """Set dilation 2 in the convolutions of the last stage, preserving their output size."""
        earlier_parameters = self._get_upstream_parameters(len(self.feature_indices) - 1)
        for module in self.modules():
            if type(module) is nn.Conv2d and module.weight not in earlier_parameters:
                module.dilation = (2, 2)
                module.padding = tuple(size - 1 for size in module.kernel_size)

    def _remove_unused_stages(self) -> None:
        """Delete the trailing entries of the body's stage list that `freeze(0)` left frozen."""
        for attribute in ("blocks", "stages"):
            stages = getattr(self.body, attribute, [])
            while stages and not any(weight.requires_grad for weight in stages[-1].parameters()):
                del stages[-1]

    def _get_upstream_parameters(self, stage_count: int) -> set[nn.Parameter]:
        """Return the parameters of the first `stage_count` stages.

        They are those of all modules that are registered up to the one that outputs the last of
        these stages' feature maps: timm registers modules in execution order.
        """
        if stage_count == 0:
            return set()
        feature_index = self.feature_indices[:stage_count][-1]
        output_module = _find_feature_module(self.body, feature_index)
        parameters = set(output_module.parameters())
        for module in self.body.modules():
            if module is output_module:
                break
            parameters.update(module.parameters(recurse=False))
        return parameters


def _find_feature_module(body: Any, feature_index: int) -> nn.Module:
    """Return the submodule of `body` that outputs feature map `feature_index`."""
    if isinstance(body, ShuffleNetFeatures):
        return body.stages[feature_index]
    name = body.feature_info.module_name()[feature_index]
    modules = dict(body.named_modules(remove_duplicate=False))
    # timm's feature wrappers flatten "features.3" to "features_3", or nest the original model.
    for candidate in (name, name.replace(".", "_", 1), f"model.{name}", f"body.{name}"):
        if name and candidate in modules:
            return modules[candidate]
    raise ModelError(f"cannot find feature module {name!r} in {type(body).__name__}")


class ShuffleNetFeatures(nn.Module):
    """torchvision's ShuffleNetV2 as a feature extractor with strides 4, 8, 16 and 32."""

    def __init__(self, name: str, pretrained: bool) -> None:
        super().__init__()
        model = torchvision.models.get_model(name, weights="DEFAULT" if pretrained else None)
        stem = nn.Sequential(model.conv1, model.maxpool)
        self.stages = nn.ModuleList([stem, model.stage2, model.stage3, model.stage4])

    def forward(self, x: Tensor) -> list[Tensor]:
        """Return the output of each stage."""
        features = []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        return features


class _ChannelsLastSqueezeExcite(nn.Module):
    """timm's `SqueezeExcite` with `global_pool`, whose gradient stays channels-last."""

    CHILD_NAMES = ("conv_reduce", "act1", "conv_expand", "gate")

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.conv_reduce = original.conv_reduce
        self.act1 = original.act1
        self.conv_expand = original.conv_expand
        self.gate = original.gate

    def forward(self, x: Tensor) -> Tensor:
        squeezed = self.act1(self.conv_reduce(global_pool(x)))
        return x * self.gate(self.conv_expand(squeezed))


def _replace_squeeze_excite(body: nn.Module) -> None:
    """Replace the squeeze-and-excitation blocks of timm's MobileNets and EfficientNets."""
    for name, module in list(body.named_modules()):
        # The class is defined in a private timm module, so match its name and structure.
        child_names = tuple(dict(module.named_children()))
        if (
            type(module).__name__ == "SqueezeExcite"
            and child_names == _ChannelsLastSqueezeExcite.CHILD_NAMES
        ):
            body.set_submodule(name, _ChannelsLastSqueezeExcite(module))
