"""The processing of a video file: decode, predict, smooth, render and encode.

Inference and rendering run in a thread pool. The other stages are sequential and run on the calling
thread. A bounded number of frames is in flight, so memory does not grow with the video's length.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from av import VideoFrame

from lfsal.postprocessing.mask_upsampling import has_foreground
from lfsal.postprocessing.temporal_smoothing import TemporalSmoother
from lfsal.predictor import Predictor
from lfsal.video.conversion import FrameConverter
from lfsal.video.decoding import VideoReader, open_container
from lfsal.video.encoding import open_writer
from lfsal.video.formats import select_output_format
from lfsal.video.options import RenderOptions
from lfsal.video.rendering import FramePrediction, FrameRenderer

MAX_THREAD_COUNT = 16
"""Bounds the memory of the frames in flight on a machine with many CPUs."""


def process_video(
    input_path: Path,
    output_path: Path,
    predictor: Predictor,
    options: RenderOptions,
    thread_count: int,
    report_progress: Callable[[int, int | None], object] | None = None,
) -> list[str]:
    """Write a video with the timestamps, the audio and the rotation of the input.

    Args:
        input_path: The input video.
        output_path: The output file, whose suffix selects the format. It is written atomically.
        predictor: The model. Frames run concurrently, so it should have one inference thread.
        options: The output type and its settings.
        thread_count: The number of threads of the pool, of the decoder and of the encoder.
        report_progress: Called after each frame with the number of frames written, and the
            estimated total or None.

    Returns:
        Notices about content that was converted or omitted, or about the absence of a subject.

    Raises:
        LfsalError: The input cannot be read or the output cannot be written.
    """
    output_format = select_output_format(output_path, options.is_transparent)
    thread_count = min(thread_count, MAX_THREAD_COUNT)
    with open_container(input_path) as container:
        reader = VideoReader(input_path, container, thread_count)
        renderer = FrameRenderer(reader.properties, options, predictor.path)
        predict_frame = partial(_predict_frame, predictor, FrameConverter(reader.properties))
        smoother = _PredictionSmoother()
        with (
            open_writer(
                output_path,
                output_format,
                renderer.output_properties,
                reader.audio_streams,
                options.is_transparent,
                thread_count,
            ) as writer,
            ThreadPoolExecutor(thread_count) as executor,
        ):
            frames = reader.read_frames(writer.write_audio)
            predictions = executor.map(predict_frame, frames, buffersize=2 * thread_count)
            predictions = map(smoother.smooth_prediction, predictions)
            outputs = executor.map(renderer.render_frame, predictions, buffersize=2 * thread_count)
            for frame_count, output in enumerate(outputs, 1):
                writer.write_frame(output)
                if report_progress:
                    report_progress(frame_count, reader.frame_count)
    notices = reader.notices + writer.notices
    return notices if smoother.has_foreground else [*notices, "no subject found"]


class _PredictionSmoother:
    """Smooths consecutive predictions, and records whether any of them has a foreground."""

    def __init__(self) -> None:
        self._smoother = TemporalSmoother()
        self.has_foreground = False

    def smooth_prediction(self, prediction: FramePrediction) -> FramePrediction:
        frame, model_input, probabilities = prediction
        frame_size = (frame.width, frame.height)
        probabilities = self._smoother.smooth_probabilities(probabilities, model_input, frame_size)
        self.has_foreground |= has_foreground(probabilities)
        return FramePrediction(frame, model_input, probabilities)


def _predict_frame(
    predictor: Predictor, converter: FrameConverter, frame: VideoFrame
) -> FramePrediction:
    input_size = predictor.info.input_size
    model_input = converter.convert_to_rgb(frame, (input_size, input_size))
    probabilities = predictor.backend.run(converter.rotate_to_upright(model_input))
    return FramePrediction(frame, model_input, converter.rotate_to_stored(probabilities))
