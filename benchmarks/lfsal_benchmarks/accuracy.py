"""Scoring a model, or precomputed saliency maps, on a labelled dataset."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from PIL import Image, ImageChops

from lfsal.array_types import Probabilities, UInt8Array
from lfsal.backends import Backend, open_backend
from lfsal.console import create_progress_bar
from lfsal.filesystem import exit_on_termination
from lfsal.image.decoding import DecodedImage, is_image_file
from lfsal.image.encoding import save_image
from lfsal.model_registry import ModelNameOrPath, resolve_model_path
from lfsal.parallel import get_cpu_count, map_unordered
from lfsal.postprocessing.mask_upsampling import has_foreground, resize_probabilities
from lfsal.predictor import Predictor
from lfsal_benchmarks.naming import to_display_path
from lfsal_benchmarks.profiling.targets import is_light_field_checkpoint
from lfsal_training.checkpoint import Checkpoint, load_checkpoint
from lfsal_training.data.discovery import SamplePaths, split_dataset_path
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.file_names import index_by_name, remove_mask_suffix
from lfsal_training.data.loading import load_dataset, load_samples, read_sample_mask
from lfsal_training.data.masks.inspection import get_max_alpha, has_two_tones
from lfsal_training.data.preprocessing import load_evaluation_sample
from lfsal_training.evaluation.metrics import ImageScores, SaliencyMetrics, score_image
from lfsal_training.inference.forward import logits_to_mask, run_inference
from lfsal_training.inference.torch_backend import TorchBackend

type LoadedModel = Predictor | Checkpoint
"""An RGB model, or the checkpoint of a teacher that requires a focal stack."""

MAX_WORKER_COUNT = 8
"""Limits memory, as each worker holds one image and one model's activations."""


def get_worker_count() -> int:
    """Return the number of samples to process concurrently."""
    return min(get_cpu_count(), MAX_WORKER_COUNT)


def load_model(model: ModelNameOrPath, device: str = "cpu") -> LoadedModel:
    """Return a model for calls from `get_worker_count()` threads, which share the CPUs.

    `device` is a result of `select_device`. An exported file always runs on the CPU.
    """
    path = resolve_model_path(model)
    thread_count = get_cpu_count() // get_worker_count()
    if path.suffix.lower() == ".tflite":
        return Predictor(path, backend=_ThreadLocalBackend(path, thread_count))
    if is_light_field_checkpoint(path):
        torch.set_num_threads(thread_count)
        checkpoint = load_checkpoint(path)
        checkpoint.model.to(device)
        return checkpoint
    predictor = Predictor(path, thread_count)
    if isinstance(predictor.backend, TorchBackend):
        predictor.backend.move_to(device)
    return predictor


class _ThreadLocalBackend:
    """A `Backend` with one instance per calling thread, for a runtime that serializes calls."""

    def __init__(self, path: Path, thread_count: int) -> None:
        self._path = path
        self._thread_count = thread_count
        self._thread_state = threading.local()
        backend = self._get_backend()
        self.info = backend.info
        self.runtime = backend.runtime
        self.native = backend.native

    def run(self, pixels: UInt8Array) -> Probabilities:
        return self._get_backend().run(pixels)

    def _get_backend(self) -> Backend:
        if not hasattr(self._thread_state, "backend"):
            self._thread_state.backend = open_backend(self._path, self._thread_count)
        return self._thread_state.backend


class EvaluationDataset:
    """The test split of `DIR` or `DIR@LIST`, validated once for all the sources scored on it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._samples_by_inputs: dict[tuple[str, ...], list[SamplePaths]] = {}

    def get_display_path(self) -> Path:
        """Return the absolute path, with the `LIST` of `DIR@LIST` shortened to its stem."""
        root, list_path = split_dataset_path(self.path)
        root = to_display_path(root)
        return to_display_path(Path(f"{root}@{list_path.stem}")) if list_path else root

    def load_samples(self, inputs: tuple[str, ...]) -> list[SamplePaths]:
        """Return the cached result of `load_dataset` for the modalities `inputs`."""
        if inputs not in self._samples_by_inputs:
            self._samples_by_inputs[inputs] = load_dataset(self.path, "test", inputs)
        return self._samples_by_inputs[inputs]


@dataclass(frozen=True)
class SaliencyEvaluator:
    """Scores a source of saliency maps against a dataset's ground truth.

    Attributes:
        metadata: Fields that identify the source in the output of `lfsal evaluate`.
        samples: The samples to score.
        get_saliency_map: Returns a grayscale map, given a sample and its mask's (width, height).
            It is thread-safe.
        source_path: The model file, or the directory of saliency maps.
        input_paths: The saliency maps that are read, or the files of an `.mlpackage`.
    """

    metadata: dict[str, str]
    samples: Sequence[SamplePaths]
    get_saliency_map: Callable[[SamplePaths, tuple[int, int]], Image.Image]
    source_path: Path
    input_paths: Sequence[Path] = ()

    @classmethod
    def from_model(cls, model: LoadedModel, dataset: EvaluationDataset) -> Self:
        """Create an evaluator. For a teacher, `metadata["stacks"]` is the origin of its stacks."""
        if isinstance(model, Checkpoint):
            return cls._from_light_field_checkpoint(model, dataset.path)
        return cls(
            {"model": str(model.path), "runtime": model.backend.runtime},
            dataset.load_samples(("image",)),
            lambda sample, _: _predict_saliency_map(model, sample.files["image"]),
            model.path,
            list(model.path.rglob("*")),
        )

    @classmethod
    def from_maps(cls, maps_directory: Path, dataset: EvaluationDataset) -> Self:
        """Create an evaluator for gray maps or cutouts, named like the images or the masks."""
        samples = dataset.load_samples(())
        paths = sorted(filter(is_image_file, maps_directory.rglob("*")))
        paths_by_name = index_by_name(paths, maps_directory)
        # The map of `NAME` may be `NAME_mask`. Without images, the sample may have that suffix.
        paths_by_name = {
            remove_mask_suffix(name): matches for name, matches in paths_by_name.items()
        } | paths_by_name
        map_paths = {}
        problems = []
        for sample in samples:
            names = ["/".join(sample.key), sample.name]
            if "image" not in sample.files:
                names += map(remove_mask_suffix, names.copy())
            matches = next(filter(None, map(paths_by_name.get, names)), [])
            if len(matches) == 1:
                map_paths[sample.name] = matches[0]
            elif matches:
                problems.append(f"{matches[0]} and {matches[1].name} have the same sample name")
            else:
                path = sample.files.get("image", sample.files["mask"])
                problems.append(f"{path} has no matching saliency map")
        if problems:
            raise DatasetError.from_problems(maps_directory, problems)
        return cls(
            {"maps": str(maps_directory)},
            samples,
            lambda sample, _: _read_saliency_map(map_paths[sample.name]),
            maps_directory,
            list(map_paths.values()),
        )

    @classmethod
    def _from_light_field_checkpoint(cls, checkpoint: Checkpoint, dataset_path: Path) -> Self:
        model = checkpoint.model
        render_config = checkpoint.render_config
        samples = load_samples(model.inputs, dataset_path, "test", render_config)

        def predict_map(sample: SamplePaths, size: tuple[int, int]) -> Image.Image:
            arrays = load_evaluation_sample(sample, model.inputs, model.config.size, render_config)
            return logits_to_mask(run_inference(model, arrays), model, size)

        if samples[0].stack:
            stack_source = "real"
        elif "depth" in samples[0].files:
            stack_source = "rendered from depth maps"
        else:
            stack_source = "rendered from synthetic depth"
        metadata = {"model": str(checkpoint.path), "stacks": stack_source}
        return cls(metadata, samples, predict_map, checkpoint.path)

    def accumulate_metrics(
        self, output_paths: Sequence[Path] = (), worker_count: int | None = None
    ) -> SaliencyMetrics:
        """Return the metrics in sample order, so that they do not depend on thread scheduling.

        Each sample's saliency map is written to `output_paths`, unless that is empty.
        """

        def score_sample(index: int) -> tuple[int, ImageScores]:
            ground_truth = read_sample_mask(self.samples[index])
            saliency_map = self.get_saliency_map(self.samples[index], ground_truth.size)
            if output_paths:
                save_image(saliency_map, output_paths[index])
            return index, score_image(np.asarray(saliency_map), np.asarray(ground_truth))

        indices = range(len(self.samples))
        with exit_on_termination(), create_progress_bar() as progress_bar:
            results = map_unordered(score_sample, indices, worker_count or get_worker_count())
            description = f"Scoring {self.source_path.name}"
            scores = dict(progress_bar.track(results, len(indices), description=description))
        metrics = SaliencyMetrics()
        for index in indices:
            metrics.add_scores(scores[index])
        return metrics


def _predict_saliency_map(predictor: Predictor, image_path: Path) -> Image.Image:
    """Return the mask of `lfsal predict`, except that a maximum below 0.5 does not zero it."""
    result = predictor.predict(image_path)
    if has_foreground(result.probabilities):
        return result.mask_image()
    image = DecodedImage(image_path)
    saliency_map = Image.fromarray(resize_probabilities(result.probabilities, image.size))
    return ImageChops.multiply(saliency_map, image.alpha) if image.alpha else saliency_map


def _read_saliency_map(path: Path) -> Image.Image:
    """Read a grayscale map, or the alpha channel of a cutout."""
    image = DecodedImage(path)
    if image.alpha is None or get_max_alpha(image) is None or has_two_tones(image, path):
        return image.gray
    return image.alpha
