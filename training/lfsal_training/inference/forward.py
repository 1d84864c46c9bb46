"""The forward pass of any teacher or student on samples, and conversion of its output to a mask."""

import torch
import torch.nn.functional as F
from PIL import Image

from lfsal.array_types import Probabilities
from lfsal.postprocessing.mask_upsampling import resize_probabilities
from lfsal_training.data.dataloader import collate_samples
from lfsal_training.data.preprocessing import SampleArrays
from lfsal_training.models.base import ModelOutput, SaliencyModel


@torch.no_grad()
def run_inference(model: SaliencyModel, *samples: SampleArrays) -> ModelOutput:
    """Run `model` on `samples` as one batch, on its device, in its mode and without gradients."""
    device = next(model.parameters()).device
    batch = {name: tensor.to(device) for name, tensor in collate_samples(samples).items()}
    return model.run(batch)


def logits_to_probabilities(output: ModelOutput, model: SaliencyModel) -> Probabilities:
    """Resize the first sample's logits to the input size, then apply the sigmoid, like exports."""
    logits = F.interpolate(
        output.logits[:1].float(), model.config.size, mode="bilinear", align_corners=False
    )
    return logits.sigmoid()[0, 0].cpu().numpy()


def logits_to_mask(
    output: ModelOutput, model: SaliencyModel, mask_size: tuple[int, int]
) -> Image.Image:
    """Convert logits to a saliency map for scoring.

    Unlike a mask that `lfsal predict` writes, a map whose maximum is below 0.5 is not zeroed,
    because the standard evaluation protocol min-max normalizes every map.

    Args:
        output: The result of `run_inference`. Only its first sample is converted.
        model: The model that produced `output`.
        mask_size: The map's (width, height).

    Returns:
        An 8-bit grayscale image.
    """
    return Image.fromarray(resize_probabilities(logits_to_probabilities(output, model), mask_size))
