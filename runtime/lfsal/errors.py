"""Exception classes, and context managers that convert third-party exceptions to them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class LfsalError(Exception):
    """Base class of user-correctable errors. The CLI prints the message without a traceback."""


class PhotoError(LfsalError, ValueError):
    """An input image cannot be read or decoded."""


class ModelError(LfsalError, ValueError):
    """A model cannot be found or loaded."""


class MissingMetadataError(ModelError):
    """A model file has no `lfsal` metadata entry."""


def summarize_error(error: BaseException) -> str:
    """Return the first line of an exception's `strerror`, message or class name."""
    if isinstance(error, MemoryError):
        return "out of memory"
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0]


@contextmanager
def wrap_model_errors(path: Path) -> Iterator[None]:
    """Prefix `path` to a `ModelError`, and convert a third-party exception to one."""
    try:
        yield
    except ModelError as error:
        prefix = f"{path}: "
        raise type(error)(prefix + str(error).removeprefix(prefix)) from error
    except LfsalError, ImportError:
        raise
    except Exception as error:
        raise ModelError(
            f"{path}: corrupt or invalid model file ({summarize_error(error)})"
        ) from error


@contextmanager
def require_extra(extra: str, feature_name: object) -> Iterator[None]:
    """Convert a missing module to an `LfsalError` that gives the command to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise LfsalError(
            f"{feature_name} requires the module {error.name}; "
            f'in a clone of lfsal, run: pip install ".[{extra}]"'
        ) from error
