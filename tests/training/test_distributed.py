"""Training in real processes: two that share a run, and one that receives a signal."""

import random
import re
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch

from helpers import ROOT, TINY, create_dataset, read_log, to_set_arguments
from lfsal_training.checkpoint import load_checkpoint
from training_processes import start_command

pytestmark = [
    pytest.mark.xdist_group("processes"),
    pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork and no SIGTERM"),
]


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def run_two_processes(arguments, output_path, crash_step=None):
    """Run `lfsal` twice with the variables that torchrun sets, and return the exit statuses."""
    variables = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "none"}
    variables |= {"GROUP_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": find_free_port()}
    processes = [
        start_command(
            arguments, output_path, variables | {"RANK": rank, "LOCAL_RANK": rank}, crash_step
        )
        for rank in "01"
    ]
    for process in processes:
        process.join(120)
        process.kill()
    return [process.exitcode for process in processes]


def start_long_run(data, run_directory, save_every):
    """Start training, and return the process once it has saved."""
    arguments = ["train", "mobile", "--data", data, "-o", run_directory, "--save-every", save_every]
    arguments += to_set_arguments(*TINY, "train.epochs=100000")
    log_path = run_directory / "log.jsonl"
    log_path.unlink(missing_ok=True)
    process = start_command(arguments, run_directory.with_suffix(".txt"))
    while not log_path.exists():
        assert process.is_alive()
        time.sleep(0.01)
    return process


def read_saved_step(run_directory):
    return load_checkpoint(run_directory / "mobile.safetensors").header.training["step"]


def test_two_processes_partition_each_epoch_and_resume(tmp_path):
    data = create_dataset(tmp_path / "data", 17)

    def run_training(name, crash_step=None):
        arguments = ["train", "mobile", "--data", data, "-o", tmp_path / name, "--save-every", "0"]
        output_path = tmp_path / f"{name}.txt"
        statuses = run_two_processes(arguments + to_set_arguments(*TINY), output_path, crash_step)
        return statuses, output_path.read_text()

    statuses, output = run_training("uninterrupted")
    assert statuses == [0, 0], output
    (expected_path,) = (tmp_path / "uninterrupted").glob("*.safetensors")
    assert output.count(str(expected_path)) == 1
    draws = re.findall(r"sample (\d+ \d+)", output)
    assert sorted(draws) == sorted(f"{epoch} {index}" for epoch in range(2) for index in range(16))

    assert all(run_training("resumed", 3)[0])
    assert "Resuming at step 3" in run_training("resumed")[1]
    torch.testing.assert_close(
        load_checkpoint(tmp_path / "resumed" / expected_path.name).model.state_dict(),
        load_checkpoint(expected_path).model.state_dict(),
    )


def test_torchrun_distills_from_unlabeled_images(tmp_path):
    images = create_dataset(tmp_path / "data", 20) / "images"
    model = ROOT / "tests/fixtures/format_v1/checkpoints/student.safetensors"
    arguments = ["--unlabeled", images, "--teacher", model, "--init", model, "-o", tmp_path / "run"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += ["--master-addr", "127.0.0.1", "--master-port", find_free_port()]
    command += ["-m", "lfsal", "train", "distill", *arguments, "--set", "train.batch=4"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert read_log(tmp_path / "run")[-1]["teacher_s_measure"] > 0.9


def test_run_killed_at_any_moment_resumes(data, tmp_path):
    run_directory = tmp_path / "run"
    rng = random.Random(0)
    previous_step = 0
    for _ in range(3):
        process = start_long_run(data, run_directory, save_every=0)
        time.sleep(rng.uniform(0, 0.5))  # Most of each step is spent saving.
        process.kill()
        process.join()
        step = read_saved_step(run_directory)
        assert step > previous_step
        assert torch.load(run_directory / "resume.ckpt", weights_only=True)["global_step"] >= step
        previous_step = step


def test_sigterm_saves_and_exits_with_a_failure_status(data, tmp_path):
    process = start_long_run(data, tmp_path / "run", save_every=2)
    step_before_signal = read_saved_step(tmp_path / "run")
    process.terminate()
    process.join()
    assert process.exitcode == 128 + signal.SIGTERM
    assert read_saved_step(tmp_path / "run") > step_before_signal


@pytest.mark.skipif(sys.platform != "linux", reason="spawned workers need a __main__ guard")
def test_script_without_main_guard_trains_with_workers(data, tmp_path):
    (tmp_path / "script.py").write_text(f"""
from lfsal_training.recipe import load_recipe
from lfsal_training.trainer import train
print("started")
train(load_recipe("mobile", {[*TINY, "distil.teacher=mobile"]}), ["{data}"], "run", workers=2)
""")
    result = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True)
    assert (result.returncode, result.stdout) == (0, b"started\n"), result.stderr
