"""Lightning callbacks for metrics, checkpoints and the progress bar."""

import sys
import time
from collections import Counter
from datetime import timedelta
from typing import Any, override

import lightning
import torch
from lightning.pytorch.callbacks import Checkpoint, RichProgressBar
from torch import Tensor

from lfsal.errors import LfsalError
from lfsal.filesystem import write_atomically
from lfsal.image.encoding import save_image
from lfsal_training.checkpoint import find_non_finite_tensors, get_stored_tensors, save_checkpoint
from lfsal_training.engine.logger import JsonLinesLogger, find_best_row
from lfsal_training.engine.run_directory import RunDirectory

_PRINTED_SCORES = (
    "offset",
    "logit_scale",
    "s_measure",
    "weighted_f",
    "mae",
    "teacher_s_measure",
    "teacher_mae",
)
_GPU_LOSS_CHECK_INTERVAL = 50
"""Reading a loss waits for the GPU, so it is not done at every step."""


class DivergenceError(LfsalError):
    """The loss or the weights are no longer finite."""


def is_validation_step(trainer: lightning.Trainer) -> bool:
    """Return whether the step that just ended is followed by validation and a row in the log."""
    step = trainer.global_step
    return step == trainer.max_steps or step % int(trainer.val_check_interval or 1) == 0


def is_loss_check_step(trainer: lightning.Trainer) -> bool:
    """Return whether to read the loss of the step that just ended."""
    is_cpu = trainer.strategy.root_device.type == "cpu"
    return is_cpu or trainer.global_step % _GPU_LOSS_CHECK_INTERVAL == 0


class MetricsCallback(lightning.Callback):
    """Logs the mean losses and the scores of each validation run, and stops a diverged run.

    Args:
        run_directory: Where to write example predictions.
        logger: The trainer's logger, whose rows are saved with the training state.
    """

    def __init__(self, run_directory: RunDirectory, logger: JsonLinesLogger) -> None:
        self._run_directory = run_directory
        self._logger = logger
        self._loss_sums: dict[str, Tensor] = {}
        self._loss_counts: Counter[str] = Counter()
        self._start_time = time.monotonic()
        # The step and time from which the rate is measured. The first step includes start-up.
        self._rate_reference: tuple[int, float] | None = None

    @property
    def elapsed_seconds(self) -> float:
        """The training time, including that before the run was resumed."""
        return time.monotonic() - self._start_time

    @property
    @override
    def state_key(self) -> str:
        return "RunFolder"  # The key in stored resume.ckpt files.

    @override
    def state_dict(self) -> dict[str, Any]:
        return {"history": self._logger.rows, "seconds": self.elapsed_seconds}

    @override
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._logger.rows = state_dict["history"]
        self._start_time = time.monotonic() - state_dict["seconds"]

    @override
    def on_train_start(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        if trainer.global_step:
            pl_module.print(f"Resuming at step {trainer.global_step}", file=sys.stderr)

    @override
    def on_train_batch_end(
        self, trainer: lightning.Trainer, pl_module: Any, outputs: Any, *args: Any
    ) -> None:
        dtype = torch.float if pl_module.device.type == "mps" else torch.double  # MPS has no fp64.
        for name, loss in outputs.items():
            self._loss_sums[name] = self._loss_sums.get(name, 0) + loss.detach().to(dtype)
            self._loss_counts[name] += 1
        step = trainer.global_step
        self._rate_reference = self._rate_reference or (step, time.monotonic())
        if is_loss_check_step(trainer) and not self._loss_sums["loss"].isfinite():
            raise DivergenceError(f"the loss is not finite at step {step}")
        if trainer.progress_bar_callback:
            pl_module.log("loss", outputs["loss"], prog_bar=True, logger=False)

        if step == trainer.max_steps:
            trainer.should_stop = True  # Makes Lightning validate, even between intervals.
        if is_validation_step(trainer):
            _check_weights(pl_module, step)
            if not pl_module.data.validation_datasets:
                self._log_row(trainer, pl_module, {})

    @override
    def on_validation_end(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        # Lightning repeats the validation run that a state was saved in.
        if not self._loss_sums and not trainer.sanity_checking:
            return
        self._log_row(trainer, pl_module, pl_module.compute_scores())
        if trainer.is_global_zero:
            examples = pl_module.render_examples()
            save_image(examples, self._run_directory.examples_path)

    def _log_row(
        self, trainer: lightning.Trainer, pl_module: Any, scores: dict[str, float]
    ) -> None:
        step = trainer.global_step
        row = {"epoch": round(step / pl_module.data.sampler.steps_per_epoch, 2)}
        for name, loss_sum in self._loss_sums.items():
            row[name] = loss_sum.item() / self._loss_counts[name]
        self._loss_sums.clear()
        self._loss_counts.clear()
        for logger in trainer.loggers:
            logger.log_metrics(row | scores, step)
        row |= {name: scores[name] for name in _PRINTED_SCORES if name in scores}
        summary = ", ".join(f"{name} {value:.4g}" for name, value in row.items())
        reference_step, reference_time = self._rate_reference or (step, 0)
        if reference_step < step < trainer.max_steps:
            step_seconds = (time.monotonic() - reference_time) / (step - reference_step)
            remaining_seconds = round(step_seconds * (trainer.max_steps - step))
            summary += f"; {timedelta(seconds=remaining_seconds)} remaining"
        pl_module.print(f"step {step}/{trainer.max_steps}: {summary}", file=sys.stderr)


class CheckpointCallback(Checkpoint):
    """Saves the training state and the weights: periodically, after validation and on SIGTERM.

    Lightning's `ModelCheckpoint` cannot be used, since it writes only pickled training states, and
    does not write them atomically across file systems.

    Args:
        run_directory: Where to write.
        logger: The logger to write with each state.
        metrics: The callback that measures the training time.
        header_fields: The constant fields of the checkpoint header.
        interval_seconds: Time between periodic saves.
    """

    def __init__(
        self,
        run_directory: RunDirectory,
        logger: JsonLinesLogger,
        metrics: MetricsCallback,
        header_fields: dict[str, Any],
        interval_seconds: float,
    ) -> None:
        self._run_directory = run_directory
        self._logger = logger
        self._metrics = metrics
        self._header_fields = header_fields
        self._interval_seconds = interval_seconds
        self._last_save_time = time.monotonic()

    @override
    def on_train_batch_end(self, trainer: lightning.Trainer, pl_module: Any, *args: Any) -> None:
        if is_validation_step(trainer):
            if not pl_module.data.validation_datasets:
                self._save(trainer, pl_module)
            return
        is_due = time.monotonic() - self._last_save_time >= self._interval_seconds
        if trainer.strategy.broadcast(is_due or trainer.received_sigterm):
            self._save(trainer, pl_module)

    @override
    def on_validation_end(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        if not trainer.sanity_checking:
            self._save(trainer, pl_module)

    def write_results(self, pl_module: Any, step: int) -> None:
        """Write the checkpoints and the log, which all follow from the training state."""
        rows = self._logger.rows
        training = self._header_fields["training"] | {
            "step": step,
            "steps": pl_module.step_count,
            "seconds": round(self._metrics.elapsed_seconds),
            "validation": rows[-1] if rows else None,
        }
        paths = [self._run_directory.checkpoint_path]
        if (best_row := find_best_row(rows)) and best_row["step"] == step:
            paths.insert(0, self._run_directory.best_checkpoint_path)
        for path in paths:
            fields = self._header_fields | {"training": training}
            save_checkpoint(pl_module.objective.inference_model, path, **fields)
        self._logger.write_rows()

    def _save(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        _check_weights(pl_module, trainer.global_step)
        self._last_save_time = time.monotonic()
        if not trainer.is_global_zero:
            # Every process must take part, though only the first one writes.
            trainer.save_checkpoint(self._run_directory.resume_path, weights_only=False)
            return
        with write_atomically(self._run_directory.resume_path) as temporary_path:
            trainer.save_checkpoint(temporary_path, weights_only=False)
        self.write_results(pl_module, trainer.global_step)


class RunProgressBar(RichProgressBar):
    """A progress bar on stderr that spans the whole run, which Lightning sees as one epoch."""

    def __init__(self) -> None:
        super().__init__(console_kwargs={"stderr": True})

    @property
    @override
    def total_train_batches(self) -> int:
        return self.trainer.max_steps

    @override
    def _get_train_description(self, current_epoch: int) -> str:
        return "Training"


def _check_weights(pl_module: Any, step: int) -> None:
    if names := find_non_finite_tensors(get_stored_tensors(pl_module.objective.model)):
        raise DivergenceError(f"{names[0]} is not finite at step {step}")
