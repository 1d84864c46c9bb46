"""Batching of samples, and construction of data loaders."""

import sys
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from lfsal_training.data.preprocessing import SampleArrays


def collate_samples(samples: Sequence[SampleArrays]) -> dict[str, Tensor]:
    """Stack channels-last arrays into B x ... x C x H x W tensors, in the same memory order."""
    return {
        name: torch.from_numpy(np.stack([sample[name] for sample in samples])).movedim(-1, -3)
        for name in samples[0]
    }


def create_dataloader(dataset: Dataset[Any], worker_count: int, **options: Any) -> DataLoader[Any]:
    """Create a data loader.

    On Linux its workers are forked, because Python's default would run the caller's script again.

    Args:
        dataset: The dataset.
        worker_count: Number of worker processes; 0 loads in the calling process.
        **options: Further arguments of `DataLoader`.

    Returns:
        The data loader.
    """
    return DataLoader(
        dataset,
        num_workers=worker_count,
        multiprocessing_context="fork" if worker_count and sys.platform == "linux" else None,
        worker_init_fn=_disable_opencv_threads,
        **options,
    )


def _disable_opencv_threads(worker_index: int) -> None:
    cv2.setNumThreads(0)
