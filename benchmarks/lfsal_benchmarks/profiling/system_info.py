"""The hardware and library versions that are recorded with each measurement."""

import platform
import re
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

from lfsal.parallel import get_cpu_count
from lfsal_benchmarks.result_types import SystemInfo

_DISTRIBUTION_NAMES = (
    "lfsal",
    "onnxruntime",
    "ai-edge-litert",
    "coremltools",
    "torch",
    "numpy",
    "pillow",
)


def get_system_info() -> SystemInfo:
    """Return the CPU name and count, the platform, and the versions of installed libraries."""
    versions = {
        name: distribution.version
        for name in _DISTRIBUTION_NAMES
        for distribution in distributions(name=name)
    }
    return {
        "name": _get_cpu_name(),
        "cores": get_cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        **versions,
    }


def _get_cpu_name() -> str:
    if sys.platform == "darwin":
        name = subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"])
        return name.decode().strip()
    cpu_info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    match = re.search(r"^(?:model name|Model)\s*: (.+)", cpu_info, re.MULTILINE)
    return match[1] if match else platform.processor() or platform.machine()
