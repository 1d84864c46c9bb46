"""Wrappers that give an RGB model the exported graph's interface: pixels to probabilities."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lfsal.array_types import Probabilities, UInt8Array
from lfsal.errors import ModelError
from lfsal_training.models.base import SaliencyModel
from lfsal_training.models.layers import resize_like


class NchwExportWrapper(nn.Module):
    """The graph that is exported to Core ML, with channels-first float input."""

    def __init__(self, model: SaliencyModel) -> None:
        """Wrap a model.

        Args:
            model: A model whose only input is an RGB image.

        Raises:
            ModelError: If `model` has any other inputs.
        """
        super().__init__()
        if model.inputs != ("image",):
            raise ModelError(
                f"expected an RGB model, got a model with inputs {', '.join(model.inputs)}; "
                "run this teacher with `lfsal predict-stack`, "
                "or distill a student from it with `lfsal train RECIPE --teacher`"
            )
        self.model = model

    def forward(self, image: Tensor) -> Tensor:
        """Predict foreground probabilities at the input resolution.

        Args:
            image: 1 x 3 x S x S float pixels, 0-255.

        Returns:
            1 x 1 x S x S probabilities.
        """
        return self._upsample_logits(self.model(image).logits, image).sigmoid()

    def _upsample_logits(self, logits: Tensor, image: Tensor) -> Tensor:
        return resize_like(logits, image)


class NhwcExportWrapper(NchwExportWrapper):
    """The graph that is exported to ONNX, with channels-last uint8 input."""

    def forward(self, image: Tensor) -> Tensor:
        """Predict foreground probabilities at the input resolution.

        Args:
            image: 1 x S x S x 3 uint8 pixels.

        Returns:
            1 x S x S x 1 probabilities.
        """
        probability = super().forward(image.float().permute(0, 3, 1, 2))
        return probability.reshape(1, *image.shape[1:3], 1)

    @torch.no_grad()
    def run(self, pixels: UInt8Array) -> Probabilities:
        """Compute the reference output for `Backend.run` of an exported model.

        Args:
            pixels: S x S x 3 image.

        Returns:
            S x S probabilities.
        """
        batch = torch.tensor(pixels[None])
        return self(batch)[0, ..., 0].numpy()


class TfliteExportWrapper(NhwcExportWrapper):
    """The graph that is exported to TFLite: `NhwcExportWrapper` with a separable final resize.

    XNNPACK vectorizes a bilinear resize over the channels, and the logits have only one. So the
    width is resized first, and is then treated as the channel axis while the height is resized.
    In the NHWC layout, that change of axes is only a reshape.
    """

    def _upsample_logits(self, logits: Tensor, image: Tensor) -> Tensor:
        height, width = image.shape[2:]
        rows = F.interpolate(logits, (logits.shape[2], width), mode="bilinear")
        columns = F.interpolate(rows.transpose(1, 3), (height, 1), mode="bilinear")
        return columns.transpose(1, 3)
