"""The `lfsal info` subcommand."""

import dataclasses

from lfsal.arguments import JSON_ARGUMENT, argument, command
from lfsal.backends import open_backend
from lfsal.filesystem import get_size_bytes
from lfsal.model_registry import DEFAULT_MODEL, resolve_loadable_model_path


@command(
    argument(
        "model",
        nargs="?",
        default=DEFAULT_MODEL,
        help=f"a pretrained model name or a model file (default: {DEFAULT_MODEL})",
    ),
    JSON_ARGUMENT,
)
def print_model_info(model: str, as_json: bool) -> None:
    """Print the metadata of a model file."""
    # Deferred: `lfsal predict` also imports this module, and importing Rich is slow.
    from lfsal.console import print_fields

    path = resolve_loadable_model_path(model)
    metadata = dataclasses.asdict(open_backend(path, None).info)
    print_fields({"file": str(path), "bytes": get_size_bytes(path), **metadata}, as_json)
