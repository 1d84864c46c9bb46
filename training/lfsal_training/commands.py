"""The commands `train` and `data`. Slow imports are deferred until one runs."""

import json
import os
from pathlib import Path

from lfsal.arguments import JSON_ARGUMENT, argument, command, make_int_parser, make_output_argument
from lfsal.console import console, print_fields
from lfsal.errors import require_extra
from lfsal.filesystem import validate_outputs
from lfsal.image.encoding import save_image
from lfsal_training.arguments import DEVICE_ARGUMENT

_DATASET_HELP = (
    "a directory of images and masks, a COCO export or cutouts; DIR@LIST selects samples"
)


@command(
    argument("recipe", help="a built-in recipe's name, or a TOML file"),
    argument("--data", type=Path, action="append", help=f"{_DATASET_HELP}; may repeat"),
    argument(
        "--unlabeled",
        type=Path,
        action="append",
        help="a directory of images without masks, for the teacher to label; may repeat",
    ),
    make_output_argument("the run directory"),
    argument("--teacher", help="distill from this pretrained model or checkpoint"),
    argument("--init", help="start from this pretrained model or checkpoint"),
    argument(
        "--set",
        dest="overrides",
        action="append",
        metavar="KEY=VALUE",
        help="override a recipe key, such as train.epochs=5; may repeat",
    ),
    argument(
        "--workers", type=make_int_parser(0), help="data loading processes (default: by device)"
    ),
    argument("--save-every", type=float, default=180, help="seconds between saves (default: 180)"),
    DEVICE_ARGUMENT,
)
def train(
    recipe: str,
    data: list[Path] | None,
    unlabeled: list[Path] | None,
    out: Path,
    teacher: str | None,
    init: str | None,
    overrides: list[str] | None,
    workers: int | None,
    save_every: float,
    device: str | None,
) -> None:
    """Train a model. The same command resumes an interrupted run."""
    if device == "mps":  # PyTorch reads this on import. MPS lacks a few of its operators.
        os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")
    with require_extra("train", "lfsal train"):
        from lfsal_training import trainer
        from lfsal_training.recipe import load_recipe

    overrides = list(overrides or [])
    for key, model in {"train.init": init, "distil.teacher": teacher}.items():
        if model:
            overrides.append(f"{key}={json.dumps(model, ensure_ascii=False)}")
    _report_superseded_overrides(overrides)
    checkpoint_path = trainer.train(
        load_recipe(recipe, overrides),
        data or [],
        out,
        workers=workers,
        save_every=save_every,
        unlabeled=unlabeled or [],
        device=device,
    )
    if os.environ.get("RANK", "0") == "0":
        print(checkpoint_path)


@command(
    argument("dataset", type=Path, help=_DATASET_HELP),
    make_output_argument(
        "the directory for the plots (default: data-report)", False, default=Path("data-report")
    ),
    argument("--test", action="store_true", help="use the dataset's test split"),
    argument("--overwrite", action="store_true", help="replace files that lfsal did not write"),
    JSON_ARGUMENT,
)
def data(dataset: Path, out: Path, test: bool, overwrite: bool, as_json: bool) -> None:
    """Validate a dataset, and plot its statistics and a contact sheet."""
    with require_extra("train", "lfsal data"):
        from lfsal_training.data.discovery import list_splits, split_dataset_path
        from lfsal_training.data.loading import load_dataset
        from lfsal_training.data.statistics import DatasetStatistics, render_contact_sheet

    plots_path = out / "statistics.png"
    contact_sheet_path = out / "contact-sheet.png"
    validate_outputs([plots_path, contact_sheet_path], overwrite=overwrite)

    source_path, list_path = split_dataset_path(dataset)
    if not (test or list_path or list_splits(source_path) & {"train", None}):
        console.print(f"{dataset} has no train split, so `lfsal train` refuses it. Using --test.")
        test = True
    samples = load_dataset(dataset, "test" if test else "train", ("image", "stack"))
    statistics = DatasetStatistics.from_samples(samples)
    save_image(statistics.render_plots(), plots_path)
    save_image(render_contact_sheet(samples), contact_sheet_path)
    print_fields(statistics.summarize(), as_json)
    console.print(f"All files are readable. Plots: {out}")


def _report_superseded_overrides(overrides: list[str]) -> None:
    latest_overrides: dict[str, str] = {}
    for override in overrides:
        key = override.partition("=")[0].strip()
        if latest_overrides.get(key, override) != override:
            console.print(f"lfsal: {override} supersedes {latest_overrides[key]}")
        latest_overrides[key] = override
