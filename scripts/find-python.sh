#!/usr/bin/env bash
# Prints the path of an interpreter of the version in .python-version, or one line on how to get it.
# $PYTHON is tried first.
set -euo pipefail
cd "$(dirname "$0")/.."
version=$(<.python-version)

list_candidates() {
    echo "${PYTHON:-}"
    type -ap "python$version" python3 python || true
    # pyenv, uv and Homebrew may have the version without putting it on PATH.
    printf '%s\n' \
        "${PYENV_ROOT:-${HOME:-}/.pyenv}/versions/$version"*/bin/python \
        "${UV_PYTHON_INSTALL_DIR:-${XDG_DATA_HOME:-${HOME:-}/.local/share}/uv/python}/cpython-$version"*/bin/python3 \
        {/opt/homebrew,/usr/local}/opt/"python@$version/bin/python$version"
}

# Each candidate is run, because a pyenv shim exists even when its version is not selected.
# Debian packages ensurepip separately, and LiteRT has no wheels for free-threaded builds.
check="
import ensurepip, sys, sysconfig
if sysconfig.get_python_version() != '$version' or sysconfig.get_config_var('Py_GIL_DISABLED'):
    sys.exit(1)
print(sys._base_executable)
"
while IFS= read -r candidate; do
    if "$candidate" -c "$check" </dev/null 2>/dev/null; then
        exit 0
    fi
done <<<"$(list_candidates)"

echo "lfsal needs Python $version with venv (ONNX Runtime and LiteRT have no wheels for later versions):" \
    "run 'uv python install $version' or 'pyenv install $version', or set PYTHON=/path/to/python$version" >&2
exit 1
