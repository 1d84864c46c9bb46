"""The order of training samples, as a pure function of the seed and the step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class SampleKey(NamedTuple):
    """Identifies one augmented view of a sample.

    Attributes:
        sample_index: Index of the sample in the dataset.
        epoch: The epoch.
        size: Width and height of the view, in pixels.
        occurrence: Distinguishes the views of a sample that is drawn several times in an epoch.
    """

    sample_index: int
    epoch: int
    size: int
    occurrence: int = 0


@dataclass(frozen=True)
class ResumableBatchSampler:
    """Generates the batches of a whole run, starting at any step.

    Attributes:
        sample_count: Number of samples in the dataset, and of draws in an epoch.
        batch_size: Samples per step and process.
        epochs: Length of the run.
        seed: Seed of the order.
        sizes: View sizes, which are used in order for equal numbers of steps.
        world_size: Number of processes that share each epoch.
        sampling_weights: Relative frequency of each sample. If empty, each occurs once per epoch.
    """

    sample_count: int
    batch_size: int
    epochs: float
    seed: int
    sizes: Sequence[int]
    world_size: int = 1
    sampling_weights: Sequence[float] = ()

    @property
    def steps_per_epoch(self) -> int:
        """Number of steps in an epoch. An incomplete last batch is dropped."""
        return max(1, self.sample_count // (self.batch_size * self.world_size))

    @property
    def step_count(self) -> int:
        """Number of steps in the run."""
        return max(1, round(self.epochs * self.steps_per_epoch))

    def iterate_batches(self, start_step: int, rank: int = 0) -> Iterator[list[SampleKey]]:
        """Yield the keys of process `rank`'s batch for each step, from `start_step` to the end."""
        for step in range(start_step, self.step_count):
            epoch, batch_index = divmod(step, self.steps_per_epoch)
            if step == start_step or batch_index == 0:
                rank_draws = self._sample_epoch(epoch)[rank :: self.world_size]
            size = self.sizes[int(step / self.step_count * len(self.sizes))]
            start = batch_index * self.batch_size
            yield [
                SampleKey(sample_index, epoch, size, occurrence)
                for sample_index, occurrence in rank_draws[start : start + self.batch_size]
            ]

    def _sample_epoch(self, epoch: int) -> list[tuple[int, int]]:
        """Return shuffled (sample index, occurrence) pairs, drawn by systematic sampling."""
        rng = np.random.default_rng([self.seed, epoch])
        permutation = rng.permutation(self.sample_count)
        draw_indices = np.arange(self.sample_count)
        cumulative_weights = np.cumsum(self.sampling_weights or np.ones(self.sample_count))
        positions = (draw_indices + rng.random()) * cumulative_weights[-1] / self.sample_count
        sample_indices = cumulative_weights.searchsorted(positions, "right")
        occurrences = draw_indices - sample_indices.searchsorted(sample_indices)
        return list(
            zip(
                sample_indices[permutation].tolist(), occurrences[permutation].tolist(), strict=True
            )
        )
