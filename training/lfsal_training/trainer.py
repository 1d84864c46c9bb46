"""The entry point of training: from a recipe and datasets to a checkpoint."""

import contextlib
import logging
import signal
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from msgspec.structs import replace

from lfsal.console import console
from lfsal.errors import LfsalError
from lfsal.filesystem import lock_directory
from lfsal.parallel import get_cpu_count
from lfsal_training.checkpoint import Checkpoint, load_checkpoint, read_header
from lfsal_training.config.data import RenderConfig
from lfsal_training.config.schema import Recipe
from lfsal_training.data.errors import DatasetError
from lfsal_training.distillation.online import OnlineDistiller
from lfsal_training.distillation.schemes import resolve_loss_weights
from lfsal_training.engine.callbacks import (
    CheckpointCallback,
    DivergenceError,
    MetricsCallback,
    RunProgressBar,
)
from lfsal_training.engine.curves import TensorBoardCallback, render_curves
from lfsal_training.engine.data_setup import SampleSplits, create_training_data, load_splits
from lfsal_training.engine.device import ProcessLayout, select_device, select_precision
from lfsal_training.engine.lightning_module import TrainingModule
from lfsal_training.engine.logger import JsonLinesLogger, LogRow
from lfsal_training.engine.model_setup import prepare_model
from lfsal_training.engine.objectives import Objective, RefinerObjective, SaliencyObjective
from lfsal_training.engine.provenance import create_training_record, describe_run, resolve_licence
from lfsal_training.engine.refiner_data import create_refiner_data
from lfsal_training.engine.run_directory import RunDirectory
from lfsal_training.engine.summary import format_run_summary
from lfsal_training.models.base import SaliencyModel
from lfsal_training.models.custom import CustomModelAdapter
from lfsal_training.models.refiner import Refiner
from lfsal_training.recipe import RecipeError

_MAX_WORKER_COUNT = 16


def train(
    recipe: Recipe,
    data: Sequence[str | Path],
    output: str | Path,
    network: torch.nn.Module | None = None,
    workers: int | None = None,
    save_every: float = 180,
    unlabeled: Sequence[str | Path] = (),
    device: str | None = None,
) -> Path:
    """Train a model, or resume the run in `output`, and print a summary on stderr.

    Args:
        recipe: The recipe, from `load_recipe`.
        data: Labeled datasets, each as for `--data`. May be empty if there is `unlabeled`.
        output: The run directory.
        network: Your own module, for a recipe whose model is of kind "wrapped".
        workers: Number of data loading processes. Defaults to 0 on a CPU, whose cores are better
            spent on the model, and to one per core on a GPU.
        save_every: Seconds between saves.
        unlabeled: Directories of images without masks, which the recipe's teacher labels.
        device: "cpu", "cuda" or "mps". Defaults to "cuda" if it is available, otherwise "cpu".

    Returns:
        The path of the final checkpoint.

    Raises:
        LfsalError: If the recipe or the data is invalid, `output` holds another run or is in use,
            `device` is unavailable, or training diverges.
    """
    layout = ProcessLayout.from_environment()
    device = select_device(device)
    is_gpu = device != "cpu"
    if device == "cuda":
        torch.cuda.set_device(layout.local_rank)
    if workers is None:
        workers = min(_MAX_WORKER_COUNT, get_cpu_count() // layout.local_world_size) * is_gpu
    run_directory = RunDirectory(Path(output), recipe.name)

    torch.manual_seed(recipe.train.seed)
    model, parents = prepare_model(recipe, network, run_directory.resume_path.exists())
    teacher = load_checkpoint(recipe.distillation.teacher) if recipe.distillation.teacher else None
    teacher_model = teacher.model if teacher else None
    scheme_weights = resolve_loss_weights(recipe.distillation, model, teacher_model)
    _check_inputs(recipe, model, teacher, bool(data), bool(unlabeled))

    render_config = recipe.render or (teacher.render_config if teacher else RenderConfig())
    inputs = teacher.model.inputs if teacher else model.inputs
    dataset_paths, unlabeled_directories = [*map(Path, data)], [*map(Path, unlabeled)]
    splits = load_splits(dataset_paths, unlabeled_directories, inputs, recipe.data, render_config)
    _check_splits(recipe, model, splits, layout)
    recipe = replace(recipe, model=model.config, render=render_config)
    recipe = replace(recipe, licence=resolve_licence(recipe, splits, parents, teacher))
    description = describe_run(splits, inputs, parents, teacher, scheme_weights, layout.world_size)

    with contextlib.ExitStack() as stack:
        if layout.rank == 0:
            stack.enter_context(lock_directory(run_directory.path))
            run_directory.initialize_or_verify(recipe.to_dict() | description)
            if samples := splits.labeled_validation:
                run_directory.write_validation_list(
                    [sample.name + sample.files["image"].suffix for sample in samples]
                )

        # On a GPU it is affordable to label each augmented view of an unlabeled image.
        is_online = recipe.distillation.requires_online_teacher or (is_gpu and bool(unlabeled))
        online_teacher = teacher_model if is_online else None
        objective: Objective
        if isinstance(model, Refiner):
            training_data = create_refiner_data(splits, recipe, layout, workers, device)
            objective = RefinerObjective(model, recipe)
        else:
            cached_schemes = None if is_online else list(scheme_weights)
            training_data = create_training_data(
                splits, recipe, model, teacher, cached_schemes, layout, workers, device
            )
            objective = SaliencyObjective(model, recipe, scheme_weights, online_teacher)
        distiller = OnlineDistiller(online_teacher, recipe.distillation) if online_teacher else None
        module = TrainingModule(objective, training_data, distiller)
        if layout.rank == 0:
            console.print(_summarize_run(recipe, splits, description, module.step_count, device))

        record = create_training_record(recipe, description, parents)
        header_fields = {"name": recipe.name, "licence": recipe.licence, "training": record}
        rows = _fit(module, recipe, run_directory, header_fields, layout, save_every)
        if layout.rank == 0:
            run_directory.write_curves(render_curves(rows))
            console.print(
                format_run_summary(
                    rows, run_directory, recipe, model, dataset_paths, unlabeled_directories
                )
            )
    return run_directory.checkpoint_path


def _check_inputs(
    recipe: Recipe,
    model: SaliencyModel,
    teacher: Checkpoint | None,
    has_labeled: bool,
    has_unlabeled: bool,
) -> None:
    """Reject combinations that cannot work, before any data is read."""
    if not has_labeled and not has_unlabeled:
        raise LfsalError("no training data: pass --data, --unlabeled or both")
    if has_unlabeled and (teacher is None or teacher.model.inputs != ("image",)):
        raise LfsalError("--unlabeled requires a teacher of one RGB image, such as --teacher large")
    if recipe.train.random_sizes and model.inputs != ("image",):
        raise RecipeError("train.random_sizes requires a model of one RGB image")


def _check_splits(
    recipe: Recipe, model: SaliencyModel, splits: SampleSplits, layout: ProcessLayout
) -> None:
    if len(splits.training) < layout.world_size:
        raise DatasetError(
            f"the training split has {len(splits.training)} samples; "
            f"at least {layout.world_size} are required, one per process"
        )
    fits_logits = recipe.train.fit_logit_bias or recipe.train.fit_logit_scale
    if fits_logits and not (model.get_logit_layer() and splits.labeled_validation):
        raise RecipeError(
            'train.fit_logit_scale or train.fit_offset requires a model of kind "student" or '
            '"vit", and labeled validation samples'
        )


def _summarize_run(
    recipe: Recipe, splits: SampleSplits, description: dict[str, Any], step_count: int, device: str
) -> str:
    details = ""
    if rendered_count := description["rendered stacks"]:
        details = f" ({rendered_count} with rendered stacks)"
    elif splits.unlabeled:
        details = f" ({len(splits.unlabeled)} unlabeled)"
    validation_count = len(splits.labeled_validation) + len(splits.unlabeled_validation)
    return (
        f"Training {recipe.name} on {len(splits.training)} samples{details}, "
        f"with {validation_count} held out: "
        f"{step_count} steps on {device}, {select_precision(device)}"
    )


def _fit(
    module: TrainingModule,
    recipe: Recipe,
    run_directory: RunDirectory,
    header_fields: dict[str, Any],
    layout: ProcessLayout,
    save_interval_seconds: float,
) -> list[LogRow]:
    """Run Lightning's loop from the stored state, if any, to the last step, and return the log."""
    logger = JsonLinesLogger(run_directory.log_path)
    metrics = MetricsCallback(run_directory, logger)
    checkpoints = CheckpointCallback(
        run_directory, logger, metrics, header_fields, save_interval_seconds
    )
    tensorboard = TensorBoardCallback(run_directory.tensorboard_directory, logger)
    callbacks = [metrics, tensorboard, checkpoints]
    if console.is_terminal:
        callbacks.append(RunProgressBar())
    is_custom_model = isinstance(module.objective.model, CustomModelAdapter)
    starts_trained = is_custom_model or recipe.train.init is not None
    strategy: DDPStrategy | str = "auto"
    if layout.world_size > 1:
        strategy = DDPStrategy(find_unused_parameters=is_custom_model or recipe.train.plain_loss)
    validation_interval = max(
        module.step_count // recipe.data.validation_run_count, module.data.sampler.steps_per_epoch
    )

    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    trainer = lightning.Trainer(
        accelerator=module.data.device,
        devices=layout.local_world_size,
        num_nodes=layout.world_size // layout.local_world_size,
        strategy=strategy,
        precision=select_precision(module.data.device),
        max_steps=module.step_count,
        val_check_interval=validation_interval,
        check_val_every_n_epoch=None,
        limit_val_batches=None if module.data.validation_datasets else 0,
        num_sanity_val_steps=-1 if starts_trained else 0,  # A whole validation run at step 0.
        callbacks=callbacks,
        logger=logger,
        enable_progress_bar=console.is_terminal,
        enable_model_summary=False,
        use_distributed_sampler=False,
    )
    resume_path = run_directory.resume_path if run_directory.resume_path.exists() else None
    try:
        with contextlib.closing(tensorboard), warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)  # Hints about worker counts.
            warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
            trainer.fit(module, ckpt_path=resume_path, weights_only=True)
    except SIGTERMException:  # Lightning would exit with status 0.
        console.print(f"Stopped at step {trainer.global_step}; the same command resumes the run")
        raise SystemExit(128 + signal.SIGTERM) from None
    except DivergenceError as error:
        if trainer.is_global_zero:
            run_directory.mark_diverged()
        raise DivergenceError(
            f"training diverged: {error}. Repeat the command with a lower train.lr and "
            "train.encoder_lr; it continues from the last saved state"
        ) from error

    # A run that was killed between its last two writes has a complete state but older results.
    path = run_directory.checkpoint_path
    if trainer.is_global_zero and not (
        path.exists() and read_header(path).training.get("step") == trainer.global_step
    ):
        checkpoints.write_results(module, trainer.global_step)
    return logger.rows
