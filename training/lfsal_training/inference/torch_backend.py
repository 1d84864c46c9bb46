"""The runtime backend for `.safetensors` checkpoints."""

import os
from pathlib import Path

import torch

from lfsal.array_types import Probabilities, UInt8Array
from lfsal.backends import RefinerOutput, require_finite_output
from lfsal_training.checkpoint import load_checkpoint
from lfsal_training.inference.export_wrappers import NhwcExportWrapper, create_graph

_IMPORTING_PROCESS_ID = os.getpid()

if hasattr(os, "register_at_fork"):
    # A forked child has no OpenMP threads, and would hang or crash waiting for them.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class TorchBackend:
    """Implements `lfsal.backends.Backend` by running a checkpoint in PyTorch."""

    runtime = "PyTorch"
    native = True

    def __init__(self, path: Path, thread_count: int | None) -> None:
        """Load a checkpoint on the CPU.

        Args:
            path: The checkpoint of a refiner, or of a model whose only input is an RGB image.
            thread_count: PyTorch's process-wide thread count, or None to leave it unchanged.
                A forked child always uses one thread.

        Raises:
            ModelError: If the checkpoint cannot be loaded, or its model requires a focal stack.
        """
        checkpoint = load_checkpoint(path)
        if thread_count and os.getpid() == _IMPORTING_PROCESS_ID:
            torch.set_num_threads(thread_count)
        graph = create_graph(checkpoint.model)
        self.info = graph.describe_interface(checkpoint.make_model_info("fp32"))
        self._path = path
        self._model = NhwcExportWrapper(graph)

    def move_to(self, device: str) -> None:
        """Move the model to `device`, a result of `select_device`."""
        self._model.to(device)

    def run(self, pixels: UInt8Array) -> Probabilities:
        """Map S x S x 3 pixels to S x S probabilities."""
        return require_finite_output(self._model.run(pixels), self._path)

    def refine(self, pixels: UInt8Array, logits: Probabilities) -> RefinerOutput:
        """Map S x S x 3 pixels and S/4 x S/4 logits to a matte."""
        return self._model.refine(pixels, logits)
