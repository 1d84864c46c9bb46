"""Model loading and single-image inference."""

from pathlib import Path

from lfsal.backends import Backend, open_backend
from lfsal.image.decoding import DecodedImage, ImageSource
from lfsal.model_registry import DEFAULT_MODEL, ModelNameOrPath, resolve_inference_model_path
from lfsal.parallel import get_cpu_count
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
        self, path: Path, threads: int | None = None, backend: Backend | None = None
    ) -> None:
        """Load a model file.

        Args:
            path: The model file.
            threads: The number of inference threads, or None for the backend's default. With 1,
                no output uses a second thread either.
            backend: A backend that has already loaded `path`. By default one is selected by the
                suffix of `path`.

        Raises:
            ValueError: `threads` is less than 1.
            ModelError: The file is corrupt, unsupported, or has a newer format version.
            LfsalError: A dependency of the backend is not installed.
        """
        if threads is not None and threads < 1:
            raise ValueError(f"threads must be at least 1, got {threads}")
        self.path = path
        self._thread_count = threads or get_cpu_count()
        self.backend = backend or open_backend(path, threads)
        self.info = self.backend.info

    def predict(self, photo: ImageSource) -> Result:
        """Predict the foreground of an image.

        Args:
            photo: A file path, encoded bytes, a PIL image, or an H x W x 3 uint8 RGB array.

        Returns:
            The prediction, from which the mask and the output images are computed on demand.

        Raises:
            PhotoError: `photo` cannot be read or decoded, or exceeds 256 megapixels.
        """
        input_size = self.info.input_size
        image = DecodedImage(photo, input_size)
        model_input = image.to_model_input(input_size)
        probabilities = self.backend.run(model_input)
        return Result(
            image, model_input, probabilities, self.path, self.backend, self._thread_count
        )

    def stream(self) -> Stream:
        """Start predicting the consecutive frames of one camera or video.

        Returns:
            A stateful predictor that smooths masks over time.
        """
        return Stream(self)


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
