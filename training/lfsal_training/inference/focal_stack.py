"""Inference with a light-field teacher on one captured focal stack."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from lfsal.array_types import UInt8Array
from lfsal.errors import ModelError
from lfsal.image.decoding import DecodedImage
from lfsal.image.resize import resize_image
from lfsal.postprocessing.mask_upsampling import upsample_mask
from lfsal_training.checkpoint import Checkpoint
from lfsal_training.constants import SLICE_COUNT
from lfsal_training.data.file_names import is_mat_file
from lfsal_training.data.light_field.depth_from_focus import (
    blend_slices,
    compute_all_in_focus,
    compute_depth_from_focus,
    compute_focus_weights,
)
from lfsal_training.data.light_field.depth_io import read_depth
from lfsal_training.data.light_field.stack_io import read_stack
from lfsal_training.data.preprocessing import SampleArrays
from lfsal_training.inference.forward import logits_to_probabilities, run_inference
from lfsal_training.models.base import ModelOutput
from lfsal_training.visualization import add_caption, make_image_grid

_GRID_COLUMN_COUNT = SLICE_COUNT // 2


@dataclass(frozen=True)
class FocalStackPrediction:
    """A teacher's prediction for one focal stack.

    Attributes:
        mask: The 8-bit grayscale mask. It is all zeros if no probability reaches 0.5.
        inputs: The `stack`, `image` and `depth` arrays, at the model's input size.
        output: The model's output for a batch of one sample.
        slices: The slices that were passed to the model, at their stored resolution.
        stack_files: The files that they were read from.
        sharpness_stack: The slices at the resolution at which sharpness is measured.
    """

    mask: Image.Image
    inputs: SampleArrays
    output: ModelOutput
    slices: Sequence[Image.Image]
    stack_files: Sequence[Path]
    sharpness_stack: UInt8Array

    def render_all_in_focus(self) -> Image.Image:
        """Return the all-in-focus image of the stack, with the slices' size and ICC profile."""
        image = blend_slices(self.slices, compute_focus_weights(self.sharpness_stack))
        if not is_mat_file(self.stack_files[0]):
            image.info["icc_profile"] = DecodedImage(self.stack_files[0]).icc_profile
        return image

    def render_depth(self) -> Image.Image:
        """Return the stack's relative depth, with the slices' size. 255 is nearest."""
        depth_map = Image.fromarray(compute_depth_from_focus(self.sharpness_stack)[..., 0])
        return Image.fromarray(resize_image(depth_map, self.slices[0].size))

    def render_attention_grid(self) -> Image.Image:
        """Visualize the contribution of each focal slice.

        Returns:
            A grid that shows each slice above its saliency map and attention weight. The last row
            shows the all-in-focus image, the depth map and the mask.
        """
        slice_tiles = [
            add_caption(Image.fromarray(focal_slice), f"slice {number}")
            for number, focal_slice in enumerate(self.inputs["stack"], start=1)
        ]
        slice_map_tiles = self._render_slice_map_tiles()
        rows = []
        for start in range(0, SLICE_COUNT, _GRID_COLUMN_COUNT):
            columns = slice(start, start + _GRID_COLUMN_COUNT)
            rows += [slice_tiles[columns], slice_map_tiles[columns]]

        summary_tiles = [
            add_caption(Image.fromarray(self.inputs["image"]), "all in focus"),
            add_caption(Image.fromarray(self.inputs["depth"][..., 0]), "depth"),
            add_caption(self.mask, "mask"),
        ]
        padding_tiles = [Image.new("L", (1, 1), 255)] * (_GRID_COLUMN_COUNT - len(summary_tiles))
        return make_image_grid([*rows, summary_tiles + padding_tiles])

    def _render_slice_map_tiles(self) -> list[Image.Image]:
        """Render each slice's saliency map, with its attention weight if the model has one."""
        assert self.output.slice_logits is not None
        slice_maps = (self.output.slice_logits[0].sigmoid() * 255).byte().cpu().numpy()
        if self.output.attention_logits is None:
            captions = [""] * len(slice_maps)
        else:
            weights = self.output.attention_logits[0].softmax(dim=0).tolist()
            captions = [f"weight {weight:.3f}" for weight in weights]
        return [
            add_caption(Image.fromarray(slice_map), caption)
            for slice_map, caption in zip(slice_maps, captions, strict=True)
        ]


def require_stack_input(teacher: Checkpoint) -> None:
    """Raise `ModelError` if the model of `teacher` has no `stack` input."""
    if "stack" not in teacher.model.inputs:
        raise ModelError(
            f"{teacher.path}: the model's input is an RGB image, not a focal stack; "
            "use `lfsal predict`"
        )


def predict_stack(
    teacher: Checkpoint,
    stack_files: Sequence[Path],
    image_path: Path | None = None,
    depth_path: Path | None = None,
) -> FocalStackPrediction:
    """Predict the mask of one focal stack.

    Args:
        teacher: The checkpoint of a model that has a `stack` input. It runs on its own device.
        stack_files: One `.mat` file, or one image per slice, nearest focus first.
        image_path: The all-in-focus image. If None, it is computed from the stack.
        depth_path: The depth map. If None, it is computed from the stack.

    Returns:
        The prediction. Its mask has the size of the image at `image_path`, or else of the slices.

    Raises:
        ModelError: If the model has no `stack` input.
        DatasetError: If the focal stack is invalid.
        PhotoError: If an image cannot be decoded.
    """
    require_stack_input(teacher)
    model = teacher.model
    input_size = teacher.header.model.size
    slices = read_stack(stack_files)
    # Sharpness is measured at twice the input size, which preserves small blur radii.
    sharpness_stack = np.stack(
        [resize_image(focal_slice, 2 * input_size) for focal_slice in slices]
    )

    if image_path is None:
        all_in_focus = Image.fromarray(compute_all_in_focus(sharpness_stack))
        mask_size = slices[0].size
    else:
        all_in_focus = DecodedImage(image_path).rgb_on_white
        mask_size = all_in_focus.size

    if depth_path is None:
        depth_map = Image.fromarray(compute_depth_from_focus(sharpness_stack)[..., 0])
    else:
        depth_map = read_depth(depth_path, teacher.render_config.near)

    inputs = {
        "stack": np.stack([resize_image(focal_slice, input_size) for focal_slice in slices]),
        "image": resize_image(all_in_focus, input_size),
        "depth": resize_image(depth_map, input_size)[..., None],
    }
    output = run_inference(model, inputs)
    mask = upsample_mask(logits_to_probabilities(output, model), mask_size)
    return FocalStackPrediction(
        Image.fromarray(mask), inputs, output, slices, stack_files, sharpness_stack
    )
