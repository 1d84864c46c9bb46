"""The models and settings that a predictor shares with its results and streams."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lfsal.array_types import Probabilities, UInt8Array
from lfsal.backends import Backend, open_backend
from lfsal.image.decoding import DecodedImage, ImageSource
from lfsal.postprocessing.second_pass import RegionPredictor
from lfsal.refiner import Refiner


@dataclass
class Pipeline:
    """A saliency model and the refiner. A pickled copy loads them again when it needs them.

    Attributes:
        path: The saliency model's file.
        threads: The number of threads, or None for the default.
        refiner: The matte refiner.
    """

    path: Path
    threads: int | None
    refiner: Refiner

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path.absolute(), "threads": self.threads, "refiner": self.refiner}

    @cached_property
    def backend(self) -> Backend:
        """The saliency model."""
        return open_backend(self.path, self.threads)

    def open_image(self, source: ImageSource | DecodedImage) -> RegionPredictor:
        """Decode `source`, and return the means to run the saliency model on its boxes."""
        input_size = self.backend.info.input_size
        image = source if isinstance(source, DecodedImage) else DecodedImage(source, input_size)
        return RegionPredictor(image, self._run_model, input_size)

    def _run_model(self, pixels: UInt8Array) -> Probabilities:
        return self.backend.run(pixels)
