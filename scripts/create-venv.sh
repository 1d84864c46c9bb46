#!/usr/bin/env bash
# Ensures that .venv works, has the Python version in .python-version, and contains uv.
# A usable .venv is kept. Any other is replaced, but only after an interpreter has been found.
set -euo pipefail
cd -P "$(dirname "$0")/.."
version=$(<.python-version)

is_venv_usable() {
    .venv/bin/python -c "
import sys, sysconfig
sys.exit(sys.prefix == sys.base_prefix or sysconfig.get_python_version() != '$version')
" 2>/dev/null || return 1
    # An environment contains absolute paths, so it breaks when the checkout is moved or copied.
    [[ ! -f .venv/.checkout || $(<.venv/.checkout) == "$PWD" ]]
}

if ! is_venv_usable; then
    python=$(scripts/find-python.sh)
    if [[ -e .venv ]]; then
        echo "Replacing .venv, which is broken, was moved or is not Python $version" >&2
    fi
    echo "Creating .venv with $python" >&2
    rm -rf .venv
    "$python" -m venv .venv
fi
echo "$PWD" >.venv/.checkout

if ! .venv/bin/uv --version >/dev/null 2>&1; then
    .venv/bin/python -m ensurepip --default-pip >/dev/null
    .venv/bin/python -m pip install --quiet --force-reinstall --constraint constraints.txt uv
fi

# The Makefile installs the packages again when this file is newer than its stamp file.
[[ -x .venv/bin/lfsal ]] || touch .venv/pyvenv.cfg
