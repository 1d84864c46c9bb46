"""Datasets of cutouts: images whose alpha channel is their mask.

Every reader composites transparent pixels on white, and `lfsal predict` never makes them
foreground. Each cutout is therefore paired with an opaque composite, which is cached on disk.
"""

import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from lfsal.errors import LfsalError
from lfsal.filesystem import write_atomically
from lfsal.image.decoding import DecodedImage
from lfsal_training.cache import compute_digest, get_cache_directory
from lfsal_training.data.augmentation.backgrounds import composite_cutout
from lfsal_training.data.file_names import normalize_name
from lfsal_training.data.image_header import read_image_header
from lfsal_training.data.inventory import Inventory
from lfsal_training.data.masks.reading import FOREGROUND_THRESHOLD
from lfsal_training.data.settings import SETTINGS_FILE_NAME

COMPOSITE_CACHE_VERSION = 1
"""Increment it when a change to `composite_cutout` changes its result."""


def get_background_paths(inventory: Inventory) -> tuple[Path, ...] | None:
    """Return the photos in `backgrounds/`, or None if the cutouts keep their own backgrounds."""
    if inventory.settings.keep_background:
        return None
    return tuple(file.path for file in inventory.images if file.directory.role == "background")


def cache_composite(cutout_path: Path, background_paths: tuple[Path, ...] | None) -> Path:
    """Write the opaque image of a cutout to the cache, unless it is already there.

    Args:
        cutout_path: The cutout. Its name seeds the background.
        background_paths: The result of `get_background_paths`. If it is empty, the background is
            synthesized.

    Returns:
        A JPEG file with the stem of `cutout_path`.

    Raises:
        LfsalError: If the file is unreadable or opaque, or `keep_background` is set and its
            background was erased.
    """
    name = normalize_name(cutout_path.stem)
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    photo_paths = background_paths or ()
    if photo_paths:
        photo_paths = (photo_paths[rng.integers(len(photo_paths))],)
    settings = repr((COMPOSITE_CACHE_VERSION, background_paths is None, name))
    key = compute_digest(settings, cutout_path, *photo_paths)
    composite_path = get_cache_directory("composites", key) / f"{cutout_path.stem}.jpg"
    if composite_path.exists():
        return composite_path

    cutout = read_cutout(cutout_path)
    if background_paths is not None:
        composite = composite_cutout(cutout, photo_paths, rng)
    elif _has_erased_background(cutout):
        raise LfsalError(
            f"{cutout_path}: its transparent pixels have one color; "
            f"remove keep_background from {SETTINGS_FILE_NAME}"
        )
    else:
        composite = cutout.convert("RGB")
    # Stored runs hold a digest of these bytes, so the quality and the tag must not change.
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = "lfsal"
    with write_atomically(composite_path) as temporary_path:
        composite.save(temporary_path, "JPEG", quality=95, exif=exif)
    return composite_path


def read_cutout(path: Path) -> Image.Image:
    """Decode a cutout as upright RGBA, or raise `LfsalError` if it is unreadable or opaque."""
    image = DecodedImage(path)
    if image.alpha is None or np.asarray(image.alpha).min() > FOREGROUND_THRESHOLD:
        raise LfsalError(f"{path} has no mask, and no transparent pixels like the other cutouts")
    return Image.merge("RGBA", (*image.rgb.split(), image.alpha))


def is_cutout_file(path: Path) -> bool:
    """Check whether `read_cutout` accepts `path`."""
    if read_image_header(path).may_have_alpha:
        with suppress(LfsalError):
            read_cutout(path)
            return True
    return False


def _has_erased_background(cutout: Image.Image) -> bool:
    pixels = np.asarray(cutout)
    hidden_colors = pixels[pixels[..., 3] == 0, :3]
    return len(hidden_colors) > 0 and not np.ptp(hidden_colors, axis=0).any()
