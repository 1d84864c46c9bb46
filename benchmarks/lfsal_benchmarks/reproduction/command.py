"""The `lfsal reproduce` command. Slow imports are deferred until it runs."""

from pathlib import Path

from lfsal.arguments import argument, command, make_int_parser, make_output_argument
from lfsal.console import console
from lfsal.errors import require_extra
from lfsal_benchmarks.reproduction.experiments import EXPERIMENTS
from lfsal_training.arguments import DEVICE_ARGUMENT


@command(
    argument("table", choices=tuple(EXPERIMENTS), help="a table of the DUT-LFSaliency paper"),
    argument(
        "--data",
        type=Path,
        action="append",
        required=True,
        help="a training set: DIR, or DIR@LIST; may repeat",
    ),
    argument(
        "--test",
        dest="test_sets",
        action="append",
        required=True,
        metavar="[NAME=]DATA",
        help="a test set; NAME puts it in the column DUTLF-V2, HFUT or LFSD; may repeat",
    ),
    make_output_argument("the directory for the runs and the table"),
    argument("--teacher", help="distill from this teacher instead of training the recipe focal"),
    argument(
        "--set",
        dest="overrides",
        action="append",
        metavar="[RECIPE:]KEY=VALUE",
        help="override a key of every recipe or of one, such as train.steps=100; may repeat",
    ),
    DEVICE_ARGUMENT,
    argument(
        "--workers", type=make_int_parser(0), help="data loading processes (default: by device)"
    ),
    argument("--overwrite", action="store_true", help="replace a table that lfsal did not write"),
)
def reproduce_table(
    table: str,
    data: list[Path],
    test_sets: list[str],
    out: Path,
    teacher: str | None,
    overrides: list[str] | None,
    device: str | None,
    workers: int | None,
    overwrite: bool,
) -> None:
    """Train and score the rows of a paper's table. The same command resumes the runs."""
    with require_extra("bench", "lfsal reproduce"):
        from lfsal_benchmarks.comparison.table_formats import print_comparison_table
        from lfsal_benchmarks.reproduction.runner import run_experiment

    comparison = run_experiment(
        table,
        data,
        test_sets,
        out,
        teacher=teacher,
        overrides=overrides or (),
        device=device,
        worker_count=workers,
        overwrite=overwrite,
    )
    print_comparison_table(comparison)
    console.print(f"The table is in {out / table}, as Markdown, CSV and LaTeX.")
