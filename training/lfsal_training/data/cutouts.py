"""Datasets of cutouts: images whose alpha channel is their mask.

Every reader composites transparent pixels on white, and `lfsal predict` never makes them
foreground. Each cutout is therefore paired with an opaque composite, which is cached on disk.
"""

import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from lfsal.errors import LfsalError
from lfsal.image.decoding import DecodedImage
from lfsal.image.encoding import is_lfsal_output, save_image
from lfsal_training.cache import compute_digest, get_cache_directory
from lfsal_training.data.augmentation.backgrounds import composite_cutout
from lfsal_training.data.directory_roles import filter_by_split, has_mask_files, scan_directories
from lfsal_training.data.file_names import normalize_name
from lfsal_training.data.masks.reading import FOREGROUND_THRESHOLD
from lfsal_training.data.masks.settings import SETTINGS_FILE_NAME, load_mask_settings

BACKGROUND_DIRECTORY_NAME = "backgrounds"
COMPOSITE_CACHE_VERSION = 1
"""Increment it when a change to `composite_cutout` changes its result."""

_PROBED_FILE_COUNT = 5


@dataclass(frozen=True)
class CutoutDataset:
    """The files of a dataset of cutouts.

    Attributes:
        cutout_paths: The cutouts.
        background_paths: The photos in `backgrounds/`. If there are none, backgrounds are
            synthesized. None if the cutouts keep the colors of their transparent pixels.
    """

    cutout_paths: list[Path]
    background_paths: tuple[Path, ...] | None

    @classmethod
    def find(cls, root: Path, split: str | None) -> Self | None:
        """Recognize a dataset of cutouts.

        Args:
            root: The dataset's directory.
            split: `train`, `validation` or `test`, as in `filter_by_split`. None selects all files.

        Returns:
            The dataset, or None if it has mask files or most of a few probed images are opaque.
        """
        directories = scan_directories(root)
        if has_mask_files(directories):
            return None
        background_paths = []
        candidates = []
        for directory in directories:
            if directory.relative_path.parts[:1] == (BACKGROUND_DIRECTORY_NAME,):
                background_paths += directory.entries
            elif directory.role in ("image", None) and not all(map(_is_plot, directory.entries)):
                candidates.append(directory)
        selected = filter_by_split(candidates, split) if split else candidates
        paths = [path for directory in selected for path in directory.entries]
        probed_paths = paths[:: max(1, len(paths) // _PROBED_FILE_COUNT)]
        if 2 * sum(map(is_cutout_file, probed_paths)) <= len(probed_paths):
            return None
        keeps_background = load_mask_settings(root / SETTINGS_FILE_NAME).keep_background
        return cls(paths, None if keeps_background else tuple(background_paths))

    def cache_composite(self, cutout_path: Path) -> Path:
        """Write the opaque image of a cutout to the cache, unless it is already there.

        Args:
            cutout_path: One of `cutout_paths`. Its name seeds the background.

        Returns:
            A JPEG file with the stem of `cutout_path`.

        Raises:
            LfsalError: If the file is unreadable or opaque, or `keep_background` is set and its
                background was erased.
        """
        name = normalize_name(cutout_path.stem)
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        photo_paths = self.background_paths or ()
        if photo_paths:
            photo_paths = (photo_paths[rng.integers(len(photo_paths))],)
        settings = repr((COMPOSITE_CACHE_VERSION, self.background_paths is None, name))
        if not cutout_path.is_file():
            raise LfsalError(f"{cutout_path}: not a regular file")
        key = compute_digest(settings, cutout_path, *photo_paths)
        composite_path = get_cache_directory("composites", key) / f"{cutout_path.stem}.jpg"
        if composite_path.exists():
            return composite_path

        cutout = read_cutout(cutout_path)
        if self.background_paths is not None:
            save_image(composite_cutout(cutout, photo_paths, rng), composite_path)
        elif _has_erased_background(cutout):
            raise LfsalError(
                f"{cutout_path}: its transparent pixels have one color; "
                f"remove keep_background from {SETTINGS_FILE_NAME}"
            )
        else:
            save_image(cutout.convert("RGB"), composite_path)
        return composite_path


def read_cutout(path: Path) -> Image.Image:
    """Decode a cutout.

    Args:
        path: The file.

    Returns:
        The upright image in mode `RGBA`.

    Raises:
        LfsalError: If the file is unreadable or has no transparent region.
    """
    image = DecodedImage(path)
    if image.alpha is None or np.asarray(image.alpha).min() > FOREGROUND_THRESHOLD:
        raise LfsalError(f"{path} has no mask, and no transparent pixels like the other cutouts")
    return Image.merge("RGBA", (*image.rgb.split(), image.alpha))


def is_cutout_file(path: Path) -> bool:
    """Check whether `read_cutout` accepts `path`."""
    if path.suffix.lower() not in (".jpg", ".jpeg"):
        with suppress(LfsalError):
            read_cutout(path)
            return True
    return False


def _is_plot(path: Path) -> bool:
    """Recognize the images of a report or a run directory that is inside the dataset."""
    return is_lfsal_output(path) and not is_cutout_file(path)


def _has_erased_background(cutout: Image.Image) -> bool:
    pixels = np.asarray(cutout)
    hidden_colors = pixels[pixels[..., 3] == 0, :3]
    return len(hidden_colors) > 0 and not np.ptp(hidden_colors, axis=0).any()
