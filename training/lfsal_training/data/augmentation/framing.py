"""Views as in portraits and product photos, which salient object datasets mostly lack."""

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image

from lfsal.array_types import UInt8Array
from lfsal_training.data.augmentation.batch_operations import create_backdrop, create_shadow

_CLOSE_UP_FRACTION_RANGE = (0.35, 0.75)
_EMPTY_BACKDROP_PROBABILITY = 0.08
_MAX_SHADOW_OFFSET_FRACTION = 0.06


def crop_close_up(
    image: Image.Image, mask: Image.Image, rng: Generator
) -> tuple[Image.Image, Image.Image]:
    """Crop `image` and its `mask`, which may have another size, around a point of the subject."""
    weights = np.asarray(mask.resize((32, 32), Image.Resampling.BOX), float).ravel() + 1e-6
    row, column = divmod(rng.choice(weights.size, p=weights / weights.sum()), 32)
    side = rng.uniform(*_CLOSE_UP_FRACTION_RANGE)
    start = ((np.array([column, row]) + 0.5) / 32 - side / 2).clip(0, 1 - side)
    extent = np.concatenate([start, start + side]).clip(0, 1)

    def crop(source: Image.Image) -> Image.Image:
        return source.resize(
            source.size, Image.Resampling.BICUBIC, tuple(extent * (source.size * 2))
        )

    return crop(image), crop(mask)


def composite_on_backdrop(
    image: UInt8Array, mask: UInt8Array, rng: Generator
) -> tuple[UInt8Array, UInt8Array]:
    """Replace the background of an S x S view by a plain one, on which the subject casts a shadow.

    Args:
        image: The RGB pixels.
        mask: The subject's opacity.
        rng: Random generator.

    Returns:
        The new image and mask. Some have no subject, so that a flat color is not taken for one.
    """
    if rng.random() < _EMPTY_BACKDROP_PROBABILITY:
        mask = np.zeros_like(mask)
    alpha = torch.tensor(mask)[None, None] / 255
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        shadow = create_shadow(alpha, _MAX_SHADOW_OFFSET_FRACTION * len(mask))
        backdrop = create_backdrop(alpha) * (1 - max(0, rng.uniform(-0.3, 0.6)) * shadow)
    composite = backdrop.lerp(torch.tensor(image).movedim(2, 0).float(), alpha)
    return composite[0].movedim(0, 2).round().byte().contiguous().numpy(), mask
