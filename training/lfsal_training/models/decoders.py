"""Top-down decoders.

A decoder maps one feature map per level to one feature map per level of the same size, highest
resolution first. Its `channels` attribute has the channel count of each output.
"""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from lfsal_training.models.layers import conv_bn_relu, global_pool, resize_like, separable_conv


class SumDecoder(nn.Module):
    """Project each level to `width` channels and sum top-down (DUT-LFSaliency, Fig. 4)."""

    def __init__(self, in_channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(conv_bn_relu(channels, width) for channels in in_channels)
        self.channels = [width] * len(in_channels)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        """Return one decoded map for each of `features`, highest resolution first."""
        outputs = [lateral(x) for lateral, x in zip(self.laterals, features, strict=True)]
        for level in reversed(range(len(outputs) - 1)):
            outputs[level] = outputs[level] + resize_like(outputs[level + 1], outputs[level])
        return outputs


class SeparableDecoder(nn.Module):
    """Decode with depthwise-separable convolutions, with `widths[level]` channels at each level.

    Each level adds the upsampled output of the next deeper level to its lateral projection. The
    deepest level adds a globally pooled context vector instead.
    """

    def __init__(self, in_channels: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(
            conv_bn_relu(channels, width, 1)
            for channels, width in zip(in_channels, widths, strict=True)
        )
        self.context = nn.Sequential(nn.Conv2d(in_channels[-1], widths[-1], 1), nn.ReLU())
        self.blocks = nn.ModuleList([separable_conv(widths[0], widths[0])])
        for level, (out_width, width) in enumerate(pairwise(widths), start=1):
            kernel_size = 3 if level == 1 else 5
            self.blocks.append(
                separable_conv(width, width, kernel_size) + separable_conv(width, out_width)
            )
        self.channels = [widths[0], *widths[:-1]]

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        """Return one decoded map for each of `features`, highest resolution first."""
        outputs: list[Tensor] = []
        for level in reversed(range(len(features))):
            lateral = self.laterals[level](features[level])
            if outputs:
                top_down = resize_like(outputs[0], lateral)
            else:
                top_down = self.context(global_pool(features[level]))
            outputs.insert(0, self.blocks[level](lateral + top_down))
        return outputs
