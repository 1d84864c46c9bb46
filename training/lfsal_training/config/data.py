"""Configuration of sampling, augmentation and focal stack rendering.

Where an attribute has a `field(name=...)`, that name is its key in recipes and stored files.
"""

from typing import Annotated, Literal

from msgspec import Meta, field

from lfsal.model_registry import DEFAULT_MODEL
from lfsal_training.config.base import BaseConfig, Fraction, NonNegativeInt, PositiveInt


class DataConfig(BaseConfig, frozen=True):
    """The `[data]` table.

    Attributes:
        max_validation_count: Upper limit on the number of held-out samples.
        validation_run_count: Number of validation runs, which are at least one epoch apart.
        exclude: Names of samples to leave out.
        small_foreground_exponent: Exponent of `compute_sampling_weights`; 0 samples uniformly.
        unlabeled_fraction: Expected fraction of unlabeled images in a batch, if there are labeled
            samples too.
    """

    max_validation_count: NonNegativeInt = field(default=500, name="validation")
    validation_run_count: PositiveInt = field(default=10, name="reports")
    exclude: tuple[str, ...] = ()
    small_foreground_exponent: Fraction = field(default=0, name="favour_small")
    unlabeled_fraction: Annotated[float, Meta(gt=0, lt=1)] = 0.6


class AugmentationConfig(BaseConfig, frozen=True):
    """The `[augment]` table. Probabilities apply to each sample.

    Attributes:
        zoom: Range of the log-uniform scale factor.
        rotate: Maximum rotation in degrees.
        color_jitter_probability: Probability of `sample_color_jitter`.
        degradation_probability: Probability of `apply_random_degradation`.
        negative_probability: Probability of `make_negative_sample`.
        zoom_out_probability: Probability of `zoom_out`.
        close_up_probability: Probability of `crop_close_up`.
        backdrop_probability: Probability of `composite_on_backdrop`.
        guide_dropout_probability: Probability that a guide modality is replaced by a constant.
    """

    zoom: tuple[float, float] = (0.75, 1.3)
    rotate: Annotated[float, Meta(ge=0, le=180)] = 12
    color_jitter_probability: Fraction = field(default=0.6, name="colour")
    degradation_probability: Fraction = field(default=0.15, name="phone")
    negative_probability: Fraction = field(default=0.03, name="empty")
    zoom_out_probability: Fraction = field(default=0, name="distant")
    close_up_probability: Fraction = 0
    backdrop_probability: Fraction = 0
    guide_dropout_probability: Fraction = field(default=0, name="unguided")


class RefinerDataConfig(BaseConfig, frozen=True):
    """The `[refiner]` table, for a model of kind "refiner".

    Attributes:
        student: Name or path of the model whose coarse logits the refiner learns to correct.
        crop_size: Width and height of the training views after those of `train.sizes`.
        echo_count: Number of steps that use each batch. On a CPU a batch costs two steps.
    """

    student: str = DEFAULT_MODEL
    crop_size: Annotated[int, Meta(ge=32, le=256, multiple_of=32)] = 256
    echo_count: Annotated[int, Meta(ge=1, le=4)] = 1


class RenderConfig(BaseConfig, frozen=True):
    """The `[render]` table.

    Attributes:
        layers: Number of depth layers.
        blur: Range of the largest blur radius, as a fraction of the image size.
        noise: Range of the sensor noise's standard deviation, in 8-bit levels.
        depth_model: Name or directory of a transformers depth-estimation model.
        near: Whether near objects are bright or dark in depth maps.
    """

    layers: Annotated[int, Meta(ge=2, le=32)] = 6
    blur: tuple[float, float] = (0.006, 0.035)
    noise: tuple[float, float] = (0, 3)
    depth_model: str | None = None
    near: Literal["bright", "dark"] = "bright"
