"""Measure the speed and the memory of video processing against baselines.

Usage: python benchmarks/scripts/benchmark_video.py FRAME_DIRECTORY

Linux only. The input is a 720p H.264 video that is encoded from the images in the directory.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.video.frame import PictureType
from benchmark_runtime import PREDICT_COMMAND, Comparison, measure_peak_memory_mb, print_comparisons

import lfsal
from lfsal.arguments import JSON_ARGUMENT, argument, command
from lfsal.backends import RefinerBackend, open_backend
from lfsal.errors import LfsalError
from lfsal.image.decoding import DecodedImage, is_image_file
from lfsal.image.resize import resize_image
from lfsal.output_options import OutputOptions
from lfsal.parallel import get_cpu_count
from lfsal.refiner import FRAME_REFINER_PATH
from lfsal.video.formats import OUTPUT_FORMATS
from lfsal.video.pipeline import process_video
from lfsal_benchmarks.profiling.timing import (
    BenchmarkFunction,
    measure_latency_ms,
    measure_median_latencies,
)

FRAME_SIZE = (1280, 720)
FRAME_RATE = 30
FRAME_COUNT = 60
LENGTH_FACTOR = 5


def encode_frames(frames: Iterator[av.VideoFrame], path: Path) -> None:
    """Write `frames` to an MP4 file, with the encoder settings and the threads that lfsal uses."""
    output_format = OUTPUT_FORMATS[".mp4"]
    with av.open(path, "w") as container:
        stream = container.add_stream(
            output_format.video_encoder, FRAME_RATE, output_format.video_options
        )
        assert isinstance(stream, av.VideoStream)
        stream.cctx.width, stream.cctx.height = FRAME_SIZE
        stream.cctx.thread_type = "AUTO"
        stream.cctx.thread_count = get_cpu_count()
        for frame in frames:
            frame.pict_type = PictureType.NONE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def transcode_video(input_path: Path, output_path: Path) -> None:
    """Decode and encode a video, with no processing."""
    with av.open(input_path) as container:
        decoder = container.streams.video[0].cctx
        decoder.thread_type = "AUTO"
        decoder.thread_count = get_cpu_count()
        encode_frames(container.decode(video=0), output_path)


def benchmark_blur(video_path: Path, image_path: Path, output_path: Path) -> Iterator[Comparison]:
    """Yield the blur's time, against a transcode plus one run of each model on each frame."""
    thread_count = get_cpu_count()
    predictor = lfsal.load(threads=1)
    image = DecodedImage(image_path)
    student = lfsal.load(threads=thread_count).backend
    refiner = cast(RefinerBackend, open_backend(FRAME_REFINER_PATH, thread_count))
    student_input = image.to_model_input(student.info.input_size)
    refiner_input = image.to_model_input(refiner.info.input_size)
    logits = np.zeros((refiner.info.input_size // 4,) * 2, np.float32)
    frames = range(FRAME_COUNT)
    functions: dict[str, BenchmarkFunction] = {
        "blur": lambda: process_video(
            video_path, output_path, predictor, OutputOptions("blur"), thread_count
        ),
        "transcode": lambda: transcode_video(video_path, output_path),
        "model": lambda: sum(student.run(student_input).size for _ in frames),
        "refiner": lambda: sum(refiner.refine(refiner_input, logits).alpha.size for _ in frames),
    }
    latencies = measure_median_latencies(functions, duration_seconds=0, min_round_count=3)
    baselines_ms = {name: latency / FRAME_COUNT for name, latency in latencies.items()}
    blur_ms = baselines_ms.pop("blur")
    name = " + ".join(f"{name} ({latency:.1f})" for name, latency in baselines_ms.items())
    yield Comparison("720p to blur, ms per frame", blur_ms, name, sum(baselines_ms.values()))


def benchmark_length(video_path: Path, long_path: Path, output_path: Path) -> Iterator[Comparison]:
    """Yield the command's time and peak memory on `long_path`, against `video_path`."""

    def measure_command(input_path: Path) -> tuple[float, float]:
        """Return the seconds and the peak megabytes of one run."""
        argv = [*PREDICT_COMMAND, input_path, "-o", output_path, "--output", "blur"]
        peaks_mb = []
        latency_ms = measure_latency_ms(lambda: peaks_mb.append(measure_peak_memory_mb(argv)))
        return latency_ms / 1000, peaks_mb[0]

    name = f"lfsal predict, {LENGTH_FACTOR * FRAME_COUNT} frames"
    for unit, value, baseline_value in zip(
        ("s", "MB"), measure_command(long_path), measure_command(video_path), strict=True
    ):
        yield Comparison(f"{name}, {unit}", value, f"{FRAME_COUNT} frames", baseline_value)


@command(
    argument("frame_directory", type=Path, help=f"at least {FRAME_COUNT} consecutive frames"),
    JSON_ARGUMENT,
)
def main(frame_directory: Path, as_json: bool) -> None:
    """Measure the speed and the memory of video processing against baselines."""
    image_paths = sorted(filter(is_image_file, frame_directory.iterdir()))[:FRAME_COUNT]
    if len(image_paths) < FRAME_COUNT:
        raise LfsalError(f"{frame_directory} has {len(image_paths)} images, expected {FRAME_COUNT}")
    with tempfile.TemporaryDirectory() as directory_name:
        video_path = Path(directory_name, "input.mp4")
        output_path = Path(directory_name, "output.mp4")
        long_path = Path(directory_name, "long.mp4")
        images = [resize_image(DecodedImage(path).rgb, FRAME_SIZE) for path in image_paths]
        encode_frames(map(av.VideoFrame.from_ndarray, images), video_path)
        encode_frames(map(av.VideoFrame.from_ndarray, images * LENGTH_FACTOR), long_path)
        comparisons = [
            *benchmark_blur(video_path, image_paths[0], output_path),
            *benchmark_length(video_path, long_path, output_path),
        ]
    print_comparisons(comparisons, as_json)


if __name__ == "__main__":
    main.run()
