"""Parallel validation of a dataset's files, which reports all problems together."""

from collections.abc import Callable, Sequence
from pathlib import Path

from lfsal.console import create_progress_bar
from lfsal.errors import LfsalError
from lfsal.image.decoding import DecodedImage
from lfsal.parallel import get_cpu_count, map_unordered
from lfsal_training.data.image_header import require_regular_file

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
    require_regular_file(path)
    return DecodedImage(path, _VALIDATION_DECODE_SIZE).size
