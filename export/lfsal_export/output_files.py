"""The files that an export writes: models, the reference input and the expected outputs."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lfsal.array_types import Probabilities, UInt8Array
from lfsal.errors import LfsalError
from lfsal.filesystem import is_replaceable, validate_outputs, write_output
from lfsal.image.encoding import is_lfsal_output, save_image
from lfsal_export.formats import (
    ALL_PRECISIONS,
    FORMAT_SUFFIXES,
    FULL_INTEGER_PRECISION,
    INPUT_TYPES,
)

INTEGRATION_TOLERANCES = {"fp32": 0.002, "fp16": 0.002, "int8": 0.01, FULL_INTEGER_PRECISION: 0.01}
"""The limit on the mean absolute difference between an app's output and the expected output."""


@dataclass(frozen=True, kw_only=True)
class OutputFiles:
    """The destinations of one model's export. Every file name starts with `model_name`."""

    directory: Path
    model_name: str
    input_size: int
    input_type: str
    overwrite: bool
    precisions_by_format: Mapping[str, Sequence[str]]

    @property
    def log_path(self) -> Path:
        """The converters' output, which is kept only after a failure."""
        return self.directory / f"{self.model_name}-export.log"

    @property
    def _reference_image_path(self) -> Path:
        return self.directory / f"{self.model_name}-reference-input.png"

    @property
    def _reference_logits_path(self) -> Path:
        return self.directory / f"{self.model_name}-reference-logits.npy"

    def get_model_path(self, format_name: str, precision: str, input_type: str = "") -> Path:
        """Return the destination of one format in one precision."""
        variant = "-float-input" if (input_type or self.input_type) == "float32" else ""
        file_name = f"{self.model_name}-{precision}{variant}{FORMAT_SUFFIXES[format_name]}"
        return self.directory / file_name

    def validate(self, input_paths: Sequence[Path] = ()) -> None:
        """Raise `LfsalError` if a destination is protected, or was exported at another size."""
        paths = [self.log_path, self._reference_image_path, self._reference_logits_path]
        for format_name, precisions in self.precisions_by_format.items():
            for precision in precisions:
                model_path = self.get_model_path(format_name, precision)
                paths += [model_path, *get_expected_output_paths(model_path)]
        validate_outputs(paths, input_paths, self.overwrite)
        if is_lfsal_output(self._reference_image_path):
            with Image.open(self._reference_image_path) as image:
                existing_size = image.width
            if existing_size != self.input_size:
                raise LfsalError(
                    f"cannot export {self.model_name} at size {self.input_size}: {self.directory} "
                    f"has its export at size {existing_size}; use one output directory per size"
                )

    def write_reference_input(
        self, pixels: UInt8Array, logits: Probabilities | None = None
    ) -> None:
        """Write the reference input. If it changes, delete the outdated expected outputs."""
        if is_lfsal_output(self._reference_image_path):
            with Image.open(self._reference_image_path) as image:
                if not np.array_equal(pixels, np.asarray(image)):
                    self._delete_expected_outputs()
        save_image(Image.fromarray(pixels), self._reference_image_path)
        if logits is not None:
            _save_array(logits, self._reference_logits_path)

    def _delete_expected_outputs(self) -> None:
        for format_name, precision, input_type in product(
            FORMAT_SUFFIXES, ALL_PRECISIONS, INPUT_TYPES
        ):
            model_path = self.get_model_path(format_name, precision, input_type)
            for path in filter(is_replaceable, get_expected_output_paths(model_path)):
                path.unlink(missing_ok=True)


def get_expected_output_paths(model_path: Path) -> tuple[Path, Path]:
    """Return the paths of an exported file's expected output, in float32 and in 8 bits."""
    stem = f"{model_path.stem}-{model_path.suffix.removeprefix('.')}-expected"
    return model_path.with_name(f"{stem}.npy"), model_path.with_name(f"{stem}.png")


def write_expected_output(model_path: Path, probabilities: Probabilities) -> None:
    """Save `probabilities` as the expected output of the exported file at `model_path`."""
    array_path, image_path = get_expected_output_paths(model_path)
    _save_array(probabilities, array_path)
    save_image(Image.fromarray(np.rint(probabilities * 255).astype(np.uint8)), image_path)


def _save_array(array: NDArray[Any], path: Path) -> None:
    content = io.BytesIO()
    np.save(content, array)
    write_output(path, content.getvalue())
