"""The root `lfsal` command and the `Command` class."""

import inspect
import os
import shutil
import subprocess
import sys
from unittest.mock import Mock

import pytest

import lfsal.cli
from helpers import ASTRONAUT, ROOT
from lfsal.arguments import argument, command
from lfsal.model_registry import BUNDLED_MODEL_PATH


def test_version_matches_version_file(cli):
    expected_version = (ROOT / "VERSION").read_text().strip()
    assert cli("--version") == (0, f"lfsal {expected_version}\n", "")


@pytest.mark.parametrize("arguments", [[], ["--help"]], ids=["no-arguments", "help"])
def test_help_lists_builtin_and_plugin_commands(cli, arguments):
    result = cli(*arguments)
    assert result.code == 0
    assert {"--version", "predict", "info", "train", "export", "bench"} <= set(result.out.split())


def test_command_help_omits_docstring_sections(capsys):
    @command(argument("name"))
    def print_name(name):
        """Print a name.

        Args:
            name: The text to print.
        """

    with pytest.raises(SystemExit):
        print_name.run(["--help"])
    help_text = capsys.readouterr().out
    assert "Print a name." in help_text
    assert "Args:" not in help_text


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [("0", "must be at least 1, got 0"), ("two", "expected an integer, got 'two'")],
)
def test_invalid_thread_count_is_a_usage_error(cli, tmp_path, value, expected_message):
    result = cli("predict", ASTRONAUT, "-o", tmp_path / "mask.png", "--threads", value)
    assert result.code == 2
    assert f"--threads: {expected_message}" in result.err


def test_commands_do_not_shadow_their_submodules():
    assert inspect.ismodule(lfsal.cli.info)
    assert inspect.ismodule(lfsal.cli.predict)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("predict a.jpg -o x --model a --model=b", "--model: may be given only once, got 'a' and"),
        ("predict a.jpg -o x --out y", "-o/--out: may be given only once, got 'x' and 'y'"),
        ("predict a.jpg -o x --output mask --output crop", "got 'mask' and 'crop'"),
        ("export mobile -o x --size 64 --size 96", "--size: may be given only once"),
    ],
)
def test_conflicting_repeated_option_is_a_usage_error(cli, arguments, expected_message):
    result = cli(*arguments.split())
    assert result.code == 2
    assert expected_message in result.err


def test_repeated_options_are_accepted_if_no_value_is_lost():
    calls = []

    @command(
        argument("paths", nargs="+"),
        argument("--size", type=int, default=1),
        argument("--data", action="append"),
    )
    def record_arguments(**arguments):
        calls.append(arguments)

    for size in ("2", "3"):  # The second run must not see the state of the first.
        with pytest.raises(SystemExit):
            record_arguments.run(f"a --size {size} --data x b --size {size} --data y".split())
    assert calls == [{"paths": ["a", "b"], "size": size, "data": ["x", "y"]} for size in (2, 3)]


def test_command_reports_memory_error_without_traceback():
    with pytest.raises(SystemExit, match="lfsal: out of memory"):
        command()(Mock(side_effect=MemoryError)).run([])


def test_stdout_escapes_unencodable_file_name(tmp_path):
    model_path = shutil.copy(BUNDLED_MODEL_PATH, tmp_path / "café.onnx")
    stdout = subprocess.check_output(
        [sys.executable, "-m", "lfsal", "info", model_path],
        env=os.environ | {"PYTHONIOENCODING": "ascii:strict"},
    )
    assert rb"caf\xe9.onnx" in stdout
