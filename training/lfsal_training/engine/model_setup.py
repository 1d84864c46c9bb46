"""Construction and initialization of the model to train."""

from typing import NamedTuple

from torch import nn

from lfsal_training.checkpoint import Checkpoint, load_checkpoint
from lfsal_training.config.schema import Recipe
from lfsal_training.models import create_model
from lfsal_training.models.base import SaliencyModel
from lfsal_training.models.encoders import Encoder
from lfsal_training.recipe import RecipeError


class InitializedModel(NamedTuple):
    """A model that is ready to train.

    Attributes:
        model: The model.
        parents: The checkpoint that its weights come from, if `train.init` names one.
    """

    model: SaliencyModel
    parents: list[Checkpoint]


def prepare_model(
    recipe: Recipe, network: nn.Module | None = None, is_resuming: bool = False
) -> InitializedModel:
    """Build a recipe's model, initialize its weights and freeze its first stages.

    Args:
        recipe: The recipe.
        network: The user's module, for a model of kind "wrapped".
        is_resuming: Whether the weights will be restored from a run, so none are downloaded.

    Returns:
        The model and its parent checkpoints.

    Raises:
        RecipeError: If the recipe defines no model, or its checkpoints do not match the model.
    """
    config = recipe.train
    parents = [load_checkpoint(config.init, network)] if config.init else []
    model_config = recipe.model or (parents[0].header.model if parents else None)
    if model_config is None:
        raise RecipeError(f"recipe {recipe.name} requires a [model] table or train.init")
    pretrained = config.pretrained and not is_resuming and not parents
    model = create_model(model_config, pretrained, network)

    if parents:
        try:
            model.load_state_dict(parents[0].model.state_dict())
        except RuntimeError as error:
            mismatch = str(error).splitlines()[1].strip()[:200]
            raise RecipeError(
                f"train.init={config.init} does not match [model]: {mismatch}"
            ) from error
    for module in model.modules():
        if isinstance(module, Encoder):
            module.freeze(config.frozen_stages)
    return InitializedModel(model, parents)
