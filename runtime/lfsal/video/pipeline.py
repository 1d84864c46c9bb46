"""The processing of a video file: decode, predict, render and encode.

Rendering, which includes the refiner, runs in a thread pool. The other stages are sequential. A
bounded number of frames is in flight, so memory does not grow with the video's length.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lfsal.image.backgrounds import render_background
from lfsal.image.decoding import DecodedImage
from lfsal.image.orientation import orient_size
from lfsal.output_options import OutputOptions
from lfsal.predictor import Predictor
from lfsal.result import Result
from lfsal.video.decoding import FrameTiming, open_reader
from lfsal.video.encoding import open_writer
from lfsal.video.frame_directory import open_frame_directory
from lfsal.video.frame_image import FrameImage
from lfsal.video.properties import VideoProperties

MAX_THREAD_COUNT = 16
"""Bounds the memory of the frames in flight on a machine with many CPUs."""


def process_video(
    input_path: Path,
    output_path: Path,
    predictor: Predictor,
    options: OutputOptions,
    thread_count: int,
    report_progress: Callable[[int, int | None], object] | None = None,
) -> list[str]:
    """Return notices about what was converted or omitted, after writing the output video.

    With `options.image_format`, `output_path` is a directory of frames. Frames run concurrently, so
    `predictor` should have one inference thread. `report_progress` gets the number of frames
    written, and the estimated total or None.
    """
    thread_count = min(thread_count, MAX_THREAD_COUNT)
    stream = predictor.stream(**options.selection)
    has_foreground = False
    with (
        open_reader(input_path, thread_count) as reader,
        (
            open_frame_directory(output_path, options)
            if options.image_format
            else open_writer(output_path, reader, options, thread_count)
        ) as writer,
        ThreadPoolExecutor(thread_count) as executor,
    ):
        options = _fit_background(options, reader.properties)

        def render_frame(result: Result, timing: FrameTiming) -> tuple[bool, Callable[[], None]]:
            return result.has_foreground, writer.prepare_frame(options.render(result), timing)

        predictions = (
            (stream.predict(FrameImage(image)), timing)
            for image, timing in reader.read_frames(writer.write_audio)
        )
        outputs = executor.map(
            lambda prediction: render_frame(*prediction), predictions, buffersize=2 * thread_count
        )
        for frame_count, (frame_has_foreground, write_frame) in enumerate(outputs, 1):
            write_frame()
            has_foreground |= frame_has_foreground
            if report_progress:
                report_progress(frame_count, reader.frame_count)
    notices = reader.notices + writer.notices
    return notices if has_foreground else [*notices, "no subject found"]


def _fit_background(options: OutputOptions, properties: VideoProperties) -> OutputOptions:
    """Scale a background image once, to cover the displayed frame, whose pixels can be oblong."""
    if not isinstance(options.background, DecodedImage):
        return options
    width, height = properties.size
    displayed_size = (max(1, round(width * properties.sample_aspect_ratio)), height)
    orientation = properties.orientation
    canvas = render_background(options.background, orient_size(displayed_size, orientation), None)
    canvas = canvas.resize(orient_size(properties.size, orientation))
    canvas.info.clear()  # The colors are sRGB now.
    return options._replace(background=DecodedImage(canvas))
