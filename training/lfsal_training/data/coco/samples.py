"""Conversion of COCO JSON files to validated samples."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lfsal.console import console
from lfsal.errors import LfsalError
from lfsal.image.orientation import orient_size
from lfsal_training.data.coco.layout import ImageLocator, parse_file_name
from lfsal_training.data.coco.rasterization import RunLengthMask, Segmentation, merge_segmentations
from lfsal_training.data.coco.schema import CocoAnnotation, CocoFile, CocoRle, read_coco_file
from lfsal_training.data.discovery import SamplePaths, index_by_stem
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.file_names import normalize_name
from lfsal_training.data.image_header import ImageHeader, read_image_header
from lfsal_training.data.masks.orientation import resolve_orientations
from lfsal_training.data.masks.reading import MaskFormat
from lfsal_training.data.masks.settings import SETTINGS_FILE_NAME, MaskSettings
from lfsal_training.data.sample_checks import check_all, decode_image_size

_MAX_REPORTED_CATEGORIES = 20
_POLYGON_OVERSHOOT = 1.02
"""Annotation tools let a vertex lie slightly outside the image."""


@dataclass(frozen=True)
class _AnnotatedImage:
    """An image with its selected segmentations, and the size that the JSON file declares."""

    path: Path
    json_path: Path
    declared_size: tuple[int, int] | None
    segmentations: list[Segmentation]
    is_from_label_studio: bool


@dataclass(frozen=True)
class _RasterizedImage:
    """A mask, with its `alignment`: "stored", "upright" or None if the sizes do not decide."""

    source: _AnnotatedImage
    header: ImageHeader
    mask: RunLengthMask
    alignment: str | None


def load_coco_samples(
    root: Path, json_paths: Sequence[Path], listed_names: set[str], settings: MaskSettings
) -> list[SamplePaths]:
    """Read COCO JSON files, and decode each of their images once to validate it.

    An image's mask is the union of its annotations in the selected categories. That includes
    those with `iscrowd`, which CVAT sets on every brush mask.

    Args:
        root: The dataset's directory.
        json_paths: The COCO JSON files.
        listed_names: The names of the samples to load, or an empty set for all.
        settings: The dataset's settings.

    Returns:
        The samples, sorted by name.

    Raises:
        DatasetError: If a file is malformed, an image is missing or of another size than declared,
            a category is unknown, or a selected annotation has no segmentation.
    """  # noqa: DOC501 (ruff takes `from_problems` for an exception class.)
    settings_path = root / SETTINGS_FILE_NAME
    coco_files = {path: read_coco_file(path) for path in json_paths}
    known_categories = {entry.name for file in coco_files.values() for entry in file.categories}
    if unknown_categories := set(settings.categories) - known_categories:
        raise DatasetError(
            f"{settings_path}: unknown categories {sorted(unknown_categories)}; "
            f"{json_paths[0]} has {sorted(known_categories)}"
        )

    problems: list[str] = []
    images = [
        image
        for json_path, coco_file in coco_files.items()
        for image in _select_images(root, json_path, coco_file, listed_names, settings, problems)
    ]
    paths_by_name = index_by_stem((image.path for image in images), problems)
    problems += [f"{name} has no annotation" for name in sorted(listed_names - set(paths_by_name))]
    problems += [
        f"{path} is annotated more than once; pass one JSON file, with one entry per image"
        for path, count in Counter(image.path for image in images).items()
        if count > 1
    ]
    results = check_all(lambda image: _rasterize(image, settings), images, problems)
    if problems:
        raise DatasetError.from_problems(root, problems)

    results.sort(key=lambda result: normalize_name(result.source.path.stem))
    headers = [result.header for result in results]
    alignments = {
        index: result.alignment
        for index, result in enumerate(results)
        if result.header.orientation != 1
    }
    paths = [result.source.path for result in results]
    orientations = resolve_orientations(alignments, paths, headers, settings, settings_path)
    return [
        SamplePaths(
            normalize_name(result.source.path.stem),
            {"image": result.source.path, "mask": result.source.json_path},
            mask_format=MaskFormat(orientation=orientation),
            coco_mask=result.mask,
        )
        for result, orientation in zip(results, orientations, strict=True)
    ]


def _select_images(
    root: Path,
    json_path: Path,
    coco_file: CocoFile,
    listed_names: set[str],
    settings: MaskSettings,
    problems: list[str],
) -> list[_AnnotatedImage]:
    """Pair one file's images with their selected annotations, and report what was selected."""
    category_names = {str(category.id): category.name for category in coco_file.categories}
    annotations_by_image: dict[str, list[tuple[str, CocoAnnotation]]] = defaultdict(list)
    for annotation in coco_file.annotations:
        category = category_names.get(str(annotation.category_id), str(annotation.category_id))
        if not settings.categories or category in settings.categories:
            annotations_by_image[str(annotation.image_id)].append((category, annotation))
    if len({str(entry.id) for entry in coco_file.images}) < len(coco_file.images):
        problems.append(f"{json_path}: several images have the same id")

    locator = ImageLocator(root, json_path)
    images = []
    category_counts: Counter[str] = Counter()
    skipped_count = 0
    for entry in coco_file.images:
        annotations = annotations_by_image[str(entry.id)]
        if not annotations and not settings.keep_empty:
            skipped_count += 1
            continue
        path = locator.find_image(entry.file_name)
        name = normalize_name((path or parse_file_name(entry.file_name)).stem)
        if listed_names and name not in listed_names:
            continue
        if path is None:
            problems.append(
                f"{json_path}: the image {entry.file_name} was not found; "
                f"copy it to {root / 'images'}"
            )
            continue
        if box_categories := {category for category, item in annotations if not item.segmentation}:
            problems.append(
                f"{path}: an annotation in {sorted(box_categories)} has no polygon or RLE, as in "
                f"an export of bounding boxes; segment it, or set categories in "
                f"{root / SETTINGS_FILE_NAME}"
            )
        category_counts.update(category for category, _ in annotations)
        size = (round(entry.width), round(entry.height)) if entry.width and entry.height else None
        segmentations = [item.segmentation for _, item in annotations if item.segmentation]
        images.append(
            _AnnotatedImage(path, json_path, size, segmentations, coco_file.is_from_label_studio)
        )

    common_categories = category_counts.most_common(_MAX_REPORTED_CATEGORIES)
    descriptions = [f"{name} ({count})" for name, count in common_categories]
    if len(category_counts) > len(descriptions):
        descriptions.append(f"and {len(category_counts) - len(descriptions)} more")
    console.print(f"{json_path}: {len(images)} images, foreground: {', '.join(descriptions)}")
    if skipped_count and not listed_names:
        console.print(
            f"{json_path}: skipped {skipped_count} images without a selected annotation; to use "
            f"them as negative samples, set keep_empty = true in {root / SETTINGS_FILE_NAME}"
        )
    return images


def _rasterize(image: _AnnotatedImage, settings: MaskSettings) -> _RasterizedImage:
    """Decode `image`, and rasterize its segmentations in the frame that they were drawn in."""
    header = replace(read_image_header(image.path), size=decode_image_size(image.path))
    upright_size = header.size
    stored_size = orient_size(upright_size, header.orientation)
    rles = [item for item in image.segmentations if isinstance(item, CocoRle)]
    size = rles[0].size[::-1] if rles else image.declared_size or upright_size
    if size not in (upright_size, stored_size):
        raise LfsalError(
            f"{image.path} is {upright_size[0]}x{upright_size[1]}, "
            f"but {image.json_path.name} annotates it at {size[0]}x{size[1]}"
        )

    scale = (1.0, 1.0)
    alignment: str | None = "upright"
    if image.is_from_label_studio and not rles:
        # It multiplies percentages of the upright image by the stored width and height.
        scale = (upright_size[0] / size[0], upright_size[1] / size[1])
        size = upright_size
    elif settings.orientation == "upright" and not rles:
        size = upright_size  # Some converters declare the stored size for upright coordinates.
    elif size != upright_size:
        alignment = "stored"
        if _has_vertex_outside(image.segmentations, size):
            raise LfsalError(
                f"{image.path} has an EXIF rotation, and a polygon outside its declared size of "
                f'{size[0]}x{size[1]}; set orientation = "upright" in {SETTINGS_FILE_NAME}'
            )
    elif size == stored_size and image.segmentations:
        alignment = None
    try:
        mask = merge_segmentations(image.segmentations, size, scale)
    except ValueError as error:
        raise LfsalError(f"{image.json_path}: {image.path.name}: {error}") from error
    return _RasterizedImage(image, header, mask, alignment)


def _has_vertex_outside(segmentations: Sequence[Segmentation], size: tuple[int, int]) -> bool:
    return any(
        coordinate > _POLYGON_OVERSHOOT * size[index % 2]
        for segmentation in segmentations
        if isinstance(segmentation, list)
        for polygon in segmentation
        for index, coordinate in enumerate(polygon)
    )
