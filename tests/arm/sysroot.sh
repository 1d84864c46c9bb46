#!/usr/bin/env bash
# Creates build/arm/python, which runs aarch64 Python with ONNX Runtime and LiteRT under qemu-user.
# The system libraries are Debian's. Python is conda-forge's, since Debian's is older than 3.14.
set -euo pipefail
cd "$(dirname "$0")/../.."
if ! hash mmdebstrap qemu-aarch64-static micromamba; then
    echo "Install micromamba, and Debian's mmdebstrap, qemu-user-static and debian-archive-keyring." >&2
    exit 1
fi
sysroot=$PWD/build/arm/debian
rm -rf build/arm
mkdir -p build/arm
mmdebstrap --quiet --mode=chrootless --variant=extract --architectures=arm64 \
    --include=libstdc++6 bookworm "$sysroot"
micromamba create --quiet --yes --no-pyc --platform linux-aarch64 --channel conda-forge \
    --prefix "$PWD/build/arm/conda" python=3.14
.venv/bin/uv pip install --quiet --constraint constraints.txt --target "$sysroot/packages" \
    --python-version 3.14 --python-platform aarch64-manylinux_2_36 --only-binary :all: \
    ai-edge-litert numpy onnxruntime pillow rich

# The runtimes select their kernels from this file, and would otherwise read the host's.
mkdir -p "$sysroot/proc"
for core_index in 0 1; do
    printf 'processor\t: %s\nFeatures\t: fp asimd crc32\nCPU implementer\t: 0x41\n' $core_index
    printf 'CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd03\nCPU revision\t: 4\n\n'
done >"$sysroot/proc/cpuinfo"

cat >build/arm/python <<'END'
#!/bin/sh
arm_directory=$(cd "$(dirname "$0")" && pwd)
export PYTHONHOME="$arm_directory/conda"
export PYTHONPATH="$arm_directory/debian/packages:$arm_directory/../../runtime"
exec qemu-aarch64-static -cpu cortex-a53 -L "$arm_directory/debian" \
    "$arm_directory/conda/bin/python3.14" "$@"
END
chmod +x build/arm/python
