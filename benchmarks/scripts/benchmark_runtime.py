"""Measure end-to-end latency and memory of the Python API and the CLI against baselines.

Usage: python benchmarks/scripts/benchmark_runtime.py IMAGE_DIRECTORY LARGE_IMAGE
           [--peer u2netp.tflite] [--heic IMAGE] [--model FILE]...

Linux only. Each baseline is measured in the same run as the benchmark that it is compared with.
"""

import functools
import io
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import lfsal
from lfsal.arguments import JSON_ARGUMENT, argument, command
from lfsal.array_types import UInt8Array
from lfsal.errors import LfsalError
from lfsal.image.decoding import DecodedImage, is_image_file
from lfsal.image.encoding import encode_image
from lfsal.image.resize import resize_image
from lfsal_benchmarks.profiling.targets import load_benchmark_target
from lfsal_benchmarks.profiling.timing import BenchmarkFunction, measure_median_latencies
from lfsal_benchmarks.reporting.tables import print_rows
from lfsal_export.sample_images import SAMPLE_IMAGE_DIRECTORY

PREDICT_COMMAND = (Path(sys.executable).with_name("lfsal"), "predict")
SIZES_BY_MEGAPIXELS = {1.5: (1500, 1000), 12: (4000, 3000), 120: (12648, 9486)}
SMALL_SUBJECT_PATH = SAMPLE_IMAGE_DIRECTORY / "parity" / "budgie.jpg"
MIN_MASK_MEAN = 12
"""Minimum mean of the large image's 8-bit mask. Postprocessing skips background regions."""

_PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)
"""


class Comparison(NamedTuple):
    """A measurement and its baseline. The name in `benchmark` ends with the unit of both values."""

    benchmark: str
    value: float
    baseline: str
    baseline_value: float


def print_comparisons(comparisons: Sequence[Comparison], as_json: bool) -> None:
    """Print one row per comparison, with the ratio of its value to its baseline."""
    rows = [
        {**comparison._asdict(), "ratio": comparison.value / comparison.baseline_value}
        for comparison in comparisons
    ]
    print_rows(rows, as_json)


def benchmark_small_images(
    predictors: Sequence[lfsal.Predictor], image_paths: Sequence[Path]
) -> Iterator[Comparison]:
    """Compare file-to-mask with model-only latency, on the first 50 images of size 400 x 300."""
    paths = [path for path in image_paths if DecodedImage(path).size == (400, 300)][:50]
    if not paths:
        raise LfsalError(f"none of the {len(image_paths)} images has the size 400x300")

    def compare_latencies(predictor: lfsal.Predictor) -> Comparison:
        pixels = DecodedImage(paths[0]).to_model_input(predictor.info.input_size)
        functions: dict[str, BenchmarkFunction] = {
            "model_only": lambda: [predictor.backend.run(pixels) for _ in paths],
            "end_to_end": lambda: [predictor.predict(path).mask for path in paths],
        }
        latencies = measure_median_latencies(functions, duration_seconds=0, min_round_count=9)
        return Comparison(
            f"400x300 JPEG to mask, {predictor.path.name}, ms",
            latencies["end_to_end"] / len(paths),
            "model only",
            latencies["model_only"] / len(paths),
        )

    yield from map(compare_latencies, predictors)


def benchmark_large_jpeg(
    predictor: lfsal.Predictor, image_path: Path, peer_path: Path | None
) -> Iterator[Comparison]:
    """Measure each output type on `image_path` at 12 megapixels. `peer_path` adds a baseline."""
    jpeg = _encode_resized_image(image_path, megapixels=12)
    mask_mean = predictor.predict(jpeg).mask.mean()
    if mask_mean < MIN_MASK_MEAN:
        raise LfsalError(
            f"{image_path}: the mask mean is {mask_mean:.1f}, below {MIN_MASK_MEAN}; "
            "use an image with a larger salient object"
        )
    small_jpeg = _encode_resized_image(image_path, megapixels=1.5)
    pixels = DecodedImage(small_jpeg).to_model_input(predictor.info.input_size)
    yield from _compare_latencies(
        {"1.5 MP JPEG to matte": lambda: predictor.predict(small_jpeg).matte()},
        "model only",
        lambda: predictor.backend.run(pixels),
        round_count=15,
    )
    mask_functions = {"12 MP JPEG to mask": lambda: predictor.predict(jpeg).mask}
    yield from _compare_latencies(
        mask_functions,
        "naive pipeline",
        lambda: _run_naive_pipeline(jpeg, predictor.info.input_size, predictor.backend.run),
        round_count=15,
    )
    if peer_path:
        peer = load_benchmark_target(peer_path, thread_count=1)
        run_peer = peer.run_model_only
        assert run_peer
        yield from _compare_latencies(
            mask_functions,
            "naive pipeline, peer model",
            lambda: _run_naive_pipeline(jpeg, peer.input_size, lambda _: run_peer()),
            round_count=9,
        )
    yield from _benchmark_outputs(lfsal.load(threads=2), jpeg)
    cutout = predictor.predict(jpeg).cutout()
    yield from _compare_latencies(
        {"12 MP cutout to PNG": lambda: encode_image(cutout)},
        "Pillow's default",
        lambda: cutout.save(io.BytesIO(), "PNG"),
        round_count=2,
    )


def _benchmark_outputs(predictor: lfsal.Predictor, jpeg: bytes) -> Iterator[Comparison]:
    """Return the latency from a 12-megapixel `jpeg` to each color output, against decoding only."""
    small_subject_jpeg = _encode_resized_image(SMALL_SUBJECT_PATH, megapixels=12)
    renderers: dict[str, Callable[[lfsal.Result], object]] = {
        "cutout": lfsal.Result.cutout,
        "blur": lfsal.Result.blur,
        "overlay": lfsal.Result.overlay,
        "4:5 crop": lambda result: result.crop(4 / 5, 0.1),
    }

    def predict_and_render(content: bytes, output_name: str) -> object:
        return renderers[output_name](predictor.predict(content))

    for content, label, output_names in (
        (jpeg, "", list(renderers)),
        (small_subject_jpeg, ", small subject", ["cutout", "blur"]),
    ):
        functions = {
            f"12 MP JPEG to {name}{label}": functools.partial(predict_and_render, content, name)
            for name in output_names
        }
        yield from _compare_latencies(
            functions, "decoding", functools.partial(_decode_image, content), round_count=9
        )


def benchmark_encoded_image(
    predictor: lfsal.Predictor, label: str, content: bytes
) -> Iterator[Comparison]:
    """Return the latency from the encoded image `content` to a mask, against decoding only."""
    return _compare_latencies(
        {f"{label} to mask": lambda: predictor.predict(content).mask},
        "decoding",
        lambda: _decode_image(content),
        round_count=3,
    )


def benchmark_cli_startup(image_path: Path, work_directory: Path) -> Iterator[Comparison]:
    """Return the run time and memory of `lfsal predict` on `image_path`, against imports only."""
    return _compare_commands(
        "CLI, one small image",
        (*PREDICT_COMMAND, image_path, "-o", work_directory / "output.png"),
        "imports",
        (sys.executable, "-c", "import onnxruntime, PIL.Image"),
        round_count=25,
    )


def benchmark_cli_image_size(image_path: Path, work_directory: Path) -> Iterator[Comparison]:
    """Yield the run time and memory of `lfsal predict` at 120 megapixels, against 12."""
    for megapixels in (12, 120):
        content = _encode_resized_image(image_path, megapixels)
        (work_directory / f"{megapixels}.jpg").write_bytes(content)
    for output_type in ("mask", "cutout", "blur"):
        options = ("-o", work_directory / "outputs", "--output", output_type)
        yield from _compare_commands(
            f"CLI, 120 MP {output_type}",
            (*PREDICT_COMMAND, work_directory / "120.jpg", *options),
            "12 MP",
            (*PREDICT_COMMAND, work_directory / "12.jpg", *options),
            round_count=2,
        )


def benchmark_cli_batch(image_paths: Sequence[Path], work_directory: Path) -> Iterator[Comparison]:
    """Yield how `lfsal predict` on copies of `image_paths` scales with cores and image count."""
    commands = {}
    for image_count in (100, 1000):
        input_directory = work_directory / f"{image_count}-images"
        input_directory.mkdir()
        for path in image_paths[:image_count]:
            shutil.copy(path, input_directory)
        commands[image_count] = (*PREDICT_COMMAND, input_directory, "-o", work_directory / "masks")

    first_core, second_core = sorted(os.sched_getaffinity(0))[:2]
    two_core_command = ("taskset", "-c", f"{first_core},{second_core}", *commands[1000])
    yield from _compare_latencies(
        {"CLI, 1,000 images, two cores": _make_command_function(two_core_command)},
        "one core",
        _make_command_function(("taskset", "-c", first_core, *commands[1000])),
        round_count=2,
    )
    yield Comparison(
        "CLI, 1,000 images, MB",
        measure_peak_memory_mb(commands[1000]),
        "100 images",
        measure_peak_memory_mb(commands[100]),
    )


def _encode_resized_image(path: Path, megapixels: float, image_format: str = "JPEG") -> bytes:
    """Return the image resized and encoded, with noise: a smooth upscale decodes too fast."""
    size = SIZES_BY_MEGAPIXELS[megapixels]
    pixels = np.array(DecodedImage(path).rgb.resize(size, Image.Resampling.BICUBIC))
    noise = np.random.default_rng(0).integers(0, 7, (*pixels.shape[:2], 1), np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(np.minimum(pixels, 249) + noise).save(buffer, image_format, quality=90)
    return buffer.getvalue()


def _decode_image(content: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(content))
    image.load()
    return image


def _run_naive_pipeline(
    content: bytes, input_size: int, run_model: Callable[[UInt8Array], object]
) -> UInt8Array:
    """Return one channel after a full decode, a resize, a model run and a resize back."""
    image = _decode_image(content)
    pixels = resize_image(image, input_size)
    run_model(pixels)
    return resize_image(Image.fromarray(pixels[..., 0]), image.size)


def _compare_latencies(
    functions: Mapping[str, BenchmarkFunction],
    baseline_name: str,
    baseline_function: BenchmarkFunction,
    round_count: int,
) -> Iterator[Comparison]:
    latencies = measure_median_latencies(
        {baseline_name: baseline_function, **functions},
        duration_seconds=0,
        min_round_count=round_count,
    )
    for name in functions:
        yield Comparison(f"{name}, ms", latencies[name], baseline_name, latencies[baseline_name])


def _compare_commands(
    name: str,
    argv: Sequence[object],
    baseline_name: str,
    baseline_argv: Sequence[object],
    round_count: int,
) -> Iterator[Comparison]:
    """Yield comparisons of the run time and then the peak memory of two commands."""
    yield from _compare_latencies(
        {name: _make_command_function(argv)},
        baseline_name,
        _make_command_function(baseline_argv),
        round_count,
    )
    yield Comparison(
        f"{name}, MB",
        measure_peak_memory_mb(argv),
        baseline_name,
        measure_peak_memory_mb(baseline_argv),
    )


def _make_command_function(argv: Sequence[object]) -> BenchmarkFunction:
    return functools.partial(subprocess.run, list(map(str, argv)), check=True, capture_output=True)


def measure_peak_memory_mb(argv: Sequence[object]) -> float:
    """Run the command `argv`, and return its peak resident memory."""
    # A child inherits its parent's ru_maxrss, so the command is started from a minimal process.
    launcher_argv = [sys.executable, "-c", _PEAK_MEMORY_SCRIPT, *map(str, argv)]
    return float(subprocess.check_output(launcher_argv))


@command(
    argument("image_directory", type=Path, help="a directory of at least 1,000 small images"),
    argument("large_image", type=Path, help="an image to resize to 12 and 120 megapixels"),
    argument("--peer", type=Path, help="a third-party model for an additional baseline"),
    argument("--heic", type=Path, help="a HEIC image to measure"),
    argument(
        "--model",
        dest="models",
        type=Path,
        action="append",
        default=[],
        help="an additional model file to measure on the small images; repeatable",
    ),
    JSON_ARGUMENT,
)
def main(
    image_directory: Path,
    large_image: Path,
    peer: Path | None,
    heic: Path | None,
    models: list[Path],
    as_json: bool,
) -> None:
    """Measure end-to-end latency and memory of the Python API and the CLI against baselines."""
    image_paths = sorted(filter(is_image_file, image_directory.iterdir()))[:1000]
    predictor = lfsal.load(threads=1)
    other_predictors = [lfsal.load(model, threads=1) for model in models]

    comparisons = list(benchmark_small_images([predictor, *other_predictors], image_paths))
    comparisons += benchmark_large_jpeg(predictor, large_image, peer)
    png = _encode_resized_image(large_image, megapixels=12, image_format="PNG")
    comparisons += benchmark_encoded_image(predictor, "12 MP PNG", png)
    if heic:
        width, height = DecodedImage(heic).size
        label = f"{width}x{height} HEIC"
        comparisons += benchmark_encoded_image(predictor, label, heic.read_bytes())
    with tempfile.TemporaryDirectory() as directory_name:
        work_directory = Path(directory_name)
        comparisons += benchmark_cli_startup(image_paths[0], work_directory)
        comparisons += benchmark_cli_image_size(large_image, work_directory)
        comparisons += benchmark_cli_batch(image_paths, work_directory)

    print_comparisons(comparisons, as_json)


if __name__ == "__main__":
    main.run()
