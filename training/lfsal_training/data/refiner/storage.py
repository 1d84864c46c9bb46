"""Decoded training images, kept on the training device for the whole run."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from lfsal.array_types import UInt8Array
from lfsal.console import create_progress_bar
from lfsal_training.data.dataloader import create_dataloader

_MAX_GPU_MEMORY_FRACTION = 0.5
_ITEMS_PER_TASK = 16


class _MappedDataset[Item, Value](Dataset[Value]):
    def __init__(self, function: Callable[[Item], Value], items: Sequence[Item]) -> None:
        self._function = function
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> Value:
        return self._function(self._items[index])


def map_in_workers[Item, Value](
    function: Callable[[Item], Value], items: Sequence[Item], worker_count: int, description: str
) -> Iterator[Value]:
    """Yield `function` of each item, in order, from data loading processes, with a progress bar."""
    dataloader = create_dataloader(
        _MappedDataset(function, items), worker_count, batch_size=_ITEMS_PER_TASK, collate_fn=list
    )
    values = (value for batch in dataloader for value in batch)
    with create_progress_bar() as progress_bar:
        yield from progress_bar.track(values, len(items), description=description)


def store_images(arrays: Iterable[UInt8Array], shape: tuple[int, ...], device: str) -> Tensor:
    """Collect images on `device`, or in a memory-mapped temporary file if they do not fit on it.

    Args:
        arrays: Batches of images, each n x H x W x C.
        shape: The shape of their concatenation.
        device: The device type of the run.

    Returns:
        The concatenation, as N x C x H x W bytes.
    """
    shape = (shape[0], shape[3], *shape[1:3])  # Elementwise operations are faster on planes.
    free_byte_count = torch.cuda.mem_get_info()[0] if device == "cuda" else 0
    if math.prod(shape) <= _MAX_GPU_MEMORY_FRACTION * free_byte_count:
        storage = torch.empty(shape, dtype=torch.uint8, device=device)
    else:
        with tempfile.TemporaryFile() as file:
            storage = torch.from_numpy(np.memmap(file, np.uint8, "w+", shape=shape))
    start = 0
    for array in arrays:
        storage[start : start + len(array)] = (
            torch.from_numpy(array).to(storage.device).movedim(3, 1)
        )
        start += len(array)
    return storage


def select_images(storage: Tensor, indices: Tensor) -> Tensor:
    """Return the images of `storage` at `indices`, as floats on the device of `indices`."""
    return storage[indices.to(storage.device)].to(indices.device).float()
