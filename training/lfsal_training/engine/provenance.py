"""The record of where a checkpoint comes from: its data, its teacher and its earlier stages."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lfsal_training.cache import compute_digest
from lfsal_training.checkpoint import Checkpoint
from lfsal_training.config.schema import Recipe
from lfsal_training.constants import UNSPECIFIED_LICENCE
from lfsal_training.engine.data_setup import SampleSplits
from lfsal_training.models.custom import CustomModelConfig
from lfsal_training.models.refiner import RefinerConfig

_PATH_KEYS = (
    ("train", "init"),
    ("refiner", "student"),
    ("distil", "teacher"),
    ("render", "depth_model"),
)


def describe_run(
    splits: SampleSplits,
    inputs: Sequence[str],
    parents: Sequence[Checkpoint],
    teacher: Checkpoint | None,
    scheme_weights: dict[str, float],
    world_size: int,
) -> dict[str, Any]:
    """Return what determines a run's result besides its recipe, by the keys in `run.json`."""
    all_samples = splits.training + splits.labeled_validation + splits.unlabeled_validation
    return {
        "sample names": compute_digest(*(sample.name for sample in splits.training)),
        "sample contents": compute_digest(*(sample.digest for sample in all_samples)),
        "labeled samples": len(splits.labeled),
        "unlabeled samples": len(splits.unlabeled),
        "rendered stacks": sum("stack" in inputs and not sample.stack for sample in splits.labeled),
        "parents": [parent.sha256 for parent in parents],
        "teacher": teacher.sha256 if teacher else None,
        "schemes": scheme_weights,
        "process count": world_size,
    }


def create_training_record(
    recipe: Recipe, run_description: dict[str, Any], parents: Sequence[Checkpoint]
) -> dict[str, Any]:
    """Create the constant part of a checkpoint header's `training` field.

    Args:
        recipe: The recipe. Its paths are reduced to file names, since checkpoints get shared.
        run_description: The result of `describe_run`.
        parents: The checkpoints that the weights start from.

    Returns:
        The record. Its `previous_stages` are the records of all ancestors, oldest first.
    """
    recipe_table = recipe.to_dict()
    del recipe_table["model"]
    for table_name, key in _PATH_KEYS:
        if path := recipe_table[table_name][key]:
            recipe_table[table_name][key] = Path(path).name

    stages = []
    for parent in parents:
        last_stage = {"sha256": parent.sha256, **parent.header.training}
        lineage = [*last_stage.pop("previous_stages", []), last_stage]
        stages += [stage for stage in lineage if stage not in stages]
    return {
        "recipe": recipe_table,
        **run_description,
        "previous_stages": stages,
    }


def resolve_licence(
    recipe: Recipe,
    splits: SampleSplits,
    parents: Sequence[Checkpoint],
    teacher: Checkpoint | None,
) -> str:
    """Determine the terms to record in a checkpoint.

    Args:
        recipe: The recipe, with its `model` table. Its own `licence` takes precedence.
        splits: The samples. DUTS is recognized by its directory names.
        parents: The checkpoints that the weights start from.
        teacher: The teacher, if there is one.

    Returns:
        The terms of every known source, or `UNSPECIFIED_LICENCE`.
    """
    if recipe.licence != UNSPECIFIED_LICENCE:
        return recipe.licence
    sources = [*parents, teacher] if teacher else parents
    terms = [term for source in sources for term in source.header.licence.split("; ")]
    is_duts = any("DUTS-T" in sample.files["image"].parent.name for sample in splits.labeled)
    if is_duts and not any("DUTS" in term for term in terms):
        terms.append("Research use only: trained on DUTS")
    config = recipe.model if recipe.train.pretrained and not parents else None
    if config and not isinstance(config, CustomModelConfig | RefinerConfig):
        terms.append(f"The terms of the pretrained {config.encoder} weights apply")
    known_terms = dict.fromkeys(term for term in terms if term != UNSPECIFIED_LICENCE)
    return "; ".join(known_terms) or UNSPECIFIED_LICENCE
