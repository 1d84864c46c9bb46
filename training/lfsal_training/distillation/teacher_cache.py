"""Offline distillation: a teacher's logits for each sample, computed once and cached on disk."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils.data import Dataset

from lfsal.array_types import FloatArray
from lfsal.console import create_progress_bar
from lfsal.filesystem import write_atomically
from lfsal.image.decoding import DecodedImage
from lfsal_training.cache import compute_digest, get_cache_directory
from lfsal_training.checkpoint import Checkpoint
from lfsal_training.config.data import RenderConfig
from lfsal_training.data.dataloader import create_dataloader
from lfsal_training.data.discovery import SamplePaths
from lfsal_training.data.preprocessing import SampleArrays, load_evaluation_sample
from lfsal_training.distillation.schemes import SCHEME_OUTPUTS
from lfsal_training.inference.forward import run_inference
from lfsal_training.models.base import SaliencyModel

TEACHER_CACHE_VERSION = 1
"""Increment it when a change to decoding, rendering or a model's code changes cached logits."""

_OUTPUT_STRIDE = 4
_GPU_BATCH_SIZE = 8


@dataclass(frozen=True)
class TeacherCache:
    """The cached logits of a list of samples.

    Attributes:
        paths: The file of each sample.
        pseudo_label_temperature: Divides the logits in `read_pseudo_label`.
        first_index: The index of the sample whose file is the first of `paths`.
    """

    paths: Sequence[Path]
    pseudo_label_temperature: float = 1
    first_index: int = 0

    def read_logits(self, index: int) -> dict[str, FloatArray]:
        """Read sample `index`'s logits by scheme: h x w x C maps, and 1 x 1 x 12 for "afd"."""
        arrays = safetensors.numpy.load(self.paths[index - self.first_index].read_bytes())
        # PyTorch converts from fp16 several times faster than NumPy.
        return {name: torch.from_numpy(array).float().numpy() for name, array in arrays.items()}

    def read_pseudo_label(self, index: int) -> Image.Image:
        """Return the teacher's 8-bit mask for sample `index`, at the teacher's input size."""
        logits = torch.from_numpy(self.read_logits(index)["sfd"]).movedim(-1, 0)[None]
        logits = F.interpolate(logits, scale_factor=_OUTPUT_STRIDE, mode="bilinear")[0, 0]
        probabilities = (logits / self.pseudo_label_temperature).sigmoid()
        return Image.fromarray((255 * probabilities).round().byte().numpy())


@dataclass(frozen=True)
class _TeacherInputDataset(Dataset[SampleArrays]):
    samples: Sequence[SamplePaths]
    inputs: tuple[str, ...]
    size: int
    render_config: RenderConfig

    def __getitem__(self, index: int) -> SampleArrays:
        sample = self.samples[index]
        if self.inputs == ("image",):
            image = DecodedImage(sample.files["image"], self.size)
            return {"image": image.to_model_input(self.size)}
        return load_evaluation_sample(sample, self.inputs, self.size, self.render_config)


def cache_teacher_outputs(
    teacher: Checkpoint,
    samples: Sequence[SamplePaths],
    render_config: RenderConfig,
    start_fraction: float = 0,
    worker_count: int = 0,
    device: str = "cpu",
) -> list[Path]:
    """Run a teacher on the samples that are not in the cache yet.

    An entry's key is a hash of the checkpoint, `render_config` and the sample's name and files.

    Args:
        teacher: The teacher.
        samples: The samples. Those for an RGB teacher need no mask.
        render_config: Rendering settings, for a teacher that takes a focal stack.
        start_fraction: Where in `samples` to start. Processes that share a cache start at
            different positions, and skip the entries that the others have written.
        worker_count: Number of data loading processes.
        device: The device to run the teacher on.

    Returns:
        The cache file of each sample, for `TeacherCache`.
    """
    teacher_key = compute_digest(str(TEACHER_CACHE_VERSION), teacher.sha256, repr(render_config))
    cache_directory = get_cache_directory("teacher-outputs", teacher_key)
    paths = [cache_directory / sample.digest for sample in samples]
    pending_paths: deque[Path] = deque()

    def iterate_missing_indices() -> Iterator[int]:
        start = int(start_fraction * len(samples))
        for index in [*range(start, len(samples)), *range(start)]:
            if not paths[index].exists():
                pending_paths.append(paths[index])
                yield index

    model = teacher.model.to(device)
    dataloader = create_dataloader(
        _TeacherInputDataset(samples, model.inputs, model.config.size, render_config),
        worker_count,
        batch_size=1 if device == "cpu" else _GPU_BATCH_SIZE,
        sampler=iterate_missing_indices(),
        collate_fn=list,
    )
    entries = (entry for batch in dataloader for entry in _compute_entries(model, batch))
    missing_count = sum(not path.exists() for path in paths)
    with create_progress_bar() as progress_bar:
        for entry in progress_bar.track(entries, missing_count, description="Running the teacher"):
            with write_atomically(pending_paths.popleft()) as temporary_path:
                temporary_path.write_bytes(entry)
    model.cpu()
    return paths


def _compute_entries(model: SaliencyModel, batch: Sequence[SampleArrays]) -> list[bytes]:
    output = run_inference(model, *batch)
    arrays = {}
    for scheme in model.schemes:
        logits = getattr(output, SCHEME_OUTPUTS[scheme])
        if scheme == "afd":
            logits = logits[..., None, None]
        else:
            logits = F.adaptive_avg_pool2d(logits, model.config.size // _OUTPUT_STRIDE)
        arrays[scheme] = logits.permute(0, 2, 3, 1).half().contiguous().cpu().numpy()
    return [
        safetensors.numpy.save({scheme: array[index] for scheme, array in arrays.items()})
        for index in range(len(batch))
    ]
