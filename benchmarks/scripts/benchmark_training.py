"""Time a training step, including data loading, with and without its optional parts.

Usage: python benchmarks/scripts/benchmark_training.py DATASET [--teacher CHECKPOINT]
"""

import contextlib
import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from lfsal.arguments import JSON_ARGUMENT, argument, command
from lfsal_benchmarks.profiling.timing import measure_median_latencies
from lfsal_benchmarks.reporting.tables import print_rows
from lfsal_training.checkpoint import Checkpoint, load_checkpoint
from lfsal_training.config.data import RenderConfig
from lfsal_training.cpu_kernels import use_cpu_kernels
from lfsal_training.data.discovery import SamplePaths
from lfsal_training.data.light_field.rendering import render_stack
from lfsal_training.data.light_field.synthetic_depth import synthesize_depth
from lfsal_training.data.loading import load_dataset
from lfsal_training.data.preprocessing import load_evaluation_sample
from lfsal_training.engine.data_setup import SampleSplits, create_training_data
from lfsal_training.engine.device import ProcessLayout, select_precision
from lfsal_training.engine.lightning_module import SaliencyLightningModule
from lfsal_training.engine.model_setup import prepare_model
from lfsal_training.recipe import load_recipe

_SAMPLE_COUNT = 64
_ROUND_COUNT = 12


def _make_step_function(
    recipe_name: str,
    samples: list[SamplePaths],
    teacher: Checkpoint | None = None,
    has_qat: bool = False,
    has_cpu_kernels: bool = True,
) -> Callable[[], None]:
    overrides = ["train.pretrained=false", "train.sizes=[]", "train.epochs=1000"]
    recipe = load_recipe(recipe_name, [*overrides, f"train.int8_from={0 if has_qat else 1}"])
    model = prepare_model(recipe).model
    scheme_weights = dict.fromkeys(model.schemes, 1.0) if teacher else {}
    splits = SampleSplits(samples, [], [], [])
    data = create_training_data(
        splits, recipe, model, teacher, [*scheme_weights], ProcessLayout(), 0
    )
    module = SaliencyLightningModule(model, recipe, data, scheme_weights)
    (optimizer,), _ = module.configure_optimizers()
    batches = module.train_dataloader()

    def run_step() -> None:
        with use_cpu_kernels(model) if has_cpu_kernels else contextlib.nullcontext():
            with torch.autocast("cpu", enabled=select_precision() == "bf16-mixed"):
                loss = module.training_step(next(batches))["loss"]
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return run_step


def _make_render_function(recipe_name: str, samples: list[SamplePaths]) -> Callable[[], None]:
    recipe = load_recipe(recipe_name)
    assert recipe.model is not None
    config = RenderConfig()
    rng = np.random.default_rng(0)
    loaded_samples = itertools.cycle(
        [load_evaluation_sample(sample, (), recipe.model.size, config) for sample in samples]
    )

    def render_batch() -> None:
        for arrays in itertools.islice(loaded_samples, recipe.train.batch_size):
            depth = synthesize_depth(arrays["image"], arrays["mask"][..., 0], rng)
            render_stack(arrays["image"], depth, config, rng)

    return render_batch


@command(
    argument("dataset", type=Path), argument("--teacher", default="focal-light"), JSON_ARGUMENT
)
def main(dataset: Path, teacher: str, as_json: bool) -> None:
    """Print each step's time, and its ratio to the first step of the same model."""
    samples = load_dataset(dataset, "train")[:_SAMPLE_COUNT]
    groups = [
        {
            "mobile step": _make_step_function("mobile", samples),
            "mobile step with MFD, AFD and SFD": _make_step_function(
                "mobile", samples, load_checkpoint(teacher)
            ),
            "mobile step with fake quantization": _make_step_function(
                "mobile", samples, has_qat=True
            ),
        },
        {
            "focal-light step": _make_step_function("focal-light", samples),
            "its depth synthesis and rendering": _make_render_function("focal-light", samples),
        },
        {
            "resnet18 step with PyTorch's convolutions": _make_step_function(
                "resnet18", samples, has_cpu_kernels=False
            ),
            "resnet18 step with Winograd convolutions": _make_step_function("resnet18", samples),
        },
    ]
    rows = []
    for functions in groups:
        latencies = measure_median_latencies(functions, 0, _ROUND_COUNT)
        baseline_ms = next(iter(latencies.values()))
        rows += [
            {"benchmark": name, "ms": ms, "ratio": ms / baseline_ms}
            for name, ms in latencies.items()
        ]
    print_rows(rows, as_json)


if __name__ == "__main__":
    main.run()
