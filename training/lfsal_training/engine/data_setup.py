"""Assembly of a run's datasets, sampler and data loaders."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from lfsal.console import console
from lfsal_training.checkpoint import Checkpoint
from lfsal_training.config.data import DataConfig, RenderConfig
from lfsal_training.config.schema import Recipe, TrainConfig
from lfsal_training.data.dataloader import collate_samples, create_dataloader
from lfsal_training.data.dataset import TrainingDataset
from lfsal_training.data.discovery import SamplePaths
from lfsal_training.data.loading import load_samples, load_validation_samples
from lfsal_training.data.sampler import ResumableBatchSampler
from lfsal_training.data.splits import compute_sampling_weights, split_train_validation
from lfsal_training.data.unlabeled import load_unlabeled_samples
from lfsal_training.distillation.schemes import SCHEME_OUTPUTS
from lfsal_training.distillation.teacher_cache import TeacherCache, cache_teacher_outputs
from lfsal_training.engine.device import ProcessLayout
from lfsal_training.evaluation.validation import (
    ValidationDataset,
    ValidationItem,
    collate_validation_items,
)
from lfsal_training.models.base import SaliencyModel

_MAX_VALIDATION_WORKER_COUNT = 4
_DUTS_TEST_DUPLICATE = "ILSVRC2014_train_00019441"
"""In both DUTS-TR and DUTS-TE. Built-in recipes exclude it, whatever data they are given."""


@dataclass(frozen=True)
class SampleSplits:
    """The samples of a run.

    Attributes:
        labeled: Training samples with masks.
        labeled_validation: Held-out samples with masks.
        unlabeled: Training images without masks.
        unlabeled_validation: Held-out images, on which agreement with the teacher is scored.
    """

    labeled: list[SamplePaths]
    labeled_validation: list[SamplePaths]
    unlabeled: list[SamplePaths]
    unlabeled_validation: list[SamplePaths]

    @property
    def training(self) -> list[SamplePaths]:
        """All training samples, labeled ones first."""
        return self.labeled + self.unlabeled


@dataclass(frozen=True)
class TrainingData:
    """The datasets of a run.

    Attributes:
        create_train_dataloader: Returns a process's batches up to the end of the run, given the
            first step and the process's rank.
        sampler: The order of the training samples.
        validation_datasets: Non-empty validation datasets, by the prefix of their scores' names.
        worker_count: Number of data loading processes.
        device: The type of the device that the batches are for.
    """

    create_train_dataloader: Callable[[int, int], Iterable[dict[str, Tensor]]]
    sampler: ResumableBatchSampler
    validation_datasets: Mapping[str, Dataset[ValidationItem]]
    worker_count: int = 0
    device: str = "cpu"

    def create_validation_dataloaders(self) -> list[DataLoader[Any]]:
        """Create a loader for each of `validation_datasets`."""
        return [
            create_dataloader(
                dataset,
                min(self.worker_count, _MAX_VALIDATION_WORKER_COUNT),
                batch_size=self.sampler.batch_size,
                collate_fn=collate_validation_items,
            )
            for dataset in self.validation_datasets.values()
        ]


def load_splits(
    dataset_paths: Sequence[Path],
    unlabeled_directories: Sequence[Path],
    inputs: Sequence[str],
    config: DataConfig,
    render_config: RenderConfig,
) -> SampleSplits:
    """Find and check every sample, and split off the validation samples.

    Args:
        dataset_paths: Labeled datasets. If any has a validation part, no other labeled sample is
            held out.
        unlabeled_directories: Directories of images without masks.
        inputs: The modalities that the model or its teacher takes.
        config: The `[data]` table.
        render_config: Settings for rendering missing focal stacks.

    Returns:
        The samples, without those in `config.exclude`.
    """
    labeled, validation, unlabeled = [], [], []
    for path in dataset_paths:
        labeled += load_samples(inputs, path, "train", render_config)
        validation += load_validation_samples(inputs, path, render_config)
    for directory in unlabeled_directories:
        unlabeled += load_unlabeled_samples(directory)

    all_names = {sample.name for sample in labeled + validation + unlabeled}
    if unmatched_names := set(config.exclude) - all_names - {_DUTS_TEST_DUPLICATE}:
        console.print(f"data.exclude matches no sample: {', '.join(sorted(unmatched_names))}")
    labeled, validation, unlabeled = (
        [sample for sample in samples if sample.name not in config.exclude]
        for samples in (labeled, validation, unlabeled)
    )

    held_out_count = 0 if validation else config.max_validation_count
    labeled, held_out = split_train_validation(labeled, held_out_count)
    unlabeled, unlabeled_held_out = split_train_validation(unlabeled, config.max_validation_count)
    return SampleSplits(labeled, validation + held_out, unlabeled, unlabeled_held_out)


def create_training_data(
    splits: SampleSplits,
    recipe: Recipe,
    model: SaliencyModel,
    teacher: Checkpoint | None,
    cached_schemes: Sequence[str] | None,
    layout: ProcessLayout,
    worker_count: int,
    device: str = "cpu",
) -> TrainingData:
    """Create the datasets, and cache the teacher outputs that they need.

    Args:
        splits: The samples.
        recipe: The recipe.
        model: The model to train.
        teacher: The teacher, if there is one.
        cached_schemes: The schemes whose targets come from the cache, or None if the teacher
            runs online.
        layout: The position of this process.
        worker_count: Number of data loading processes.
        device: The device type of the run, on which the teacher runs too.

    Returns:
        The datasets and the sampler.
    """
    render_config = recipe.render or RenderConfig()

    def cache_outputs(
        samples: Sequence[SamplePaths], temperature: float = 1, first_index: int = 0
    ) -> TeacherCache:
        assert teacher is not None
        start_fraction = layout.rank / layout.world_size
        paths = cache_teacher_outputs(
            teacher, samples, render_config, start_fraction, worker_count, device
        )
        return TeacherCache(paths, temperature, first_index)

    teacher_outputs = None
    if cached_schemes is not None and (cached_schemes or splits.unlabeled):
        temperature = recipe.distillation.pseudo_label_temperature
        # Without a scheme, the teacher only labels the images that have no mask.
        first_index = 0 if cached_schemes else len(splits.labeled)
        teacher_outputs = cache_outputs(splits.training[first_index:], temperature, first_index)
    size = model.config.size
    dataset = TrainingDataset(
        splits.training,
        recipe.augment,
        recipe.train.seed,
        model.inputs,
        model.guide_inputs,
        render_config,
        teacher_outputs,
        {scheme: SCHEME_OUTPUTS[scheme] for scheme in cached_schemes or ()},
    )

    validation_datasets = {}
    if samples := splits.labeled_validation:
        validation_datasets[""] = ValidationDataset(samples, model.inputs, size, render_config)
    if samples := splits.unlabeled_validation:
        validation_datasets["teacher_"] = ValidationDataset(
            samples, model.inputs, size, render_config, cache_outputs(samples)
        )

    weights = _compute_mixture_weights(splits, recipe.data)
    sampler = create_sampler(recipe.train, len(splits.training), weights, size, layout)

    def create_train_dataloader(start_step: int, rank: int) -> DataLoader[Any]:
        return create_dataloader(
            dataset,
            worker_count,
            batch_sampler=sampler.iterate_batches(start_step, rank),
            collate_fn=collate_samples,
            pin_memory=device == "cuda",
        )

    return TrainingData(create_train_dataloader, sampler, validation_datasets, worker_count, device)


def create_sampler(
    config: TrainConfig,
    sample_count: int,
    sampling_weights: Sequence[float],
    size: int,
    layout: ProcessLayout,
) -> ResumableBatchSampler:
    """Create the sampler of a run whose last views are `size` pixels wide."""
    sampler = ResumableBatchSampler(
        sample_count=sample_count,
        batch_size=config.batch_size,
        epochs=config.epochs,
        seed=config.seed,
        sizes=[*(min(side, size) for side in config.progressive_sizes), size],
        world_size=layout.world_size,
        sampling_weights=sampling_weights,
    )
    if config.step_count:
        return replace(sampler, epochs=config.step_count / sampler.steps_per_epoch)
    return sampler


def _compute_mixture_weights(splits: SampleSplits, config: DataConfig) -> list[float]:
    """Weight the training samples so that unlabeled ones make up `config.unlabeled_fraction`."""
    if not splits.labeled:
        return []
    weights = [1.0] * len(splits.labeled)
    if config.small_foreground_exponent:
        weights = compute_sampling_weights(splits.labeled, config.small_foreground_exponent)
    if splits.unlabeled:
        odds = config.unlabeled_fraction / (1 - config.unlabeled_fraction)
        weights += [odds * sum(weights) / len(splits.unlabeled)] * len(splits.unlabeled)
    return weights
