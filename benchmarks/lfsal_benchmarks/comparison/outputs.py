"""The files that `lfsal evaluate` writes: saliency maps, per-image scores and the report."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from lfsal.console import console
from lfsal.errors import LfsalError
from lfsal.filesystem import validate_outputs, write_output
from lfsal_benchmarks.comparison.evaluation import Evaluation, EvaluationResult, get_directory_name
from lfsal_benchmarks.comparison.figures import FIGURE_FILE_NAMES, render_figure_files
from lfsal_benchmarks.comparison.results_table import build_comparison_table
from lfsal_benchmarks.comparison.table_formats import (
    TABLE_FILE_NAMES,
    format_csv,
    render_table_files,
)
from lfsal_training.data.discovery import SamplePaths, get_root_directory, split_dataset_path
from lfsal_training.data.file_names import normalize_name
from lfsal_training.data.settings import SETTINGS_FILE_NAME

_REPORT_FILE_NAMES = (*TABLE_FILE_NAMES, *FIGURE_FILE_NAMES)


class EvaluationOutputs:
    """The output files of one `lfsal evaluate` invocation, checked before any is written.

    `map_paths` has one path per sample for each evaluation, or none without `maps_directory`. Each
    of several sources gets a subdirectory such as `1-mobile.onnx`, and so does each dataset in it.
    """

    def __init__(
        self,
        evaluations: Sequence[Evaluation],
        report_directory: Path | None,
        maps_directory: Path | None,
        per_image_path: Path | None,
        overwrite: bool,
    ) -> None:
        self._methods = list(dict.fromkeys(evaluation.method for evaluation in evaluations))
        self._has_several_datasets = len(evaluations) > len(self._methods)
        self._per_image_path = per_image_path
        self.map_paths = [
            self._plan_map_paths(evaluation, maps_directory) if maps_directory else []
            for evaluation in evaluations
        ]
        self._report_directory = report_directory
        if per_image_path and per_image_path.is_dir():
            raise LfsalError(f"--per-image must be a file, but {per_image_path} is a directory")
        if report_directory and report_directory.is_file():
            raise LfsalError(f"--out must be a directory, but {report_directory} is a file")

        paths = list(itertools.chain.from_iterable(self.map_paths))
        if report_directory:
            paths += [report_directory / name for name in _REPORT_FILE_NAMES]
        if per_image_path:
            paths.append(per_image_path)
        for path, count in Counter(path.resolve() for path in paths).items():
            if count > 1:
                raise LfsalError(f"two outputs would both be written to {path}")
        validate_outputs(paths, _list_inputs(evaluations), overwrite)

    def write_results(self, results: Sequence[EvaluationResult]) -> None:
        """Write the per-image scores and the report, if they were requested."""
        if self._per_image_path:
            text = format_csv([row for result in results for row in self._list_image_rows(result)])
            write_output(self._per_image_path, text.encode())
        if self._report_directory:
            table = build_comparison_table([result.to_row() for result in results])
            for name, content in (render_table_files(table) | render_figure_files(results)).items():
                write_output(self._report_directory / name, content)
            console.print(f"Wrote {', '.join(_REPORT_FILE_NAMES)} to {self._report_directory}")

    def _plan_map_paths(self, evaluation: Evaluation, directory: Path) -> list[Path]:
        if len(self._methods) > 1:
            number = self._methods.index(evaluation.method) + 1
            directory /= f"{number}-{evaluation.source_path.resolve().name}"
        if self._has_several_datasets:
            directory /= get_directory_name(evaluation.dataset_name)
        return [directory / _get_map_path(sample) for sample in evaluation.evaluator.samples]

    def _list_image_rows(self, result: EvaluationResult) -> Iterator[dict[str, object]]:
        evaluator = result.evaluation.evaluator
        labels: dict[str, object] = {}
        if self._has_several_datasets:
            labels["data"] = result.evaluation.dataset_name
        if len(self._methods) > 1:
            labels["source"] = normalize_name(str(result.evaluation.source_path))
        columns = result.metrics.get_per_image_scores()
        for index, sample in enumerate(evaluator.samples):
            scores = {name: column[index] for name, column in columns.items()}
            yield {**labels, "image": sample.name, **scores}


def _get_map_path(sample: SamplePaths) -> Path:
    """Use the stem of a file, because the sample name is normalized."""
    stem = sample.files.get("image", sample.files["mask"]).stem
    return Path(sample.name).with_name(f"{stem}.png")


def _list_inputs(evaluations: Sequence[Evaluation]) -> Iterator[Path]:
    for evaluation in evaluations:
        root, list_path = split_dataset_path(evaluation.dataset_path)
        yield get_root_directory(root) / SETTINGS_FILE_NAME
        if list_path:
            yield list_path
        evaluator = evaluation.evaluator
        yield evaluator.source_path
        yield from evaluator.input_paths
        for sample in evaluator.samples:
            yield from sample.files.values()
            yield from sample.stack
