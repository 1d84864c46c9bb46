"""The files that `lfsal evaluate` writes: saliency maps, per-image scores and the report."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from lfsal.console import console
from lfsal.errors import LfsalError
from lfsal.filesystem import find_overwritten_inputs, is_replaceable, write_atomically
from lfsal_benchmarks.comparison.evaluation import Evaluation, EvaluationResult, get_directory_name
from lfsal_benchmarks.comparison.figures import FIGURE_FILE_NAMES, render_figure_files
from lfsal_benchmarks.comparison.report_directory import ReportDirectory
from lfsal_benchmarks.comparison.results_table import build_comparison_table
from lfsal_benchmarks.comparison.table_formats import (
    TABLE_FILE_NAMES,
    format_csv,
    render_table_files,
)
from lfsal_training.data.discovery import SamplePaths, list_images, split_dataset_path
from lfsal_training.data.file_names import normalize_name
from lfsal_training.data.masks.settings import SETTINGS_FILE_NAME


class EvaluationOutputs:
    """The output files of one `lfsal evaluate` invocation, checked before any is written.

    Args:
        evaluations: The result of `plan_evaluations`. Its files are the inputs.
        report_directory: The value of `--out`.
        maps_directory: The value of `--save-maps`. Each of several sources gets a subdirectory such
            as `1-mobile.onnx`, and within it, each of several datasets gets one.
        per_image_path: The value of `--per-image`. The user named this file, so it may exist.
        overwrite: Whether maps and report files may replace files that lfsal did not write.

    Attributes:
        map_paths: For each evaluation, one path per sample, or none without `maps_directory`.

    Raises:
        LfsalError: If an output would overwrite an input, another output, or without `overwrite`,
            a file that lfsal did not write.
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
        self._report = None
        if report_directory:
            file_names = (*TABLE_FILE_NAMES, *FIGURE_FILE_NAMES)
            self._report = ReportDirectory(report_directory, file_names, overwrite)
        if per_image_path and per_image_path.is_dir():
            raise LfsalError(f"--per-image must be a file, but {per_image_path} is a directory")

        all_map_paths = list(itertools.chain.from_iterable(self.map_paths))
        paths_by_flag = {
            "--per-image": [per_image_path] if per_image_path else [],
            "--out": self._report.paths if self._report else [],
            "--save-maps": all_map_paths,
        }
        _check_conflicts(paths_by_flag, evaluations)
        for path in all_map_paths:
            if not overwrite and not is_replaceable(path):
                raise LfsalError(
                    f"--save-maps would overwrite {path}, which was not written by lfsal; "
                    "pass --overwrite to replace it"
                )

    def write_results(self, results: Sequence[EvaluationResult]) -> None:
        """Write the per-image scores and the report, if they were requested."""
        if self._per_image_path:
            text = format_csv([row for result in results for row in self._list_image_rows(result)])
            with write_atomically(self._per_image_path) as temporary_path:
                temporary_path.write_bytes(text.encode())
        if self._report:
            table = build_comparison_table([result.to_row() for result in results])
            self._report.write_files(render_table_files(table) | render_figure_files(results))
            file_names = ", ".join(path.name for path in self._report.paths)
            console.print(f"Wrote {file_names} to {self._report.directory}")

    def _plan_map_paths(self, evaluation: Evaluation, directory: Path) -> list[Path]:
        if len(self._methods) > 1:
            number = self._methods.index(evaluation.method) + 1
            directory /= f"{number}-{evaluation.source_path.resolve().name}"
        if self._has_several_datasets:
            directory /= get_directory_name(evaluation.dataset_name)
        return [directory / _get_map_file_name(sample) for sample in evaluation.evaluator.samples]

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


def _get_map_file_name(sample: SamplePaths) -> str:
    """Use the stem of a file, because the sample name is normalized."""
    return f"{sample.files.get('image', sample.files['mask']).stem}.png"


def _check_conflicts(
    paths_by_flag: dict[str, list[Path]], evaluations: Sequence[Evaluation]
) -> None:
    """Check that no output is another flag's output or an input.

    Raises:
        LfsalError: If one is.
    """
    flags_by_path: dict[Path, str] = {}
    for flag, paths in paths_by_flag.items():
        for path in paths:
            other_flag = flags_by_path.setdefault(path.resolve(), flag)
            if other_flag != flag:
                raise LfsalError(f"{other_flag} and {flag} would both write {path}")
    if not flags_by_path:
        return
    if conflicts := find_overwritten_inputs(flags_by_path, _list_inputs(evaluations)):
        path = min(conflicts)
        raise LfsalError(f"{flags_by_path[path]} would overwrite the input file {path}")


def _list_inputs(evaluations: Sequence[Evaluation]) -> Iterator[Path]:
    for evaluation in evaluations:
        root, list_path = split_dataset_path(evaluation.dataset_path)
        yield (root if root.is_dir() else root.parent) / SETTINGS_FILE_NAME
        if list_path:
            yield list_path
        evaluator = evaluation.evaluator
        if "maps" in evaluator.metadata:
            yield from list_images(evaluator.source_path)
        else:
            yield evaluator.source_path
            yield from evaluator.source_path.rglob("*")  # An `.mlpackage` is a directory.
        for sample in evaluator.samples:
            yield from sample.files.values()
            yield from sample.stack
