"""The student: the RGB stream of DUT-LFSaliency (section 4.2)."""

from typing import Annotated, Literal, override

from msgspec import Meta
from torch import Tensor, nn

from lfsal_training.config.base import PositiveInt
from lfsal_training.constants import SLICE_COUNT
from lfsal_training.models.base import ModelConfig, ModelOutput, SaliencyModel
from lfsal_training.models.decoders import SeparableDecoder, SumDecoder
from lfsal_training.models.encoders import Encoder
from lfsal_training.models.layers import conv, global_pool, normalize_pixels

_DISTILLED_LEVEL_COUNT = 2
"""How many of the deepest encoder levels are returned in `ModelOutput.features`."""


class StudentConfig(ModelConfig, tag="student", frozen=True):
    """Config of `Student`.

    Attributes:
        encoder: Name of a timm model or of a torchvision ShuffleNetV2.
        relu_stem: Whether to replace the activation of the encoder's stem with ReLU.
        strides: Strides of the encoder feature maps to decode, in ascending order.
        decoder: "sum" for `SumDecoder`, or "separable" for `SeparableDecoder`.
        widths: Decoder channel counts: one for "sum", or one per stride for "separable".
    """

    encoder: str
    relu_stem: bool = False
    strides: Annotated[tuple[int, ...], Meta(min_length=2)] = (4, 8, 16, 32)
    decoder: Literal["sum", "separable"] = "sum"
    widths: tuple[PositiveInt, ...] = (64,)

    def __post_init__(self) -> None:
        expected_length = 1 if self.decoder == "sum" else len(self.strides)
        if len(self.widths) != expected_length:
            raise ValueError(
                f'widths must have length {expected_length} for decoder = "{self.decoder}", '
                f"got {list(self.widths)}"
            )

    def build(self, pretrained: bool = False) -> Student:
        """Build the model. If `pretrained`, initialize encoders with their published weights."""
        return Student(self, pretrained)


class MultiFocusnessHead(nn.Module):
    """Predict 12 slice maps from B x C x h x w features, weight them by attention and fuse them.

    The slice maps correspond to the output of the teacher's `MFRM`, and the attention to that of
    its `MFSM`. DUT-LFSaliency uses two logits per slice and a softmax; one logit and a sigmoid is
    equivalent.
    """

    def __init__(self, in_channels: int, kernel_size: int = 3) -> None:
        super().__init__()
        self.slices = conv(in_channels, SLICE_COUNT, kernel_size)
        self.attention = nn.Conv2d(in_channels, SLICE_COUNT, 1)
        self.fuse = nn.Conv2d(SLICE_COUNT, 1, 1)
        nn.init.ones_(self.fuse.weight)  # Initially the attention-weighted mean of the slices.

    def forward(self, features: Tensor) -> ModelOutput:
        """Return the fused logits, the slice logits and the attention logits."""
        slice_logits = self.slices(features)
        attention_logits = self.attention(global_pool(features)).flatten(1)
        slice_weights = attention_logits.softmax(1)[:, :, None, None].to(slice_logits.dtype)
        logits = self.fuse(slice_logits * slice_weights)
        return ModelOutput(logits, slice_logits, attention_logits)


class Student(SaliencyModel):
    """An encoder, a top-down decoder and a `MultiFocusnessHead`.

    It maps a B x 3 x H x W image to logits at stride `config.strides[0]`. In training mode it also
    returns auxiliary logits for each of the other strides.
    """

    config: StudentConfig
    decoder: SumDecoder | SeparableDecoder

    def __init__(self, config: StudentConfig, pretrained: bool = False) -> None:
        super().__init__()
        self.config = config
        self.encoder = Encoder(config.encoder, config.strides, config.relu_stem, pretrained)
        if config.decoder == "separable":
            self.decoder = SeparableDecoder(self.encoder.channels, config.widths)
            head_kernel_size = 1
        else:
            self.decoder = SumDecoder(self.encoder.channels, config.widths[0])
            head_kernel_size = 3
        head_channels, *auxiliary_channels = self.decoder.channels
        self.head = MultiFocusnessHead(head_channels, head_kernel_size)
        self.sides = nn.ModuleList(nn.Conv2d(channels, 1, 1) for channels in auxiliary_channels)
        self.feature_channels = tuple(self.encoder.channels[-_DISTILLED_LEVEL_COUNT:])

    @override
    def get_logit_layer(self) -> nn.Conv2d:
        return self.head.fuse

    def forward(self, image: Tensor) -> ModelOutput:
        """Predict saliency for B x 3 x H x W pixels; auxiliary logits only in training mode."""
        features = self.encoder(normalize_pixels(image))
        head_features, *auxiliary_features = self.decoder(features)
        output: ModelOutput = self.head(head_features)
        output = output._replace(features=tuple(features[-_DISTILLED_LEVEL_COUNT:]))
        if not self.training:
            return output
        auxiliary_logits = tuple(
            side(x) for side, x in zip(self.sides, auxiliary_features, strict=True)
        )
        return output._replace(auxiliary_logits=auxiliary_logits)
