"""The matte refiner: pixels and a student's coarse logits in, alpha and foreground color out."""

from itertools import pairwise
from typing import Annotated, NamedTuple, override

import torch
import torch.nn.functional as F
from msgspec import Meta
from torch import Tensor, nn

from lfsal.refiner import LOGIT_STRIDE
from lfsal_training.config.base import InputSize, PositiveFloat, PositiveInt
from lfsal_training.constants import MAX_LOGIT
from lfsal_training.models.base import ModelConfig, SaliencyModel
from lfsal_training.models.layers import PIXEL_STD, global_pool, normalize_pixels

_ALPHA_OVERSHOOT = 0.03
"""The sigmoid's range is extended by this at each end and clamped, so alpha reaches 0 and 1."""
_FOREGROUND_WEIGHT_SLOPE = 2.5
"""The predicted color replaces the photo's wherever transparency exceeds the inverse of this."""
_COLOR_FEATURE_COUNT = 9
_COLOR_WEIGHT_SCALE = 64


class RefinerConfig(ModelConfig, tag="refiner", frozen=True):
    """Config of `Refiner`.

    Attributes:
        size: The default input size of exported files. Training uses smaller crops.
        widths: Channel counts at strides 4, 8, 16 and 32.
        depths: Block counts at those strides, in the encoder and again in the decoder.
        logit_gain: Multiplies alpha's logits outside training. Larger values give harder edges.
        coarse_gain: Multiplies the coarse logits outside training. Larger values trust the student
            more, which suits cluttered scenes, and recover fewer strands.
        coarse_bias: Added to the scaled coarse logits outside training. Negative values drop more
            of the regions in which the student is undecided.
        foreground_gain: Multiplies `Matte.foreground_weight` outside training. Larger values
            remove more of the old background's color from nearly opaque pixels, and some texture.
    """

    size: InputSize = 768
    widths: Annotated[tuple[PositiveInt, ...], Meta(min_length=4, max_length=4)] = (32, 48, 96, 128)
    depths: Annotated[tuple[PositiveInt, ...], Meta(min_length=4, max_length=4)] = (1, 2, 2, 3)
    logit_gain: PositiveFloat = 1
    coarse_gain: PositiveFloat = 1
    coarse_bias: float = 0
    foreground_gain: PositiveFloat = 1

    @override
    def build(self, pretrained: bool = False) -> Refiner:
        return Refiner(self)


class Matte(NamedTuple):
    """The output of `Refiner`. The subject's color is `lerp(image, foreground, foreground_weight)`.

    Attributes:
        alpha: Opacity in [0, 1], B x 1 x H x W.
        foreground: The subject's own color near its edges, in [0, 255], B x 3 x H/4 x W/4.
        foreground_weight: Weights in [0, 1], B x 1 x H x W. They are 0 where `alpha` is 1.
        logits: The logits of `alpha`, for the training loss.
    """

    alpha: Tensor
    foreground: Tensor
    foreground_weight: Tensor
    logits: Tensor


class Refiner(SaliencyModel):
    """A U-Net from stride 4 that predicts a local linear function from colors to alpha's logits.

    As in a guided filter, the function's coefficients are upsampled and applied to the pixels. So
    strands come from the image itself, and no convolution runs at full resolution.
    """

    inputs = ("image", "logits")
    schemes = ()
    config: RefinerConfig

    def __init__(self, config: RefinerConfig) -> None:
        super().__init__()
        self.config = config
        widths, depths = config.widths, config.depths
        self.texture_stem = TextureStem(widths[0])
        self.color_stem = _conv_bn(4 + _COLOR_FEATURE_COUNT, widths[0])
        downsamplers = [nn.ReLU(), *(_downsample(*pair) for pair in pairwise(widths))]
        self.stages = nn.ModuleList(
            nn.Sequential(downsampler, *(ResidualBlock(width) for _ in range(depth)))
            for downsampler, width, depth in zip(downsamplers, widths, depths, strict=True)
        )
        self.laterals = nn.ModuleList(_conv_bn(deep, shallow) for shallow, deep in pairwise(widths))
        self.decoders = nn.ModuleList(
            nn.Sequential(*(ResidualBlock(width) for _ in range(depth)))
            for width, depth in zip(widths[:-1], depths[:-1], strict=True)
        )
        self.gates = nn.ModuleList(_conv_bn(deep, shallow) for shallow, deep in pairwise(widths))
        self.alpha_head = nn.Conv2d(widths[0], 6, 1)
        self.subpixel_head = nn.Conv2d(widths[0], LOGIT_STRIDE**2, 1, bias=False)
        self.foreground_head = nn.Conv2d(widths[0], 5, 1)
        for head in (self.alpha_head, self.subpixel_head, self.foreground_head):
            for parameter in head.parameters():
                nn.init.zeros_(parameter)

    def forward(self, image: Tensor, logits: Tensor) -> Matte:
        """Refine B x 1 x H/4 x W/4 `logits` with B x 3 x H x W pixels; 32 divides H and W."""
        gain = 1 if self.training else self.config.logit_gain
        if not self.training:
            logits = self.config.coarse_gain * logits + self.config.coarse_bias
        logits = logits.clamp(-MAX_LOGIT, MAX_LOGIT)
        block_means = F.avg_pool2d(image, LOGIT_STRIDE)
        colors = LocalColors.estimate(normalize_pixels(block_means), logits)
        features = self._run_unet(image, torch.cat([logits / 4, *colors.list_features()], 1))

        # The student's decision stands far from its boundary, so nothing is drawn on the
        # background and no hole opens in the subject.
        boundary = _compute_boundary_weights(logits)
        offset, score_gain, direction_gain, slopes = (
            self.alpha_head(features).float().split([1, 1, 1, 3], 1)
        )
        refined = 0.6 * logits + 2 * offset + (0.5 + score_gain) * colors.score
        block_logits = 3 * logits + boundary * (refined - 3 * logits)
        slopes = (2 * slopes + (2 + 3 * direction_gain) * colors.direction) * (
            boundary * (gain / PIXEL_STD)
        )
        intercept = gain * block_logits - (slopes * block_means).sum(1, keepdim=True)
        residuals = self.subpixel_head(features).float() * (gain * boundary)
        alpha_logits = (
            _dot(_upsample(slopes, LOGIT_STRIDE), image)
            + _upsample(intercept, LOGIT_STRIDE)
            + F.pixel_shuffle(residuals, LOGIT_STRIDE)
        )
        alpha = alpha_logits.sigmoid() * (1 + 2 * _ALPHA_OVERSHOOT) - _ALPHA_OVERSHOOT
        alpha = alpha.clamp(0, 1)
        slope = _FOREGROUND_WEIGHT_SLOPE * (1 if self.training else self.config.foreground_gain)
        weight = (slope - slope * alpha).clamp(0, 1)
        return Matte(
            alpha, self._predict_foreground(features, block_means, colors), weight, alpha_logits
        )

    def _run_unet(self, image: Tensor, color_features: Tensor) -> Tensor:
        color_features = color_features.contiguous(memory_format=torch.channels_last)
        x = self.color_stem(color_features) + self.texture_stem(image)
        skips = []
        for stage in self.stages:
            x = stage(x)
            skips.append(x)
        for level in reversed(range(len(self.decoders))):
            scale = _upsample(self.gates[level](x) + 1, 2)
            x = self.decoders[level](skips[level] * scale + _upsample(self.laterals[level](x), 2))
        return x

    def _predict_foreground(
        self, features: Tensor, block_means: Tensor, colors: LocalColors
    ) -> Tensor:
        """Move each block's color toward the local foreground's, and away from the background's."""
        foreground_gain, background_gain, offset = (
            self.foreground_head(features).float().split([1, 1, 3], 1)
        )
        change = (
            (foreground_gain - 1) * colors.from_foreground
            + background_gain * colors.from_background
            + offset
        )
        return (block_means + PIXEL_STD * change).clamp(0, 255)


class LocalColors(NamedTuple):
    """Each block's color, relative to the nearby confident foreground and background.

    Attributes:
        color: The normalized color, B x 3 x h x w.
        from_foreground: The color minus the local mean of the foreground.
        from_background: The color minus the local mean of the background.
        direction: The gradient of `score` with respect to the color, up to a factor.
        score: About 1 at the foreground's color and -1 at the background's, B x 1 x h x w.
    """

    color: Tensor
    from_foreground: Tensor
    from_background: Tensor
    direction: Tensor
    score: Tensor

    @classmethod
    def estimate(cls, color: Tensor, logits: Tensor) -> LocalColors:
        """Compare B x 3 x h x w colors with the means that B x 1 x h x w `logits` select."""
        from_foreground = color - _compute_local_mean(color, logits - 5)
        from_background = color - _compute_local_mean(color, -5 - logits)
        difference = from_background - from_foreground
        direction = difference / (_dot(difference, difference) + 0.2)
        score = _dot(direction, from_background + from_foreground).clamp(-2, 2)
        return cls(color, from_foreground, from_background, direction, score)

    def list_features(self) -> list[Tensor]:
        """Return the network's inputs: the color, and `_COLOR_FEATURE_COUNT` more channels."""
        differences = [self.from_foreground, self.from_background]
        log_distances = [0.5 * (_dot(x, x) + 0.01).log() for x in differences]
        return [self.color, *differences, self.score, *log_distances]


class TextureStem(nn.Module):
    """Embeds each 4 x 4 block of pixels, without its mean color."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(0.1 * torch.randn(width, 3, LOGIT_STRIDE, LOGIT_STRIDE))
        self.norm = nn.BatchNorm2d(width, momentum=0.03)

    def forward(self, image: Tensor) -> Tensor:
        """Map B x 3 x H x W pixels to B x `width` x H/4 x W/4 features."""
        weight = (self.weight - self.weight.mean((2, 3), keepdim=True)) / PIXEL_STD
        # In bf16 the rounded kernel's mean is not 0, and the mean color would hide fine texture.
        with torch.autocast(image.device.type, enabled=False):
            return self.norm(F.conv2d(image, weight, stride=LOGIT_STRIDE))


class ResidualBlock(nn.Module):
    """A depthwise-separable convolution with an identity shortcut."""

    def __init__(self, width: int) -> None:
        super().__init__()
        depthwise = _conv_bn(width, width, 5 if width > 64 else 3, groups=width)
        self.layers = nn.Sequential(*depthwise, nn.ReLU(), *_conv_bn(width, width))

    def forward(self, x: Tensor) -> Tensor:
        """Return features of the same shape as `x`."""
        return F.relu(x + self.layers(x))


def _conv_bn(
    in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    """Return a convolution whose output pixels are centered on their input blocks, and a norm."""
    padding = (kernel_size - stride) // 2
    return nn.Sequential(
        nn.Conv2d(
            in_channels, out_channels, kernel_size, stride, padding, groups=groups, bias=False
        ),
        nn.BatchNorm2d(out_channels, momentum=0.03),
    )


def _downsample(in_channels: int, out_channels: int) -> nn.Sequential:
    depthwise = _conv_bn(in_channels, in_channels, 4, 2, groups=in_channels)
    return nn.Sequential(*depthwise, nn.ReLU(), *_conv_bn(in_channels, out_channels), nn.ReLU())


def _upsample(x: Tensor, factor: int) -> Tensor:
    return F.interpolate(x, (x.shape[2] * factor, x.shape[3] * factor), mode="bilinear")


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(1, keepdim=True)


def _compute_local_mean(color: Tensor, weight_logits: Tensor) -> Tensor:
    """Return the weighted mean color around each block, from a wider window where weights are 0."""
    # A sigmoid, scaled above fp16's subnormals. ONNX Runtime's own is inaccurate near 0.
    odds = weight_logits.exp()
    weights = _COLOR_WEIGHT_SCALE * odds / (1 + odds)
    sums = F.avg_pool2d(torch.cat([color * weights, weights], 1), 2)
    near = F.avg_pool2d(sums, 3, 1, 1, count_include_pad=False)
    far = F.avg_pool2d(F.avg_pool2d(sums, 4), 3, 1, 1, count_include_pad=False)
    sums = near + _upsample(0.1 * far + 0.002 * global_pool(far), 4)
    return _upsample(sums[:, :3] / (sums[:, 3:] + 1e-4 * _COLOR_WEIGHT_SCALE), 2)


def _compute_boundary_weights(logits: Tensor) -> Tensor:
    """Return 1 within about 40 pixels of the coarse boundary, falling to 0 at about 60."""
    coverage = F.avg_pool2d((3 * logits).sigmoid(), 4)
    for _ in range(2):
        coverage = F.avg_pool2d(coverage, 5, 1, 2, count_include_pad=False)
    return _upsample((25 * coverage * (1 - coverage) - 0.25).clamp(0, 1), 4)
