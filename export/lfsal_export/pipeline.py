"""Export of a checkpoint. Only files that pass the parity check reach the output directory."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from PIL import Image

from lfsal.array_types import UInt8Array
from lfsal.console import console
from lfsal.errors import LfsalError, summarize_error
from lfsal.filesystem import get_size_bytes
from lfsal.image.encoding import save_image
from lfsal.model_registry import ModelNameOrPath, resolve_model_path
from lfsal_export.compatibility import AcceleratorSupport, check_compatibility
from lfsal_export.formats import (
    ALL_PRECISIONS,
    FULL_INTEGER_PRECISION,
    INPUT_TYPES,
    INT8_PRECISIONS,
    Converter,
    RefiningConverter,
    create_converter,
    list_available_formats,
    validate_formats,
)
from lfsal_export.formats.selection import select_precisions_by_format
from lfsal_export.output_capture import capture_output
from lfsal_export.output_paths import OutputPaths, is_export_log
from lfsal_export.parity import PARITY_TOLERANCES, ParityChecker, ParityMetrics, ParityReport
from lfsal_export.quantization.calibration_data import (
    CalibrationSplit,
    create_calibration_samples,
    split_calibration_images,
)
from lfsal_export.reference_files import (
    is_saved_image,
    list_expected_outputs,
    write_expected_output,
)
from lfsal_export.staging import (
    create_staging_directory,
    list_staging_directories,
    publish_staged_model,
    remove_stale_staging_directories,
)
from lfsal_training.checkpoint import Checkpoint, load_checkpoint
from lfsal_training.data.unlabeled import find_images
from lfsal_training.inference.export_wrappers import NhwcExportWrapper

_FAILURE_PREFIX = "FAILED: "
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
        refinement: What the exporter changed after the default int8 settings failed the parity
            check, or None if they did not.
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
    refinement: str | None = None
    advice: str | None = None
    compatibility: list[AcceleratorSupport] = field(default_factory=list)
    compute_unit_errors: dict[str, float] = field(default_factory=dict)


def export(
    model: ModelNameOrPath | Checkpoint,
    output_directory: str | Path,
    formats: Sequence[str] | None = None,
    precisions: Sequence[str] | None = None,
    size: int | None = None,
    data: str | Path | None = None,
    overwrite: bool = False,
    input_type: str = "uint8",
) -> list[ExportResult]:
    """Convert `model` and write each file that passes the parity check.

    Files are named `<name>-<precision>.<suffix>`. A failure does not stop the other files, and
    leaves an earlier file of the same name unchanged. Each file that passes is written with its
    expected output for a reference input. If any fails, `<name>-export.log` is kept.

    Earlier exports of the same name and size are replaced. The export's inputs, and exports of
    another size, are never replaced.

    Args:
        model: A pretrained model name, a checkpoint path or a loaded checkpoint.
        output_directory: The destination directory. It is created if necessary.
        formats: Any of "onnx", "tflite" and "coreml". Defaults to those whose converter packages
            are installed, and that support the model.
        precisions: Any of "fp32", "fp16" and "int8". Defaults to all that support the model. In
            TFLite, "int8-full" gives a graph without floating-point tensors, for NPUs.
        size: The input's side length in pixels. Defaults to the checkpoint's training size.
        data: A directory of images for int8 calibration, in place of the package's own. Up to
            eight are held out for the parity check.
        overwrite: Also replace files that lfsal did not write.
        input_type: The type of the input tensor, "uint8" or "float32". Its values are 0 to 255
            in both. float32 files are named `<name>-<precision>-float-input.<suffix>`, and are
            not available for Core ML.

    Returns:
        One result for each combination of format and precision.

    Raises:
        LfsalError: An argument is invalid, a format's packages are not installed, a requested
            format or precision does not support the model, a destination must not be replaced, or
            the model gives too few non-constant masks for the parity check.
    """
    return export_models(
        [model], output_directory, formats, precisions, size, data, overwrite, input_type
    )


def export_models(
    models: Sequence[ModelNameOrPath | Checkpoint],
    output_directory: str | Path,
    formats: Sequence[str] | None = None,
    precisions: Sequence[str] | None = None,
    size: int | None = None,
    data: str | Path | None = None,
    overwrite: bool = False,
    input_type: str = "uint8",
) -> list[ExportResult]:
    """Export several models as `export` does, after validating the destinations of all of them.

    Args:
        models: Pretrained model names, checkpoint paths or loaded checkpoints. A file that is
            listed more than once is exported once.
        output_directory: See `export`.
        formats: See `export`.
        precisions: See `export`.
        size: See `export`.
        data: See `export`.
        overwrite: See `export`.
        input_type: See `export`.

    Returns:
        One result for each combination of model, format and precision.

    Raises:
        LfsalError: Two checkpoints have the same name, or `export` would raise it for a model.
    """
    validate_formats(list_available_formats() if formats is None else formats)
    if precisions is not None:
        _validate_precisions(precisions)
    if input_type not in INPUT_TYPES:
        raise LfsalError(f"input_type must be {' or '.join(INPUT_TYPES)}, got {input_type!r}")
    checkpoints = _load_checkpoints(models)
    _validate_unique_names(checkpoints)
    data_directory = None if data is None else Path(data)
    input_paths = [checkpoint.path for checkpoint in checkpoints]
    if data_directory is not None:
        input_paths += find_images(data_directory)

    planned_exports = []
    for checkpoint in checkpoints:
        output_paths = OutputPaths(
            directory=Path(output_directory),
            model_name=checkpoint.header.name,
            input_size=_select_input_size(checkpoint, size),
            precisions_by_format=select_precisions_by_format(
                checkpoint.header.name,
                checkpoint.header.model.kind,
                formats,
                precisions,
                input_type,
            ),
            input_type=input_type,
            overwrite=overwrite,
        )
        output_paths.validate_inputs(input_paths)
        output_paths.validate_existing_files()
        planned_exports.append((checkpoint, output_paths))

    calibration_split = split_calibration_images(data_directory)
    results = []
    for checkpoint, output_paths in planned_exports:
        results += _export_checkpoint(checkpoint, output_paths, calibration_split)
    return results


def _export_checkpoint(
    checkpoint: Checkpoint, output_paths: OutputPaths, calibration_split: CalibrationSplit
) -> list[ExportResult]:
    input_size = output_paths.input_size
    calibration_paths, held_out_paths = calibration_split
    reference_model = NhwcExportWrapper(checkpoint.model)
    parity_checker = ParityChecker(reference_model.run, input_size, held_out_paths)
    calibration_samples = []
    precisions = set().union(*output_paths.precisions_by_format.values())
    if not precisions.isdisjoint(INT8_PRECISIONS):
        calibration_samples = create_calibration_samples(calibration_paths, input_size)

    output_paths.directory.mkdir(parents=True, exist_ok=True)
    remove_stale_staging_directories(output_paths.directory)
    # The log is written at its final path, so that it survives a crash in native code.
    _reset_log(output_paths)
    results = []
    with create_staging_directory(output_paths.directory) as staging_directory:
        exporter = _CheckpointExporter(
            checkpoint=checkpoint,
            calibration_samples=calibration_samples,
            parity_checker=parity_checker,
            output_paths=output_paths,
            staging_directory=staging_directory,
        )
        for format_name in output_paths.precisions_by_format:
            results += exporter.export_format(format_name)

    _remove_log_without_failures(output_paths.log)
    if not all(result.failures for result in results):
        _warn_about_outdated_exports(checkpoint, output_paths)
    return results


@dataclass(frozen=True, kw_only=True)
class _CheckpointExporter:
    """Converts one checkpoint in `staging_directory`, and moves the files that pass from there."""

    checkpoint: Checkpoint
    calibration_samples: Sequence[UInt8Array]
    parity_checker: ParityChecker
    output_paths: OutputPaths
    staging_directory: Path

    def export_format(self, format_name: str) -> list[ExportResult]:
        """Return a result per precision, all from one trace. A tracing error fails all of them."""
        model_name = self.checkpoint.header.name
        input_size = self.output_paths.input_size
        model_paths = {
            precision: self.output_paths.get_model_path(format_name, precision)
            for precision in self.output_paths.precisions_by_format[format_name]
        }
        with self._run_logged_step(f"Tracing {model_name} for {format_name}") as failures:
            converter = create_converter(format_name, self.checkpoint.model, input_size)
        if failures:
            return [
                ExportResult(
                    path, [f"tracing failed: {failures[0]}"], log_path=self.output_paths.log
                )
                for path in model_paths.values()
            ]
        return [
            self._export_file(converter, precision, path) for precision, path in model_paths.items()
        ]

    def _export_file(self, converter: Converter, precision: str, output_path: Path) -> ExportResult:
        result = ExportResult(output_path)
        staged_path = self.staging_directory / output_path.name
        with self._run_logged_step(f"Exporting {output_path.name}") as failures:
            report = self._write_and_check_model(converter, precision, staged_path, result)
            failures += report.metrics.list_failures(PARITY_TOLERANCES[precision])
            if failures and result.refinement:
                result.advice = _INT8_ADVICE[precision]
            result.compatibility = check_compatibility(staged_path)

        if failures:
            # Load errors contain the staged path, which is deleted before they are reported.
            result.failures = [
                failure.removeprefix(f"{staged_path}: ").replace(str(staged_path), staged_path.name)
                for failure in failures
            ]
            result.log_path = self.output_paths.log
            return result
        # Another process may have written to the directory during the conversion.
        self.output_paths.validate_existing_files()
        _write_reference_input(self.parity_checker.reference_input, self.output_paths)
        publish_staged_model(staged_path, output_path)
        write_expected_output(output_path, report.reference_output)
        return result

    def _write_and_check_model(
        self, converter: Converter, precision: str, staged_path: Path, result: ExportResult
    ) -> ParityReport:
        """Write the file, refine it once if it is int8 and fails, and return the last report."""
        model_info = self.checkpoint.make_model_info(precision, self.output_paths.input_size)
        model_info = replace(model_info, input_type=self.output_paths.input_type)
        converter.write_model(staged_path, model_info, self.calibration_samples)
        report = self._check_parity(staged_path, result)
        failures = report.metrics.list_failures(PARITY_TOLERANCES[precision])
        if failures and precision in INT8_PRECISIONS and isinstance(converter, RefiningConverter):
            print(f"Refining, because {'; '.join(failures)}")
            result.refinement = converter.write_refined_model(
                staged_path, model_info, self.calibration_samples
            )
            print(result.refinement)
            report = self._check_parity(staged_path, result)
        return report

    def _check_parity(self, staged_path: Path, result: ExportResult) -> ParityReport:
        """Store the file's size and metrics in `result`, and return its report."""
        result.size_bytes = get_size_bytes(staged_path)
        report = self.parity_checker.check_file(staged_path)
        result.parity = report.metrics
        result.compute_unit_errors = report.compute_unit_errors
        return report

    @contextmanager
    def _run_logged_step(self, title: str) -> Iterator[list[str]]:
        """Print `title`, and send the output of the `with` block to the log.

        Yields:
            A list of failure messages. An exception in the block is logged with its traceback
            and summarized in the list. It is not raised, unless it reports a missing package.
        """
        console.print(title)
        failures: list[str] = []
        with capture_output(self.output_paths.log):
            print(f"=== {title}")
            try:
                yield failures
            except Exception as error:  # The converters have no common exception type.
                traceback.print_exc()
                if isinstance(error, ModuleNotFoundError):
                    raise
                failures.append(summarize_error(error))
            for failure in failures:
                print(f"{_FAILURE_PREFIX}{failure}")


def _validate_precisions(precisions: Sequence[str]) -> None:
    if not precisions or not set(precisions) <= set(ALL_PRECISIONS):
        raise LfsalError(
            f"precisions must be one or more of {', '.join(ALL_PRECISIONS)}, got {precisions!r}"
        )


def _load_checkpoints(models: Sequence[ModelNameOrPath | Checkpoint]) -> list[Checkpoint]:
    """Load each distinct checkpoint file once."""
    checkpoints = []
    loaded_paths = set()
    for model in models:
        if isinstance(model, Checkpoint):
            checkpoints.append(model)
        elif (path := resolve_model_path(model).resolve()) not in loaded_paths:
            loaded_paths.add(path)
            checkpoints.append(load_checkpoint(model))
    return checkpoints


def _validate_unique_names(checkpoints: Sequence[Checkpoint]) -> None:
    paths_by_name: dict[str, Path] = {}
    for checkpoint in checkpoints:
        # File names are case-insensitive on macOS and Windows.
        name = checkpoint.header.name.casefold()
        if name in paths_by_name:
            raise LfsalError(
                f"{paths_by_name[name]} and {checkpoint.path} are both named "
                f"'{checkpoint.header.name}', so their exports would overwrite each other; "
                "export them to different output directories"
            )
        paths_by_name[name] = checkpoint.path


def _select_input_size(checkpoint: Checkpoint, size: int | None) -> int:
    input_size = checkpoint.header.model.size if size is None else size
    if input_size % 32 or not 32 <= input_size <= 2048:
        raise LfsalError(f"size must be a multiple of 32 from 32 to 2048, got {input_size}")
    return input_size


def _reset_log(output_paths: OutputPaths) -> None:
    """Delete the earlier log, unless a concurrent export may be writing to it."""
    if not is_export_log(output_paths.log) or not list_staging_directories(output_paths.directory):
        output_paths.log.unlink(missing_ok=True)


def _remove_log_without_failures(log_path: Path) -> None:
    """Delete the log, unless it records a failure of this export or of a concurrent one."""
    with suppress(FileNotFoundError):
        if _FAILURE_PREFIX.encode() not in log_path.read_bytes():
            log_path.unlink()


def _write_reference_input(pixels: UInt8Array, output_paths: OutputPaths) -> None:
    """Write the reference input. If it changes, delete the expected outputs for the earlier one."""
    if is_saved_image(output_paths.reference_input, pixels):
        return
    for model_path in output_paths.list_variant_paths():
        for path in list_expected_outputs(model_path):
            path.unlink(missing_ok=True)
    save_image(Image.fromarray(pixels), output_paths.reference_input)


def _warn_about_outdated_exports(checkpoint: Checkpoint, output_paths: OutputPaths) -> None:
    for path, model_info in output_paths.read_existing_exports().items():
        if model_info.checkpoint_sha256 != checkpoint.sha256:
            console.print(f"lfsal: {path} was exported from another checkpoint")
