"""Training and scoring each row of a table, and assembling the rows with the published ones."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from lfsal.console import console
from lfsal.errors import LfsalError
from lfsal.filesystem import validate_outputs, write_output
from lfsal_benchmarks.accuracy import SaliencyEvaluator, load_model
from lfsal_benchmarks.comparison.table import ComparisonRow, ComparisonTable
from lfsal_benchmarks.comparison.table_formats import TABLE_FILE_NAMES, render_table_files
from lfsal_benchmarks.published.tables import load_published_rows
from lfsal_benchmarks.reproduction.experiments import EXPERIMENTS, Experiment
from lfsal_benchmarks.reproduction.planning import EvaluationSet, load_evaluation_sets, plan_runs
from lfsal_training import trainer
from lfsal_training.checkpoint import read_header
from lfsal_training.engine.device import ProcessLayout, select_device

_METRICS = ("weighted_f", "mae")
"""The metrics of the paper's Tables 3 to 5."""


class RowResult(NamedTuple):
    """One recipe's scores by test set and metric, and notes on the data that it used."""

    scores: dict[str, dict[str, float]]
    notes: list[str]


def run_experiment(
    table_name: str,
    training_paths: Sequence[Path],
    test_arguments: Sequence[str],
    output_directory: Path,
    *,
    teacher: str | None = None,
    overrides: Sequence[str] = (),
    device: str | None = None,
    worker_count: int | None = None,
    overwrite: bool = False,
) -> ComparisonTable:
    """Train or resume each run of a table, and rewrite the table's files after scoring each."""
    if ProcessLayout.from_environment().world_size > 1:
        raise LfsalError("the paper's batch size of 1 requires one process; run without torchrun")
    experiment = EXPERIMENTS[table_name]
    device = select_device(device)
    table_paths = [output_directory / table_name / name for name in TABLE_FILE_NAMES]
    validate_outputs(table_paths, overwrite=overwrite)
    recipes = plan_runs(experiment, overrides, teacher, output_directory)
    evaluation_sets = load_evaluation_sets(experiment, test_arguments, training_paths)

    notes = ["Quoted rows are copied from the paper, and were not measured here."]
    if overrides:
        notes.append(f"Measured rows do not have the published settings: {', '.join(overrides)}.")
    if teacher:
        notes.append(f"The teacher is {teacher}.")
    notes += [evaluation_set.note for evaluation_set in evaluation_sets if evaluation_set.note]

    results: dict[str, RowResult] = {}
    for number, (name, recipe) in enumerate(recipes.items(), start=1):
        console.print(f"Run {number} of {len(recipes)}: {name}")
        checkpoint_path = trainer.train(
            recipe, training_paths, output_directory / name, workers=worker_count, device=device
        )
        if name in experiment.recipes_by_method.values():
            results[name] = _score_checkpoint(checkpoint_path, evaluation_sets, device)
            table = _assemble_table(experiment, results, notes)
            validate_outputs(table_paths, overwrite=overwrite)  # A run may take days.
            for file_name, content in render_table_files(table).items():
                write_output(output_directory / table_name / file_name, content)
    return table


def _score_checkpoint(
    checkpoint_path: Path, evaluation_sets: Sequence[EvaluationSet], device: str
) -> RowResult:
    training_record = read_header(checkpoint_path).training
    notes = [f"Measured rows were trained on {training_record['labeled samples']} samples."]
    if rendered_count := training_record["rendered stacks"]:
        notes.append(f"The focal stacks of {rendered_count} training samples were rendered.")
    scores = {}
    training_thread_count = torch.get_num_threads()
    model = load_model(checkpoint_path, device)  # This lowers PyTorch's thread count.
    worker_count = 1 if device == "mps" else None  # The MPS backend is not thread-safe.
    for dataset, title, _ in evaluation_sets:
        evaluator = SaliencyEvaluator.from_model(model, dataset)
        scores[title] = evaluator.accumulate_metrics(worker_count=worker_count).compute()
        if (stack_source := evaluator.metadata.get("stacks", "real")) != "real":
            notes.append(f"The focal stacks of {title} were {stack_source}.")
    torch.set_num_threads(training_thread_count)
    return RowResult(scores, notes)


def _assemble_table(
    experiment: Experiment, results: Mapping[str, RowResult], notes: Sequence[str]
) -> ComparisonTable:
    """Put the rows whose recipes have a result above all of the published rows."""
    measured_rows = [
        ComparisonRow(method, results[name].scores)
        for method, name in experiment.recipes_by_method.items()
        if name in results
    ]
    published_names = {name: name for name in experiment.test_sets}
    quoted_rows = load_published_rows([experiment.published_table_id], published_names)
    all_notes = [*notes, *(note for result in results.values() for note in result.notes)]
    return ComparisonTable(measured_rows + quoted_rows, _METRICS, list(dict.fromkeys(all_notes)))
