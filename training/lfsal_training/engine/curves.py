"""Loss and score curves: in TensorBoard during a run, and as an image after it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, override

import lightning
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

from lfsal_training.engine.callbacks import is_loss_check_step
from lfsal_training.engine.logger import JsonLinesLogger, LogRow, find_best_row, get_score_prefix
from lfsal_training.visualization import render_figure


class TensorBoardCallback(lightning.Callback):
    """Writes the rows of the log, and the loss of single steps, as TensorBoard events.

    Lightning's `TensorBoardLogger` would keep the events after the step that a run resumes from.

    Args:
        directory: The directory of the event files.
        logger: The logger whose rows are written.
    """

    def __init__(self, directory: Path, logger: JsonLinesLogger) -> None:
        self._directory = directory
        self._logger = logger
        self._writer: SummaryWriter | None = None
        self._written_row_count = 0

    def close(self) -> None:
        """Write the remaining events, and close the file."""
        if self._writer:
            self._writer.close()

    @override
    def on_train_start(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero:
            step = trainer.global_step
            self._written_row_count = len(self._logger.rows) if step else 0
            purge_step = step + 1 if step else 0
            self._writer = SummaryWriter(str(self._directory), purge_step=purge_step, flush_secs=10)
            self._write_new_rows()

    @override
    def on_train_batch_end(
        self, trainer: lightning.Trainer, pl_module: Any, outputs: Any, *args: Any
    ) -> None:
        if self._writer and is_loss_check_step(trainer):
            self._writer.add_scalar("batch_loss", outputs["loss"].item(), trainer.global_step)
        self._write_new_rows()

    @override
    def on_validation_end(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        self._write_new_rows()

    def _write_new_rows(self) -> None:
        if self._writer is None:
            return
        for row in self._logger.rows[self._written_row_count :]:
            for name in row.keys() - {"step"}:
                self._writer.add_scalar(name, row[name], row["step"])
            self._writer.flush()  # Before the training state is saved.
        self._written_row_count = len(self._logger.rows)


def render_curves(rows: Sequence[LogRow]) -> Image.Image:
    """Plot the training loss against the step, and the validation scores if `rows` has any."""
    best_row = find_best_row(rows)
    panel_count = 3 if best_row else 1
    figure = Figure((4 * panel_count, 3.6))
    figure.subplots_adjust(left=0.18 / panel_count, right=0.98, bottom=0.14, top=0.9, wspace=0.25)
    panels = figure.subplots(1, panel_count, squeeze=False)[0]
    _plot_series(panels[0], rows, "Training loss", {"loss": "mean loss"})
    if best_row:
        prefix = get_score_prefix(best_row)
        title = "Agreement with the teacher" if prefix else "Validation"
        labels = {f"{prefix}s_measure": "S-measure", f"{prefix}weighted_f": "weighted F"}
        panels[1].axvline(best_row["step"], color="gray", linestyle=":", label="best checkpoint")
        _plot_series(panels[1], rows, f"{title} (higher is better)", labels)
        _plot_series(panels[2], rows, f"{title} (lower is better)", {f"{prefix}mae": "MAE"})
    return render_figure(figure)


def _plot_series(axes: Axes, rows: Sequence[LogRow], title: str, labels: dict[str, str]) -> None:
    for key, label in labels.items():
        points = {row["step"]: row[key] for row in rows if key in row}
        axes.plot(list(points), list(points.values()), marker=".", label=label)
    axes.set_title(title, fontsize="medium")
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.legend()
