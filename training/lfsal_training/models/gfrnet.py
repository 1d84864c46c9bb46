"""GFRNet (guided focal stack refinement network).

A teacher that refines focal stack features with the all-in-focus image and the depth map.
"""

from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn

from lfsal_training.config.base import PositiveInt
from lfsal_training.losses import bce_iou_loss, e_measure_loss, recruiting_loss
from lfsal_training.models.base import ModelConfig, ModelOutput, SaliencyModel
from lfsal_training.models.encoders import Encoder
from lfsal_training.models.focal_stream import MFRM
from lfsal_training.models.grfm import GRFM, VARIANTS, make_fusion_block
from lfsal_training.models.layers import (
    KernelSize,
    conv,
    conv_bn_relu,
    normalize_pixels,
    resize_like,
)


class GFRNetConfig(ModelConfig, tag="gfrnet", frozen=True):
    """Config of `GFRNet`.

    Attributes:
        encoder: Name of a timm model or of a torchvision ShuffleNetV2. Each modality has its own.
        strides: Strides of the encoder feature maps, in ascending order. Each is one level.
        dilate: Whether the deepest level's encoder stage and compression module use dilation 2.
        compression: Per level, the kernel size of the compression module's first two convolutions.
            If it is empty, these convolutions are omitted.
        width: Channel count after the compression modules.
        kernel: Kernel size of the slice fusion and of the decoder.
        variant: A key of `grfm.VARIANTS`: "full", or one of the paper's ablations.
        attention_stride: Stride of the level whose alignment logits are the attention logits.
        normalize_depth: Whether to standardize depth like an image. Otherwise it is scaled to
            [0, 1], as in the authors' model.
    """

    encoder: str
    strides: Annotated[tuple[int, ...], Meta(min_length=2)] = (2, 4, 8, 16)
    dilate: bool = True
    compression: tuple[KernelSize, ...] = (3, 5, 5, 7)
    width: PositiveInt = 64
    kernel: KernelSize = 5
    variant: str = "full"
    attention_stride: int = 16
    normalize_depth: bool = True

    def __post_init__(self) -> None:
        if self.variant not in VARIANTS:
            raise ValueError(f"variant must be one of {', '.join(VARIANTS)}, got {self.variant!r}")
        if len(self.compression) not in (0, len(self.strides)):
            raise ValueError(
                f"compression must be empty or have one kernel size for each of strides "
                f"{list(self.strides)}, got {list(self.compression)}"
            )
        if self.attention_stride not in self.strides:
            raise ValueError(
                f"attention_stride must be one of strides {list(self.strides)}, "
                f"got {self.attention_stride}"
            )

    def build(self, pretrained: bool = False) -> GFRNet:
        """Build the model. If `pretrained`, initialize encoders with their published weights."""
        return GFRNet(self, pretrained)


class ModalityEncoder(nn.Module):
    """The encoder of one modality, with a compression module (the paper's CP) for each level."""

    def __init__(self, config: GFRNetConfig, pretrained: bool, modality: str) -> None:
        super().__init__()
        self.is_standardized = modality != "depth" or config.normalize_depth
        self.encoder = Encoder(config.encoder, config.strides, pretrained=pretrained)
        if config.dilate:
            self.encoder.dilate_last_stage()
        self.compress = nn.ModuleList()
        for level, channels in enumerate(self.encoder.channels):
            is_deepest = level == len(config.strides) - 1
            dilation = 2 if config.dilate and is_deepest else 1
            kernel_sizes = [config.compression[level]] * 2 if config.compression else []
            layers = [
                conv_bn_relu(channels, channels, kernel_size, dilation=dilation)
                for kernel_size in kernel_sizes
            ]
            self.compress.append(nn.Sequential(*layers, conv_bn_relu(channels, config.width)))

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Map N x (1 or 3) x H x W pixels to N x `config.width` x h x w features per level."""
        scaled_pixels = normalize_pixels(pixels) if self.is_standardized else pixels / 255
        features = self.encoder(scaled_pixels.expand(-1, 3, -1, -1))
        return [compress(x) for compress, x in zip(self.compress, features, strict=True)]


class GFRNet(SaliencyModel):
    """One encoder per modality, one `GRFM` per level, and a top-down decoder (section III).

    The paper's model has no per-slice output. For multi-focusness distillation, `probe` predicts
    `slice_logits` from detached stack features, so its loss does not affect the other modules.
    """

    config: GFRNetConfig

    def __init__(self, config: GFRNetConfig, pretrained: bool = False) -> None:
        super().__init__()
        self.config = config
        width = config.width
        level_count = len(config.strides)
        variant = VARIANTS[config.variant]
        self.guide_inputs = tuple(variant.guides)
        self.inputs = ("stack", *self.guide_inputs)
        if "ARM" not in variant.guides.values():  # Only the ARM produces attention logits.
            self.schemes = ("mfd", "sfd")

        self.streams = nn.ModuleDict(
            {name: ModalityEncoder(config, pretrained, name) for name in self.inputs}
        )
        self.grfm = nn.ModuleList(GRFM(width, config.kernel, variant) for _ in range(level_count))
        self.decoder = nn.ModuleList(
            make_fusion_block(2 * width, width, config.kernel) for _ in range(level_count - 1)
        )
        self.predict = nn.ModuleList(conv(width, 1, 1) for _ in range(level_count))
        self.coarse = nn.ModuleDict({name: conv(width, 1, 1) for name in self.guide_inputs})
        self.probe = nn.Sequential(conv_bn_relu(level_count * width, width, 1), MFRM(width))

    def forward(self, stack: Tensor, *guides: Tensor) -> ModelOutput:
        """Predict from a B x 12 x 3 x H x W `stack` and one tensor for each of `guide_inputs`."""
        stack_features = self.streams["stack"](stack.flatten(0, 1))
        guide_features = {
            name: self.streams[name](pixels)
            for name, pixels in zip(self.guide_inputs, guides, strict=True)
        }

        fused_features = []
        alignment_logits = {}
        for level, stride in enumerate(self.config.strides):
            level_guides = {name: features[level] for name, features in guide_features.items()}
            fused, alignment_logits[stride] = self.grfm[level](stack_features[level], level_guides)
            fused_features.append(fused)

        decoded = self._decode_top_down(fused_features)
        logits, *auxiliary_logits = (
            predict(x) for predict, x in zip(self.predict, decoded, strict=True)
        )
        for name, features in guide_features.items():
            auxiliary_logits.append(self.coarse[name](features[-1]))

        probe_features = [resize_like(x.detach(), stack_features[1]) for x in stack_features]
        slice_logits = self.probe(torch.cat(probe_features, 1))
        return ModelOutput(
            logits,
            slice_logits=resize_like(slice_logits, logits),
            attention_logits=alignment_logits[self.config.attention_stride],
            auxiliary_logits=tuple(auxiliary_logits),
        )

    def compute_losses(
        self, output: ModelOutput, mask: Tensor, edge_weight: float
    ) -> dict[str, Tensor]:
        """Return Eq. 11 as "mask" (the final map) and "sides" (all others), and the "probe" loss.

        `edge_weight` is ignored, because Eq. 11 weights all pixels equally.
        """
        assert output.slice_logits is not None
        maps = [resize_like(logits, mask) for logits in (output.logits, *output.auxiliary_logits)]
        map_losses = torch.stack(
            [bce_iou_loss(logits, mask) + e_measure_loss(logits, mask) for logits in maps]
        )
        probe_loss = recruiting_loss(output.slice_logits, mask, diversity=1)
        return {"mask": map_losses[0], "sides": map_losses[1:].sum(), "probe": probe_loss}

    def _decode_top_down(self, features: list[Tensor]) -> list[Tensor]:
        """Fuse each level with the upsampled result of the next deeper level, as in a U-Net."""
        outputs = list(features)
        for level in reversed(range(len(self.decoder))):
            upsampled = resize_like(outputs[level + 1], outputs[level])
            outputs[level] = self.decoder[level](torch.cat([outputs[level], upsampled], 1))
        return outputs
