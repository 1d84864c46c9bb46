"""The Focal stream of DUT-LFSaliency (section 4.1): a teacher whose only input is a focal stack."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import torch
import torch.nn.functional as F
from msgspec import Meta
from torch import Tensor, nn

from lfsal_training.config.base import NonNegativeFloat, PositiveInt
from lfsal_training.constants import SLICE_COUNT
from lfsal_training.losses import cross_entropy_loss, recruiting_loss
from lfsal_training.models.base import ModelConfig, ModelOutput, SaliencyModel
from lfsal_training.models.decoders import SumDecoder
from lfsal_training.models.encoders import Encoder
from lfsal_training.models.layers import (
    KernelSize,
    conv,
    global_pool,
    normalize_pixels,
)


class FocalStreamConfig(ModelConfig, tag="focal", frozen=True):
    """Config of `FocalStream`.

    Attributes:
        encoder: Name of a timm model or of a torchvision ShuffleNetV2.
        strides: Strides of the encoder feature maps to decode, in ascending order.
        width: Channel count of the decoded features of each slice.
        cells: Hidden channel count of each stacked ConvLSTM cell.
        kernel: Kernel size of the ConvLSTM cells.
        steps: Number of recurrent time steps, T in Eq. 3.
        diversity: Weight of the diversity term, lambda in Eq. 1.
        sum_slice_losses: Whether to sum Eq. 1 over the slices, as Algorithm 1 does, instead of
            averaging it.
        normalize_attention: Whether to center the slice features and layer-normalize the descriptor
            in Eq. 2. The paper does neither.
        iou: Whether to train the final map with `bce_iou_loss` instead of plain cross-entropy.
    """

    encoder: str
    strides: Annotated[tuple[int, ...], Meta(min_length=1)] = (4, 8, 16)
    width: PositiveInt = 64
    cells: Annotated[tuple[PositiveInt, ...], Meta(min_length=1)] = (64, 32, 64)
    kernel: KernelSize = 5
    steps: PositiveInt = 4
    diversity: NonNegativeFloat = 1
    sum_slice_losses: bool = False
    normalize_attention: bool = True
    iou: bool = False

    def build(self, pretrained: bool = False) -> FocalStream:
        """Build the model. If `pretrained`, initialize encoders with their published weights."""
        return FocalStream(self, pretrained)


class MFRM(nn.Module):
    """Multi-focusness recruiting module: predicts the per-slice maps that Eq. 1 supervises."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = conv(width, 1, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Map (B * 12) x C x h x w features to B x 12 x h x w logits."""
        return self.score(features)[:, 0].unflatten(0, (-1, SLICE_COUNT))


class ConvLSTMCell(nn.Module):
    """Convolutional LSTM cell. Checkpoints depend on the order of the gates in `gates`."""

    def __init__(self, in_channels: int, hidden_channels: int, kernel_size: int) -> None:
        super().__init__()
        self.gates = conv(in_channels + hidden_channels, 4 * hidden_channels, kernel_size)

    def forward(
        self, x: Tensor, hidden_state: Tensor, cell_state: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the next hidden state, the next cell state and the activated output gate."""
        gates = self.gates(torch.cat([x, hidden_state], 1))
        input_gate, forget_gate, output_gate, candidate = gates.chunk(4, 1)
        cell_state = forget_gate.sigmoid() * cell_state + input_gate.sigmoid() * candidate.tanh()
        output_gate = output_gate.sigmoid()
        return output_gate * cell_state.tanh(), cell_state, output_gate


class MFSM(nn.Module):
    """Multi-focusness screening module.

    At each time step, the attention-weighted sum of the slices (Eq. 2) is the input of a stack of
    ConvLSTM cells. The last cell's output gates from all steps give the prediction (Eq. 3).
    """

    def __init__(
        self,
        width: int,
        cell_channels: Sequence[int],
        kernel_size: int,
        step_count: int,
        normalize_attention: bool = True,
    ) -> None:
        super().__init__()
        self.cell_channels = cell_channels
        self.step_count = step_count
        self.normalize_attention = normalize_attention
        self.from_slices = conv(SLICE_COUNT * width, width)
        self.from_hidden = conv(cell_channels[-1], width)
        self.attention = conv(width, SLICE_COUNT, 1)
        self.cells = nn.ModuleList(
            ConvLSTMCell(in_channels, hidden_channels, kernel_size)
            for in_channels, hidden_channels in pairwise((width, *cell_channels))
        )
        self.predict = conv(step_count * cell_channels[-1], 1, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Screen B x 12 x C x h x w `features`.

        Returns:
            The saliency logits (B x 1 x h x w) and the last step's attention logits (B x 12).
        """
        batch_size, _, _, height, width = features.shape
        hidden_states = [
            features.new_zeros(batch_size, channels, height, width)
            for channels in self.cell_channels
        ]
        cell_states = list(hidden_states)
        output_gates = []

        # Centering across slices and the layer norm are additions to Eq. 2. Without them, at the
        # learning rate of `focal-light`, the softmax saturates on one fixed slice.
        attention_input = features
        if self.normalize_attention:
            attention_input = features - features.mean(1, keepdim=True)
        stack_descriptor = global_pool(self.from_slices(attention_input.flatten(1, 2)))
        for _ in range(self.step_count):
            descriptor = stack_descriptor + global_pool(self.from_hidden(hidden_states[-1]))
            if self.normalize_attention:
                descriptor = F.layer_norm(descriptor, descriptor.shape[1:])
            attention_logits = self.attention(descriptor).flatten(1)
            x = torch.einsum("bn,bnchw->bchw", attention_logits.softmax(1), features)
            for index, cell in enumerate(self.cells):
                x, cell_states[index], output_gate = cell(
                    x, hidden_states[index], cell_states[index]
                )
                hidden_states[index] = x
            output_gates.append(output_gate)
        return self.predict(torch.cat(output_gates, 1)), attention_logits


class FocalStream(SaliencyModel):
    """An encoder and decoder that all slices share, followed by the `MFRM` and the `MFSM`.

    It maps a B x 12 x 3 x H x W stack to logits at stride `config.strides[0]`.
    """

    inputs = ("stack",)
    config: FocalStreamConfig

    def __init__(self, config: FocalStreamConfig, pretrained: bool = False) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.encoder = Encoder(config.encoder, config.strides, pretrained=pretrained)
        self.decoder = SumDecoder(self.encoder.channels, width)
        self.refine = nn.Sequential()
        for _ in range(3):
            self.refine.extend([conv(width, width), nn.BatchNorm2d(width), nn.PReLU()])
        self.mfrm = MFRM(width)
        self.mfsm = MFSM(
            width, config.cells, config.kernel, config.steps, config.normalize_attention
        )

    def forward(self, stack: Tensor) -> ModelOutput:
        """Predict saliency for B x 12 x 3 x H x W focal stacks with pixels in [0, 255]."""
        encoded = self.encoder(normalize_pixels(stack.flatten(0, 1)))
        features = self.refine(self.decoder(encoded)[0])  # (B * 12) x C x h x w
        logits, attention_logits = self.mfsm(features.unflatten(0, (-1, SLICE_COUNT)))
        return ModelOutput(logits, self.mfrm(features), attention_logits)

    def compute_losses(
        self, output: ModelOutput, mask: Tensor, edge_weight: float
    ) -> dict[str, Tensor]:
        """Return the losses of stage 1 of Algorithm 1: "mask" and "mfrm" (Eq. 1).

        `edge_weight` has an effect only if `config.iou` is set.
        """
        assert output.slice_logits is not None
        if self.config.iou:
            losses = super().compute_losses(output, mask, edge_weight)
        else:
            losses = {"mask": cross_entropy_loss(output.logits, mask)}
        mean_slice_loss = recruiting_loss(output.slice_logits, mask, self.config.diversity)
        losses["mfrm"] = mean_slice_loss * (SLICE_COUNT if self.config.sum_slice_losses else 1)
        return losses
