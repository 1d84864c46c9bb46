"""The report at the end of a run: scores before and after, the best checkpoint, the next steps."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lfsal_training.config.schema import Recipe
from lfsal_training.data.discovery import list_splits, split_dataset_path
from lfsal_training.engine.logger import LogRow, find_best_row, get_score_prefix
from lfsal_training.engine.run_directory import RunDirectory
from lfsal_training.models.base import SaliencyModel

_SCORE_LABELS = {"s_measure": "S-measure", "weighted_f": "weighted F", "mae": "MAE"}
_MIN_RELIABLE_IMAGE_COUNT = 30


def format_run_summary(
    rows: Sequence[LogRow],
    run_directory: RunDirectory,
    recipe: Recipe,
    model: SaliencyModel,
    dataset_paths: Sequence[Path],
    unlabeled_directories: Sequence[Path] = (),
) -> str:
    """Describe the result of a finished run from the `rows` of its log, in several lines."""
    best_row = find_best_row(rows)
    if best_row is None:
        checkpoint_path = run_directory.checkpoint_path
        lines = [f"No samples were held out, so there are no scores. Checkpoint: {checkpoint_path}"]
    else:
        checkpoint_path = run_directory.best_checkpoint_path
        prefix = get_score_prefix(best_row)
        lines = _format_score_table(rows, best_row, prefix)
        lines.append(f"Best checkpoint: {checkpoint_path} (step {best_row['step']})")
        key = f"{prefix}s_measure"
        if rows[0]["step"] == 0 and rows[0][key] >= best_row[key]:
            lines.append(
                "Training did not raise the S-measure: the starting model, "
                f"{recipe.train.init or 'your network'}, scores at least as well."
            )
    lines.append(f"Curves: {run_directory.curves_path}")
    commands = _list_next_commands(
        run_directory, checkpoint_path, recipe, model, dataset_paths, unlabeled_directories
    )
    if commands:
        lines += ["Next:", *(f"  {shlex.join(map(str, command))}" for command in commands)]
    return "\n".join(lines)


def _format_score_table(rows: Sequence[LogRow], best_row: LogRow, prefix: str) -> list[str]:
    labeled_rows = {"before": rows[0]} if rows[0]["step"] == 0 else {}
    labeled_rows |= {"after": rows[-1], "best": best_row}
    image_count = round(best_row[f"{prefix}images"])
    subject = "Agreement with the teacher" if prefix else "Scores"
    lines = [
        f"{subject} on {image_count} validation images:",
        f"{'step':>16}" + "".join(f"{label:>12}" for label in _SCORE_LABELS.values()),
    ]
    for label, row in labeled_rows.items():
        cells = "".join(f"{row[prefix + name]:>12.4f}" for name in _SCORE_LABELS)
        lines.append(f"  {label:<6}{row['step']:>8}{cells}")
    if image_count < _MIN_RELIABLE_IMAGE_COUNT:
        lines.append("With so few images, a small difference may be chance.")
    return lines


def _list_next_commands(
    run_directory: RunDirectory,
    checkpoint_path: Path,
    recipe: Recipe,
    model: SaliencyModel,
    dataset_paths: Sequence[Path],
    unlabeled_directories: Sequence[Path],
) -> list[list[Any]]:
    kind = model.config.kind
    if kind == "wrapped":  # Such a checkpoint loads only in Python.
        return []
    output_directory = run_directory.path / "models"
    if kind == "refiner":  # The S-measure, which selects the best checkpoint, ignores edges.
        return [["lfsal", "export", run_directory.checkpoint_path, "-o", output_directory]]
    if kind != "student":
        arguments = [argument for path in dataset_paths for argument in ("--data", path)]
        for directory in unlabeled_directories:
            arguments += ["--unlabeled", directory]
        arguments += ["--teacher", checkpoint_path, "-o", run_directory.path / "student"]
        return [["lfsal", "train", "mobile", *arguments]]

    root, _ = split_dataset_path([*dataset_paths, *unlabeled_directories][0])
    arguments = ["-o", output_directory, "--format", "tflite", "--precision", "int8"]
    commands = [["lfsal", "export", checkpoint_path, *arguments, "--data", root]]
    if len(dataset_paths) == 1 and run_directory.validation_list_path.exists():
        list_suffix = (
            ""
            if list_splits(root) & {"validation", "test"}
            else f"@{run_directory.validation_list_path}"
        )
        arguments = ["--model", recipe.train.init] if recipe.train.init else []
        arguments += ["--model", output_directory / f"{recipe.name}-int8.tflite"]
        commands.append(["lfsal", "evaluate", f"{root}{list_suffix}", *arguments])
    return commands
