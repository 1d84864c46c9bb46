"""Batches that are created on the training device, from images that are stored there."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.data import Dataset

from lfsal_training.data.dataloader import create_dataloader
from lfsal_training.data.sampler import ResumableBatchSampler, SampleKey

type BatchFunction = Callable[[Tensor, int], dict[str, Tensor]]
"""Creates a random batch from sample indices and a view size, on the device of the indices."""

_ECHO_LAG = 8
"""The number of batches that are created between two uses of one batch."""


@dataclass(frozen=True)
class _SeededBatches(Dataset[dict[str, Tensor]]):
    create_batch: BatchFunction
    device: str

    def __getitem__(self, key: tuple[int, list[SampleKey]]) -> dict[str, Tensor]:
        seed, sample_keys = key
        torch.manual_seed(seed)
        indices = torch.tensor([sample_key.sample_index for sample_key in sample_keys])
        return self.create_batch(indices.to(self.device, non_blocking=True), sample_keys[0].size)


def generate_device_batches(
    create_batch: BatchFunction,
    sampler: ResumableBatchSampler,
    start_step: int,
    rank: int,
    device: str,
    worker_count: int = 0,
    echo_count: int = 1,
) -> Iterator[dict[str, Tensor]]:
    """Generate one process's batches. Each depends only on the seed, the step and `rank`.

    Args:
        create_batch: The function that augments the stored images.
        sampler: The order of the samples.
        start_step: The first step.
        rank: Index of the process.
        device: The device type of the run.
        worker_count: Number of processes that create batches, if `device` is the CPU.
        echo_count: Number of steps that use one batch, rotated by 90 degrees each time.

    Yields:
        The batch of each step, up to the end of the run.
    """
    history_length = 1 + (echo_count - 1) * _ECHO_LAG
    first_step = echo_count * max(0, start_step // echo_count - history_length + 1)
    steps = range(first_step, sampler.step_count, echo_count)
    seeds = (hash((sampler.seed, step, rank, 1)) for step in steps)
    key_batches = itertools.islice(sampler.iterate_batches(first_step, rank), 0, None, echo_count)
    dataloader = create_dataloader(
        _SeededBatches(create_batch, device),
        worker_count if device == "cpu" else 0,
        batch_size=None,
        sampler=zip(seeds, key_batches, strict=True),
    )
    history: deque[dict[str, Tensor]] = deque(maxlen=history_length)
    for step, batch in zip(steps, dataloader, strict=True):
        history.appendleft(batch)
        for echo_step in range(max(step, start_step), min(step + echo_count, sampler.step_count)):
            turn_count = echo_step - step
            yield _rotate_batch(history[turn_count * _ECHO_LAG % len(history)], turn_count)


def _rotate_batch(batch: dict[str, Tensor], turn_count: int) -> dict[str, Tensor]:
    return {name: x.rot90(turn_count, (2, 3)).contiguous() for name, x in batch.items()}
