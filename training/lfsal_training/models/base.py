"""Base classes and the output type of all saliency models."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from lfsal_training.config.base import BaseConfig, InputSize
from lfsal_training.losses import bce_iou_loss, compute_edge_weights, downsample_mask
from lfsal_training.models.encoders import Encoder
from lfsal_training.models.layers import resize_like

AUXILIARY_LOSS_WEIGHT = 0.5
"""Weight of the mean deep-supervision loss, relative to the loss of the final map."""


class ModelConfig(BaseConfig, kw_only=True, tag_field="kind", frozen=True):
    """Architecture of a model. Checkpoint headers store the field names and the tag.

    Attributes:
        size: Height and width of the input, in pixels.
    """

    size: InputSize = 256

    @property
    def kind(self) -> str:
        """The tag that identifies this config class in recipes and checkpoint headers."""
        return str(self.__struct_config__.tag)

    def build(self, pretrained: bool = False) -> SaliencyModel:
        """Build the model. If `pretrained`, initialize encoders with their published weights."""
        raise NotImplementedError


class ModelOutput(NamedTuple):
    """Result of a forward pass. Maps have the model's output resolution, h x w.

    Attributes:
        logits: Saliency logits, B x 1 x h x w.
        slice_logits: Saliency logits of each focal slice, B x 12 x h x w.
        attention_logits: Attention over the focal slices before the softmax, B x 12.
        auxiliary_logits: Logits for deep supervision, each B x 1 x h' x w'.
        features: Encoder feature maps for feature distillation, highest resolution first.
    """

    logits: Tensor
    slice_logits: Tensor | None = None
    attention_logits: Tensor | None = None
    auxiliary_logits: tuple[Tensor, ...] = ()
    features: tuple[Tensor, ...] = ()


class SaliencyModel(nn.Module):
    """Base class of models that map float pixels in [0, 255] to a `ModelOutput`.

    Attributes:
        inputs: Batch keys of the arguments of `forward`, in order: "image" (B x 3 x H x W),
            "stack" (B x 12 x 3 x H x W) or "depth" (B x 1 x H x W).
        guide_inputs: The subset of `inputs` that guides the refinement of the focal stack.
        schemes: The distillation schemes of DUT-LFSaliency that the model supports, as teacher or
            student. "mfd" (multi-focusness distillation) uses `slice_logits`, "afd" (attentive
            focusness distillation) `attention_logits`, and "sfd" (screened focusness
            distillation) `logits`.
        feature_channels: Channel count of each tensor in `ModelOutput.features`.
        config: The config that the model was built from.
    """

    inputs: tuple[str, ...] = ("image",)
    guide_inputs: tuple[str, ...] = ()
    schemes: tuple[str, ...] = ("mfd", "afd", "sfd")
    feature_channels: tuple[int, ...] = ()
    config: ModelConfig

    def run(self, batch: dict[str, Tensor]) -> ModelOutput:
        """Run a forward pass on the `inputs` of `batch`, and cast all logits to float32."""
        output: ModelOutput = self(*(batch[name].float() for name in self.inputs))
        return output._replace(
            logits=output.logits.float(),
            slice_logits=_cast_to_float32(output.slice_logits),
            attention_logits=_cast_to_float32(output.attention_logits),
            auxiliary_logits=tuple(logits.float() for logits in output.auxiliary_logits),
        )

    def compute_losses(
        self, output: ModelOutput, mask: Tensor, edge_weight: float
    ) -> dict[str, Tensor]:
        """Return the supervised loss terms by name. The training loss is their sum.

        "mask" is the loss of `output.logits` at the resolution of `mask`. "sides" is the loss of
        `output.auxiliary_logits`, each at its own resolution.

        Args:
            output: The result of `run`.
            mask: Ground truth in [0, 1], B x 1 x H x W.
            edge_weight: Additional weight of boundary pixels; see `compute_edge_weights`.
        """
        pixel_weights = compute_edge_weights(mask, edge_weight)
        losses = {"mask": bce_iou_loss(resize_like(output.logits, mask), mask, pixel_weights)}
        if output.auxiliary_logits:
            auxiliary_losses = [
                bce_iou_loss(logits, downsample_mask(mask, logits))
                for logits in output.auxiliary_logits
            ]
            losses["sides"] = AUXILIARY_LOSS_WEIGHT * torch.stack(auxiliary_losses).mean()
        return losses

    def get_logit_layer(self) -> nn.Conv2d | None:
        """Return the convolution whose output is `ModelOutput.logits`, if there is a single one."""
        return None

    def get_encoder_lr_scales(self) -> dict[nn.Parameter, float]:
        """Map each parameter that trains at `train.encoder_lr` to a multiplier of that rate.

        Frozen parameters are included. Parameters that are not in the result train at `train.lr`.

        Returns:
            The multiplier of each encoder parameter.
        """
        encoders = [module for module in self.modules() if isinstance(module, Encoder)]
        return {parameter: 1.0 for encoder in encoders for parameter in encoder.parameters()}


def _cast_to_float32(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.float()
