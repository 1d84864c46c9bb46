"""The `lfsal predict` subcommand."""

import os
import sys
import threading
from argparse import BooleanOptionalAction
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from lfsal.arguments import argument, command, make_int_parser, make_output_argument
from lfsal.cli.job_runner import STDIO_PATH, JobRunner
from lfsal.cli.output_options import OUTPUT_TYPES, SUFFIXES_BY_FORMAT, OutputOptions, parse_aspect
from lfsal.cli.output_paths import JobPlan, PredictionJob, plan_jobs
from lfsal.errors import LfsalError
from lfsal.filesystem import exit_on_termination, find_overwritten_inputs
from lfsal.model_registry import DEFAULT_MODEL
from lfsal.postprocessing.background_blur import DEFAULT_BLUR_RADIUS
from lfsal.predictor import load
from lfsal.video import is_video_file


@command(
    argument(
        "inputs",
        nargs="+",
        type=Path,
        help="image files, video files and directories of images, or - for stdin",
    ),
    make_output_argument(
        "the output file, a directory for multiple inputs, or - for stdout; optional with --json",
        required=False,
    ),
    argument(
        "--model",
        default=DEFAULT_MODEL,
        help=f"a pretrained model name or a model file (default: {DEFAULT_MODEL})",
    ),
    argument(
        "--output",
        dest="output_type",
        choices=OUTPUT_TYPES,
        default="mask",
        help="the type of output to write (default: mask)",
    ),
    argument("--background", help="a cutout's background: a color such as '#336699', or an image"),
    argument(
        "--aspect",
        type=parse_aspect,
        metavar="W:H",
        help="the shape of a crop, or of a cutout that is trimmed to the subject",
    ),
    argument(
        "--margin",
        type=float,
        metavar="FRACTION",
        help="the space around the subject in a crop or a trimmed cutout, such as 0.1",
    ),
    argument(
        "--blur-radius",
        type=float,
        metavar="FRACTION",
        help=f"the blur's strength, relative to the longer side (default: {DEFAULT_BLUR_RADIUS})",
    ),
    argument(
        "--format",
        dest="image_format",
        choices=SUFFIXES_BY_FORMAT,
        help="the format in a directory or on stdout (default: png; jpeg in a directory for a crop "
        "or a blur of a JPEG)",
    ),
    argument(
        "--refine",
        action=BooleanOptionalAction,
        help="refine edges with a second pass (default: on for cutout, off for mask)",
    ),
    argument(
        "--json",
        dest="as_json",
        action="store_true",
        help="print the subjects of each image as one line of JSON",
    ),
    argument("--threads", type=make_int_parser(1), help="the thread count (default: all CPUs)"),
    argument(
        "--overwrite",
        action="store_true",
        help="in an output directory, also replace files that lfsal did not write",
    ),
)
def predict_images(
    inputs: list[Path],
    out: Path | None,
    model: str,
    as_json: bool,
    threads: int | None,
    overwrite: bool,
    **output_options: Any,
) -> int:
    """Predict the foreground of each image or video.

    Args:
        inputs: Image files, video files and directories, or `-` for stdin.
        out: The output file or directory, `-` for stdout, or None to write no image.
        model: A pretrained model name, or the path of a model file.
        as_json: Whether to print each image's subjects on stdout.
        threads: Worker threads for multiple images or a video, or inference threads for one image.
        overwrite: Whether derived output paths may replace files that lfsal did not write.
        **output_options: The fields of `OutputOptions`.

    Returns:
        The exit status: 0 if every input was processed, otherwise 1.

    Raises:
        LfsalError: The arguments are invalid, or the model cannot be loaded.
    """
    options = OutputOptions(**output_options)
    options.validate()
    _validate_destination(inputs, out, options, as_json)
    background = options.load_background()
    jobs, planning_failures, notices = _create_plan(inputs, out, options, overwrite)
    for notice in notices:
        print(f"lfsal: {notice}", file=sys.stderr)
    input_count = len(jobs) + len(planning_failures)
    if not input_count:
        raise LfsalError(f"no image files found in {', '.join(map(str, inputs))}")
    # Import Pillow's format plugins concurrently with loading the model.
    threading.Thread(target=Image.preinit).start()
    predictor = load(model, _select_inference_thread_count(model, jobs, options, threads))
    runner = JobRunner(predictor, options, background, as_json, threads)

    for input_path, message in planning_failures:
        runner.report_failure(input_path, message)
    with exit_on_termination():
        success_count = runner.run_jobs(jobs)
    if input_count > 1:
        action = "processed" if out is None else f"written to {out}"
        summary = f"{success_count} of {input_count} {action} with {predictor.path.name}"
        print(summary, file=sys.stderr)
    return 0 if success_count == input_count else 1


def _validate_destination(
    input_paths: Sequence[Path], output_path: Path | None, options: OutputOptions, as_json: bool
) -> None:
    if output_path is None and not (as_json and options.output_type == "mask"):
        raise LfsalError("-o/--out is required, except for --json without --output")
    if output_path == STDIO_PATH and as_json:
        raise LfsalError("--json and -o - both write to stdout; pass a file to -o")
    image_options = (options.aspect, options.margin, options.image_format)
    if as_json or any(value is not None for value in image_options):
        for path in input_paths:
            if is_video_file(path) and not path.is_dir():
                raise LfsalError(
                    f"{path}: --json, --aspect, --margin and --format do not apply to a video"
                )


def _create_plan(
    input_paths: Sequence[Path], output_path: Path | None, options: OutputOptions, overwrite: bool
) -> JobPlan:
    """Return the result of `plan_jobs`, or a single job for stdin or stdout."""
    background_paths = [Path(options.background)] if options.background else []
    if STDIO_PATH in (*input_paths, output_path):
        if len(input_paths) > 1 or input_paths[0].is_dir():
            raise LfsalError(
                "'-' (stdin/stdout) requires exactly one input file, "
                f"got {', '.join(map(str, input_paths))}"
            )
        plan = JobPlan([PredictionJob(input_paths[0], output_path)], [], [])
        if output_path is None or output_path == STDIO_PATH:
            return plan
        if _is_stdin_file(output_path) or find_overwritten_inputs([output_path], background_paths):
            raise LfsalError(f"the output would overwrite the input file {output_path}")
    else:
        plan = plan_jobs(
            input_paths, output_path, overwrite, options.select_suffix, background_paths
        )
    is_file_named = any(job.output_path == output_path for job in plan.jobs)
    if (
        output_path
        and is_file_named
        and options.image_format
        and output_path.suffix.lower() not in SUFFIXES_BY_FORMAT[options.image_format]
    ):
        raise LfsalError(f"--format {options.image_format} contradicts the suffix of {output_path}")
    return plan


def _is_stdin_file(path: Path) -> bool:
    """Return whether stdin is redirected from `path`."""
    with suppress(OSError):
        return os.path.samestat(os.fstat(sys.stdin.fileno()), path.stat())
    return False


def _select_inference_thread_count(
    model: str,
    jobs: Sequence[PredictionJob],
    options: OutputOptions,
    requested_thread_count: int | None,
) -> int | None:
    """Return the backend's thread count, or None for its default."""
    if len(jobs) != 1 or is_video_file(jobs[0].input_path):
        return 1  # Parallelize across images or frames instead.
    if requested_thread_count is not None:
        return requested_thread_count
    # For one mask, starting a thread pool takes longer than it saves on the default model.
    return 1 if model == DEFAULT_MODEL and options.output_type == "mask" else None
