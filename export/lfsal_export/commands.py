"""The `lfsal export` command. PyTorch is imported only when it runs, so that `--help` is fast."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lfsal.arguments import argument, command, make_output_argument
from lfsal.console import console, print_table
from lfsal.errors import require_extra
from lfsal.model_registry import list_pretrained_checkpoints
from lfsal_export.formats import (
    ALL_PRECISIONS,
    FORMAT_SUFFIXES,
    INPUT_TYPES,
    describe_missing_packages,
    list_available_formats,
    validate_formats,
)

if TYPE_CHECKING:
    from lfsal_export.pipeline import ExportResult

_METRIC_COLUMNS = ("size MB", "max error", "mean error", "IoU", "min IoU", "latency ms")


@command(
    argument(
        "models",
        nargs="+",
        metavar="MODEL",
        help="pretrained model names or checkpoint paths, 'refiner' for the matte refiner, "
        "or 'all' for every pretrained student",
    ),
    make_output_argument("the output directory", dest="output_directory", metavar="DIR"),
    argument(
        "--format",
        dest="formats",
        action="append",
        choices=FORMAT_SUFFIXES,
        help="repeatable (default: every format whose converter packages are installed)",
    ),
    argument(
        "--precision",
        dest="precisions",
        action="append",
        choices=ALL_PRECISIONS,
        help="repeatable (default: fp32, fp16 and int8); int8-full is TFLite without any "
        "floating-point tensor, for NPUs",
    ),
    argument(
        "--input-type",
        choices=INPUT_TYPES,
        default="uint8",
        help="the input tensor's type in ONNX and TFLite (default: uint8); GPU delegates require "
        "float32, whose files are named <name>-<precision>-float-input",
    ),
    argument(
        "--size",
        dest="input_size",
        type=int,
        metavar="N",
        help="the input's side length in pixels, a multiple of 32 (default: the training size); "
        "each size requires its own output directory",
    ),
    argument(
        "--data",
        dest="data_directory",
        type=Path,
        metavar="DIR",
        help="images for int8 calibration; up to 8 are held out for the parity check",
    ),
    argument(
        "--matte",
        action="store_true",
        help="fuse the model with the matte refiner, in files named <name>-matte-<precision>",
    ),
    argument(
        "--overwrite",
        action="store_true",
        help="also replace files that lfsal did not write, or that were edited",
    ),
)
def export(
    models: list[str],
    output_directory: Path,
    formats: list[str] | None,
    precisions: list[str] | None,
    input_type: str,
    input_size: int | None,
    data_directory: Path | None,
    matte: bool,
    overwrite: bool,
) -> int:
    """Export a model, and write each file that passes the parity check against PyTorch.

    Returns:
        The exit status: 0 if every file was written, otherwise 1.
    """
    with require_extra("export", "lfsal export"):
        # This import comes first, so that an installation without PyTorch prints only one line.
        from lfsal_export import pipeline

        if formats is None:
            _report_unavailable_formats()
        if "all" in models:
            models = [*_list_pretrained_students(), *(name for name in models if name != "all")]
        results = pipeline.export(
            models,
            output_directory,
            formats,
            precisions,
            input_size,
            data_directory,
            overwrite,
            input_type,
            matte,
        )
    _print_results(results)
    return 1 if any(result.failures for result in results) else 0


def _report_unavailable_formats() -> None:
    """Print one line that names the formats whose packages are missing, unless all are."""
    available_formats = list_available_formats()
    validate_formats(available_formats)
    if skipped_formats := [name for name in FORMAT_SUFFIXES if name not in available_formats]:
        console.print(
            f"Skipping {' and '.join(skipped_formats)}: "
            f"{describe_missing_packages(skipped_formats)}"
        )


def _list_pretrained_students() -> list[str]:
    from lfsal_training.checkpoint import read_header

    return [
        name
        for name, path in list_pretrained_checkpoints().items()
        if read_header(path).model.kind == "student"
    ]


def _print_results(results: Sequence[ExportResult]) -> None:
    """Print one line for each failure to stderr, then a table to stdout."""
    for result in results:
        if result.failures:
            advice = f"{result.advice}; " if result.advice else ""
            note = " (the earlier export is unchanged)" if result.path.exists() else ""
            console.print(
                f"lfsal: {result.path} not written{note}: {'; '.join(result.failures)}; "
                f"{advice}see {result.log_path}"
            )
    used_mil_interpreter = any(
        result.parity is not None and result.parity.latency_ms is None for result in results
    )
    if used_mil_interpreter:
        console.print("Core ML: the saved graph and weights were evaluated, not Apple's runtime.")
    print_table(
        ["file", *_METRIC_COLUMNS, "accelerators", "parity"],
        [_format_row(result) for result in results],
    )


def _format_row(result: ExportResult) -> list[str]:
    parity = result.parity
    if parity is None or result.size_bytes is None:
        metric_cells = ["-"] * len(_METRIC_COLUMNS)
    else:
        metric_cells = [
            f"{result.size_bytes / 1e6:.2f}",
            f"{parity.max_error:.1e}",
            f"{parity.mean_error:.1e}",
            f"{parity.iou:.4f}",
            f"{parity.min_image_iou:.3f}",
            "-" if parity.latency_ms is None else f"{parity.latency_ms:.1f}",
        ]
    accelerator_descriptions = [support.describe() for support in result.compatibility] + [
        f"{name}: mean error {error:.1e}" for name, error in result.compute_unit_errors.items()
    ]
    return [
        result.path.name,
        *metric_cells,
        ", ".join(accelerator_descriptions) or "-",
        "FAILED" if result.failures else "passed",
    ]
