"""The parity check: compares an exported file, loaded from disk, with PyTorch on real images."""

import math
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image

from lfsal.array_types import Probabilities, UInt8Array
from lfsal.backends import Backend, open_backend
from lfsal.errors import LfsalError, ModelError, wrap_model_errors
from lfsal.image.decoding import DecodedImage
from lfsal_export.formats import FORMAT_SUFFIXES, INT8_PRECISIONS
from lfsal_export.sample_images import PARITY_IMAGE_PATHS

MIN_IMAGE_COUNT = 3
"""The number of non-degenerate reference masks that the parity check requires."""
MIN_VIEW_COUNT = 64
"""The number of inputs on which an int8 file is judged."""

_FOREGROUND_THRESHOLD = 0.5
_MIN_CLASS_FRACTION = 0.01
_MIN_STANDARD_DEVIATION = 0.05
_ACCELERATED_COMPUTE_UNITS = ("CPU_AND_GPU", "CPU_AND_NE")
_CROP_FRACTION_RANGE = (0.75, 1.0)
_FLIP_PROBABILITY = 0.5
_EXPOSURE_GAIN_RANGE = (0.8, 1.2)


class ParityError(LfsalError):
    """The parity check cannot be run on this model or exported file."""


@dataclass(frozen=True)
class ParityTolerances:
    """Limits on `ParityMetrics`. The defaults accept any probabilities from 0 to 1."""

    max_error: float = 1
    mean_error: float = 1
    min_iou: float = 0
    min_image_iou: float = 0


PARITY_TOLERANCES = {
    "fp32": ParityTolerances(max_error=1e-4),
    "fp16": ParityTolerances(mean_error=1e-3),
    **dict.fromkeys(
        INT8_PRECISIONS, ParityTolerances(mean_error=0.01, min_iou=0.97, min_image_iou=0.9)
    ),
}


@dataclass(frozen=True)
class ParityMetrics:
    """The difference between an exported file's probabilities and PyTorch's.

    Attributes:
        max_error: The maximum absolute error over all inputs and outputs.
        mean_error: The mean absolute error over all inputs, of the output where it is largest.
        iou: The mean IoU over the inputs whose reference mask is non-degenerate.
        min_image_iou: The lowest such mean over the views of one image.
        latency_ms: The median latency on one thread, or None if the file was not run in its
            native runtime.
    """

    max_error: float
    mean_error: float
    iou: float
    min_image_iou: float
    latency_ms: float | None

    def list_failures(self, tolerances: ParityTolerances) -> list[str]:
        """Return one message for each metric that is outside `tolerances` or is NaN."""
        failures = []
        # The comparisons are negated so that NaN fails them.
        if not self.max_error <= tolerances.max_error:
            failures.append(f"max error {self.max_error:.2g} exceeds {tolerances.max_error:g}")
        if not self.mean_error <= tolerances.mean_error:
            failures.append(f"mean error {self.mean_error:.2g} exceeds {tolerances.mean_error:g}")
        if not self.iou >= tolerances.min_iou:
            failures.append(f"IoU {self.iou:.3f} is below {tolerances.min_iou:g}")
        if not self.min_image_iou >= tolerances.min_image_iou:
            failures.append(
                f"IoU {self.min_image_iou:.3f} on one image is below {tolerances.min_image_iou:g}"
            )
        return failures


@dataclass(frozen=True)
class ParityReport:
    """The results of running one exported file."""

    metrics: ParityMetrics
    reference_output: Probabilities
    """The file's mask for `ParityChecker.reference_input`."""
    compute_unit_errors: dict[str, float]
    """The mean error on each other Core ML compute unit on macOS, or NaN if it is not finite."""


def _is_non_degenerate(mask: Probabilities) -> bool:
    """Return whether `mask` has both foreground and background, with enough contrast."""
    foreground_fraction = (mask > _FOREGROUND_THRESHOLD).mean()
    has_both_classes = _MIN_CLASS_FRACTION <= foreground_fraction <= 1 - _MIN_CLASS_FRACTION
    return bool(has_both_classes and mask.std() >= _MIN_STANDARD_DEVIATION)


class _Sample(NamedTuple):
    """One view of an image: the arguments of `run` or `refine`, and PyTorch's outputs for them."""

    image_index: int
    inputs: tuple[Any, ...]
    expected_outputs: tuple[Probabilities, ...]


class ParityChecker:
    """Computes PyTorch's outputs once, and compares exported files with them.

    Every file is run on the unmodified images. An int8 file is also run on augmented views of
    them, because its error depends so much on the input that one view could decide the result.

    Args:
        reference_model: The PyTorch model, with a backend's `run` method, or `refine` method.
        input_size: The side length S of the model input.
        held_out_paths: In-domain images that were not used for calibration. They are added to
            `PARITY_IMAGE_PATHS`.
        predict_logits: For a refiner, maps S x S x 3 pixels to its S/4 x S/4 coarse logits.

    Attributes:
        reference_input: The pixels, and a refiner's logits, for testing an integration.

    Raises:
        ParityError: Fewer than `MIN_IMAGE_COUNT` reference masks are non-degenerate. An incorrect
            export could match constant masks.
    """

    def __init__(
        self,
        reference_model: Any,
        input_size: int,
        held_out_paths: Sequence[Path] = (),
        predict_logits: Callable[[UInt8Array], Probabilities] | None = None,
    ) -> None:
        self._reference_model = reference_model
        self._input_size = input_size
        self._predict_logits = predict_logits
        self._image_paths = [*PARITY_IMAGE_PATHS, *held_out_paths]
        self._samples = [
            self._create_sample(index, DecodedImage(path, input_size).to_model_input(input_size))
            for index, path in enumerate(self._image_paths)
        ]
        candidates = [
            sample for sample in self._samples if _is_non_degenerate(sample.expected_outputs[0])
        ]
        if len(candidates) < MIN_IMAGE_COUNT:
            raise ParityError(
                f"parity check requires {MIN_IMAGE_COUNT} non-constant reference masks, got "
                f"{len(candidates)} of {len(self._samples)}; "
                "pass in-domain images with --data, or train the model further"
            )
        self._reference_index, self.reference_input, _ = min(candidates, key=_rank_reference)

    def check_file(self, model_path: Path) -> ParityReport:
        """Return the comparison of the exported file at `model_path` with PyTorch."""
        backend, compute_unit_backends = open_parity_backends(model_path)
        samples = self._samples
        if backend.info.precision in INT8_PRECISIONS:
            samples = [*samples, *self._augmented_samples]

        outputs = []
        latencies_ms = []
        for sample in samples:
            start_time = time.perf_counter()
            outputs.append(_run_model(backend, *sample.inputs))
            latencies_ms.append((time.perf_counter() - start_time) * 1000)
        latency_ms = statistics.median(latencies_ms) if backend.native else None
        return ParityReport(
            metrics=_compare_outputs(outputs, samples, latency_ms),
            reference_output=outputs[self._reference_index][0],
            compute_unit_errors={
                name: _compute_mean_error(other_backend, samples)
                for name, other_backend in compute_unit_backends.items()
            },
        )

    def _create_sample(self, image_index: int, pixels: UInt8Array) -> _Sample:
        inputs = (pixels, self._predict_logits(pixels)) if self._predict_logits else (pixels,)
        return _Sample(image_index, inputs, _run_model(self._reference_model, *inputs))

    @cached_property
    def _augmented_samples(self) -> list[_Sample]:
        views_by_image = create_augmented_views(self._image_paths, self._input_size)
        return [
            self._create_sample(image_index, pixels)
            for image_index, views in enumerate(views_by_image)
            for pixels in views
        ]


def create_augmented_views(image_paths: Sequence[Path], input_size: int) -> list[list[UInt8Array]]:
    """Return each image's seeded views. With the images, they number at least `MIN_VIEW_COUNT`.

    Every image has the same number of views. A view simulates another photo of the same scene:
    it is a crop with a different exposure, and may be mirrored. It has no padded pixels.
    """
    rng = np.random.default_rng(0)
    views_per_image = math.ceil(MIN_VIEW_COUNT / len(image_paths)) - 1
    views = []
    for path in image_paths:
        image = DecodedImage(path).rgb_on_white
        views.append([_sample_view(image, input_size, rng) for _ in range(views_per_image)])
    return views


def _sample_view(image: Image.Image, input_size: int, rng: Generator) -> UInt8Array:
    image_size = np.array(image.size)
    crop_size = image_size * rng.uniform(*_CROP_FRACTION_RANGE, 2)
    left, top = (image_size - crop_size) * rng.random(2)
    crop_box = (left, top, left + crop_size[0], top + crop_size[1])
    view = image.resize((input_size, input_size), Image.Resampling.BILINEAR, box=crop_box)
    if rng.random() < _FLIP_PROBABILITY:
        view = view.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    exposure_gain = rng.uniform(*_EXPOSURE_GAIN_RANGE)
    return np.rint(np.asarray(view) * exposure_gain).clip(0, 255).astype(np.uint8)


def open_parity_backends(model_path: Path) -> tuple[Backend, dict[str, Backend]]:
    """Return the backend to judge, and those whose error is only reported, by compute unit.

    Core ML's GPU and Neural Engine round differently on each Mac, so only the CPU's result tests
    the package itself.
    """
    if model_path.suffix != FORMAT_SUFFIXES["coreml"] or sys.platform != "darwin":
        return open_backend(model_path, threads=1), {}

    from lfsal.backends.coreml import CoreMLBackend

    with wrap_model_errors(model_path):
        return CoreMLBackend(model_path, None, "CPU_ONLY"), {
            name: CoreMLBackend(model_path, None, name) for name in _ACCELERATED_COMPUTE_UNITS
        }


def _run_model(
    model: Any, pixels: UInt8Array, logits: Probabilities | None = None
) -> tuple[Probabilities, ...]:
    """Return the outputs, scaled to the range 0 to 1. The first is the mask."""
    if logits is None:
        return (model.run(pixels),)
    alpha, foreground, foreground_weight = model.refine(pixels, logits)
    return alpha, foreground / 255, foreground_weight


def _compare_outputs(
    outputs: Sequence[tuple[Probabilities, ...]],
    samples: Sequence[_Sample],
    latency_ms: float | None = None,
) -> ParityMetrics:
    max_errors = []
    mean_errors = []
    ious_by_image = defaultdict(list)
    for actual_outputs, (image_index, _, expected_outputs) in zip(outputs, samples, strict=True):
        errors = list(map(_compute_errors, actual_outputs, expected_outputs, strict=True))
        max_errors += [error.max() for error in errors]
        mean_errors.append([error.mean() for error in errors])
        if _is_non_degenerate(expected_outputs[0]):
            ious_by_image[image_index].append(_compute_iou(actual_outputs[0], expected_outputs[0]))
    return ParityMetrics(
        max_error=float(np.max(max_errors)),
        mean_error=float(np.mean(mean_errors, axis=0).max()),
        iou=statistics.fmean(iou for ious in ious_by_image.values() for iou in ious),
        min_image_iou=min(map(statistics.fmean, ious_by_image.values())),
        latency_ms=latency_ms,
    )


def _compute_errors(actual: Probabilities, expected: Probabilities) -> Probabilities:
    if actual.shape != expected.shape:
        raise ParityError(f"output shape is {actual.shape}, expected {expected.shape}")
    return np.abs(actual - expected)


def _compute_iou(actual_mask: Probabilities, reference_mask: Probabilities) -> float:
    actual = actual_mask > _FOREGROUND_THRESHOLD
    expected = reference_mask > _FOREGROUND_THRESHOLD
    return float((actual & expected).sum() / (actual | expected).sum())


def _compute_mean_error(backend: Backend, samples: Sequence[_Sample]) -> float:
    try:
        outputs = [_run_model(backend, *sample.inputs) for sample in samples]
    except ModelError:
        return math.nan
    return _compare_outputs(outputs, samples).mean_error


def _rank_reference(sample: _Sample) -> tuple[bool, float]:
    """Prefer a bundled image, then the mask that is least uncertain for its size."""
    # Runtimes round differently, which changes a mask most where it is uncertain.
    mask = sample.expected_outputs[0]
    uncertainty = np.minimum(mask, 1 - mask).mean() / min(mask.mean(), 1 - mask.mean())
    return sample.image_index >= len(PARITY_IMAGE_PATHS), float(uncertainty)
