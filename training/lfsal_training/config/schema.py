"""The recipe and its training and distillation tables.

Where an attribute has a `field(name=...)`, that name is its key in recipes and stored files.
"""

from typing import Annotated, Literal

from msgspec import Meta, field

from lfsal_training.config.base import (
    BaseConfig,
    Fraction,
    InputSize,
    ModelName,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)
from lfsal_training.config.data import (
    AugmentationConfig,
    DataConfig,
    RefinerDataConfig,
    RenderConfig,
)
from lfsal_training.constants import UNSPECIFIED_LICENCE
from lfsal_training.models import AnyModelConfig


class TrainConfig(BaseConfig, frozen=True):
    """The `[train]` table.

    Attributes:
        epochs: Number of passes over the training samples.
        step_count: Number of optimizer steps. If set, it replaces `epochs`.
        batch_size: Samples per step and process.
        optimizer: "adamw" (Adam if `weight_decay` is 0), "muon", or "sgd" with momentum 0.9.
        schedule: "cosine" for warm-up and cosine decay, "constant", or "step".
        lr_step_start: For the "step" schedule, the fraction of the run after which the learning
            rates are multiplied by `lr_step_factor`.
        lr_step_factor: See `lr_step_start`.
        loss_scale: For "sgd", a multiplier of the loss. The pixel count gives the updates of a loss
            that is summed over pixels instead of averaged. Logged losses are not scaled.
        lr: Peak learning rate outside the encoder.
        encoder_lr: Peak learning rate of the encoder.
        weight_decay: Weight decay. Only "sgd" applies it to tensors with one dimension.
        plain_loss: Whether the supervised loss is only the cross-entropy of the final map, instead
            of the model's own losses.
        edge_weight: Additional loss weight of boundary pixels.
        progressive_sizes: Input sizes that precede `model.size`, for equal numbers of steps.
        random_sizes: Input sizes from which each step draws one. Masks keep their size.
        frozen_stages: Number of leading encoder stages whose parameters are not trained.
        freeze_batch_norm: Whether batch norm keeps the statistics of the initial weights.
        qat_start: Fraction of the run after which activations are fake-quantized.
        quantization_loss_weight: Weight of `compute_quantization_error` in the loss.
        quantization_loss_start: Fraction of the run after which that loss applies.
        ema_decay: Decay of the exponential moving average of the weights; 0 disables it.
        fit_logit_bias: Whether to fit a logit bias on the validation samples after the last step.
        fit_logit_scale: Whether to fit a logit scale likewise.
        pretrained: Whether to initialize the encoder with its published weights.
        init: Name or path of a checkpoint to start from.
        seed: Seed of initialization, sampling and augmentation.
    """

    epochs: PositiveFloat = 20
    step_count: PositiveInt | None = field(default=None, name="steps")
    batch_size: PositiveInt = field(default=16, name="batch")
    optimizer: Literal["adamw", "muon", "sgd"] = "adamw"
    schedule: Literal["cosine", "constant", "step"] = "cosine"
    lr_step_start: Fraction = field(default=0.8, name="lr_step_from")
    lr_step_factor: Fraction = 0.1
    loss_scale: PositiveFloat = 1
    lr: PositiveFloat = 3e-3
    encoder_lr: NonNegativeFloat = 4e-4
    weight_decay: NonNegativeFloat = 0.02
    plain_loss: bool = False
    edge_weight: NonNegativeFloat = field(default=4, name="edges")
    progressive_sizes: tuple[InputSize, ...] = field(default=(), name="sizes")
    random_sizes: tuple[InputSize, ...] = ()
    frozen_stages: NonNegativeInt = 0
    freeze_batch_norm: bool = False
    qat_start: Fraction = field(default=1, name="int8_from")
    quantization_loss_weight: NonNegativeFloat = field(default=0, name="steady")
    quantization_loss_start: Fraction = field(default=0, name="steady_from")
    ema_decay: Annotated[float, Meta(ge=0, lt=1)] = 0
    fit_logit_bias: bool = field(default=False, name="fit_offset")
    fit_logit_scale: bool = False
    pretrained: bool = True
    init: str | None = None
    seed: NonNegativeInt = 0

    def __post_init__(self) -> None:
        if self.loss_scale != 1 and self.optimizer != "sgd":
            raise ValueError(
                f'train.loss_scale={self.loss_scale:g} requires train.optimizer="sgd"; '
                "for AdamW, set it to 1 and choose train.lr and train.encoder_lr"
            )
        if self.ema_decay and self.quantization_loss_weight:
            raise ValueError(
                "train.ema_decay and train.steady are mutually exclusive: "
                "averaged weights do not lie on the int8 grid"
            )


class DistillationConfig(BaseConfig, frozen=True):
    """The `[distil]` table. If no scheme has a weight, each that both models support gets 1.

    Attributes:
        teacher: Name or path of the teacher's checkpoint.
        mfd: Weight of multi-focusness distillation, on the per-slice logits.
        afd: Weight of attentive focusness distillation, on the slice attention.
        sfd: Weight of screened focusness distillation, on the final logits.
        temperature: Temperature of those three losses.
        pseudo_label_temperature: Divides the teacher's logits where they replace a mask. Values
            below 1 sharpen the pseudo-labels.
        mix_count: Number of mixed images that `mix_batch` adds for each sample of a batch.
        feature_loss_weight: Weight of the cosine loss between the two models' features.
    """

    teacher: str | None = None
    mfd: NonNegativeFloat | None = None
    afd: NonNegativeFloat | None = None
    sfd: NonNegativeFloat | None = None
    temperature: PositiveFloat = 2
    pseudo_label_temperature: PositiveFloat = 1
    mix_count: NonNegativeInt = field(default=0, name="remix")
    feature_loss_weight: NonNegativeFloat = field(default=0, name="features")

    @property
    def requires_online_teacher(self) -> bool:
        """Whether the teacher must run at every step, so that its outputs cannot be cached."""
        return bool(self.mix_count or self.feature_loss_weight)


class Recipe(BaseConfig, frozen=True):
    """The complete configuration of a training run.

    Attributes:
        name: Name of the model, and the stem of its checkpoint file.
        licence: Terms to record in the checkpoint. By default, those of its sources.
        model: The architecture, or None for that of `train.init`.
        train: Optimization settings.
        data: Sampling and validation settings.
        augment: Augmentation settings.
        render: Focal stack rendering, or None for the teacher's settings or else the defaults.
        distillation: Distillation settings.
        refiner: Settings of the refiner's training data.
    """

    name: ModelName
    licence: str = UNSPECIFIED_LICENCE
    model: AnyModelConfig | None = None
    train: TrainConfig = TrainConfig()
    data: DataConfig = DataConfig()
    augment: AugmentationConfig = AugmentationConfig()
    render: RenderConfig | None = None
    distillation: DistillationConfig = field(default=DistillationConfig(), name="distil")
    refiner: RefinerDataConfig = RefinerDataConfig()
