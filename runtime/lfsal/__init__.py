"""Salient object detection: predict the foreground mask of an image.

Importing this package disables the telemetry of ONNX Runtime and of the Hugging Face Hub client,
through environment variables that child processes inherit.

Examples:
    >>> import lfsal
    >>> result = lfsal.load().predict("dog.jpg")
    >>> result.cutout().save("dog.png")
"""

import os

# By default ONNX Runtime stores a device identifier in the user's cache directory and uploads usage
# events. It reads this variable at initialization, so this must precede `import onnxruntime`.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Training downloads pretrained encoders from the Hub.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_XET_TELEMETRY_ENABLED"] = "0"

from lfsal.errors import LfsalError, ModelError, PhotoError
from lfsal.metadata import ModelInfo
from lfsal.postprocessing.subjects import Subject
from lfsal.predictor import Predictor, load
from lfsal.result import Result
from lfsal.stream import Stream

__all__ = [
    "LfsalError",
    "ModelError",
    "ModelInfo",
    "PhotoError",
    "Predictor",
    "Result",
    "Stream",
    "Subject",
    "load",
]
