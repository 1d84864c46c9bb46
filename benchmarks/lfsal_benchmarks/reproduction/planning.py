"""Validation of a table's recipes and datasets, so that no error waits for a run to finish."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from lfsal.errors import LfsalError
from lfsal_benchmarks.accuracy import EvaluationDataset
from lfsal_benchmarks.published.identification import identify_test_set
from lfsal_benchmarks.reproduction.experiments import TEACHER_RECIPE, Experiment
from lfsal_training.checkpoint import load_checkpoint
from lfsal_training.config.schema import Recipe
from lfsal_training.data.loading import load_dataset
from lfsal_training.distillation.schemes import SCHEME_OUTPUTS
from lfsal_training.engine.run_directory import RunDirectory
from lfsal_training.recipe import load_recipe


class EvaluationSet(NamedTuple):
    """A dataset that every row is scored on.

    `title` is the paper's name only for one of the paper's sets, and `note` says what was scored
    under that name.
    """

    dataset: EvaluationDataset
    title: str
    note: str = ""


def plan_runs(
    experiment: Experiment, overrides: Sequence[str], teacher: str | None, output_directory: Path
) -> dict[str, Recipe]:
    """Return the recipes of a table by name, in run order, with the teacher of those that distill.

    Without `teacher`, the teacher is the first run. An override `RECIPE:KEY=VALUE` applies to one
    recipe, and `KEY=VALUE` to all.

    Raises:
        LfsalError: If an override is invalid, or `teacher` is unused or lacks a scheme.
    """
    names = list(experiment.recipes_by_method.values())
    if teacher:
        _check_teacher(experiment, teacher)
    elif experiment.uses_teacher:
        names.insert(0, TEACHER_RECIPE)

    overrides_by_name: dict[str, list[str]] = {name: [] for name in names}
    for override in overrides:
        is_scoped = ":" in override.partition("=")[0]
        scope, assignment = override.split(":", 1) if is_scoped else ("", override)
        if is_scoped and scope not in overrides_by_name:
            raise LfsalError(
                f"--set {override}: {scope} is not one of the recipes to run "
                f"({', '.join(overrides_by_name)})"
            )
        for name in [scope] if is_scoped else overrides_by_name:
            overrides_by_name[name].append(assignment)
    recipes = {name: load_recipe(name, changes) for name, changes in overrides_by_name.items()}

    if experiment.uses_teacher and not teacher:
        run = RunDirectory(output_directory / TEACHER_RECIPE, recipes[TEACHER_RECIPE].name)
        teacher = str(run.checkpoint_path)
    for name, recipe in recipes.items():
        config = recipe.distillation
        if config.mfd or config.afd or config.sfd:
            recipes[name] = replace(recipe, distillation=replace(config, teacher=teacher))
    return recipes


def load_evaluation_sets(
    experiment: Experiment, arguments: Sequence[str], training_paths: Sequence[Path]
) -> list[EvaluationSet]:
    """Validate the values of `--test`, each `[NAME=]DATA`, and match them to the paper's sets."""
    training_images = {
        sample.files["image"].resolve()
        for path in training_paths
        for sample in load_dataset(path, "train")
    }
    inputs = ("image",) if experiment.uses_teacher else ("image", "stack")
    evaluation_sets: dict[str, EvaluationSet] = {}
    for argument in arguments:
        name, separator, text = argument.partition("=")
        is_named = bool(separator) and name in experiment.test_sets
        path = Path(text if is_named else argument)
        dataset = EvaluationDataset(path)
        samples = dataset.load_samples(inputs)
        image_paths = {sample.files["image"].resolve() for sample in samples}
        if shared_paths := image_paths & training_images:
            raise LfsalError(
                f"--test {argument} has {len(shared_paths)} images that are also in --data, such "
                f"as {min(shared_paths)}; select the test samples with DIR@LIST"
            )

        description = f"{path} ({len(samples)} images)"
        if is_named:
            note = f"Measured {name} scores are on {description}, not verified as the paper's."
            evaluation_set = EvaluationSet(dataset, name, note)
        elif (identified_name := identify_test_set(path, samples)) in experiment.test_sets:
            evaluation_set = EvaluationSet(dataset, identified_name)
        else:
            evaluation_set = EvaluationSet(dataset, description)
        if evaluation_sets.setdefault(evaluation_set.title, evaluation_set) is not evaluation_set:
            raise LfsalError(f"--test gives {evaluation_set.title} more than once")
    return list(evaluation_sets.values())


def _check_teacher(experiment: Experiment, teacher: str) -> None:
    if not experiment.uses_teacher:
        raise LfsalError("--teacher does not apply to this table, whose rows are teachers")
    schemes = load_checkpoint(teacher).model.schemes
    if missing_schemes := [scheme for scheme in SCHEME_OUTPUTS if scheme not in schemes]:
        raise LfsalError(
            f"--teacher {teacher} does not support {', '.join(missing_schemes)}; "
            "pass a teacher that takes a focal stack"
        )
