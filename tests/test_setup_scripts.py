"""The scripts with which `make` finds Python and creates or repairs .venv."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from helpers import ROOT

VERSION = sysconfig.get_python_version()
# Like `python -m venv DIRECTORY`, but without a download: pip is left out and uv is a stub.
FAKE_PYTHON = f"""#!/bin/sh
if [ "$1" = -c ]; then echo "$0"; exit; fi
"{sys.executable}" -m venv --without-pip "$3"
ln -s "{shutil.which("true")}" "$3/bin/uv"
ln -s "{shutil.which("true")}" "$3/bin/lfsal"
"""


def write_executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def run_script(checkout, name, **variables):
    command = [checkout / "scripts" / name]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def create_venv(checkout):
    python = write_executable(checkout.parent / "python", FAKE_PYTHON)
    process = run_script(checkout, "create-venv.sh", PYTHON=str(python))
    assert process.returncode == 0, process.stderr
    return process


@pytest.fixture
def checkout(tmp_path):
    directory = tmp_path / "checkout with spaces"
    shutil.copytree(ROOT / "scripts", directory / "scripts")
    (directory / ".python-version").write_text(f"{VERSION}\n")
    return directory


def test_find_python_skips_failing_shim(checkout, tmp_path):
    write_executable(tmp_path / "shims" / f"python{VERSION}", "#!/bin/sh\nexit 127\n")
    python = write_executable(tmp_path / "bin" / f"python{VERSION}", FAKE_PYTHON)
    search_path = f"{tmp_path / 'shims'}:{python.parent}:{os.environ['PATH']}"
    process = run_script(checkout, "find-python.sh", PATH=search_path, PYTHON="")
    assert process.stdout == f"{python}\n"


def test_find_python_searches_unselected_pyenv_versions(checkout, tmp_path):
    (checkout / ".python-version").write_text("3.99\n")
    python = write_executable(tmp_path / "pyenv/versions/3.99.1/bin/python", FAKE_PYTHON)
    process = run_script(checkout, "find-python.sh", PYENV_ROOT=str(tmp_path / "pyenv"))
    assert process.stdout == f"{python}\n"


def test_create_venv_reports_missing_python_and_deletes_nothing(checkout):
    create_venv(checkout)
    (checkout / ".python-version").write_text("3.99\n")
    process = run_script(checkout, "create-venv.sh")
    (line,) = process.stderr.splitlines()
    assert "uv python install 3.99" in line
    assert process.returncode == 1
    assert (checkout / ".venv/bin/python").exists()


def test_create_venv_keeps_usable_environment(checkout):
    create_venv(checkout)
    modification_time = (checkout / ".venv/pyvenv.cfg").stat().st_mtime_ns
    assert create_venv(checkout).stderr == ""
    assert (checkout / ".venv/pyvenv.cfg").stat().st_mtime_ns == modification_time


@pytest.mark.parametrize("defect", ["wrong_version", "missing_interpreter", "moved_checkout"])
def test_create_venv_replaces_unusable_environment(checkout, defect):
    create_venv(checkout)
    (checkout / ".venv/.installed").touch()
    match defect:
        case "wrong_version":
            (checkout / ".python-version").write_text("3.99\n")
        case "missing_interpreter":
            (checkout / ".venv/bin/python").unlink()
        case "moved_checkout":
            checkout = checkout.rename(checkout.with_name("moved"))
    assert "Replacing .venv" in create_venv(checkout).stderr
    assert not (checkout / ".venv/.installed").exists()
    assert (checkout / ".venv/bin/python").exists()
