"""Pairing of a dataset's files into samples, in the directory structure that it is published in."""

import functools
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lfsal.console import console
from lfsal.image.decoding import is_image_file
from lfsal_training.cache import compute_digest
from lfsal_training.data.coco.layout import (
    ImageLocator,
    find_coco_files,
    get_root_directory,
    is_json_file,
)
from lfsal_training.data.coco.rasterization import RunLengthMask
from lfsal_training.data.coco.schema import read_coco_file
from lfsal_training.data.cutouts import CutoutDataset, is_cutout_file
from lfsal_training.data.directory_roles import (
    DataDirectory,
    filter_by_split,
    group_files_by_role,
    infer_role,
    is_validation_path,
    scan_directories,
)
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.file_names import (
    get_natural_sort_key,
    get_stack_name,
    is_mat_file,
    normalize_name,
    remove_mask_suffix,
)
from lfsal_training.data.masks.reading import DEFAULT_MASK_FORMAT, MaskFormat

Split = Literal["train", "validation", "test"]

_EXAMPLE_DIRECTORY_NAMES = {
    "image": "images, DUTS-TR-Image, allfocus",
    "mask": "masks, DUTS-TR-Mask, GT",
}
_MAX_REPORTED_DIRECTORIES = 12


@dataclass(frozen=True)
class SamplePaths:
    """The files of one labeled sample.

    Attributes:
        name: The file stem that the sample's files have in common, after `normalize_name`.
        files: The path for each available role: `image`, `mask` and `depth`.
        stack: The focal stack, as one `.mat` file or one image per slice. Empty if there is none.
        mask_format: How the mask file is read. It is set by `load_dataset`.
        depth_orientation: The EXIF orientation that aligns the depth map with the upright image.
        coco_mask: The mask of a COCO dataset's sample, whose `mask` file is the JSON file.
        background_paths: Set if the `mask` file is a cutout that training composites on random
            backgrounds: the photos to use, or an empty tuple for synthetic backgrounds.
    """

    name: str
    files: dict[str, Path]
    stack: tuple[Path, ...] = ()
    mask_format: MaskFormat = DEFAULT_MASK_FORMAT
    depth_orientation: int = 1
    coco_mask: RunLengthMask | None = None
    background_paths: tuple[Path, ...] | None = None

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the name, the files' contents and their interpretation. It is computed once."""
        interpretation = repr((self.mask_format, self.depth_orientation))
        contents: dict[str, str | Path] = {**self.files}
        if self.coco_mask:
            contents["mask"] = repr(self.coco_mask)
        if self.background_paths:
            interpretation += repr([path.name for path in self.background_paths])
        return compute_digest(self.name, interpretation, *contents, *contents.values(), *self.stack)


def find_samples(
    dataset_path: Path,
    split: Split,
    required_roles: Sequence[str],
    optional_roles: Sequence[str] = (),
) -> tuple[list[SamplePaths], list[str]]:
    """Pair a dataset's files by name, without decoding them.

    A focal stack that has no file of the first required role is skipped with a console message,
    because DUTLF-FS is published with three such stacks.

    Args:
        dataset_path: `DIR`, or `DIR@LIST`, where `LIST` is a text file of sample names.
        split: The split to use if `DIR` has both and there is no `LIST`.
        required_roles: Roles that every sample must have: `image`, `mask` or both. A sample's
            image is included even if it is not required.
        optional_roles: `depth`, `stack` or both. If the dataset has a directory for one, every
            sample must have it.

    Returns:
        The complete samples, sorted by name, and one message per incomplete sample or duplicate
        file name.

    Raises:
        DatasetError: If `DIR` does not exist, its structure is not recognized, or `LIST` is
            empty or not UTF-8.
    """
    root, listed_names = parse_dataset_path(dataset_path)
    files_by_role = _find_files_by_role(root, split, required_roles, listed_names)
    stacks = _group_slices(files_by_role.pop("stack", []))
    use_stacks = bool(stacks) and "stack" in optional_roles

    problems: list[str] = []
    image_problems = problems if "image" in required_roles else []
    images = index_by_stem(files_by_role.get("image", []), image_problems)
    known_names = images.keys() | listed_names
    file_indexes = {
        role: images if role == "image" else index_by_stem(paths, problems, known_names)
        for role, paths in files_by_role.items()
        if role in required_roles or role in optional_roles
    }
    names = listed_names or set(stacks).union(*(file_indexes[role] for role in required_roles))
    primary_role = required_roles[0]

    samples = []
    unpaired_stack_names = []
    for name in sorted(names):
        files = {role: index[name] for role, index in file_indexes.items() if name in index}
        missing_roles = [role for role in file_indexes if role not in files]
        if use_stacks and name not in stacks:
            missing_roles.append("stack")

        if name in stacks and primary_role in missing_roles:
            unpaired_stack_names.append(name)
        elif missing_roles:
            path_or_name = next(iter(files.values()), name)
            problems.append(f"{path_or_name} has no {' and no '.join(missing_roles)}")
        else:
            if name in images:
                files["image"] = images[name]
            samples.append(SamplePaths(name, files, stacks[name] if use_stacks else ()))

    if unpaired_stack_names:
        console.print(
            f"{root}: skipped focal stacks that have no {primary_role}: "
            f"{', '.join(unpaired_stack_names)}"
        )
    return samples, problems


def has_required_roles(dataset_path: Path, split: Split, required_roles: Sequence[str]) -> bool:
    """Check whether `find_samples` recognizes the directory structure, given these arguments."""
    root, listed_names = parse_dataset_path(dataset_path)
    try:
        _find_files_by_role(root, split, required_roles, listed_names)
    except DatasetError:
        return False
    return True


def has_validation_split(root: Path) -> bool:
    """Check whether a dataset has a validation split.

    Args:
        root: The dataset root, or a COCO JSON file.

    Returns:
        True if it has directories or COCO JSON files named like `val`, and others too.
    """
    if find_coco_files(root):
        return bool(find_coco_files(root, "validation"))
    return bool(filter_by_split(scan_directories(root), "validation"))


def find_images(root: Path) -> list[Path]:
    """Find images that are representative of a model's inputs, as for calibration.

    Args:
        root: As in `find_image_files`.

    Returns:
        The result of `find_image_files`, except that cutouts are replaced by opaque composites.
    """
    is_candidate = root.is_dir() and not find_coco_files(root)
    if is_candidate and (dataset := CutoutDataset.find(root, "train")):
        return [
            dataset.cache_composite(path) if is_cutout_file(path) else path
            for path in dataset.cutout_paths
        ]
    return find_image_files(root)


def find_image_files(root: Path) -> list[Path]:
    """Find the input images below a directory, which need not be a labeled dataset.

    Args:
        root: A labeled dataset, a COCO JSON file, or any directory tree of images.

    Returns:
        The training images of a labeled dataset. Otherwise, all image files at any depth, except
        those in directories of masks, depth maps, focal stacks or multi-view arrays. Skipped
        symbolic links to directories, and files that are not regular, are reported on stderr.

    Raises:
        DatasetError: If there is no such image.
    """
    try:
        image_files = (
            _list_coco_images(root)
            or _find_files_by_role(root, "train", ("image", "mask"), set())["image"]
        )
    except DatasetError:
        if not root.is_dir():
            raise
        image_files = [
            path
            for path in _list_images_recursively(root)
            if infer_role(path.parent.relative_to(root)) in ("image", None)
        ]

    input_images = []
    for path in image_files:
        if path.is_file():
            input_images.append(path)
        else:
            console.print(f"{path}: skipped, because it is not a regular file")
    if not input_images:
        raise DatasetError(f"{root}: no input images found")
    return input_images


def _list_coco_images(root: Path) -> list[Path]:
    """List the existing images of the training split, whether or not they are annotated."""
    paths = []
    for json_path in find_coco_files(root, "train"):
        locator = ImageLocator(get_root_directory(root), json_path)
        paths += [locator.find_image(image.file_name) for image in read_coco_file(json_path).images]
    if not any(paths) and root.is_file():
        raise DatasetError(f"{root}: none of its images was found")
    return [path for path in dict.fromkeys(paths) if path]


def _list_images_recursively(root: Path) -> list[Path]:
    """List the image files below `root`. Symbolic links to directories could form a cycle."""
    image_files = []
    for path in sorted(root.rglob("*")):
        if is_image_file(path):
            image_files.append(path)
        elif path.is_symlink() and path.is_dir():
            console.print(f"{path}: skipped, because it is a symbolic link to a directory")
    return image_files


def list_images(directory: Path) -> list[Path]:
    """List the image files in a directory, without recursing.

    Args:
        directory: The directory to list.

    Returns:
        The paths in natural sort order: `frame2` precedes `frame10`.
    """
    return sorted(filter(is_image_file, directory.iterdir()), key=get_natural_sort_key)


def index_by_stem(
    paths: Iterable[Path], problems: list[str], known_names: Container[str] = ()
) -> dict[str, Path]:
    """Index files by their normalized name without the file suffix.

    Args:
        paths: The files to index.
        problems: A message is appended to this list for each duplicate name.
        known_names: Sample names. `NAME_mask` is indexed as `NAME` if only that is one of them.

    Returns:
        The first path for each name.
    """
    paths_by_name: dict[str, Path] = {}
    for path in paths:
        name = normalize_name(path.stem)
        if name not in known_names and remove_mask_suffix(name) in known_names:
            name = remove_mask_suffix(name)
        first_path = paths_by_name.setdefault(name, path)
        if first_path != path:
            problems.append(f"{path} and {first_path.name} have the same sample name")
    return paths_by_name


def split_dataset_path(dataset_path: Path) -> tuple[Path, Path | None]:
    """Split `DIR@LIST` into its two paths.

    Args:
        dataset_path: `DIR`, or `DIR@LIST`. `DIR` may be a COCO JSON file.

    Returns:
        `DIR`, and `LIST` or None.

    Raises:
        DatasetError: If `DIR` does not exist.
    """
    if dataset_path.is_dir() or is_json_file(dataset_path):
        return dataset_path, None
    root, separator, list_path = str(dataset_path).rpartition("@")
    if not separator or not (Path(root).is_dir() or is_json_file(Path(root))):
        raise DatasetError(f"{dataset_path}: no such directory or COCO JSON file")
    return Path(root), Path(list_path)


def parse_dataset_path(dataset_path: Path) -> tuple[Path, set[str]]:
    """Split `DIR@LIST`, and read the list.

    Args:
        dataset_path: `DIR`, or `DIR@LIST`.

    Returns:
        `DIR`, and the sample names in `LIST`. The set is empty if there is no `LIST`.

    Raises:
        DatasetError: If `DIR` does not exist, or `LIST` is empty or not UTF-8.
    """
    root, list_path = split_dataset_path(dataset_path)
    return root, _read_sample_list(list_path) if list_path else set()


@functools.cache
def _read_pipe(path: Path) -> bytes:
    """Read a list such as `/dev/stdin`, which is parsed several times but can be read only once."""
    return path.read_bytes()


def _read_sample_list(list_path: Path) -> set[str]:
    """Read one sample per line, given as a name or as a POSIX or Windows path to its file."""
    content = _read_pipe(list_path) if list_path.is_fifo() else list_path.read_bytes()
    try:
        lines = content.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise DatasetError(f"{list_path}: the sample list is not valid UTF-8") from error
    paths = [Path(line.strip().replace("\\", "/")) for line in lines if line.strip()]
    if not paths:
        raise DatasetError(f"{list_path}: the sample list is empty; expected one name per line")
    # Only known suffixes are removed, because a sample name may contain a dot.
    names = (path.stem if is_image_file(path) or is_mat_file(path) else path.name for path in paths)
    return set(map(normalize_name, names))


def _find_files_by_role(
    root: Path, split: Split, required_roles: Sequence[str], listed_names: set[str]
) -> dict[str, list[Path]]:
    """Return the files of `split` by role. Listed samples may come from any split."""
    directories = scan_directories(root)
    candidates = directories if listed_names else filter_by_split(directories, split)
    files_by_role = group_files_by_role(
        candidates, required_roles, merge_directories=bool(listed_names)
    )
    if files_by_role is None:
        location = f"the validation split of {root}" if split == "validation" else str(root)
        found = candidates if split == "validation" else directories
        raise DatasetError(_format_structure_error(location, required_roles, found))

    is_validation = [is_validation_path(directory.relative_path) for directory in candidates]
    if split == "test" and all(is_validation) and len(candidates) < len(directories):
        console.print(f"{root}: there is no test split, so the validation split is used")
    return files_by_role


def _format_structure_error(
    location: str, required_roles: Sequence[str], directories: Sequence[DataDirectory]
) -> str:
    expected = " and ".join(
        f"one {role} directory (such as {_EXAMPLE_DIRECTORY_NAMES[role]})"
        for role in required_roles
    )
    descriptions = [
        f"{directory.relative_path} ({directory.role})"
        if directory.role
        else str(directory.relative_path)
        for directory in directories[:_MAX_REPORTED_DIRECTORIES]
    ]
    found = f"files in {', '.join(descriptions)}" if descriptions else "no data files"
    return (
        f"{location}: expected {expected}, and at most one directory each of depth maps and "
        f"focal stacks; found {found}. Without masks, a dataset requires a COCO JSON file or "
        "images with transparent backgrounds"
    )


def _group_slices(paths: Sequence[Path]) -> dict[str, tuple[Path, ...]]:
    """Group `.mat` files, slice images and directories of slice images by sample name."""
    stacks: dict[str, list[Path]] = defaultdict(list)
    for path in paths:
        if path.is_dir():
            stacks[normalize_name(path.name)] += list_images(path)
        else:
            stacks[get_stack_name(path)].append(path)
    return {name: tuple(files) for name, files in stacks.items()}
