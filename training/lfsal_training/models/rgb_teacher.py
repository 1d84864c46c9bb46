"""An RGB teacher with a mostly frozen vision transformer (ViT) and a small attention head."""

from typing import Annotated, override

import torch
import torch.nn.functional as F
from msgspec import Meta
from torch import Tensor, nn

from lfsal_training.config.base import NonNegativeInt
from lfsal_training.models.base import ModelConfig, ModelOutput, SaliencyModel
from lfsal_training.models.encoders import create_timm_model
from lfsal_training.models.layers import conv, conv_bn_relu, normalize_pixels, resize_like


class RGBTeacherConfig(ModelConfig, tag="rgb-teacher", frozen=True):
    """Configuration of `RGBTeacher`.

    Attributes:
        encoder: Name of a timm vision transformer.
        blocks: The blocks whose tokens the head reads, counted from 1.
        tuned_blocks: Number of final blocks that are trained.
        width: Channel count of the head.
    """

    encoder: str
    blocks: Annotated[tuple[int, ...], Meta(min_length=1)] = (3, 9, 12)
    tuned_blocks: NonNegativeInt = 0
    width: Annotated[int, Meta(gt=0, multiple_of=16)] = 128

    @override
    def build(self, pretrained: bool = False) -> RGBTeacher:
        return RGBTeacher(self, pretrained)


class RGBTeacher(SaliencyModel):
    """Passes ViT tokens through one attention layer, and fuses them with image edges at stride 4.

    Args:
        config: The architecture.
        pretrained: Whether to load the encoder's published weights.
    """

    schemes = ("sfd",)
    config: RGBTeacherConfig

    def __init__(self, config: RGBTeacherConfig, pretrained: bool = False) -> None:
        super().__init__()
        self.config = config
        self.encoder = create_timm_model(
            config.encoder, pretrained, dynamic_img_size=True, num_classes=0
        )
        self.encoder.requires_grad_(False)
        block_count = max(config.blocks)
        first_tuned_index = max(0, block_count - config.tuned_blocks)
        self.encoder.blocks[first_tuned_index:block_count].requires_grad_(True)
        self.feature_channels = (self.encoder.embed_dim,)

        width = config.width
        edge_width = width // 4
        self.project = conv_bn_relu(len(config.blocks) * self.encoder.embed_dim, width, 1)
        self.attend = nn.TransformerEncoderLayer(
            width, 4, 2 * width, dropout=0, batch_first=True, norm_first=True
        )
        self.side = conv(width, 1, 1)
        self.narrow = conv_bn_relu(width, edge_width)
        self.edges = nn.Sequential(
            conv_bn_relu(3, edge_width, stride=2), conv_bn_relu(edge_width, edge_width, stride=2)
        )
        self.fuse = nn.Sequential(
            conv_bn_relu(2 * edge_width, edge_width),
            conv_bn_relu(edge_width, edge_width),
            conv(edge_width, 1, 1),
        )

    @override
    def get_encoder_lr_scales(self) -> dict[nn.Parameter, float]:
        return dict.fromkeys(self.encoder.parameters(), 1.0)

    def forward(self, image: Tensor) -> ModelOutput:
        """Map B x 3 x H x W pixels to logits at stride 4."""
        x = normalize_pixels(image)
        patch_size = self.encoder.patch_embed.patch_size[0]
        encoder_size = [round(side / patch_size) * patch_size for side in x.shape[2:]]
        token_maps = self.encoder.forward_intermediates(
            F.interpolate(x, encoder_size, mode="bilinear"),
            [block - 1 for block in self.config.blocks],
            norm=True,
            intermediates_only=True,
        )
        grid = self.project(torch.cat(token_maps, 1))
        grid = self.attend(grid.flatten(2).mT).mT.unflatten(2, grid.shape[2:])
        edges = self.edges(x)
        logits = self.fuse(torch.cat([resize_like(self.narrow(grid), edges), edges], 1))
        return ModelOutput(logits, auxiliary_logits=(self.side(grid),), features=(token_maps[-1],))
