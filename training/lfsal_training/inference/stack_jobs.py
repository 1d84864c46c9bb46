"""Mapping of focal stacks to their guide files and output paths, without losing files."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lfsal.cli.output_paths import compute_relative_paths
from lfsal.errors import LfsalError, summarize_error
from lfsal.filesystem import find_output_conflicts
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.file_names import (
    get_natural_sort_key,
    index_by_name,
    list_images,
    normalize_name,
)
from lfsal_training.data.light_field.stack_discovery import StackPaths, find_stacks


@dataclass(frozen=True)
class StackJob:
    """One focal stack to process.

    Attributes:
        stack: The stack to read.
        guide_paths: The files of `--image` and `--depth`, under "image" and "depth", if given.
        output_paths: The file to write for "mask" and for each additional output.
    """

    stack: StackPaths
    guide_paths: dict[str, Path]
    output_paths: dict[str, Path]


def plan_stack_jobs(
    input_paths: Sequence[Path],
    output_path: Path,
    guide_sources: dict[str, Path],
    additional_outputs: Sequence[str] = (),
    overwrite: bool = False,
) -> tuple[list[StackJob], list[str]]:
    """Assign guide files and output paths to each stack. An input is never replaced.

    Args:
        input_paths: Focal stacks, and directories of focal stacks.
        output_path: The mask file, if there is one stack and this path has a suffix and is not a
            directory. Otherwise the directory for the masks.
        guide_sources: For "image" and "depth", a file, or a directory of files that are named
            after the stacks.
        additional_outputs: Each output `NAME` is written to `MASK-NAME.png`, next to the mask.
        overwrite: Whether to replace files that lfsal did not write.

    Returns:
        The jobs, and an error message for each input or stack that has no job.

    Raises:
        LfsalError: If there are several stacks, but `output_path` or a guide source is a file.
    """
    error_messages: list[str] = []
    stacks = _collect_stacks(input_paths, output_path, error_messages)
    is_single_stack = len(stacks) + len(error_messages) == 1
    if is_single_stack and output_path.suffix and not output_path.is_dir():
        mask_paths = [output_path] * len(stacks)
    elif output_path.is_file() or (output_path.suffix == ".png" and not output_path.is_dir()):
        raise LfsalError(f"--out must be a directory for these stacks, got the file {output_path}")
    else:
        mask_paths = _map_mask_paths(stacks, output_path)
    guide_indices = {
        guide: _index_guide_files(guide, source, stacks) for guide, source in guide_sources.items()
    }

    input_files = [file for stack in stacks for file in stack.files]
    input_files += [path for index in guide_indices.values() for path in index.values()]
    output_tables = [
        {"mask": path}
        | {name: path.with_name(f"{path.stem}-{name}.png") for name in additional_outputs}
        for path in mask_paths
    ]
    conflicts = find_output_conflicts(
        [path for table in output_tables for path in table.values()], input_files, overwrite
    )

    jobs = []
    assigned_paths: set[str] = set()
    for stack, output_paths in zip(stacks, output_tables, strict=True):
        name = normalize_name(stack.name)
        problems = [
            f"--{guide} {guide_sources[guide]} has no image named {name}"
            for guide, index in guide_indices.items()
            if name not in index
        ]
        for path in output_paths.values():
            # These two are the same file on macOS and Windows: A.png and a.png.
            path_key = normalize_name(str(path)).casefold()
            if path in conflicts:
                problems.append(conflicts[path])
            elif path_key in assigned_paths:
                problems.append(f"{path} is also the output of another stack; rename one of them")
            assigned_paths.add(path_key)
        if problems:
            error_messages.append(f"{stack.path}: {problems[0]}")
        else:
            guide_paths = {guide: index[name] for guide, index in guide_indices.items()}
            jobs.append(StackJob(stack, guide_paths, output_paths))
    return jobs, error_messages


def _collect_stacks(
    input_paths: Sequence[Path], output_path: Path, error_messages: list[str]
) -> list[StackPaths]:
    """Return each distinct stack, and append a message for each path that has none."""

    def search_path(path: Path, search_subdirectories: bool) -> Iterator[StackPaths]:
        try:
            stacks = find_stacks(path)
            has_slices = any(stack.files != [stack.path] for stack in stacks)
            can_have_subdirectories = search_subdirectories and path.is_dir() and not has_slices
            subdirectories = (
                _list_subdirectories(path, output_path) if can_have_subdirectories else []
            )
        except DatasetError as error:
            error_messages.append(str(error))
        except OSError as error:
            error_messages.append(f"{path}: {summarize_error(error)}")
        else:
            if not stacks and not subdirectories:
                error_messages.append(f"{path}: found no slices and no .mat files")
            yield from stacks
            for subdirectory in subdirectories:
                yield from search_path(subdirectory, False)

    stacks = [stack for path in input_paths for stack in search_path(path, True)]
    return list({stack.path.resolve(): stack for stack in stacks}.values())


def _list_subdirectories(directory: Path, output_path: Path) -> list[Path]:
    """List the subdirectories, except hidden ones and `output_path`."""
    return [
        path
        for path in sorted(directory.iterdir(), key=get_natural_sort_key)
        if path.is_dir()
        and not path.name.startswith(".")
        and path.resolve() != output_path.resolve()
    ]


def _map_mask_paths(stacks: Sequence[StackPaths], output_directory: Path) -> list[Path]:
    """Mirror the stacks under `output_directory`, relative to their common ancestor."""
    parents = [Path(os.path.normpath(stack.path.absolute())).parent for stack in stacks]
    relative_parents = compute_relative_paths(parents, parents)
    return [
        output_directory / relative_parent / f"{stack.name}.png"
        for stack, relative_parent in zip(stacks, relative_parents, strict=True)
    ]


def _index_guide_files(guide: str, source: Path, stacks: Sequence[StackPaths]) -> dict[str, Path]:
    """Map stack names to the files of the option `--image` or `--depth`."""
    names = [normalize_name(stack.name) for stack in stacks]
    if not source.is_dir():
        if len(stacks) > 1:
            raise LfsalError(f"--{guide} must be a directory for several stacks, got {source}")
        return dict.fromkeys(names, source)
    if len(set(names)) < len(names):
        raise LfsalError(f"--{guide} matches files by name, but several stacks have the same name")
    paths_by_name = index_by_name(list_images(source), source)
    for first_path, *other_paths in paths_by_name.values():
        if other_paths:
            raise LfsalError(
                f"--{guide}: {first_path} and {other_paths[0].name} have the same name"
            )
    return {name: path for name, (path,) in paths_by_name.items()}
