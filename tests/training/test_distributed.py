"""Training in real processes: two under torchrun, and one that receives a signal."""

import random
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch

from helpers import ROOT, TINY, create_dataset, read_log, to_set_arguments
from lfsal_training.checkpoint import load_checkpoint

INSTRUMENTED_SCRIPT = """
import os, sys
from lfsal.cli import main
from lfsal_training.data.dataset import TrainingDataset
from lfsal_training.engine.lightning_module import TrainingModule

log_path, crash_step = sys.argv[1], int(sys.argv[2])
get_item, training_step = TrainingDataset.__getitem__, TrainingModule.training_step

def log_item(dataset, key):
    with open(log_path, "a") as file:
        file.write(f"{key.epoch} {key.sample_index}\\n")
    return get_item(dataset, key)

def crash_at_step(module, batch):
    if module.global_step == crash_step:
        module.trainer.strategy.barrier()
        os._exit(9)
    return training_step(module, batch)

TrainingDataset.__getitem__, TrainingModule.training_step = log_item, crash_at_step
main(sys.argv[3:])
"""


def run_torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        free_port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += ["--master-addr", "127.0.0.1", "--master-port", str(free_port), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def start_long_run(data, run_directory, save_every):
    """Start training, and return the process once it has saved."""
    command = [
        sys.executable,
        "-m",
        "lfsal",
        "train",
        "mobile",
        "--data",
        data,
        "-o",
        run_directory,
    ]
    command += ["--save-every", str(save_every), *to_set_arguments(*TINY, "train.epochs=100000")]
    log_path = run_directory / "log.jsonl"
    log_path.unlink(missing_ok=True)
    process = subprocess.Popen(command)
    while not log_path.exists():
        assert process.poll() is None
        time.sleep(0.01)
    return process


def read_saved_step(run_directory):
    return load_checkpoint(run_directory / "mobile.safetensors").header.training["step"]


def test_two_processes_partition_each_epoch_and_resume(tmp_path):
    data = create_dataset(tmp_path / "data", 17)
    script_path = tmp_path / "instrumented.py"
    script_path.write_text(INSTRUMENTED_SCRIPT)

    def run_training(name, crash_step):
        arguments = ["train", "mobile", "--data", data, "-o", tmp_path / name, "--save-every", "0"]
        script = [script_path, tmp_path / f"{name}.log", str(crash_step)]
        return run_torchrun(*script, *arguments, *to_set_arguments(*TINY))

    result = run_training("uninterrupted", -1)
    assert result.returncode == 0, result.stderr
    (expected_path,) = (tmp_path / "uninterrupted").glob("*.safetensors")
    assert result.stdout.count(str(expected_path)) == 1
    draws = (tmp_path / "uninterrupted.log").read_text().splitlines()
    assert sorted(draws) == sorted(f"{epoch} {index}" for epoch in range(2) for index in range(16))

    assert run_training("resumed", 3).returncode != 0
    assert "Resuming at step 3" in run_training("resumed", -1).stderr
    torch.testing.assert_close(
        load_checkpoint(tmp_path / "resumed" / expected_path.name).model.state_dict(),
        load_checkpoint(expected_path).model.state_dict(),
    )


def test_two_processes_distill_from_unlabeled_images(tmp_path):
    images = create_dataset(tmp_path / "data", 20) / "images"
    model = ROOT / "tests/fixtures/format_v1/checkpoints/student.safetensors"
    arguments = ["--unlabeled", images, "--teacher", model, "--init", model, "-o", tmp_path / "run"]
    result = run_torchrun("-m", "lfsal", "train", "distill", *arguments, "--set", "train.batch=4")
    assert result.returncode == 0, result.stderr
    assert read_log(tmp_path / "run")[-1]["teacher_s_measure"] > 0.9


def test_run_killed_at_any_moment_resumes(data, tmp_path):
    run_directory = tmp_path / "run"
    rng = random.Random(0)
    previous_step = 0
    for _ in range(3):
        with start_long_run(data, run_directory, save_every=0) as process:
            time.sleep(rng.uniform(0, 0.5))  # Most of each step is spent saving.
            process.kill()
        step = read_saved_step(run_directory)
        assert step > previous_step
        assert torch.load(run_directory / "resume.ckpt", weights_only=True)["global_step"] >= step
        previous_step = step


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")
def test_sigterm_saves_and_exits_with_a_failure_status(data, tmp_path):
    with start_long_run(data, tmp_path / "run", save_every=2) as process:
        step_before_signal = read_saved_step(tmp_path / "run")
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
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
