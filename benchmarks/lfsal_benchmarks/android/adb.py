"""A client for one Android device, using the `adb` executable."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from lfsal.errors import LfsalError
from lfsal_benchmarks.result_types import SystemInfo

_THERMAL_STATUSES = ("none", "light", "moderate", "severe", "critical", "emergency", "shutdown")
"""Names of the `PowerManager.THERMAL_STATUS_*` constants, by value."""
_COMMAND_TIMEOUT_SECONDS = 400


class AdbError(LfsalError):
    """adb or the device is unavailable, or a command failed or timed out."""


class AdbDevice:
    """A connected device: `serial`, or else `ANDROID_SERIAL`, or else the only one."""

    def __init__(self, serial: str | None = None) -> None:
        self._command_prefix = [_find_adb()]
        serial = self._select_serial(serial or os.environ.get("ANDROID_SERIAL"))
        self._command_prefix += ["-s", serial]

    def run_shell(self, *arguments: object, check: bool = True) -> str:
        """Return the stdout and stderr of a command on the device. Each argument is quoted.

        `AdbError` is raised if adb fails, or if `check` is true and the exit status is not 0.
        """
        return self._run_adb("shell", shlex.join(map(str, arguments)), check=check)

    def push_file(self, local_path: Path, device_path: str) -> None:
        """Copy `local_path` to `device_path` on the device."""
        self._run_adb("push", str(local_path.absolute()), device_path)

    def get_system_info(self) -> SystemInfo:
        """Return the manufacturer and model as `name`, and the OS version and ABI as `system`."""
        manufacturer = self._get_property("ro.product.manufacturer")
        model = self._get_property("ro.product.model")
        release = self._get_property("ro.build.version.release")
        abi = self._get_property("ro.product.cpu.abi")
        return {"name": f"{manufacturer} {model}", "system": f"Android {release} {abi}"}

    def get_thermal_status(self) -> str | None:
        """Return the thermal throttling status, or None before Android 10."""
        output = self.run_shell("dumpsys", "thermalservice", check=False)
        match = re.search(r"Thermal Status: ([0-6])", output)
        return _THERMAL_STATUSES[int(match[1])] if match else None

    def _get_property(self, name: str) -> str:
        return self.run_shell("getprop", name).strip()

    def _select_serial(self, serial: str | None) -> str:
        states = dict(re.findall(r"^(.+?)\t(.+?)\r?$", self._run_adb("devices"), re.MULTILINE))
        if not states:
            raise AdbError("no device is connected; connect one and enable USB debugging")
        hint = f"select one with --serial: {', '.join(states)}"
        if not serial and len(states) > 1:
            raise AdbError(f"{len(states)} devices are connected; {hint}")
        serial = serial or next(iter(states))
        if serial not in states:
            raise AdbError(f"no connected device has serial {serial}; {hint}")
        if states[serial] == "unauthorized":
            raise AdbError(f"device {serial} is unauthorized; unlock it and allow USB debugging")
        if states[serial] != "device":
            raise AdbError(f"device {serial} is not ready: its state is {states[serial]}")
        return serial

    def _run_adb(self, subcommand: str, *arguments: str, check: bool = True) -> str:
        try:
            process = subprocess.run(
                [*self._command_prefix, subcommand, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                timeout=_COMMAND_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired as error:
            raise AdbError(
                f"adb {subcommand} timed out after {_COMMAND_TIMEOUT_SECONDS} seconds"
            ) from error
        is_adb_failure = process.stdout.startswith(("adb: ", "error: "))
        if process.returncode and (check or is_adb_failure):
            raise AdbError(f"adb {subcommand} failed: {get_last_line(process.stdout)}")
        return process.stdout


def get_last_line(output: str) -> str:
    """Return the last non-blank line of `output` for an error message, or "no output"."""
    return output.strip().rpartition("\n")[2] or "no output"


def _find_adb() -> str:
    if adb_path := shutil.which("adb"):
        return adb_path
    sdk_directory = os.environ.get("ANDROID_HOME")
    if sdk_directory and (adb_path := shutil.which(Path(sdk_directory, "platform-tools", "adb"))):
        return str(adb_path)
    raise AdbError(
        "adb is not on PATH or in $ANDROID_HOME/platform-tools; install Android's platform tools"
    )
