"""Prediction on consecutive frames, with temporal smoothing."""

from typing import TYPE_CHECKING

from lfsal.image.decoding import DecodedImage, ImageSource
from lfsal.postprocessing.temporal_smoothing import TemporalSmoother
from lfsal.result import Result

if TYPE_CHECKING:
    from lfsal.predictor import Predictor


class Stream:
    """A stateful predictor for the frames of one camera or video, returned by `Predictor.stream`.

    Each mask is blended with those of earlier frames to reduce flicker. The smoothing restarts at
    a scene cut and when the frame size changes. A stream is not thread-safe, but any number of
    streams can share one predictor.
    """

    def __init__(self, predictor: Predictor) -> None:
        """Create a stream with no previous frame.

        Args:
            predictor: The model to run on each frame.
        """
        self._predictor = predictor
        self._smoother = TemporalSmoother()

    def predict(self, frame: ImageSource) -> Result:
        """Predict the foreground of the next frame.

        Args:
            frame: A file path, encoded bytes, a PIL image, or an H x W x 3 uint8 RGB array. Its
                buffer may be reused after the call.

        Returns:
            The smoothed prediction. None of its outputs runs the model again.

        Raises:
            PhotoError: `frame` cannot be read or decoded, or exceeds 256 megapixels. The stream's
                state is unchanged.
        """
        input_size = self._predictor.info.input_size
        image = DecodedImage(frame, input_size)
        model_input = image.to_model_input(input_size)
        probabilities = self._smoother.smooth_probabilities(
            self._predictor.backend.run(model_input), model_input, image.size
        )
        return Result(image, model_input, probabilities, self._predictor.path)

    def reset(self) -> None:
        """Discard the earlier frames, for example after seeking or switching cameras."""
        self._smoother.reset()
