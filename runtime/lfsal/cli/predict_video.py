"""The video inputs of the `lfsal predict` subcommand."""

from pathlib import Path

from lfsal.errors import LfsalError, require_extra
from lfsal.filesystem import find_overwritten_inputs
from lfsal.image.backgrounds import Color
from lfsal.image.decoding import DecodedImage
from lfsal.parallel import get_cpu_count
from lfsal.postprocessing.background_blur import DEFAULT_BLUR_RADIUS
from lfsal.predictor import Predictor
from lfsal.video.options import OUTPUT_TYPES, RenderOptions


def predict_video(
    input_path: Path,
    output_path: Path,
    predictor: Predictor,
    output_type: str,
    *,
    background: Color | DecodedImage | None = None,
    refine: bool | None = None,
    blur_radius: float = DEFAULT_BLUR_RADIUS,
    thread_count: int | None = None,
) -> None:
    """Process one video, with a progress bar and notices on stderr. Call it on the main thread.

    Args:
        input_path: The input video.
        output_path: The output file, whose suffix selects the format. It is replaced atomically.
        predictor: The model. Frames run concurrently, so it should have one inference thread.
        output_type: `mask`, `overlay`, `blur` or `cutout`.
        background: The cutout's background, or None for transparency.
        refine: Whether to refine edges. None refines cutouts but not masks.
        blur_radius: The blur's standard deviation, as a fraction of the frame's longer side.
        thread_count: The number of threads, or None for one per CPU.

    Raises:
        LfsalError: The arguments are invalid for a video, PyAV is not installed, the input cannot
            be read, or the output cannot be written.
    """
    if output_type not in OUTPUT_TYPES:
        raise LfsalError(
            f"{input_path}: --output {output_type} is not supported for a video; "
            f"expected one of {', '.join(OUTPUT_TYPES)}"
        )
    if Path("-") in (input_path, output_path):
        raise LfsalError("'-' (stdin/stdout) is not supported for a video; pass a file path")
    if find_overwritten_inputs([output_path], [input_path]):
        raise LfsalError(f"the output would overwrite the input file {input_path}")
    with require_extra("video", input_path):
        from lfsal.video.pipeline import process_video
    from lfsal.console import console, create_progress_bar  # Deferred to reduce start-up time.

    if refine is None:
        refine = output_type == "cutout"
    with create_progress_bar() as progress_bar:
        task = progress_bar.add_task(input_path.name, total=None)
        notices = process_video(
            input_path,
            output_path,
            predictor,
            RenderOptions(output_type, background, refine, blur_radius),
            thread_count or get_cpu_count(),
            lambda completed, total: progress_bar.update(task, completed=completed, total=total),
        )
    for notice in notices:
        console.print(f"lfsal: {input_path}: {notice}")
