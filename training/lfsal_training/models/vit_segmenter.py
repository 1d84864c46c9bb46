"""The architecture of `large`: a fine-tuned vision transformer with a convolutional decoder."""

import copy
from typing import Annotated, Self, override

import torch
import torch.nn.functional as F
from msgspec import Meta
from timm.layers import Format
from torch import Tensor, nn

from lfsal_training.config.base import Fraction
from lfsal_training.models.base import ModelConfig, ModelOutput, SaliencyModel
from lfsal_training.models.encoders import create_timm_model
from lfsal_training.models.layers import conv, conv_bn_relu, normalize_pixels

_TOKEN_STRIDE = 16
_PROJECTION_WIDTH = 256
_DECODER_WIDTHS = (128, 64, 16)
"""Channel counts at strides 8, 4 and 2."""
_DETAIL_WIDTHS = (16, 32, 64)
"""Channel counts at strides 2, 4 and 8."""


class VitSegmenterConfig(ModelConfig, tag="vit", frozen=True):
    """Configuration of `VitSegmenter`.

    Attributes:
        encoder: Name of a timm vision transformer.
        patch_size: The encoder's patch size.
        blocks: The blocks whose tokens the decoder reads, counted from 1.
        drop_path: Stochastic depth rate of the last block.
        layer_lr_decay: Ratio of each block's learning rate to that of the next block.
    """

    encoder: str
    patch_size: Annotated[int, Meta(ge=4, le=32)] = 14
    blocks: Annotated[tuple[int, ...], Meta(min_length=1)] = (3, 6, 9, 12)
    drop_path: Fraction = 0.1
    layer_lr_decay: Fraction = 0.85

    @override
    def build(self, pretrained: bool = False) -> VitSegmenter:
        return VitSegmenter(self, pretrained)


class VitSegmenter(SaliencyModel):
    """Upsamples ViT tokens by pixel shuffle, and fuses them with a convolutional detail branch.

    Args:
        config: The architecture.
        pretrained: Whether to load the encoder's published weights.
    """

    schemes = ("sfd",)
    config: VitSegmenterConfig

    def __init__(self, config: VitSegmenterConfig, pretrained: bool = False) -> None:
        super().__init__()
        self.config = config
        self.encoder = create_timm_model(
            config.encoder,
            pretrained,
            img_size=self._get_encoder_size(config.size),
            dynamic_img_size=True,
            num_classes=0,
            drop_path_rate=config.drop_path,
        )
        self.encoder.blocks = self.encoder.blocks[: max(config.blocks)]
        self.feature_channels = (self.encoder.embed_dim,)
        token_width = len(config.blocks) * self.encoder.embed_dim
        self.project = conv_bn_relu(token_width, _PROJECTION_WIDTH, 1)
        self.auxiliary_head = conv(_PROJECTION_WIDTH, 1, 1)

        self.details = nn.ModuleList()
        in_channels = 3
        for width in _DETAIL_WIDTHS:
            self.details.append(conv_bn_relu(in_channels, width, stride=2))
            in_channels = width

        self.upsamplers = nn.ModuleList()
        self.fusers = nn.ModuleList()
        in_channels = _PROJECTION_WIDTH
        for width, detail_width in zip(_DECODER_WIDTHS, reversed(_DETAIL_WIDTHS), strict=True):
            self.upsamplers.append(
                nn.Sequential(conv(in_channels, 4 * width, 1), nn.PixelShuffle(2))
            )
            self.fusers.append(conv_bn_relu(width + detail_width, width))
            in_channels = width
        self.head = conv(in_channels, 1)

    @override
    def get_logit_layer(self) -> nn.Conv2d:
        return self.head

    @override
    def get_encoder_lr_scales(self) -> dict[nn.Parameter, float]:
        decay = self.config.layer_lr_decay
        scales = dict.fromkeys(self.encoder.parameters(), decay ** len(self.encoder.blocks))
        for depth, block in enumerate(reversed(self.encoder.blocks)):
            scales |= dict.fromkeys(block.parameters(), decay**depth)
        return scales | dict.fromkeys(self.encoder.norm.parameters(), 1.0)

    def forward(self, image: Tensor) -> ModelOutput:
        """Map B x 3 x H x W pixels, with H and W multiples of 16, to logits at stride 2."""
        x = normalize_pixels(image)
        encoder_size = [self._get_encoder_size(side) for side in x.shape[2:]]
        token_maps = self.encoder.forward_intermediates(
            F.interpolate(x, encoder_size, mode="bilinear"),
            [block - 1 for block in self.config.blocks],
            norm=True,
            intermediates_only=True,
        )
        details = []
        for layer in self.details:
            x = layer(x)
            details.append(x)

        x = self.project(torch.cat(token_maps, 1).contiguous(memory_format=torch.channels_last))
        auxiliary_logits = (self.auxiliary_head(x),) if self.training else ()
        for upsample, fuse in zip(self.upsamplers, self.fusers, strict=True):
            x = fuse(torch.cat([upsample(x), details.pop()], 1))
        return ModelOutput(
            self.head(x), auxiliary_logits=auxiliary_logits, features=(token_maps[-1],)
        )

    def copy_with_fixed_size(self, size: int) -> Self:
        """Return a copy that accepts only `size` x `size` inputs, with the same outputs for them.

        Its position embedding is resampled in advance. timm otherwise traces an antialiased
        bicubic resize, even at the training size, which TFLite and Core ML do not support.
        """
        model = copy.deepcopy(self)
        encoder_size = self._get_encoder_size(size)
        model.encoder.set_input_size((encoder_size, encoder_size))
        model.encoder.dynamic_img_size = False
        # With a fixed size, the encoder expects a sequence of tokens instead of a grid.
        model.encoder.patch_embed.flatten = True
        model.encoder.patch_embed.output_fmt = Format.NCHW
        return model

    def _get_encoder_size(self, size: int) -> int:
        """Return the encoder's input size that gives one token per `_TOKEN_STRIDE` pixels."""
        return size // _TOKEN_STRIDE * self.config.patch_size
