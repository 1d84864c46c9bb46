"""Runs of `lfsal` in processes that are forked from one server, which imports PyTorch only once."""

import multiprocessing
import os

from lfsal.cli import main


def start_command(arguments, output_path, variables=None, crash_step=None):
    """Start `lfsal` with more environment `variables`, and return the process.

    It appends its stdout and stderr to `output_path`, with a line `sample EPOCH INDEX` for each
    training sample that it loads. At `crash_step`, it exits without cleaning up.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["lfsal_training.trainer"])
    environment = os.environ | (variables or {})
    process = context.Process(
        target=_run_command, args=(list(map(str, arguments)), output_path, environment, crash_step)
    )
    process.start()
    return process


def _run_command(arguments, output_path, environment, crash_step):
    from lfsal_training.data.dataset import TrainingDataset
    from lfsal_training.engine.lightning_module import TrainingModule

    os.environ.update(environment)
    descriptor = os.open(output_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for standard_descriptor in (1, 2):
        os.dup2(descriptor, standard_descriptor)
    get_item, training_step = TrainingDataset.__getitem__, TrainingModule.training_step

    def log_item(dataset, key):
        os.write(descriptor, f"sample {key.epoch} {key.sample_index}\n".encode())
        return get_item(dataset, key)

    def crash_at_step(module, batch):
        if module.global_step == crash_step:
            module.trainer.strategy.barrier()
            os._exit(9)
        return training_step(module, batch)

    TrainingDataset.__getitem__, TrainingModule.training_step = log_item, crash_at_step
    main(arguments)
