"""Model loading and single-image inference."""

from collections.abc import Sequence
from pathlib import Path

from lfsal.array_types import Box, Point
from lfsal.backends import Backend
from lfsal.errors import ModelError
from lfsal.image.decoding import ImageSource
from lfsal.model_registry import DEFAULT_MODEL, ModelNameOrPath, resolve_inference_model_path
from lfsal.pipeline import Pipeline
from lfsal.refiner import Refiner
from lfsal.result import Result
from lfsal.stream import Stream


class Predictor:
    """A loaded model. Create it once with `load` and reuse it; it is thread-safe.

    Attributes:
        path: The model file.
        backend: The inference backend.
        info: The model file's metadata.
    """

    def __init__(
        self,
        path: Path,
        threads: int | None = None,
        backend: Backend | None = None,
        refiner: Refiner | None = None,
    ) -> None:
        """Load a model file.

        Args:
            path: The model file.
            threads: The number of inference threads, or None for the backend's default. With 1,
                no output uses a second thread either.
            backend: A backend that has already loaded `path`. By default one is selected by the
                suffix of `path`.
            refiner: The matte refiner. The default is the bundled one.

        Raises:
            ValueError: `threads` is less than 1.
            ModelError: The file is corrupt or unsupported, has a newer format version, or is not
                a saliency model.
            LfsalError: A dependency of the backend is not installed.
        """
        if threads is not None and threads < 1:
            raise ValueError(f"threads must be at least 1, got {threads}")
        self.path = path
        self._pipeline = Pipeline(path, threads, refiner or Refiner(threads))
        if backend:
            self._pipeline.backend = backend
        self.backend = self._pipeline.backend
        self.info = self.backend.info
        if self.info.kind != "saliency":
            raise ModelError(
                f"{path}: a model of kind '{self.info.kind}' cannot find subjects; pass a saliency "
                f"model such as '{DEFAULT_MODEL}', whose edges the bundled refiner then refines"
            )

    def predict(self, photo: ImageSource) -> Result:
        """Predict the foreground of an image.

        Args:
            photo: A file path, encoded bytes, a PIL image, or an H x W x 3 uint8 RGB array.

        Returns:
            The prediction, from which the mask and the output images are computed on demand.

        Raises:
            PhotoError: `photo` cannot be read or decoded, or exceeds 256 megapixels.
        """
        return Result(self._pipeline, self._pipeline.open_image(photo))

    def stream(
        self,
        *,
        point: Point | Sequence[Point] | None = None,
        box: Box | None = None,
        largest: bool = False,
    ) -> Stream:
        """Start predicting the consecutive frames of one camera or video.

        With an argument, the stream follows only what `Result.select` finds with it in the first
        frame.

        Args:
            point: The `(x, y)` of a pixel on the subject, or a sequence of such points.
            box: The `(left, top, right, bottom)` of the subject.
            largest: Follow the largest subject.

        Returns:
            A stateful predictor that follows the subjects and smooths their mask over time.

        Raises:
            ValueError: More than one argument is given.
        """
        return Stream(self._pipeline, point, box, largest)


def load(model: ModelNameOrPath = DEFAULT_MODEL, threads: int | None = None) -> Predictor:
    """Load a model for prediction.

    Args:
        model: A pretrained model name, or the path of an `.onnx`, `.tflite`, `.mlpackage` or
            `.safetensors` file. A name selects an ONNX file, which runs without PyTorch.
        threads: The number of inference threads, or None for the backend's default.

    Returns:
        A thread-safe predictor.

    Raises:
        ValueError: `threads` is less than 1.
        ModelError: The model is missing, corrupt, unsupported, or has a newer format version.
        LfsalError: A dependency of the backend is not installed.
    """
    return Predictor(resolve_inference_model_path(model), threads)
