"""Mapping of input images to output paths, without collisions and without losing files."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from lfsal.errors import LfsalError
from lfsal.filesystem import find_output_conflicts
from lfsal.image.decoding import is_image_file
from lfsal.image.encoding import SUFFIXES_BY_FORMAT, is_lfsal_output
from lfsal.image.formats import is_jpeg_file, is_raw_file
from lfsal.output_options import OutputOptions
from lfsal.video.formats import OUTPUT_FORMATS, is_video_file

STDIO_PATH = Path("-")


class PredictionJob(NamedTuple):
    """One image or video to process, and the file to write, if any."""

    input_path: Path
    output_path: Path | None


class JobPlan(NamedTuple):
    """The result of `plan_jobs`.

    `failures` has the path and the message of each unreadable directory, and of each input whose
    output is protected. `notices` are about skipped inputs, and do not affect the exit status.
    """

    jobs: list[PredictionJob]
    failures: list[tuple[Path, str]]
    notices: list[str]


def plan_jobs(
    input_paths: Sequence[Path], output_path: Path | None, options: OutputOptions
) -> JobPlan:
    """Return an output path for each input file, and for each image under an input directory.

    `output_path` is the output file if there is one input file, and it has a suffix and is not a
    directory. Otherwise it is the directory that mirrors the inputs, or None for no outputs.

    Raises:
        LfsalError: `output_path` has the wrong type for these inputs.
    """
    plan = JobPlan([], [], [])
    first_path = input_paths[0]
    is_single_file = len(input_paths) == 1 and not first_path.is_dir()
    is_piped = STDIO_PATH in (*input_paths, output_path)
    if is_piped and not is_single_file:
        raise LfsalError(
            "'-' (stdin/stdout) requires exactly one input file, "
            f"got {', '.join(map(str, input_paths))}"
        )
    if output_path is None or output_path == STDIO_PATH:
        inputs = _collect_inputs(input_paths, None, plan)
        plan.jobs.extend(PredictionJob(path, output_path) for _, path in inputs)
        return plan

    overwrite = options.overwrite
    is_file_named = bool(output_path.suffix) and not output_path.is_dir()
    if is_single_file and _is_split_into_frames(first_path, options):
        if is_file_named or output_path.is_file():
            raise LfsalError(f"--format on a video requires a directory for -o, got {output_path}")
        targets = {first_path: output_path}
    elif is_piped or (is_single_file and is_file_named):
        image_format = options.image_format
        if image_format and output_path.suffix.lower() not in SUFFIXES_BY_FORMAT[image_format]:
            raise LfsalError(f"--format {image_format} contradicts the suffix of {output_path}")
        targets = {first_path: output_path}
        overwrite = True  # The user named the output file.
    elif output_path.is_file():
        raise LfsalError(f"--out must be a directory for these inputs, but {output_path} is a file")
    else:
        inputs = _collect_inputs(input_paths, output_path, plan)
        targets = _map_output_paths(inputs, output_path, options)

    # The files in a directory of frames are checked when it is opened.
    output_files = [
        target for path, target in targets.items() if not _is_split_into_frames(path, options)
    ]
    conflicts = find_output_conflicts(output_files, [*targets, *options.protected_paths], overwrite)
    for input_path, target in targets.items():
        if target in conflicts:
            plan.failures.append((input_path, f"{input_path}: {conflicts[target]}"))
        else:
            plan.jobs.append(PredictionJob(input_path, target))
    return plan


def compute_relative_paths(
    paths: Iterable[PurePath], search_directories: Iterable[PurePath]
) -> list[PurePath]:
    """Return absolute `paths` relative to the common ancestor of their `search_directories`.

    Directories on different Windows drives have no common ancestor. Each drive then has its own,
    and the relative paths start with the drive's name, as in `C/a.jpg` and `D/a.jpg`.
    """
    ancestors_by_drive: dict[str, PurePath] = {}
    for directory in search_directories:
        drive = directory.anchor.casefold()
        ancestors_by_drive.setdefault(drive, directory)
        while not directory.is_relative_to(ancestors_by_drive[drive]):
            ancestors_by_drive[drive] = ancestors_by_drive[drive].parent

    relative_paths = []
    for path in paths:
        relative_path = path.relative_to(ancestors_by_drive[path.anchor.casefold()])
        if len(ancestors_by_drive) > 1:
            drive_name = "_".join(re.findall(r"\w+", path.drive))
            relative_path = drive_name / relative_path
        relative_paths.append(relative_path)
    return relative_paths


def _collect_inputs(
    input_paths: Sequence[Path], output_directory: Path | None, plan: JobPlan
) -> list[tuple[PurePath, Path]]:
    """Return each distinct input's path relative to the inputs' common ancestor, and its path."""
    image_paths: list[Path] = []
    search_directories = set()
    for path in input_paths:
        if path.is_dir():
            search_directories.add(path)
            image_paths.extend(_walk_images(path, output_directory, plan))
        else:
            search_directories.add(path.parent)
            image_paths.append(path)
    paths_by_absolute_path = {_make_absolute(path): path for path in image_paths}
    relative_paths = compute_relative_paths(
        paths_by_absolute_path, map(_make_absolute, search_directories)
    )
    return list(zip(relative_paths, paths_by_absolute_path.values(), strict=True))


def _map_output_paths(
    images: Sequence[tuple[PurePath, Path]], output_directory: Path, options: OutputOptions
) -> dict[Path, Path]:
    """Map each input path from `_collect_inputs` to a unique path under `output_directory`."""
    stem_counts = Counter(_normalize_path_case(path.with_suffix("")) for path, _ in images)
    assigned_stems: set[str] = set()
    targets = {}
    for relative_path, input_path in images:
        output_stem = relative_path.with_suffix("")
        if stem_counts[_normalize_path_case(output_stem)] > 1:
            # a.jpg and a.heic would both map to a.png, so they map to a.jpg.png and a.heic.png.
            output_stem = relative_path
        while _normalize_path_case(output_stem) in assigned_stems:
            output_stem = output_stem.with_name(f"{output_stem.name}_")
        assigned_stems.add(_normalize_path_case(output_stem))
        targets[input_path] = (
            output_directory / f"{output_stem}{_select_suffix(input_path, options)}"
        )
    return targets


def _is_split_into_frames(input_path: Path, options: OutputOptions) -> bool:
    return options.image_format is not None and is_video_file(input_path)


def _select_suffix(input_path: Path, options: OutputOptions) -> str:
    """Return the suffix of an output whose name is derived from `input_path`."""
    if options.image_format:
        return "" if is_video_file(input_path) else SUFFIXES_BY_FORMAT[options.image_format][0]
    if is_video_file(input_path):
        suffix = ".webm" if options.is_transparent else input_path.suffix.lower()
        return suffix if suffix in OUTPUT_FORMATS else ".mp4"
    return (
        ".jpg" if options.output_type in ("crop", "blur") and is_jpeg_file(input_path) else ".png"
    )


def _walk_images(
    input_directory: Path, output_directory: Path | None, plan: JobPlan
) -> Iterator[Path]:
    """Yield the images under `input_directory`, except hidden files and previous outputs.

    Listing errors and notices are added to `plan`.
    """
    output_directory = output_directory and output_directory.resolve()
    if output_directory and not output_directory.is_relative_to(input_directory.resolve()):
        output_directory = None
    raw_paths = []
    video_paths = []
    for directory, subdirectory_names, file_names in os.walk(
        input_directory,
        onerror=lambda error: plan.failures.append((Path(error.filename), str(error))),
    ):
        subdirectory_names[:] = sorted(
            name for name in subdirectory_names if not name.startswith(".")
        )
        for name in subdirectory_names:
            if (path := Path(directory, name)).is_symlink():
                plan.notices.append(
                    f"{path}: skipped a symbolic link to a directory; "
                    "pass it as an input to include it"
                )
        may_contain_outputs = output_directory is not None and (
            Path(directory).resolve().is_relative_to(output_directory)
        )
        for name in sorted(file_names):
            path = Path(directory, name)
            if is_image_file(path):
                if not (may_contain_outputs and is_lfsal_output(path)):
                    yield path
            elif is_raw_file(path):
                raw_paths.append(path)
            elif is_video_file(path):
                video_paths.append(path)
    if raw_paths:
        plan.notices.append(
            f"{input_directory}: camera raw files are not supported; "
            f"skipped {len(raw_paths)}, such as {raw_paths[0]}"
        )
    if video_paths:
        plan.notices.append(
            f"{input_directory}: a video is processed only if it is passed as an input; "
            f"skipped {len(video_paths)}, such as {video_paths[0]}"
        )


def _make_absolute(path: Path) -> Path:
    """Return the absolute path with `..` collapsed, without resolving symbolic links."""
    return Path(os.path.normpath(path.absolute()))


def _normalize_path_case(path: PurePath) -> str:
    """Return a key that is equal for paths that collide on a macOS or Windows file system."""
    return unicodedata.normalize("NFC", str(path)).casefold()
