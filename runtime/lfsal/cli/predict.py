"""The `lfsal predict` subcommand."""

import os
import sys
import threading
from argparse import ArgumentTypeError, BooleanOptionalAction
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from lfsal.arguments import Argument, argument, command, make_int_parser, make_output_argument
from lfsal.cli.job_runner import JobRunner
from lfsal.cli.output_paths import STDIO_PATH, PredictionJob, plan_jobs
from lfsal.errors import LfsalError
from lfsal.filesystem import exit_on_termination
from lfsal.image.backgrounds import load_background
from lfsal.image.encoding import LOSSY_SUFFIXES, SUFFIXES_BY_FORMAT
from lfsal.model_registry import DEFAULT_MODEL
from lfsal.output_options import OUTPUT_TYPES, OutputOptions
from lfsal.postprocessing.background_blur import DEFAULT_BLUR_RADIUS
from lfsal.predictor import load
from lfsal.video.formats import is_video_file


def _parse_aspect(text: str) -> float:
    width, separator, height = text.partition(":")
    with suppress(ValueError, ZeroDivisionError):
        return float(width) / float(height if separator else 1)
    raise ArgumentTypeError(f"expected WIDTH:HEIGHT, such as 4:5, got {text!r}")


def _make_pixels_argument(flag: str, metavar: str, separator: str, **options: Any) -> Argument:
    """Declare an option whose value is a tuple of integers, in the form of `metavar`."""

    def parse_pixels(text: str) -> tuple[int, ...]:
        with suppress(ValueError):
            values = tuple(map(int, text.lower().split(separator)))
            if len(values) == len(metavar.split(separator)):
                return values
        raise ArgumentTypeError(f"expected {metavar} in whole pixels, got {text!r}")

    return argument(flag, type=parse_pixels, metavar=metavar, **options)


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
    _make_pixels_argument(
        "--point",
        "X,Y",
        ",",
        dest="points",
        action="append",
        help="keep only the subject at this pixel; repeat it for several subjects",
    ),
    _make_pixels_argument("--box", "L,T,R,B", ",", help="keep only the subject inside this box"),
    argument("--largest", action="store_true", help="keep only the largest subject"),
    argument("--background", help="a cutout's background: a color such as '#336699', or an image"),
    argument(
        "--aspect",
        type=_parse_aspect,
        metavar="W:H",
        help="the shape of a crop, or of a cutout that is trimmed to the subject",
    ),
    _make_pixels_argument(
        "--size", "WxH", "x", help="like --aspect, and scale the output to exactly this size"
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
        "or a blur of a JPEG); a video becomes a directory of frames",
    ),
    argument(
        "--quality",
        type=make_int_parser(1, 100),
        metavar="N",
        help="the quality of JPEG (default: 95), and of WebP (default: lossless), from 1 to 100",
    ),
    argument(
        "--refine",
        action=BooleanOptionalAction,
        help="refine edges with the matting model (default: on for cutout, off for mask)",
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
        help="in an output directory, also replace files that are not unedited outputs of lfsal",
    ),
)
def predict_images(
    inputs: list[Path],
    out: Path | None,
    model: str,
    as_json: bool,
    threads: int | None,
    background: str | None,
    **output_options: Any,
) -> int:
    """Predict the foreground of each image or video."""
    options = OutputOptions(**output_options)
    if background is not None:
        try:
            options = options._replace(
                background=load_background(background), protected_paths=[Path(background)]
            )
        except ValueError as error:
            raise LfsalError(f"--background: {error}") from error
    options.validate()
    _validate_destination(inputs, out, options, as_json)
    jobs, planning_failures, notices = plan_jobs(inputs, out, options)
    _validate_quality(jobs, options)
    for notice in notices:
        print(f"lfsal: {notice}", file=sys.stderr)
    input_count = len(jobs) + len(planning_failures)
    if not input_count:
        raise LfsalError(f"no image files found in {', '.join(map(str, inputs))}")
    # Import Pillow's format plugins concurrently with loading the model.
    threading.Thread(target=Image.preinit).start()
    predictor = load(model, _select_inference_thread_count(model, jobs, options, threads))
    runner = JobRunner(predictor, options, as_json, threads)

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
    if STDIO_PATH in input_paths and output_path and _is_stdin_file(output_path):
        raise LfsalError(f"the output would overwrite the input file {output_path}")
    video_path = next((p for p in input_paths if is_video_file(p) and not p.is_dir()), None)
    for name, is_given in {
        "--output crop": options.output_type == "crop",
        "--refine with --output overlay": options.output_type == "overlay" and options.refine,
        "--aspect": options.aspect is not None,
        "--size": options.size is not None,
        "--margin": options.margin is not None,
        "--json": as_json,
        "-o -": output_path == STDIO_PATH,
    }.items():
        if video_path and is_given:
            raise LfsalError(f"{video_path}: {name} is not supported for a video")


def _validate_quality(jobs: Sequence[PredictionJob], options: OutputOptions) -> None:
    suffixes = {job.output_path.suffix.lower() for job in jobs if job.output_path}
    suffixes = set(SUFFIXES_BY_FORMAT.get(options.image_format or "", suffixes))
    if options.quality is not None and jobs and suffixes.isdisjoint(LOSSY_SUFFIXES):
        raise LfsalError("--quality requires JPEG or WebP output; pass --format jpeg or webp")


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
