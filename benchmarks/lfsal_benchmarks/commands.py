"""The `lfsal evaluate`, `bench`, `bench-android` and `claims` commands.

Each command imports its implementation when it runs, so `lfsal bench` works without torch.
The parameters of a command are documented in the `help` text of its arguments.
"""

import json
from pathlib import Path

from lfsal.arguments import JSON_ARGUMENT, argument, command, make_int_parser, make_output_argument
from lfsal.console import console, print_fields
from lfsal.errors import LfsalError, require_extra
from lfsal_benchmarks.comparison.table_formats import list_records, print_comparison_table
from lfsal_benchmarks.reporting.tables import print_rows
from lfsal_training.arguments import DEVICE_ARGUMENT

_THREADS_ARGUMENT = argument(
    "--threads", type=make_int_parser(1), default=1, help="inference threads (default: 1)"
)
_REPORT_ARGUMENT = make_output_argument(
    "add the results to bench.json and report.html in this directory", required=False
)
_OVERWRITE_ARGUMENT = argument(
    "--overwrite", action="store_true", help="replace files that lfsal did not write, except inputs"
)


@command(
    argument("data", nargs="+", type=Path, help="labelled datasets, each DIR or DIR@LIST"),
    # Both flags append to one list, which keeps their order: a `str` per model, a `Path` per maps.
    argument(
        "--model",
        dest="sources",
        action="append",
        metavar="MODEL",
        help="a pretrained model name or a model file; repeatable",
    ),
    argument(
        "--maps",
        dest="sources",
        action="append",
        type=Path,
        metavar="DIR",
        help="a directory of precomputed saliency maps, or of one subdirectory per dataset; "
        "repeatable",
    ),
    make_output_argument(
        "write the table (Markdown, CSV, LaTeX), the curves and example masks to this directory",
        required=False,
    ),
    DEVICE_ARGUMENT,
    argument("--save-maps", type=Path, help="write the saliency maps to this directory"),
    argument("--per-image", type=Path, help="write per-image scores to this CSV file"),
    _OVERWRITE_ARGUMENT,
    JSON_ARGUMENT,
)
def evaluate(
    data: list[Path],
    sources: list[str | Path] | None,
    out: Path | None,
    device: str | None,
    save_maps: Path | None,
    per_image: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Compare models, or directories of saliency maps, on datasets with the papers' metrics."""
    if not sources:
        raise LfsalError("at least one --model or --maps is required")
    with require_extra("bench", "lfsal evaluate"):
        from lfsal_benchmarks.comparison.evaluation import plan_evaluations
        from lfsal_benchmarks.comparison.outputs import EvaluationOutputs
        from lfsal_benchmarks.comparison.results_table import build_comparison_table

    evaluations = plan_evaluations(data, sources, device)
    outputs = EvaluationOutputs(evaluations, out, save_maps, per_image, overwrite)
    results = [
        evaluation.run(map_paths)
        for evaluation, map_paths in zip(evaluations, outputs.map_paths, strict=True)
    ]
    rows = [result.to_row() for result in results]
    if len(rows) == 1:
        print_fields(rows[0], as_json)
    elif as_json:
        print(json.dumps(rows))
    else:
        print_comparison_table(build_comparison_table(rows))
    outputs.write_results(results)


@command(
    argument("models", nargs="+", help="pretrained model names, or lfsal or third-party files"),
    _THREADS_ARGUMENT,
    argument("--data", type=Path, help="also score each model on this labelled dataset"),
    argument("--seconds", type=float, default=2, help="approximate seconds per model (default: 2)"),
    argument(
        "--foreign-input",
        dest="normalization",
        choices=("imagenet", "unit", "signed", "pixels"),
        default="imagenet",
        help="input normalization of third-party models: ImageNet mean and standard deviation "
        "(default), [0, 1], [-1, 1] or [0, 255]",
    ),
    _REPORT_ARGUMENT,
    _OVERWRITE_ARGUMENT,
    JSON_ARGUMENT,
)
def bench(
    models: list[str],
    threads: int,
    data: Path | None,
    seconds: float,
    normalization: str,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Measure the size, latency, memory and accuracy of models on this machine."""
    from lfsal_benchmarks.profiling.runner import benchmark_models
    from lfsal_benchmarks.reporting.report import BenchmarkReport, print_run

    report = BenchmarkReport(out, overwrite) if out else None
    run = benchmark_models(models, threads, data, seconds, normalization, add_galleries=bool(out))
    print_run(run, as_json)
    if report:
        report.add_run(run)


@command(
    argument("files", nargs="+", type=Path, help=".tflite files"),
    _THREADS_ARGUMENT,
    argument("--serial", help="device serial number, if several devices are connected"),
    argument(
        "--delegate",
        dest="delegates",
        choices=("cpu", "gpu"),
        action="append",
        help="repeatable (default: both)",
    ),
    argument(
        "--benchmark-model",
        type=Path,
        help="run this build of Google's benchmark_model instead of the demo app, and push the "
        "libLiteRt*.so files next to it",
    ),
    _REPORT_ARGUMENT,
    _OVERWRITE_ARGUMENT,
    JSON_ARGUMENT,
)
def bench_android(
    files: list[Path],
    threads: int,
    serial: str | None,
    delegates: list[str] | None,
    benchmark_model: Path | None,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
) -> int:
    """Measure TFLite files on an Android device, through adb. Exit with 1 if any fails."""
    from lfsal_benchmarks.android.runner import benchmark_on_device
    from lfsal_benchmarks.reporting.report import BenchmarkReport, print_run

    report = BenchmarkReport(out, overwrite) if out else None
    run = benchmark_on_device(files, delegates or ["cpu", "gpu"], threads, serial, benchmark_model)
    print_run(run, as_json)
    if report:
        report.add_run(run)
    has_failures = any(row["fps"] is None for row in run["models"])
    return 1 if has_failures else 0


@command(
    argument("--device", choices=("cpu", "cuda"), default="cpu", help="cuda adds GPU rows"),
    argument("--threads", type=make_int_parser(1), help="CPU threads (default: the CPU count)"),
    argument("--gfrnet", action="store_true", help="add GFRNet, which takes minutes on a CPU"),
    argument(
        "--data",
        type=Path,
        help="also score the pretrained models on this dataset, beside the papers' rows for it",
    ),
    JSON_ARGUMENT,
)
def claims(
    device: str, threads: int | None, gfrnet: bool, data: Path | None, as_json: bool
) -> None:
    """Check the size and speed claims of DUT-LFSaliency, and compare accuracy with the papers."""
    with require_extra("bench", "lfsal claims"):
        from lfsal_benchmarks.paper_claims import score_pretrained_models, verify_claims

    # Scoring is first, so that an invalid dataset fails early.
    tables = score_pretrained_models(data, device) if data else {}
    report = verify_claims(device, threads, include_gfrnet=gfrnet)
    if as_json:
        accuracy = {
            name: {"rows": list_records(table), "notes": table.notes}
            for name, table in tables.items()
        }
        print(json.dumps({**report, "accuracy": accuracy} if data else report))
        return
    print_rows(report["claims"])
    console.print(report["method"])
    for table in tables.values():
        print()
        print_comparison_table(table)
