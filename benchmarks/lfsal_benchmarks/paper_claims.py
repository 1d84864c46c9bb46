"""The claims of the DUT-LFSaliency paper, compared with local measurements."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TypedDict

import torch

from lfsal.console import console
from lfsal.model_registry import DEFAULT_MODEL, OPTIONAL_MODELS, list_pretrained_checkpoints
from lfsal.parallel import get_cpu_count
from lfsal_benchmarks.comparison.evaluation import plan_evaluations
from lfsal_benchmarks.comparison.results_table import build_comparison_table
from lfsal_benchmarks.comparison.table import ComparisonTable
from lfsal_benchmarks.profiling.system_info import get_system_info
from lfsal_benchmarks.profiling.timing import measure_median_latencies
from lfsal_benchmarks.profiling.torch_models import count_parameters, make_forward_function
from lfsal_benchmarks.reporting.tables import format_number
from lfsal_benchmarks.result_types import SystemInfo
from lfsal_training.checkpoint import load_checkpoint
from lfsal_training.engine.device import select_device
from lfsal_training.models.base import SaliencyModel
from lfsal_training.recipe import load_recipe

# Values reported in the paper. Its frame rates were measured on a GTX 1080 Ti.
TEACHER_SIZE_MB = 92.5
TEACHER_FPS = 14
STUDENT_SIZE_MB = 47
STUDENT_FPS = 105
ATAFNET_SIZE_MB = 291.5
ATAFNET_FPS = 21
SIZE_REDUCTION_PERCENT = 83

SIZE_TOLERANCE = 0.05
"""Maximum relative difference between a measured size and the paper's."""

_TEACHER = "focal"
_PAPER_STUDENT_LABELS = {"vgg16": "The VGG16 student", "resnet18": "The ResNet18 student"}
_OTHER_MODEL_LABELS = {
    "shufflenet": "The ShuffleNetV2 student",
    DEFAULT_MODEL: DEFAULT_MODEL,
    "gfrnet": "GFRNet",
}
_BYTES_PER_PARAMETER = 4


class Verdict(StrEnum):
    """The outcome of comparing a claim with a measurement."""

    HOLDS = "holds"
    FAILS = "does not hold"
    NOT_MEASURED = "not measured"
    INFORMATIONAL = "shown, not judged"


class ClaimRow(TypedDict):
    """One row of the claims table."""

    claim: str
    measured: str | None
    verdict: Verdict


class ClaimsReport(TypedDict):
    """The output of `lfsal claims --json`. `measured` holds the fields of `Measurements`."""

    machine: SystemInfo
    method: str
    claims: list[ClaimRow]
    measured: dict[str, dict[str, float]]


@dataclass(frozen=True)
class Measurements:
    """Sizes of the fp32 parameters and median latencies, by recipe name. Fields are JSON keys."""

    mb: dict[str, float]
    cpu_ms: dict[str, float]
    gpu_ms: dict[str, float] = field(default_factory=dict)
    gpu_peak_mb: dict[str, float] = field(default_factory=dict)

    def get_latencies_by_device(self) -> dict[str, dict[str, float]]:
        """Return the latencies under `CPU` and, if they were measured, under `GPU`."""
        return {"CPU": self.cpu_ms, "GPU": self.gpu_ms} if self.gpu_ms else {"CPU": self.cpu_ms}


def verify_claims(device: str, thread_count: int | None, include_gfrnet: bool) -> ClaimsReport:
    """Measure the paper's networks and the default model, and evaluate each claim."""
    use_cuda = select_device(device) == "cuda"
    thread_count = thread_count or get_cpu_count()
    torch.set_num_threads(thread_count)

    recipe_names = [_TEACHER, *_PAPER_STUDENT_LABELS, "shufflenet"]
    if include_gfrnet:
        recipe_names.append("gfrnet")
    models = {name: _build_untrained_model(name) for name in recipe_names}
    models[DEFAULT_MODEL] = load_checkpoint(DEFAULT_MODEL).model
    console.print("Measuring the latency of the teacher and the students")
    measurements = _measure_models(models, use_cuda)

    system_info = get_system_info()
    system_info["threads"] = thread_count
    if use_cuda:
        system_info["gpu"] = torch.cuda.get_device_name()
    return {
        "machine": system_info,
        "method": describe_method(system_info),
        "claims": [*evaluate_paper_claims(measurements), *compare_other_models(measurements)],
        "measured": asdict(measurements),
    }


def score_pretrained_models(dataset_path: Path, device: str) -> dict[str, ComparisonTable]:
    """Return the scores of the installed RGB models, and of the teachers that require a stack."""
    installed_names = list_pretrained_checkpoints()
    names = [name for name in (DEFAULT_MODEL, *OPTIONAL_MODELS) if name in installed_names]
    evaluations = plan_evaluations([dataset_path], names, device)
    if not evaluations[0].published_name:
        console.print(f"{dataset_path} is not one of the papers' test sets, so no row is quoted")
    results = [evaluation.run().to_row() for evaluation in evaluations]
    tables = {"rgb": build_comparison_table([row for row in results if "stacks" not in row])}
    if teacher_results := [row for row in results if "stacks" in row]:
        tables["focal_stack"] = build_comparison_table(teacher_results, table_ids=())
    return tables


def describe_method(system_info: SystemInfo) -> str:
    """Return the paragraph that states the hardware and the measurement conditions."""
    gpu = f"{system_info['gpu']} (TF32 disabled)" if "gpu" in system_info else "none"
    return (
        f"{system_info['name']}, threads: {system_info['threads']}, GPU: {gpu}. "
        "The DUT-LFSaliency networks have untrained weights, which do not affect size or speed. "
        "Sizes are fp32 parameters, and speeds are PyTorch in fp32 at "
        f"batch size 1 and 256 pixels. A size claim holds within {SIZE_TOLERANCE:.0%}. The paper's "
        "frame rates were measured on a GTX 1080 Ti, and ATAFNet's values are quoted from the "
        "paper."
    )


def evaluate_paper_claims(measurements: Measurements) -> Iterator[ClaimRow]:
    """Compare `measurements` with the paper. Frame rates depend on hardware and get no verdict."""
    latencies_by_device = measurements.get_latencies_by_device()

    def make_size_row(label: str, name: str, expected_mb: float) -> ClaimRow:
        size_mb = measurements.mb[name]
        holds = abs(size_mb / expected_mb - 1) <= SIZE_TOLERANCE
        return _make_row(f"{label} is {expected_mb} MB", f"{format_number(size_mb)} MB", holds)

    def make_fps_row(label: str, name: str, paper_fps: int, device: str) -> ClaimRow:
        measured = f"{format_number(1000 / latencies_by_device[device][name])} FPS"
        if device == "GPU" and name in measurements.gpu_peak_mb:
            measured += f", {format_number(measurements.gpu_peak_mb[name])} MB of GPU memory"
        return _make_row(f"{label} runs at {paper_fps} FPS ({device})", measured)

    yield make_size_row("The teacher", _TEACHER, TEACHER_SIZE_MB)
    for device in latencies_by_device:
        yield make_fps_row("The teacher", _TEACHER, TEACHER_FPS, device)

    speedup = STUDENT_FPS / TEACHER_FPS
    for name, label in _PAPER_STUDENT_LABELS.items():
        yield make_size_row(label, name, STUDENT_SIZE_MB)
        reduction_percent = round(100 * (1 - measurements.mb[name] / ATAFNET_SIZE_MB), 1)
        yield _make_row(
            f"{label} is {SIZE_REDUCTION_PERCENT}% smaller than ATAFNet "
            f"({ATAFNET_SIZE_MB} MB, quoted)",
            f"{reduction_percent}% smaller",
            holds=reduction_percent >= SIZE_REDUCTION_PERCENT,
        )
        for device, latencies in latencies_by_device.items():
            yield make_fps_row(label, name, STUDENT_FPS, device)
            claim = f"{label} is {speedup} times as fast as the teacher ({device})"
            yield _make_ratio_row(claim, latencies, name, min_ratio=speedup)
    yield _make_row(f"The student is 5 times as fast as ATAFNet ({ATAFNET_FPS} FPS, quoted)", None)


def compare_other_models(measurements: Measurements) -> Iterator[ClaimRow]:
    """Compare the models that are not in the paper with the teacher."""
    for name, label in _OTHER_MODEL_LABELS.items():
        if name not in measurements.mb:
            continue
        yield _make_row(f"{label}: size", f"{format_number(measurements.mb[name])} MB")
        for device, latencies in measurements.get_latencies_by_device().items():
            yield _make_ratio_row(f"{label}: speed against the teacher ({device})", latencies, name)


def _build_untrained_model(recipe_name: str) -> SaliencyModel:
    config = load_recipe(recipe_name).model
    assert config
    return config.build()


def _measure_models(models: Mapping[str, SaliencyModel], use_cuda: bool) -> Measurements:
    sizes_mb = {
        name: count_parameters(model) * _BYTES_PER_PARAMETER / 1e6 for name, model in models.items()
    }
    functions = {name: make_forward_function(model) for name, model in models.items()}
    cpu_ms = measure_median_latencies(functions, duration_seconds=1, min_round_count=1)
    if not use_cuda:
        return Measurements(sizes_mb, cpu_ms)

    # By default, cuDNN runs fp32 convolutions in TF32 on Ampere and later GPUs.
    torch.backends.cudnn.conv.fp32_precision = "ieee"  # type: ignore[attr-defined]
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    gpu_peak_mb = {name: _measure_gpu_peak_mb(model) for name, model in models.items()}
    functions = {name: make_forward_function(model.cuda()) for name, model in models.items()}
    gpu_ms = measure_median_latencies(functions, duration_seconds=1)
    return Measurements(sizes_mb, cpu_ms, gpu_ms, gpu_peak_mb)


def _measure_gpu_peak_mb(model: SaliencyModel) -> float:
    """Return the peak GPU memory of one forward pass, and move `model` back to the CPU."""
    run_forward = make_forward_function(model.cuda())
    torch.cuda.reset_peak_memory_stats()
    run_forward()
    peak_mb = torch.cuda.max_memory_allocated() / 1e6
    model.cpu()
    return peak_mb


def _make_row(claim: str, measured: str | None, holds: bool | None = None) -> ClaimRow:
    if measured is None:
        verdict = Verdict.NOT_MEASURED
    elif holds is None:
        verdict = Verdict.INFORMATIONAL
    else:
        verdict = Verdict.HOLDS if holds else Verdict.FAILS
    return {"claim": claim, "measured": measured, "verdict": verdict}


def _make_ratio_row(
    claim: str, values: Mapping[str, float], name: str, min_ratio: float | None = None
) -> ClaimRow:
    """Return a row for the teacher's value divided by `values[name]`."""
    ratio = values[_TEACHER] / values[name]
    holds = None if min_ratio is None else ratio >= min_ratio
    return _make_row(claim, f"{format_number(ratio)} times", holds)
