"""Validation data, and accumulation of scores and example masks over a validation run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import Dataset

from lfsal.array_types import UInt8Array
from lfsal.image.decoding import DecodedImage
from lfsal_training.config.data import RenderConfig
from lfsal_training.data.dataloader import collate_samples
from lfsal_training.data.dataset import TeacherOutputs
from lfsal_training.data.discovery import SamplePaths
from lfsal_training.data.loading import read_sample_mask
from lfsal_training.data.preprocessing import SampleArrays, load_evaluation_sample
from lfsal_training.evaluation.metrics import SaliencyMetrics
from lfsal_training.visualization import make_image_grid

_EXAMPLE_COUNT = 12

type ValidationItem = tuple[SampleArrays, UInt8Array]
"""A model's inputs, and the reference mask at its own resolution."""


@dataclass(frozen=True)
class ValidationDataset(Dataset[ValidationItem]):
    """Held-out samples without augmentation.

    Attributes:
        samples: The samples.
        inputs: The model's input modalities.
        size: The model's input size.
        render_config: Settings for rendering missing focal stacks.
        teacher_outputs: If given, the samples are unlabeled and its masks are the reference.
    """

    samples: Sequence[SamplePaths]
    inputs: Sequence[str]
    size: int
    render_config: RenderConfig
    teacher_outputs: TeacherOutputs | None = None

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> ValidationItem:
        sample = self.samples[index]
        if self.teacher_outputs:
            image = DecodedImage(sample.files["image"], self.size).to_model_input(self.size)
            return {"image": image}, np.asarray(self.teacher_outputs.read_pseudo_label(index))
        arrays = load_evaluation_sample(sample, self.inputs, self.size, self.render_config)
        return arrays, np.asarray(read_sample_mask(sample))


def collate_validation_items(items: Sequence[ValidationItem]) -> dict[str, Any]:
    """Batch the inputs of `items`. Their masks differ in size, so they stay a list."""
    return {
        "inputs": collate_samples([arrays for arrays, _ in items]),
        "reference_masks": [mask for _, mask in items],
    }


class ValidationResults:
    """Scores of one validation run, and its first samples as examples."""

    def __init__(self) -> None:
        self.metrics = SaliencyMetrics()
        self._examples: list[tuple[Image.Image, ...]] = []

    def update(self, image: UInt8Array, reference_mask: UInt8Array, mask: Image.Image) -> None:
        """Score the predicted `mask` of the H x W x 3 `image` against `reference_mask`."""
        self.metrics.update(np.asarray(mask), reference_mask)
        if len(self._examples) < _EXAMPLE_COUNT:
            self._examples.append((Image.fromarray(image), Image.fromarray(reference_mask), mask))

    def render_examples(self) -> Image.Image:
        """Return a grid whose rows are the images, the reference masks and the predictions."""
        return make_image_grid(list(zip(*self._examples, strict=True)))
