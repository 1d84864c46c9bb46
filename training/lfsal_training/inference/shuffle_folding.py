"""An export-time rewrite that folds ShuffleNetV2's channel shuffles into convolution weights.

A shuffle is traced as a transpose of a 5-D tensor, which mobile accelerators do not support. It
only determines which later convolution reads each channel. So the rewritten stage slices those
channels from the branches that produced them, and the convolution's weights are permuted to match.
"""

import copy
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lfsal_training.models.base import SaliencyModel
from lfsal_training.models.decoders import SeparableDecoder
from lfsal_training.models.encoders import ShuffleNetFeatures
from lfsal_training.models.student import Student


class _Channel(NamedTuple):
    """Channel `channel_index` of the output of a stage's branch `branch_index`."""

    branch_index: int
    channel_index: int


def fold_channel_shuffles(model: SaliencyModel) -> SaliencyModel:
    """Return an inference-only copy of a ShuffleNetV2 student without shuffles, or else `model`.

    The copy has the same logits, but the channels of `ModelOutput.features` are permuted.
    """
    if not isinstance(model, Student) or not isinstance(model.encoder.body, ShuffleNetFeatures):
        return model
    model = copy.deepcopy(model)
    stages = model.encoder.body.stages
    output_orders: dict[int, list[int]] = {}  # By stage index. Stage 0, the stem, has no shuffle.
    for index in range(1, len(stages)):
        stages[index] = stage = _FoldedStage(stages[index], output_orders.get(index - 1))
        output_orders[index] = stage.output_order

    decoder = model.decoder
    for level, index in enumerate(model.encoder.feature_indices):
        if index in output_orders:
            _permute_inputs(decoder.laterals.get_submodule(f"{level}.0"), output_orders[index])
    if isinstance(decoder, SeparableDecoder):
        _permute_inputs(decoder.context[0], output_orders[model.encoder.feature_indices[-1]])
    return model.eval()


class _FoldedStage(nn.Module):
    """A ShuffleNetV2 stage without shuffles. It takes over and modifies the layers of `stage`.

    Args:
        stage: torchvision's sequence of blocks. The first block has two branches. Each other block
            applies one branch to the second half of the channels, and passes the first half on.
        input_order: The `output_order` of the preceding stage, or None if that is the stem.

    Attributes:
        output_order: For each output channel, its index in the output of `stage`.
    """

    def __init__(self, stage: Any, input_order: list[int] | None) -> None:
        super().__init__()
        first_block, *other_blocks = stage
        self.input_branches = nn.ModuleList([first_block.branch1, first_block.branch2])
        self.other_branches = nn.ModuleList(block.branch2 for block in other_blocks)
        if input_order is not None:
            depthwise, batch_norm, pointwise = first_block.branch1[:3]
            _permute_outputs(depthwise, input_order)
            _permute_outputs(batch_norm, input_order)
            _permute_inputs(pointwise, input_order)
            _permute_inputs(first_block.branch2[0], input_order)

        width = first_block.branch2[0].out_channels
        channels = _shuffle_with_branch([_Channel(0, index) for index in range(width)], 1)
        self._branch_inputs = []
        for branch_index, block in enumerate(other_blocks, start=2):
            _permute_inputs(block.branch2[0], _argsort(channels[width:]))
            self._branch_inputs.append(sorted(channels[width:]))
            channels = _shuffle_with_branch(channels[:width], branch_index)
        self._output_channels = sorted(channels)
        self.output_order = _argsort(channels)

    def forward(self, x: Tensor) -> Tensor:
        branch_outputs = [branch(x) for branch in self.input_branches]
        for branch, channels in zip(self.other_branches, self._branch_inputs, strict=True):
            branch_outputs.append(branch(_gather_channels(branch_outputs, channels)))
        return _gather_channels(branch_outputs, self._output_channels)


def _shuffle_with_branch(channels: list[_Channel], branch_index: int) -> list[_Channel]:
    """Interleave `channels` with the equally many output channels of branch `branch_index`."""
    return [
        shuffled
        for index, channel in enumerate(channels)
        for shuffled in (channel, _Channel(branch_index, index))
    ]


def _argsort(channels: list[_Channel]) -> list[int]:
    return sorted(range(len(channels)), key=channels.__getitem__)


def _gather_channels(branch_outputs: list[Tensor], channels: list[_Channel]) -> Tensor:
    """Concatenate the sorted `channels`. Those of one branch are consecutive, so form a slice."""
    slices = []
    for branch_index, group in groupby(channels, key=lambda channel: channel.branch_index):
        indices = [channel.channel_index for channel in group]
        slices.append(branch_outputs[branch_index][:, indices[0] : indices[-1] + 1])
    return torch.cat(slices, 1)


@torch.no_grad()
def _permute_inputs(convolution: Any, order: list[int]) -> None:
    """Adapt a dense `convolution` to an input whose channel i is the former `order[i]`."""
    convolution.weight.copy_(convolution.weight[:, order])


def _permute_outputs(layer: nn.Module, order: list[int]) -> None:
    """Reorder the channels of a depthwise convolution or a batch norm `layer`."""
    for tensor in layer.state_dict().values():
        if tensor.ndim > 0:
            tensor.copy_(tensor[order])
