"""Declarative subcommands on argparse, which imports faster than typer or click."""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from lfsal.errors import LfsalError, summarize_error

Argument = tuple[tuple[str, ...], dict[str, Any]]
"""The positional and keyword arguments of one `ArgumentParser.add_argument` call."""

_SIGINT_EXIT_STATUS = 130


def argument(*names: str, **options: Any) -> Argument:
    """Declare a command-line argument.

    Args:
        *names: The name of a positional argument, or the flags of an option.
        **options: Keyword arguments for `ArgumentParser.add_argument`.

    Returns:
        The declaration, to be passed to `command`.
    """
    return names, options


def make_output_argument(help_text: str, required: bool = True, **options: Any) -> Argument:
    """Declare the `-o/--out` option, which the command function receives as `out`."""
    return argument("-o", "--out", type=Path, required=required, help=help_text, **options)


def make_int_parser(minimum: int, maximum: int | None = None) -> Callable[[str], int]:
    """Create an argparse `type` function for integers from `minimum` to `maximum`, inclusive."""

    def parse_int(text: str) -> int:
        try:
            value = int(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"expected an integer, got {text!r}") from None
        if value < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}, got {value}")
        if maximum is not None and value > maximum:
            raise argparse.ArgumentTypeError(f"must be at most {maximum}, got {value}")
        return value

    return parse_int


JSON_ARGUMENT = argument("--json", dest="as_json", action="store_true", help="print JSON")


class _SingleValueAction(argparse.Action):
    """Store an option's value, and reject a repetition that would replace it with another."""

    _is_set = False

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        previous_values = getattr(namespace, self.dest, None)
        if self._is_set and self.option_strings and values != previous_values:
            raise argparse.ArgumentError(
                self, f"may be given only once, got '{previous_values}' and '{values}'"
            )
        self._is_set = True
        setattr(namespace, self.dest, values)


class Command(NamedTuple):
    """A subcommand of `lfsal`; the type of the `lfsal.commands` entry points.

    Attributes:
        function: Receives the parsed arguments as keyword arguments. Returns the exit status, or
            None for 0.
        arguments: The argument declarations.
    """

    function: Callable[..., int | None]
    arguments: Sequence[Argument]

    @property
    def description(self) -> str:
        """The help text: the docstring of `function`, up to its `Args`, `Returns` or `Raises`."""
        docstring = self.function.__doc__ or ""
        return re.split(r"\n\s*(?:Args|Returns|Raises):", docstring, maxsplit=1)[0].strip()

    def run(self, argv: Sequence[str] | None = None, program_name: str | None = None) -> None:
        """Parse `argv`, call `function`, and exit the process.

        `LfsalError`, `OSError` and `MemoryError` are reported on stderr without a traceback, with
        exit status 1. Repeating a single-valued option with a different value is a usage error.

        Args:
            argv: The command-line arguments. Defaults to `sys.argv[1:]`.
            program_name: The name in usage messages. Defaults to the script's name.
        """
        parser = self._create_parser(program_name)
        try:
            parsed_arguments = parser.parse_intermixed_args(argv)
            exit_status = self.function(**vars(parsed_arguments))
        except LfsalError as error:
            sys.exit(f"lfsal: {error}")
        except OSError as error:
            sys.exit(f"lfsal: {error.filename or 'error'}: {summarize_error(error)}")
        except MemoryError as error:
            sys.exit(f"lfsal: {summarize_error(error)}")
        except KeyboardInterrupt:
            sys.exit(_SIGINT_EXIT_STATUS)
        sys.exit(exit_status or 0)

    def _create_parser(self, program_name: str | None) -> argparse.ArgumentParser:
        # `add_argument` creates a formatter. Without a `width`, that imports shutil and its
        # compression libraries, which only the help text needs.
        parser = argparse.ArgumentParser(
            program_name,
            description=self.description,
            formatter_class=partial(argparse.HelpFormatter, width=80),
            allow_abbrev=False,
        )
        parser.register("action", None, _SingleValueAction)
        parser.register("action", "store", _SingleValueAction)
        for names, options in self.arguments:
            parser.add_argument(*names, **options)
        parser.formatter_class = argparse.HelpFormatter
        return parser


def command(*arguments: Argument) -> Callable[[Callable[..., int | None]], Command]:
    """Create a decorator that converts a function to a `Command`.

    Args:
        *arguments: One declaration for each parameter of the function.

    Returns:
        The decorator.
    """
    return lambda function: Command(function, arguments)
