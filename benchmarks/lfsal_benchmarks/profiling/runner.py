"""`lfsal bench`: size, latency, memory and accuracy of models on the local machine."""

import functools
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from lfsal.console import console
from lfsal.errors import ModelError, require_extra, wrap_model_errors
from lfsal.filesystem import get_size_bytes
from lfsal.model_registry import resolve_loadable_model_path
from lfsal.predictor import Predictor
from lfsal_benchmarks.profiling.complexity import count_parameters_and_macs
from lfsal_benchmarks.profiling.memory import measure_cold_start
from lfsal_benchmarks.profiling.system_info import get_system_info
from lfsal_benchmarks.profiling.targets import (
    BENCHMARK_IMAGE_PATH,
    BenchmarkTarget,
    load_benchmark_target,
)
from lfsal_benchmarks.profiling.third_party_backend import ThirdPartyBackend
from lfsal_benchmarks.profiling.timing import BenchmarkFunction, collect_interleaved_latencies
from lfsal_benchmarks.reporting.html import encode_thumbnail_row
from lfsal_benchmarks.result_types import BenchmarkRun, ResultRow
from lfsal_export.sample_images import PARITY_IMAGE_PATHS

_NATIVE_RUNTIME_KEYS = (
    "load_ms",
    "first_run_ms",
    "peak_mb",
    "model_mb",
    "p50_ms",
    "p95_ms",
    "fps",
    "photo_to_mask_ms",
)
"""Metrics that remain None for a model whose native runtime is unavailable."""


def benchmark_models(
    models: Sequence[str],
    thread_count: int,
    dataset_path: Path | None,
    duration_seconds: float,
    normalization: str,
    add_galleries: bool = False,
) -> BenchmarkRun:
    """Return one row per distinct model, in which an unavailable metric is None.

    The latency measurements of all models are interleaved, for about `duration_seconds` each.
    """
    paths = list(dict.fromkeys(map(resolve_loadable_model_path, models)))
    has_unique_file_names = len({path.name for path in paths}) == len(paths)
    targets = {}
    for path in paths:
        name = path.name if has_unique_file_names else str(path)
        targets[name] = load_benchmark_target(path, thread_count, normalization)

    rows = {}
    for name, target in targets.items():
        console.print(f"Measuring {name}")
        rows[name] = {"model": name, **_profile_target(target, thread_count)}
    run: BenchmarkRun = {"machine": get_system_info(), "models": list(rows.values())}
    run["machine"]["threads"] = thread_count
    if dataset_path:
        _add_scores(run, targets, dataset_path, add_galleries)
    console.print("Measuring latency")
    _add_latencies(rows, targets, duration_seconds)
    return run


def _profile_target(target: BenchmarkTarget, thread_count: int) -> ResultRow:
    """Return a row with every metric except steady-state latency and accuracy."""
    with wrap_model_errors(target.path):
        complexity = count_parameters_and_macs(target)
    row: ResultRow = {
        "runtime": target.runtime,
        "precision": target.precision or None,
        "input_size": target.input_size,
        "size_mb": get_size_bytes(target.path) / 1e6,
        "parameters_m": complexity.parameter_count / 1e6 if complexity else None,
        "gmac": complexity.mac_count / 1e9 if complexity else None,
        **dict.fromkeys(_NATIVE_RUNTIME_KEYS),
        "note": target.note,
        "masks": None,
    }
    if target.run_model_only:
        row.update(measure_cold_start(target.path, thread_count))
    if target.predictor:
        try:
            masks = [target.predictor.predict(path).mask_image() for path in PARITY_IMAGE_PATHS]
        except ModelError as error:
            if not isinstance(target.predictor.backend, ThirdPartyBackend):
                raise
            # A third-party model whose output is not a saliency map is timed but not scored.
            return row | {"note": str(error)}
        row["masks"] = encode_thumbnail_row(masks)
    return row


def _add_scores(
    run: BenchmarkRun,
    targets: Mapping[str, BenchmarkTarget],
    dataset_path: Path,
    add_galleries: bool,
) -> None:
    """Score each model that outputs a saliency map, and store the results in `run`."""
    with require_extra("bench", "lfsal bench --data"):
        from lfsal_benchmarks.accuracy import EvaluationDataset, SaliencyEvaluator
        from lfsal_benchmarks.reporting.galleries import create_galleries
        from lfsal_training.checkpoint import load_checkpoint

    dataset = EvaluationDataset(dataset_path)
    run["machine"]["data"] = dataset.get_display_path().name
    rows = {row["model"]: row for row in run["models"]}
    evaluators = {
        name: SaliencyEvaluator.from_model(
            target.predictor or load_checkpoint(target.path), dataset
        )
        for name, target in targets.items()
        if rows[name]["masks"] or not target.predictor
    }
    metrics = {name: evaluator.accumulate_metrics() for name, evaluator in evaluators.items()}
    for name, evaluator in evaluators.items():
        rows[name].update(metrics[name].compute())
        if "stacks" in evaluator.metadata:
            rows[name]["note"] = f"stacks: {evaluator.metadata['stacks']}"
    if add_galleries and evaluators:
        run["galleries"] = create_galleries(evaluators, metrics)


def _add_latencies(
    rows: Mapping[str, ResultRow], targets: Mapping[str, BenchmarkTarget], duration_seconds: float
) -> None:
    """Measure model-only and end-to-end latency, and store the statistics in `rows`."""
    functions: dict[str, BenchmarkFunction] = {}
    for name, target in targets.items():
        if target.run_model_only:
            functions[name] = target.run_model_only
            if target.predictor and rows[name]["masks"]:
                functions[f"{name}/end-to-end"] = functools.partial(_predict_mask, target.predictor)
    # A model's two functions share its duration.
    latencies = collect_interleaved_latencies(functions, duration_seconds / 2)
    for name, row in rows.items():
        if model_latencies := latencies.get(name):
            p50_ms, p95_ms = np.percentile(model_latencies, (50, 95)).tolist()
            row.update(p50_ms=p50_ms, p95_ms=p95_ms, fps=1000 / p50_ms, runs=len(model_latencies))
        if end_to_end_latencies := latencies.get(f"{name}/end-to-end"):
            row["photo_to_mask_ms"] = statistics.median(end_to_end_latencies)


def _predict_mask(predictor: Predictor) -> object:
    return predictor.predict(BENCHMARK_IMAGE_PATH).mask
