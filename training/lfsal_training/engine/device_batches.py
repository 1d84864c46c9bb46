"""Batches that are created on the training device, from images that are stored there."""

import itertools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from lfsal_training.data.sampler import ResumableBatchSampler

type BatchFunction = Callable[[Tensor, int], dict[str, Tensor]]
"""Creates a random batch from sample indices and a view size, on the device of the indices."""


def generate_device_batches(
    create_batch: BatchFunction,
    sampler: ResumableBatchSampler,
    start_step: int,
    rank: int,
    device: str,
    echo_count: int = 1,
) -> Iterator[dict[str, Tensor]]:
    """Generate one process's batches. Each depends only on the seed, the step and `rank`.

    Args:
        create_batch: The function that augments the stored images.
        sampler: The order of the samples.
        start_step: The first step.
        rank: Index of the process.
        device: The device type of the run.
        echo_count: Number of consecutive steps that use one batch, rotated by 90 degrees each time.

    Yields:
        The batch of each step, up to the end of the run.
    """
    first_step = start_step - start_step % echo_count
    key_batches = itertools.batched(
        sampler.iterate_batches(first_step, rank), echo_count, strict=False
    )
    for step, group in zip(itertools.count(first_step, echo_count), key_batches):
        torch.manual_seed(hash((sampler.seed, step, rank, 1)))
        indices = torch.tensor([key.sample_index for key in group[0]])
        batch = create_batch(indices.to(device, non_blocking=True), group[0][0].size)
        for echo_index in range(len(group)):
            if echo_index:
                batch = {name: x.rot90(1, (2, 3)).contiguous() for name, x in batch.items()}
            if step + echo_index >= start_step:
                yield batch
