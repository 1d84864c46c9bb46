"""The bundled matte refiners, which serve every saliency model."""

import threading
from pathlib import Path
from typing import Any

from PIL import Image

from lfsal.array_types import FloatArray
from lfsal.backends import RefinerBackend
from lfsal.errors import wrap_model_errors
from lfsal.image.decoding import DecodedImage
from lfsal.postprocessing.boxes import get_box_size
from lfsal.postprocessing.matte import Layer
from lfsal.postprocessing.regions import Region, decode_logits

PHOTO_REFINER_PATH = Path(__file__).with_name("refiner-photo.onnx")
FRAME_REFINER_PATH = Path(__file__).with_name("refiner-frame.onnx")
MAX_SMALL_BOX_AREA = 640 * 640
"""A box of a photo with at most this many pixels uses the refiner for frames, which is faster."""
LOGIT_STRIDE = 4
"""The ratio of the refiner's image size to that of its coarse logits and its foreground color."""


class Refiner:
    """A pair of refiner files, each loaded on first use. It is thread-safe."""

    def __init__(
        self,
        threads: int | None,
        photo_path: Path = PHOTO_REFINER_PATH,
        frame_path: Path = FRAME_REFINER_PATH,
    ) -> None:
        """Store the arguments.

        Args:
            threads: The number of inference threads, or None for the backend's default.
            photo_path: The ONNX file for large boxes of photos.
            frame_path: The ONNX file for frames and small boxes.
        """
        self._threads = threads
        self._photo_path = photo_path
        self._frame_path = frame_path
        self._backends: dict[Path, RefinerBackend] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Refiner, (self._threads,)  # Backends cannot be pickled, and paths can differ.

    def refine_region(self, image: DecodedImage, region: Region, is_frame: bool) -> Layer:
        """Compute the alpha and the foreground color for the box of `region`."""
        width, height = get_box_size(region.box)
        is_small = is_frame or width * height <= MAX_SMALL_BOX_AREA
        backend = self._load_backend(self._frame_path if is_small else self._photo_path)
        size = backend.info.input_size
        logits = decode_logits(region.resample(region.box, size // LOGIT_STRIDE).logits)
        output = backend.refine(image.to_model_input(size, region.box), logits)
        return Layer(
            region.box,
            _quantize(output.alpha, 255),
            _quantize(output.foreground, 1),
            _quantize(output.foreground_weight, 255),
        )

    def _load_backend(self, path: Path) -> RefinerBackend:
        from lfsal.backends.onnx import OnnxBackend  # Deferred to reduce start-up time.

        with self._lock, wrap_model_errors(path):
            if path not in self._backends:
                # A photo's buffers are released, as its output image needs as much memory next.
                retain_memory = path == self._frame_path
                self._backends[path] = OnnxBackend(path, self._threads, retain_memory)
            return self._backends[path]


def _quantize(values: FloatArray, scale: int) -> Image.Image:
    """Return `values` times `scale` as an 8-bit image. This overwrites `values`."""
    values *= scale
    values += 0.5
    return Image.fromarray(values.astype("uint8"))
