"""The `lfsal predict-stack` command. Slow imports are deferred until it runs."""

from pathlib import Path
from typing import TYPE_CHECKING

from lfsal.arguments import argument, command, make_output_argument
from lfsal.console import console, create_progress_bar
from lfsal.errors import LfsalError, require_extra, summarize_error
from lfsal.image.encoding import save_image
from lfsal_training.arguments import DEVICE_ARGUMENT

if TYPE_CHECKING:
    from lfsal_training.checkpoint import Checkpoint
    from lfsal_training.inference.stack_jobs import StackJob


@command(
    argument(
        "stacks",
        nargs="+",
        type=Path,
        metavar="STACK",
        help="a directory of slices, nearest focus first; a .mat file; or a directory of stacks",
    ),
    make_output_argument("the mask file, or a directory for the masks"),
    argument("--model", default="focal-light", help="a teacher's name or checkpoint"),
    argument("--image", type=Path, help="the all-in-focus image, or a directory of them"),
    argument("--depth", type=Path, help="the depth map, or a directory of them"),
    argument(
        "--save-all-in-focus",
        action="store_true",
        help="also write the computed all-in-focus image, to MASK-all-in-focus.png",
    ),
    argument(
        "--save-depth",
        action="store_true",
        help="also write the computed depth map, to MASK-depth.png",
    ),
    argument(
        "--explain",
        action="store_true",
        help="also draw each slice's map and attention, in MASK-explained.png",
    ),
    DEVICE_ARGUMENT,
    argument("--overwrite", action="store_true", help="replace files that lfsal did not write"),
)
def predict_stacks(
    stacks: list[Path],
    out: Path,
    model: str,
    image: Path | None,
    depth: Path | None,
    save_all_in_focus: bool,
    save_depth: bool,
    explain: bool,
    device: str | None,
    overwrite: bool,
) -> int:
    """Predict the saliency mask of each focal stack with a teacher."""
    if image and save_all_in_focus:
        raise LfsalError("--save-all-in-focus conflicts with --image, which replaces that estimate")
    if depth and save_depth:
        raise LfsalError("--save-depth conflicts with --depth, which replaces that estimate")
    with require_extra("train", "lfsal predict-stack"):
        from lfsal_training.checkpoint import load_checkpoint
        from lfsal_training.engine.device import select_device
        from lfsal_training.inference.focal_stack import require_stack_input
        from lfsal_training.inference.stack_jobs import plan_stack_jobs

    selected_device = select_device(device)
    guide_sources = {name: path for name, path in [("image", image), ("depth", depth)] if path}
    output_flags = {"all-in-focus": save_all_in_focus, "depth": save_depth, "explained": explain}
    additional_outputs = [name for name, is_enabled in output_flags.items() if is_enabled]
    jobs, error_messages = plan_stack_jobs(
        stacks, out, guide_sources, additional_outputs, overwrite
    )
    for message in error_messages:
        console.print(f"lfsal: {message}")
    if not jobs:
        return 1

    teacher = load_checkpoint(model)
    require_stack_input(teacher)
    teacher.model.to(selected_device)
    with create_progress_bar() as progress_bar:
        written_count = sum(_try_run_job(job, teacher) for job in progress_bar.track(jobs))
    stack_count = len(jobs) + len(error_messages)
    if stack_count > 1:
        console.print(f"{written_count} of {stack_count} written to {out} with {teacher.path.name}")
    elif written_count and additional_outputs:
        console.print(f"Wrote {', '.join(map(str, jobs[0].output_paths.values()))}")
    return 0 if written_count == stack_count else 1


def _try_run_job(job: StackJob, teacher: Checkpoint) -> bool:
    """Write the outputs of `job` and return True, or print the error and return False."""
    from lfsal_training.inference.focal_stack import predict_stack

    try:
        prediction = predict_stack(
            teacher, job.stack.files, job.guide_paths.get("image"), job.guide_paths.get("depth")
        )
        renderers = {
            "mask": prediction.mask.copy,
            "all-in-focus": prediction.render_all_in_focus,
            "depth": prediction.render_depth,
            "explained": prediction.render_attention_grid,
        }
        for name, path in job.output_paths.items():
            save_image(renderers[name](), path)
    except LfsalError as error:
        console.print(f"lfsal: {error}")
        return False
    except Exception as error:  # One stack must not stop the remaining jobs.
        console.print(f"lfsal: {job.stack.path}: {type(error).__name__}: {summarize_error(error)}")
        return False
    return True
