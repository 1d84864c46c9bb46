"""Export of a checkpoint. Only files that pass the parity check reach the output directory."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from lfsal.array_types import UInt8Array
from lfsal.console import console
from lfsal.errors import LfsalError, summarize_error
from lfsal.filesystem import create_staging_directory, get_size_bytes, publish_output
from lfsal.metadata import ModelInfo
from lfsal.model_registry import DEFAULT_MODEL, REFINER_MODEL, ModelNameOrPath
from lfsal_export.compatibility import AcceleratorSupport
from lfsal_export.formats import (
    ALL_PRECISIONS,
    FULL_INTEGER_PRECISION,
    INPUT_TYPES,
    INT8_PRECISIONS,
    Converter,
    create_converter,
    list_available_formats,
    validate_formats,
)
from lfsal_export.formats.selection import select_precisions_by_format
from lfsal_export.output_capture import capture_output
from lfsal_export.output_files import OutputFiles, write_expected_output
from lfsal_export.parity import PARITY_TOLERANCES, ParityChecker, ParityMetrics
from lfsal_export.quantization.calibration_data import (
    CalibrationSplit,
    create_calibration_samples,
    split_calibration_images,
)
from lfsal_training.checkpoint import Checkpoint, load_checkpoint
from lfsal_training.inference.export_wrappers import (
    CoarseLogitsGraph,
    NhwcExportWrapper,
    RefinerGraph,
    SaliencyGraph,
    create_graph,
)

_INT8_ADVICE = {
    "int8": "calibrate on more in-domain images with --data, train further with the steady recipe, "
    "or export --precision fp16",
    FULL_INTEGER_PRECISION: "calibrate on more in-domain images with --data, or export "
    "--precision int8, which keeps the sensitive layers in float",
}


@dataclass
class ExportResult:
    """The result of exporting one format in one precision.

    Attributes:
        path: The destination. It was written only if `failures` is empty.
        failures: One message for each conversion error or exceeded parity tolerance.
        size_bytes: The size of the converted file, or None if conversion failed.
        parity: The parity metrics, or None if the file could not be converted or run.
        log_path: The log with the converter's output and tracebacks, or None on success.
        advice: What to try after an int8 file failed the parity check, otherwise None.
        compatibility: How much of the graph each accelerator takes, by a static check. It is empty
            for Core ML.
        compute_unit_errors: The mean error on Core ML's GPU and Neural Engine, by compute unit.
            It is empty except on macOS, and does not affect `failures`.
    """

    path: Path
    failures: list[str] = field(default_factory=list)
    size_bytes: int | None = None
    parity: ParityMetrics | None = None
    log_path: Path | None = None
    advice: str | None = None
    compatibility: list[AcceleratorSupport] = field(default_factory=list)
    compute_unit_errors: dict[str, float] = field(default_factory=dict)


def export(
    model: ModelNameOrPath | Checkpoint | Sequence[ModelNameOrPath | Checkpoint],
    output_directory: str | Path,
    formats: Sequence[str] | None = None,
    precisions: Sequence[str] | None = None,
    size: int | None = None,
    data: str | Path | None = None,
    overwrite: bool = False,
    input_type: str = "uint8",
    matte: bool = False,
) -> list[ExportResult]:
    """Convert `model` and write each file that passes the parity check.

    Files are named `<name>-<precision>.<suffix>`. A failure does not stop the other files, and
    leaves an earlier file of the same name unchanged. Each file that passes is written with its
    expected output for a reference input. If any fails, `<name>-export.log` is kept.

    Args:
        model: A pretrained model name, a checkpoint path or a loaded checkpoint, or a list of
            them. Every destination is validated before the first conversion.
        output_directory: The destination directory. It is created if necessary.
        formats: Any of "onnx", "tflite" and "coreml". Defaults to those whose converter packages
            are installed, and that support the model.
        precisions: Any of "fp32", "fp16" and "int8". Defaults to all that support the model. In
            TFLite, "int8-full" gives a graph without floating-point tensors, for NPUs.
        size: The input's side length in pixels. Defaults to the checkpoint's training size.
        data: A directory of images for int8 calibration, in place of the package's own. Up to
            eight are held out for the parity check.
        overwrite: Also replace files that lfsal did not write, or that were edited.
        input_type: The type of the input tensor, "uint8" or "float32". Its values are 0 to 255
            in both. float32 files are named `<name>-<precision>-float-input.<suffix>`, and are
            not available for Core ML.
        matte: Fuse the model with the pretrained refiner, in files named
            `<name>-matte-<precision>.<suffix>`. `size` then defaults to the refiner's.

    Returns:
        One result for each combination of model, format and precision.

    Raises:
        LfsalError: An argument is invalid, a format's packages are not installed, a requested
            format or precision does not support the model, a destination must not be replaced, or
            the model gives too few non-constant masks for the parity check.
    """
    validate_formats(list_available_formats() if formats is None else formats)
    if precisions is not None and not (precisions and set(precisions) <= set(ALL_PRECISIONS)):
        raise LfsalError(
            f"precisions must be one or more of {', '.join(ALL_PRECISIONS)}, got {precisions!r}"
        )
    if input_type not in INPUT_TYPES:
        raise LfsalError(f"input_type must be {' or '.join(INPUT_TYPES)}, got {input_type!r}")
    models = [model] if isinstance(model, str) or not isinstance(model, Sequence) else model
    checkpoints = _load_checkpoints(models)
    refiner = load_checkpoint(REFINER_MODEL) if matte else None
    calibration_split = split_calibration_images(None if data is None else Path(data))
    input_paths = [
        *(checkpoint.path for checkpoint in checkpoints),
        *calibration_split.calibration_paths,
        *calibration_split.held_out_paths,
    ]

    exporters = []
    for checkpoint in checkpoints:
        kind = checkpoint.header.model.kind
        name = checkpoint.header.name + ("-matte" if matte else "")
        files = OutputFiles(
            directory=Path(output_directory),
            model_name=name,
            input_size=_select_input_size(refiner or checkpoint, size),
            input_type=input_type,
            overwrite=overwrite,
            precisions_by_format=select_precisions_by_format(
                name, kind, formats, precisions, input_type, matte or kind == "refiner"
            ),
        )
        files.validate(input_paths)
        exporters.append(_ModelExporter(checkpoint, refiner, files, calibration_split))
    return [result for exporter in exporters for result in exporter.export_files()]


def create_parity_checker(
    graph: SaliencyGraph, input_size: int, held_out_paths: Sequence[Path] = ()
) -> ParityChecker:
    """Return the checker for exports of `graph`. A refiner gets the default model's logits."""
    predict_logits = None
    if isinstance(graph, RefinerGraph):
        student = load_checkpoint(DEFAULT_MODEL).model
        predict_logits = NhwcExportWrapper(CoarseLogitsGraph(student)).run
    return ParityChecker(NhwcExportWrapper(graph), input_size, held_out_paths, predict_logits)


class _ModelExporter:
    """Converts one checkpoint in a staging directory, and moves the files that pass from there."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        refiner: Checkpoint | None,
        files: OutputFiles,
        calibration_split: CalibrationSplit,
    ) -> None:
        self._checkpoint = checkpoint
        self._refiner = refiner
        self._files = files
        self._calibration_paths, held_out_paths = calibration_split
        self._graph = create_graph(checkpoint.model, refiner.model if refiner else None)
        self._checker = create_parity_checker(self._graph, files.input_size, held_out_paths)

    def export_files(self) -> list[ExportResult]:
        """Return a result for each format and precision."""
        log_path = self._files.log_path
        with create_staging_directory(self._files.directory) as directory:
            results = [
                result
                for format_name in self._files.precisions_by_format
                for result in self._export_format(format_name, directory)
            ]
            log_path.unlink(missing_ok=True)
            if failed_results := [result for result in results if result.failures]:
                publish_output(directory / log_path.name, log_path)
        for result in failed_results:
            result.log_path = log_path
        return results

    def _export_format(self, format_name: str, directory: Path) -> list[ExportResult]:
        """Return a result per precision, all from one trace. A tracing error fails all of them."""
        files = self._files
        results = {
            precision: ExportResult(files.get_model_path(format_name, precision))
            for precision in files.precisions_by_format[format_name]
        }
        title = f"Tracing {files.model_name} for {format_name}"
        with _run_logged_step(title, directory / files.log_path.name) as failures:
            refiner = self._refiner.model if self._refiner else None
            model = self._checkpoint.model
            converter = create_converter(format_name, model, files.input_size, refiner)
        for precision, result in results.items():
            if failures:
                result.failures = [f"tracing failed: {failures[0]}"]
            else:
                self._export_file(converter, precision, directory, result)
        return list(results.values())

    def _export_file(
        self, converter: Converter, precision: str, directory: Path, result: ExportResult
    ) -> None:
        """Write, check and publish one file, and fill in `result`."""
        staged_path = directory / result.path.name
        samples = self._calibration_samples if precision in INT8_PRECISIONS else []
        title = f"Exporting {result.path.name}"
        with _run_logged_step(title, directory / self._files.log_path.name) as failures:
            converter.write_model(staged_path, self._create_model_info(precision), samples)
            result.size_bytes = get_size_bytes(staged_path)
            report = self._checker.check_file(staged_path)
            result.parity = report.metrics
            result.compute_unit_errors = report.compute_unit_errors
            failures += report.metrics.list_failures(PARITY_TOLERANCES[precision])
            result.advice = _INT8_ADVICE.get(precision) if failures else None
            result.compatibility = converter.check_compatibility(staged_path)

        # Load errors contain the staged path, which is deleted before they are reported.
        result.failures = [
            failure.removeprefix(f"{staged_path}: ").replace(str(staged_path), staged_path.name)
            for failure in failures
        ]
        if not failures:
            self._files.validate()  # A file may have appeared during the conversion.
            self._files.write_reference_input(*self._checker.reference_input)
            publish_output(staged_path, result.path)
            write_expected_output(result.path, report.reference_output)

    def _create_model_info(self, precision: str) -> ModelInfo:
        model_info = self._checkpoint.make_model_info(precision, self._files.input_size)
        licence = model_info.licence
        if self._refiner:
            licence += f"; refiner: {self._refiner.header.licence}"
        return replace(
            self._graph.describe_interface(model_info),
            name=self._files.model_name,
            input_type=self._files.input_type,
            licence=licence,
        )

    @cached_property
    def _calibration_samples(self) -> list[UInt8Array]:
        return create_calibration_samples(self._calibration_paths, self._files.input_size)


@contextmanager
def _run_logged_step(title: str, log_path: Path) -> Iterator[list[str]]:
    """Print `title`, and append the output of the `with` block to `log_path`.

    Yields:
        A list of failure messages. An exception in the block is logged with its traceback and
        summarized in the list.

    Raises:
        ModuleNotFoundError: A package that the block imports is not installed.
    """
    console.print(title)
    failures: list[str] = []
    with capture_output(log_path):
        print(f"=== {title}")
        try:
            yield failures
        except ModuleNotFoundError:
            raise
        except Exception as error:  # The converters have no common exception type.
            traceback.print_exc()
            failures.append(summarize_error(error))
        for failure in failures:
            print(f"FAILED: {failure}")


def _load_checkpoints(models: Sequence[ModelNameOrPath | Checkpoint]) -> list[Checkpoint]:
    """Return one checkpoint per distinct file, or raise `LfsalError` if two have the same name."""
    checkpoints: dict[str, Checkpoint] = {}
    for model in models:
        checkpoint = model if isinstance(model, Checkpoint) else load_checkpoint(model)
        # File names are case-insensitive on macOS and Windows.
        first = checkpoints.setdefault(checkpoint.header.name.casefold(), checkpoint)
        if first.path.resolve() != checkpoint.path.resolve():
            raise LfsalError(
                f"{first.path} and {checkpoint.path} are both named "
                f"'{checkpoint.header.name}', so their exports would overwrite each other; "
                "export them to different output directories"
            )
    return list(checkpoints.values())


def _select_input_size(checkpoint: Checkpoint, size: int | None) -> int:
    input_size = checkpoint.header.model.size if size is None else size
    if input_size % 32 or not 32 <= input_size <= 2048:
        raise LfsalError(f"size must be a multiple of 32 from 32 to 2048, got {input_size}")
    return input_size
