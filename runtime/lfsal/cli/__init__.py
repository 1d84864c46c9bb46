"""The `lfsal` command. Other packages add subcommands through the `lfsal.commands` entry points."""

import argparse
import atexit
import gc
import io
import sys
import warnings
from collections.abc import Mapping, Sequence

from lfsal.arguments import Command
from lfsal.cli.info import print_model_info
from lfsal.cli.predict import predict_images

_DESCRIPTION = "Salient object detection: predict masks, and train, export and benchmark models."
_BUILTIN_COMMANDS = {"predict": predict_images, "info": print_model_info}


def main(argv: Sequence[str] | None = None) -> None:
    """Run the subcommand in `argv`, by default `sys.argv[1:]`, and exit with its status."""
    if argv is None:
        argv = sys.argv[1:]
        gc.freeze()  # The imported modules' objects need not be scanned by garbage collections.
    if argv and argv[0] in _BUILTIN_COMMANDS:
        # Fast path: skip importing `importlib.metadata` and scanning the installed distributions.
        commands = _BUILTIN_COMMANDS
        command_name = argv[0]
    else:
        commands = _BUILTIN_COMMANDS | _load_plugin_commands()
        parser = _create_root_parser(commands)
        command_name = parser.parse_args(argv[:1] or ["--help"]).command_name
    if command_name == "predict":
        # Skip garbage collection at interpreter shutdown, which takes as long as one prediction.
        atexit.register(gc.freeze)
    # Invalid EXIF data is ignored, and Pillow's warnings about it do not name the file.
    warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # File names need not be valid UTF-8.
    commands[command_name].run(argv[1:], f"lfsal {command_name}")


def _load_plugin_commands() -> dict[str, Command]:
    from importlib.metadata import entry_points

    return {entry.name: entry.load() for entry in entry_points(group="lfsal.commands")}


def _create_root_parser(commands: Mapping[str, Command]) -> argparse.ArgumentParser:
    """Create the parser for the first argument: a subcommand name, `--help` or `--version`."""
    from importlib.metadata import version

    parser = argparse.ArgumentParser("lfsal", description=_DESCRIPTION)
    parser.add_argument("--version", action="version", version=f"lfsal {version('lfsal')}")
    subparsers = parser.add_subparsers(dest="command_name", metavar="COMMAND", required=True)
    for name, command in commands.items():
        summary = command.description.partition("\n\n")[0]
        subparsers.add_parser(name, help=summary, add_help=False)
    return parser
