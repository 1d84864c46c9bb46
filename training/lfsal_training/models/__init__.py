"""Saliency models. Each is built from a config struct that is tagged by its `kind` field."""

from torch import nn

from lfsal.errors import ModelError
from lfsal_training.models.base import SaliencyModel
from lfsal_training.models.custom import CustomModelAdapter, CustomModelConfig
from lfsal_training.models.focal_stream import FocalStreamConfig
from lfsal_training.models.gfrnet import GFRNetConfig
from lfsal_training.models.refiner import RefinerConfig
from lfsal_training.models.rgb_teacher import RGBTeacherConfig
from lfsal_training.models.student import StudentConfig
from lfsal_training.models.vit_segmenter import VitSegmenterConfig

type AnyModelConfig = (
    StudentConfig
    | FocalStreamConfig
    | GFRNetConfig
    | RGBTeacherConfig
    | VitSegmenterConfig
    | CustomModelConfig
    | RefinerConfig
)


def create_model(
    config: AnyModelConfig, pretrained: bool = False, network: nn.Module | None = None
) -> SaliencyModel:
    """Build the model that `config` describes.

    Args:
        config: The `[model]` table of a recipe or of a checkpoint header.
        pretrained: Whether to initialize encoders with their published weights.
        network: The user-defined module to adapt. Required if `config.kind` is "wrapped".

    Returns:
        The model.

    Raises:
        ModelError: If `network` does not match `config.kind`, or the encoder cannot be built.
    """
    if network is None:
        return config.build(pretrained)
    if not isinstance(config, CustomModelConfig):
        raise ModelError(f'network= requires model.kind = "wrapped", got "{config.kind}"')
    return CustomModelAdapter(config, network)
