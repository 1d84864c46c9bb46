"""Parallel validation of a dataset's files, which reports all problems together."""

from collections.abc import Callable, Sequence
from pathlib import Path

from lfsal.console import create_progress_bar
from lfsal.errors import LfsalError
from lfsal.image.decoding import DecodedImage
from lfsal.image.orientation import orient_size
from lfsal.parallel import get_cpu_count, map_unordered
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.image_header import ImageHeader
from lfsal_training.data.settings import SETTINGS_FILE_NAME, DatasetSettings

_VALIDATION_DECODE_SIZE = 16
"""A corrupt JPEG also fails to decode at reduced resolution, which is faster."""


def check_all[Item, Result](
    check: Callable[[Item], Result], items: Sequence[Item], problems: list[str]
) -> list[Result]:
    """Apply `check` to `items` in a thread pool, with a progress bar.

    Args:
        check: A thread-safe function that raises `LfsalError` for an invalid item.
        items: The items.
        problems: The messages of those errors are appended to this list, sorted.

    Returns:
        The results for the valid items, in no particular order.
    """

    def run_check(item: Item) -> Result | LfsalError:
        try:
            return check(item)
        except LfsalError as error:
            return LfsalError(str(error))  # The traceback would keep decoded images in memory.

    with create_progress_bar() as progress_bar:
        pending_results = map_unordered(run_check, items, get_cpu_count())
        results = list(progress_bar.track(pending_results, len(items), description="Checking"))
    problems += sorted(str(result) for result in results if isinstance(result, LfsalError))
    return [result for result in results if not isinstance(result, LfsalError)]


def decode_image_size(path: Path) -> tuple[int, int]:
    """Decode an image to validate it, and return its upright width and height."""
    return DecodedImage(path, _VALIDATION_DECODE_SIZE).size


def resolve_orientation(
    path: Path, image: ImageHeader, mask_size: tuple[int, int], settings: DatasetSettings
) -> int:
    """Determine whether a mask was drawn on an image's stored pixels or on the upright image.

    Annotation tools differ in this, and none records it. A mask's size decides for a rotation by
    90 degrees, and otherwise only the settings do.

    Args:
        path: The file to name in the error.
        image: The header of the mask's image.
        mask_size: The mask's width and height.
        settings: The dataset's settings.

    Returns:
        The image's EXIF orientation if the mask is aligned with the stored pixels, otherwise 1.

    Raises:
        DatasetError: If both are possible.
    """
    if image.orientation == 1 or orient_size(mask_size, image.orientation) != image.size:
        return 1
    if mask_size == image.size and settings.orientation is None:
        raise DatasetError(
            f"{path}: the image has an EXIF rotation or flip (orientation {image.orientation}), "
            f"and the mask could be drawn on its stored pixels or on the upright image. In "
            f'{SETTINGS_FILE_NAME}, set orientation = "stored" or orientation = "upright"'
        )
    return 1 if mask_size == image.size and settings.orientation == "upright" else image.orientation
