"""The training dataset: augmented views of samples, with their cached teacher outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Protocol

import numpy as np
from numpy.random import Generator
from PIL import Image
from torch.utils.data import Dataset

from lfsal.array_types import FloatArray
from lfsal.image.decoding import DecodedImage
from lfsal_training.config.data import AugmentationConfig, RenderConfig
from lfsal_training.constants import MEAN_PIXEL_VALUE
from lfsal_training.data.augmentation.backgrounds import composite_cutout, pad_trimmed_cutout
from lfsal_training.data.augmentation.framing import composite_on_backdrop, crop_close_up
from lfsal_training.data.augmentation.geometric import AffineTransform, zoom_out
from lfsal_training.data.augmentation.negative_samples import make_negative_sample
from lfsal_training.data.augmentation.photometric import (
    apply_random_degradation,
    sample_color_jitter,
)
from lfsal_training.data.cutouts import read_cutout
from lfsal_training.data.discovery import SamplePaths
from lfsal_training.data.loading import read_sample_mask
from lfsal_training.data.preprocessing import SampleArrays, load_sample
from lfsal_training.data.sampler import SampleKey


class TeacherOutputs(Protocol):
    """A teacher's precomputed outputs, by sample index."""

    def read_logits(self, index: int) -> dict[str, FloatArray]:
        """Return the logits by distillation scheme."""

    def read_pseudo_label(self, index: int) -> Image.Image:
        """Return the teacher's 8-bit mask."""


@dataclass(frozen=True)
class TrainingDataset(Dataset[SampleArrays]):
    """Maps a `SampleKey` to an augmented sample. The same key always gives the same arrays.

    An item has `image`, `mask`, the other modalities in `inputs`, and the flag `has_mask`, which is
    0 where an online teacher must supply the mask. With `teacher_outputs`, it also has the keys
    that `compute_distillation_losses` reads.

    Attributes:
        samples: Labeled samples, and unlabeled ones, which have no mask file.
        config: The `[augment]` table.
        seed: Seed of the augmentation.
        inputs: The model's input modalities.
        guide_inputs: The modalities that guide dropout applies to.
        render_config: Settings for rendering missing focal stacks.
        teacher_outputs: Cached teacher outputs. They supply the masks of unlabeled samples.
        teacher_fields: For each scheme to load logits for, the field of `ModelOutput`.
    """

    samples: Sequence[SamplePaths]
    config: AugmentationConfig
    seed: int
    inputs: Sequence[str] = ("image",)
    guide_inputs: Sequence[str] = ()
    render_config: RenderConfig = field(default_factory=RenderConfig)
    teacher_outputs: TeacherOutputs | None = None
    teacher_fields: dict[str, str] = field(default_factory=dict)

    def __getitem__(self, key: SampleKey) -> SampleArrays:
        rng = np.random.default_rng([self.seed, key.epoch, key.sample_index, key.occurrence])
        arrays, transform = self._load_view(key, rng)
        self._augment_pixels(arrays, rng)
        arrays["has_mask"] = _make_flag(self._has_mask(key.sample_index))

        if self.teacher_outputs and self.teacher_fields:
            # Cached logits can follow only an affine transform. Other views get placeholders.
            arrays["has_teacher_output"] = _make_flag(transform is not None)
            transform = transform or AffineTransform.sample(key.size, self.config, rng)
            logits = self.teacher_outputs.read_logits(key.sample_index)
            for scheme, field_name in self.teacher_fields.items():
                is_spatial = scheme != "afd"
                arrays[f"teacher_{field_name}"] = (
                    transform.warp_stride4_maps(logits[scheme]) if is_spatial else logits[scheme]
                )
        return arrays

    def _load_view(
        self, key: SampleKey, rng: Generator
    ) -> tuple[SampleArrays, AffineTransform | None]:
        """Apply one geometric augmentation, and return it too if it is affine."""
        sample = self.samples[key.sample_index]
        choice = rng.random()
        if "stack" in self.inputs:
            affine = AffineTransform.sample(key.size, self.config, rng)
            return load_sample(sample, self.inputs, affine, self.render_config, rng), affine

        image, mask = self._read_image_and_mask(key, rng)
        config = self.config
        probabilities = {
            "negative": config.negative_probability,
            "zoom_out": config.zoom_out_probability,
            "close_up": config.close_up_probability,
            "backdrop": config.backdrop_probability,
        }
        thresholds = zip(probabilities, accumulate(probabilities.values()), strict=True)
        view = next((name for name, threshold in thresholds if choice < threshold), None)
        if view == "negative":
            pixels = make_negative_sample(image, mask.resize(image.size), key.size, rng)
            mask_pixels = np.zeros_like(pixels[..., 0])
        elif view == "zoom_out":
            pixels, mask_pixels = zoom_out(image, mask, key.size, rng)
        else:
            if view == "close_up":
                image, mask = crop_close_up(image, mask, rng)
            transform = AffineTransform.sample(key.size, config, rng)
            pixels, mask_pixels = transform(image), transform(mask)
            if view == "backdrop" and self._has_mask(key.sample_index):
                pixels, mask_pixels = composite_on_backdrop(pixels, mask_pixels, rng)
        return {"image": pixels, "mask": mask_pixels[..., None]}, None if view else transform

    def _has_mask(self, index: int) -> bool:
        return "mask" in self.samples[index].files or self.teacher_outputs is not None

    def _read_image_and_mask(
        self, key: SampleKey, rng: Generator
    ) -> tuple[Image.Image, Image.Image]:
        sample = self.samples[key.sample_index]
        if sample.background_paths is None:
            return DecodedImage(sample.files["image"]).rgb_on_white, self._read_mask(
                key.sample_index
            )
        cutout = read_cutout(sample.files["mask"])
        cutout.thumbnail((2 * key.size, 2 * key.size))
        if not self.teacher_outputs:  # Cached logits are aligned with the unpadded cutout.
            cutout = pad_trimmed_cutout(cutout, rng)
        return composite_cutout(cutout, sample.background_paths, rng), cutout.getchannel("A")

    def _read_mask(self, index: int) -> Image.Image:
        if "mask" in self.samples[index].files:
            return read_sample_mask(self.samples[index])
        if self.teacher_outputs:
            return self.teacher_outputs.read_pseudo_label(index)
        return Image.new("L", (1, 1))

    def _augment_pixels(self, arrays: SampleArrays, rng: Generator) -> None:
        if rng.random() < self.config.color_jitter_probability:
            color_jitter = sample_color_jitter(rng)
            for name in arrays.keys() & {"image", "stack"}:
                arrays[name] = color_jitter(arrays[name])
        # Blur would remove the focus cues of a stack.
        if rng.random() < self.config.degradation_probability and "stack" not in self.inputs:
            arrays["image"] = apply_random_degradation(arrays["image"], rng)
        # A teacher whose guides are always present learns to ignore its stack.
        for name in self.guide_inputs:
            if rng.random() < self.config.guide_dropout_probability:
                arrays[name] = np.full_like(arrays[name], MEAN_PIXEL_VALUE)


def _make_flag(value: bool) -> np.ndarray:
    return np.full((1, 1, 1), value, np.uint8)
