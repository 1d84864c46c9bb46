"""The parity check: compares an exported file, loaded from disk, with PyTorch on real images."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from lfsal.array_types import Probabilities, UInt8Array
from lfsal.backends import Backend, open_backend
from lfsal.errors import LfsalError, ModelError
from lfsal.image.decoding import DecodedImage
from lfsal_export.formats import FORMAT_SUFFIXES, INT8_PRECISIONS
from lfsal_export.formats.coreml_parity import open_parity_backends
from lfsal_export.parity_views import create_augmented_views
from lfsal_export.sample_images import PARITY_IMAGE_PATHS

MIN_IMAGE_COUNT = 3
"""The number of non-degenerate reference masks that the parity check requires."""

_FOREGROUND_THRESHOLD = 0.5
_MIN_CLASS_FRACTION = 0.01
_MIN_STANDARD_DEVIATION = 0.05


class ParityError(LfsalError):
    """The parity check cannot be run on this model or exported file."""


@dataclass(frozen=True)
class ParityTolerances:
    """Limits on `ParityMetrics`. The defaults accept any probabilities from 0 to 1."""

    max_error: float = 1
    mean_error: float = 1
    min_iou: float = 0


PARITY_TOLERANCES = {
    "fp32": ParityTolerances(max_error=1e-4),
    "fp16": ParityTolerances(mean_error=1e-3),
    **dict.fromkeys(INT8_PRECISIONS, ParityTolerances(mean_error=0.01, min_iou=0.97)),
}


@dataclass(frozen=True)
class ParityMetrics:
    """The difference between an exported file's probabilities and PyTorch's.

    Attributes:
        max_error: The maximum absolute error over all images.
        mean_error: The mean absolute error over all images.
        iou: The mean IoU over the images whose reference mask is non-degenerate.
        latency_ms: The median latency on one thread, or None if the file was not run in its
            native runtime.
    """

    max_error: float
    mean_error: float
    iou: float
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
        return failures


@dataclass(frozen=True)
class ParityReport:
    """The results of running one exported file.

    Attributes:
        metrics: The metrics that the file is judged on, from a CPU.
        reference_output: The file's output for `ParityChecker.reference_input`.
        compute_unit_errors: The mean error on each other Core ML compute unit, by name, or NaN if
            the output is not finite. It is empty except for Core ML on macOS.
    """

    metrics: ParityMetrics
    reference_output: Probabilities
    compute_unit_errors: dict[str, float]


def is_non_degenerate_mask(mask: Probabilities) -> bool:
    """Return whether `mask` has both foreground and background, with enough contrast."""
    foreground_fraction = (mask > _FOREGROUND_THRESHOLD).mean()
    has_both_classes = _MIN_CLASS_FRACTION <= foreground_fraction <= 1 - _MIN_CLASS_FRACTION
    return bool(has_both_classes and mask.std() >= _MIN_STANDARD_DEVIATION)


def compare_masks(
    actual_masks: Sequence[Probabilities],
    reference_masks: Sequence[Probabilities],
    latency_ms: float | None = None,
) -> ParityMetrics:
    """Return the metrics of `actual_masks`. The IoU is 1 if every reference mask is degenerate.

    Raises:
        ParityError: The masks' shapes differ.
    """
    actual = np.stack(actual_masks)
    expected = np.stack(reference_masks)
    if actual.shape != expected.shape:
        raise ParityError(f"output shape is {actual.shape[1:]}, expected {expected.shape[1:]}")
    errors = np.abs(actual - expected)
    ious = [
        _compute_iou(actual_mask, reference_mask)
        for actual_mask, reference_mask in zip(actual_masks, reference_masks, strict=True)
        if is_non_degenerate_mask(reference_mask)
    ]
    return ParityMetrics(
        max_error=float(errors.max()),
        mean_error=float(errors.mean()),
        iou=statistics.fmean(ious) if ious else 1,
        latency_ms=latency_ms,
    )


def _compute_iou(actual_mask: Probabilities, reference_mask: Probabilities) -> float:
    actual = actual_mask > _FOREGROUND_THRESHOLD
    expected = reference_mask > _FOREGROUND_THRESHOLD
    return float((actual & expected).sum() / (actual | expected).sum())


class ParityChecker:
    """Computes PyTorch's masks once, and compares exported files with them.

    Every file is run on the unmodified images. An int8 file is also run on augmented views of
    them, because its error depends so much on the input that one image could decide the result.

    Args:
        run_reference_model: Maps S x S x 3 pixels to PyTorch's S x S probabilities.
        input_size: The side length S of the model input.
        held_out_paths: In-domain images that were not used for calibration. They are added to
            `PARITY_IMAGE_PATHS`.

    Attributes:
        inputs: The unmodified images, as model inputs.
        reference_masks: PyTorch's output for each of `inputs`.
        non_degenerate_indices: The indices of the non-degenerate `reference_masks`.
        reference_input: The one of `inputs` for testing an integration.

    Raises:
        ParityError: Fewer than `MIN_IMAGE_COUNT` reference masks are non-degenerate. An incorrect
            export could match constant masks.
    """

    def __init__(
        self,
        run_reference_model: Callable[[UInt8Array], Probabilities],
        input_size: int,
        held_out_paths: Sequence[Path] = (),
    ) -> None:
        self._run_reference_model = run_reference_model
        self._input_size = input_size
        self._image_paths = [*PARITY_IMAGE_PATHS, *held_out_paths]
        self.inputs = [
            DecodedImage(path, input_size).to_model_input(input_size) for path in self._image_paths
        ]
        self.reference_masks = [run_reference_model(pixels) for pixels in self.inputs]
        self.non_degenerate_indices = [
            index for index, mask in enumerate(self.reference_masks) if is_non_degenerate_mask(mask)
        ]
        if len(self.non_degenerate_indices) < MIN_IMAGE_COUNT:
            raise ParityError(
                f"parity check requires {MIN_IMAGE_COUNT} non-constant reference masks, got "
                f"{len(self.non_degenerate_indices)} of {len(self.inputs)}; "
                "pass in-domain images with --data, or train the model further"
            )
        self._reference_index = min(self.non_degenerate_indices, key=self._rank_reference_candidate)
        self.reference_input = self.inputs[self._reference_index]

    def compute_metrics(self, model_path: Path) -> ParityMetrics:
        """Return the errors, the IoU and the latency from `check_file`."""
        return self.check_file(model_path).metrics

    def check_file(self, model_path: Path) -> ParityReport:
        """Run the exported file at `model_path`, and compare it with PyTorch.

        Returns:
            The metrics, and the file's output for `reference_input`.

        Raises:
            ModelError: The file cannot be loaded, or its output is not finite.
            ParityError: Its output shape differs from PyTorch's.
        """
        backend, compute_unit_backends = _open_backends(model_path)
        inputs = self.inputs
        reference_masks = self.reference_masks
        if backend.info.precision in INT8_PRECISIONS:
            inputs = [*inputs, *self._augmented_views]
            reference_masks = [*reference_masks, *self._augmented_reference_masks]

        outputs = []
        latencies_ms = []
        for pixels in inputs:
            start_time = time.perf_counter()
            outputs.append(backend.run(pixels))
            latencies_ms.append((time.perf_counter() - start_time) * 1000)
        latency_ms = statistics.median(latencies_ms) if backend.native else None
        return ParityReport(
            metrics=compare_masks(outputs, reference_masks, latency_ms),
            reference_output=outputs[self._reference_index],
            compute_unit_errors={
                name: _compute_mean_error(other_backend, inputs, reference_masks)
                for name, other_backend in compute_unit_backends.items()
            },
        )

    def _rank_reference_candidate(self, index: int) -> tuple[bool, float]:
        """Prefer a bundled image, then the mask that is least uncertain for its size."""
        # Runtimes round differently, which changes a mask most where it is uncertain.
        mask = self.reference_masks[index]
        uncertainty = np.minimum(mask, 1 - mask).mean() / min(mask.mean(), 1 - mask.mean())
        return index >= len(PARITY_IMAGE_PATHS), float(uncertainty)

    @cached_property
    def _augmented_views(self) -> list[UInt8Array]:
        return create_augmented_views(self._image_paths, self._input_size)

    @cached_property
    def _augmented_reference_masks(self) -> list[Probabilities]:
        return [self._run_reference_model(pixels) for pixels in self._augmented_views]


def _open_backends(model_path: Path) -> tuple[Backend, dict[str, Backend]]:
    """Return the backend to judge, and those whose error is only reported."""
    if model_path.suffix == FORMAT_SUFFIXES["coreml"]:
        return open_parity_backends(model_path)
    return open_backend(model_path, threads=1), {}


def _compute_mean_error(
    backend: Backend, inputs: Sequence[UInt8Array], reference_masks: Sequence[Probabilities]
) -> float:
    try:
        outputs = [backend.run(pixels) for pixels in inputs]
    except ModelError:
        return math.nan
    return compare_masks(outputs, reference_masks).mean_error
