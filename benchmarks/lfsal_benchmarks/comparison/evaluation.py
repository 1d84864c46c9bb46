"""Evaluation of every source of saliency maps on every dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lfsal.errors import LfsalError
from lfsal_benchmarks.accuracy import EvaluationDataset, SaliencyEvaluator, load_model
from lfsal_benchmarks.naming import make_unique_names, to_display_path
from lfsal_benchmarks.published.identification import identify_test_set
from lfsal_benchmarks.result_types import ResultRow
from lfsal_training.data.file_names import list_images, normalize_name
from lfsal_training.engine.device import select_device
from lfsal_training.evaluation.metrics import SaliencyMetrics

type Source = str | Path
"""A model's name or path as a `str`, or a directory of saliency maps as a `Path`."""


@dataclass(frozen=True)
class Evaluation:
    """One source on one dataset, validated and ready to score.

    `dataset_name` and `method` are unique names for tables and figures. `published_name` is the
    papers' name for the dataset, if it is one of their test sets.
    """

    dataset_name: str
    dataset_path: Path
    published_name: str | None
    method: str
    source_path: Path
    evaluator: SaliencyEvaluator
    worker_count: int | None = None

    def run(self, map_paths: Sequence[Path] = ()) -> EvaluationResult:
        """Score the samples, and write each one's saliency map to `map_paths` if given."""
        return EvaluationResult(
            self, self.evaluator.accumulate_metrics(map_paths, self.worker_count)
        )


@dataclass(frozen=True)
class EvaluationResult:
    """An evaluation and its per-image scores."""

    evaluation: Evaluation
    metrics: SaliencyMetrics

    def to_row(self) -> ResultRow:
        """Return the object that `lfsal evaluate --json` prints."""
        evaluation = self.evaluation
        row: ResultRow = {"data": evaluation.dataset_name}
        if evaluation.published_name:
            row["published_as"] = evaluation.published_name
        row["method"] = evaluation.method
        return row | evaluation.evaluator.metadata | self.metrics.compute()


def plan_evaluations(
    dataset_paths: Sequence[Path], sources: Sequence[Source], device: str | None = None
) -> list[Evaluation]:
    """Return one evaluation per dataset and source, grouped by dataset.

    Each model is loaded and each dataset is validated once, so that errors precede any scoring.
    """
    device = select_device(device)
    worker_count = 1 if device == "mps" else None  # PyTorch's MPS backend is not thread-safe.
    all_datasets = [EvaluationDataset(path) for path in dataset_paths]
    dataset_names = make_unique_names([dataset.get_display_path() for dataset in all_datasets])
    datasets = dict(zip(dataset_names, all_datasets, strict=True))
    models = {source: load_model(source, device) for source in sources if isinstance(source, str)}
    source_paths = [
        models[source].path if isinstance(source, str) else source for source in sources
    ]
    methods = make_unique_names([to_display_path(path) for path in source_paths])
    maps_directories = {
        source: _find_maps_directories(source, datasets)
        for source in sources
        if isinstance(source, Path)
    }

    evaluations = []
    for name, dataset in datasets.items():
        evaluators = [
            SaliencyEvaluator.from_model(models[source], dataset)
            if isinstance(source, str)
            else SaliencyEvaluator.from_maps(maps_directories[source][name], dataset)
            for source in sources
        ]
        published_name = identify_test_set(dataset.path, evaluators[0].samples)
        evaluations += [
            Evaluation(name, dataset.path, published_name, method, path, evaluator, worker_count)
            for method, path, evaluator in zip(methods, source_paths, evaluators, strict=True)
        ]
    return evaluations


def _find_maps_directories(
    maps_directory: Path, datasets: dict[str, EvaluationDataset]
) -> dict[str, Path]:
    """Return the directory of each dataset's maps: a subdirectory with its name, or the root."""
    if len(datasets) == 1 and list_images(maps_directory):
        return dict.fromkeys(datasets, maps_directory)

    subdirectories = {
        normalize_name(path.name).casefold(): path
        for path in maps_directory.iterdir()
        if path.is_dir()
    }
    directories = {}
    mask_paths_by_map: dict[tuple[Path, str], Path] = {}
    for name, dataset in datasets.items():
        candidate_names = (get_directory_name(name), name.rpartition("@")[0])
        matches = filter(None, map(subdirectories.get, map(str.casefold, candidate_names)))
        directory = directories[name] = next(matches, maps_directory)
        for sample in dataset.load_samples(()):
            mask_path = sample.files["mask"].resolve()
            if mask_paths_by_map.setdefault((directory, sample.name), mask_path) != mask_path:
                raise LfsalError(
                    f"--maps {maps_directory}: several datasets have a sample named {sample.name}; "
                    "put the maps of each in a subdirectory: "
                    f"{', '.join(map(get_directory_name, datasets))}"
                )
    return directories


def get_directory_name(dataset_name: str) -> str:
    """Return the name of the subdirectory that holds the maps of the dataset `dataset_name`."""
    return dataset_name.replace("/", "-")
