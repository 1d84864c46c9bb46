"""A fake adb executable and device.

Usage: fake_adb.py STATE_DIRECTORY ADB_ARGUMENT...

`state.json` in STATE_DIRECTORY configures the responses. Each call is appended to `calls.jsonl`.
"""

import json
import shlex
import sys
from pathlib import Path

PROPERTIES = {"ro.product.manufacturer": "Acme", "ro.product.model": "<One>"}


def run_shell_command(program, arguments, state, result_path):
    match program:
        case "getprop":
            print(PROPERTIES.get(arguments[0], "14"))
        case "dumpsys":
            print("IsStatusOverride: false\nThermal Status: 2\nCached temperatures:")
        case "pm":
            if not state["app"]:
                sys.exit(1)
            print("package:/data/app/base.apk")
        case "am":
            # After `start -S -W -n ACTIVITY`, each extra is a type flag, a key and a value.
            extras = dict(zip(arguments[6::3], arguments[7::3], strict=True))
            if result := state["app"].get(extras["delegate"]):
                result_path.write_text(json.dumps({"id": extras["id"], **result}))
            print("Starting: Intent { cmp=org.lfsal.demo/.BenchmarkActivity }")
            print("Status: ok\nComplete")
        case "pidof":
            sys.exit(1)
        case "cat":
            if not result_path.exists():
                sys.exit("cat: No such file or directory")
            print(result_path.read_text())
        case "env":
            run_shell_command(arguments[1], arguments[2:], state, result_path)
        case _ if program.endswith("benchmark_model"):
            delegate = "gpu" if "--use_gpu=true" in arguments else "cpu"
            print(state["benchmark_model"][delegate], file=sys.stderr)


def main(state_directory, argv):
    state = json.loads((state_directory / "state.json").read_text())
    with (state_directory / "calls.jsonl").open("a") as log:
        log.write(json.dumps(argv) + "\n")

    match argv:
        case ["devices"]:
            print("* daemon started successfully\nList of devices attached")
            print("".join(f"{serial}\t{status}\n" for serial, status in state["devices"].items()))
        case ["-s", _, "push", local_path, _]:
            print(f"{len(Path(local_path).read_bytes())} bytes pushed")
        case ["-s", serial, "shell", command_line]:
            program, *arguments = shlex.split(command_line)
            if program == state.get("disconnect_at"):
                sys.exit(f"adb: device '{serial}' not found")
            run_shell_command(program, arguments, state, state_directory / "benchmark.json")
        case _:
            sys.exit(f"adb: unexpected arguments {argv}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
