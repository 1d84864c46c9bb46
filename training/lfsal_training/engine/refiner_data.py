"""Assembly of the refiner's crops, their sampling weights and its validation data."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Dataset

from lfsal.console import console
from lfsal.refiner import LOGIT_STRIDE
from lfsal_training.config.schema import Recipe
from lfsal_training.data.augmentation.batch_operations import blur, box_filter
from lfsal_training.data.discovery import SamplePaths
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.refiner.batches import generate_device_batches
from lfsal_training.data.refiner.crops import CROP_SHAPE, CropCache, decode_logits
from lfsal_training.data.refiner.storage import map_in_workers, store_images
from lfsal_training.data.refiner.strands import draw_strands
from lfsal_training.data.refiner.synthesis import BatchSynthesizer
from lfsal_training.engine.data_setup import SampleSplits, TrainingData, create_sampler
from lfsal_training.engine.device import ProcessLayout
from lfsal_training.evaluation.validation import ValidationItem

_MAX_HAIR_STYLE_COUNT = 500
_MAX_STUDENT_ERROR = 0.08
"""A crop in which the student mislabels more than this fraction mostly adds gradient noise."""
_MIN_SAMPLING_WEIGHT = 0.05
"""The weight of such a crop, and of one without a subject. The others have about 1.5."""


class _ValidationCrops(Dataset[ValidationItem]):
    def __init__(self, crops: Tensor) -> None:
        self._crops = crops[crops[:, 3].amax((1, 2)) > 0]

    def __len__(self) -> int:
        return len(self._crops)

    def __getitem__(self, index: int) -> ValidationItem:
        crop = self._crops[index]
        logits = F.avg_pool2d(decode_logits(crop[5:].float()), LOGIT_STRIDE)
        inputs = {"image": crop[:3], "logits": logits}
        return {name: x.movedim(0, -1).numpy() for name, x in inputs.items()}, crop[3].numpy()


def create_refiner_data(
    splits: SampleSplits, recipe: Recipe, layout: ProcessLayout, worker_count: int, device: str
) -> TrainingData:
    """Cut the samples into crops, or read these from the cache, and move them to `device`."""
    cache = CropCache(recipe.refiner.student)
    crops = _load_crops(cache, splits.labeled, worker_count, device)
    detail, student_error, has_subject = _measure_crops(crops)
    if not has_subject.any():
        raise DatasetError(
            "no training sample has a subject of at least 160 x 160 pixels "
            f"that refiner.student={recipe.refiner.student} finds"
        )
    console.print(
        f"{int(has_subject.sum())} boundary crops, {int((~has_subject).sum())} of backgrounds"
    )
    detail = detail / detail[has_subject].mean().clamp_min(1e-12)
    is_informative = has_subject & (student_error < _MAX_STUDENT_ERROR)
    weights = torch.where(is_informative, 0.5 + detail, _MIN_SAMPLING_WEIGHT)
    sampler = create_sampler(
        recipe.train, len(crops), weights.tolist(), recipe.refiner.crop_size, layout
    )

    seeds = range(min(_MAX_HAIR_STYLE_COUNT, sampler.step_count))
    strands = np.stack(list(map_in_workers(draw_strands, seeds, worker_count, "Drawing hair")))
    is_background = ~has_subject | has_subject.all()  # Any crop serves if there are no others.
    synthesizer = BatchSynthesizer(
        crops, is_background.nonzero()[:, 0], store_images([strands], strands.shape, device)
    )
    validation = _ValidationCrops(
        _load_crops(cache, splits.labeled_validation, worker_count, "cpu")
    )
    validation_datasets = {"": validation} if len(validation) else {}
    create_train_dataloader = functools.partial(
        generate_device_batches,
        synthesizer.create_batch,
        sampler,
        device=device,
        worker_count=worker_count,
        echo_count=recipe.refiner.echo_count,
    )
    return TrainingData(create_train_dataloader, sampler, validation_datasets, worker_count, device)


def _load_crops(
    cache: CropCache, samples: Sequence[SamplePaths], worker_count: int, device: str
) -> Tensor:
    counts = list(map_in_workers(cache.create_entry, samples, worker_count, "Estimating alphas"))
    samples = [sample for sample, count in zip(samples, counts, strict=True) if count]
    arrays = map_in_workers(cache.read_entry, samples, worker_count, "Loading crops")
    return store_images(arrays, (sum(counts), *CROP_SHAPE), device)


def _measure_crops(crops: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each crop's amount of fine structure, the student's error, and if it has a subject."""
    details, errors, flags = [], [], []
    for chunk in crops[:, 3:].split(256):
        alpha, weights, encoded_logits = (chunk / 255).chunk(3, 1)
        structure = (alpha - box_filter(alpha)) * (alpha - blur(alpha, 8))
        details.append((structure.abs() * weights).mean((1, 2, 3)) ** 1.5)
        errors.append(((encoded_logits > 0.5) != (alpha > 0.5)).float().mean((1, 2, 3)))
        flags.append(alpha.amax((1, 2, 3)) > 0)
    return torch.cat(details), torch.cat(errors), torch.cat(flags)
