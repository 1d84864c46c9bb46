"""Conversion of an image's COCO annotations to a validated sample."""

from collections.abc import Sequence
from dataclasses import replace

from lfsal.image.orientation import orient_size
from lfsal_training.data.coco.rasterization import has_area, merge_segmentations
from lfsal_training.data.coco.schema import CocoRle, Segmentation
from lfsal_training.data.discovery import SamplePaths
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.image_header import read_image_header
from lfsal_training.data.masks.reading import MaskFormat
from lfsal_training.data.sample_checks import decode_image_size, resolve_orientation
from lfsal_training.data.selection import SampleEntry
from lfsal_training.data.settings import SETTINGS_FILE_NAME, DatasetSettings

_POLYGON_OVERSHOOT = 1.02
"""Annotation tools let a vertex lie slightly outside the image."""


def load_coco_sample(name: str, entry: SampleEntry, settings: DatasetSettings) -> SamplePaths:
    """Decode an image to validate it, and rasterize the union of its annotations.

    That includes those with `iscrowd`, which CVAT sets on every brush mask.

    Args:
        name: The sample's name.
        entry: A result of `find_coco_entries`.
        settings: The dataset's settings.

    Returns:
        The sample.

    Raises:
        DatasetError: If an annotation has no segmentation or a malformed one, the image has another
            size than declared, or the mask's orientation is ambiguous.
    """
    assert entry.coco_labels
    declared, is_from_label_studio, annotations = entry.coco_labels
    path, json_path = entry.path, entry.files["mask"]
    if box_categories := {category for category, item in annotations if not has_area(item)}:
        raise DatasetError(
            f"{path}: an annotation in {sorted(box_categories)} has no polygon or RLE, as in an "
            f"export of bounding boxes; segment it, or set categories in {SETTINGS_FILE_NAME}"
        )
    segmentations = [item for _, item in annotations if item]
    rles = [item for item in segmentations if isinstance(item, CocoRle)]

    header = replace(read_image_header(path), size=decode_image_size(path))
    size = upright_size = header.size
    if rles:
        size = rles[0].size[::-1]
    elif declared.width and declared.height:
        size = (round(declared.width), round(declared.height))
    if size not in (upright_size, orient_size(upright_size, header.orientation)):
        raise DatasetError(
            f"{path} is {upright_size[0]}x{upright_size[1]}, "
            f"but {json_path.name} annotates it at {size[0]}x{size[1]}"
        )

    scale = (1.0, 1.0)
    if is_from_label_studio and not rles:
        # It multiplies percentages of the upright image by the stored width and height.
        scale = (upright_size[0] / size[0], upright_size[1] / size[1])
        size = upright_size
    elif settings.orientation == "upright" and not rles:
        size = upright_size  # Some converters declare the stored size for upright coordinates.
    elif size != upright_size and _has_vertex_outside(segmentations, size):
        raise DatasetError(
            f"{path} has an EXIF rotation, and a polygon outside its declared size of "
            f'{size[0]}x{size[1]}; set orientation = "upright" in {SETTINGS_FILE_NAME}'
        )
    is_upright = (is_from_label_studio and not rles) or (not segmentations and size == upright_size)
    orientation = 1 if is_upright else resolve_orientation(path, header, size, settings)
    try:
        mask = merge_segmentations(segmentations, size, scale)
    except ValueError as error:
        raise DatasetError(f"{json_path}: {path.name}: {error}") from error
    if segmentations and not rles and mask == merge_segmentations([], size):
        raise DatasetError(f"{json_path}: {path.name}: its polygons cover no pixel")
    mask_format = MaskFormat(orientation=orientation)
    return SamplePaths(name, entry.files, mask_format=mask_format, coco_mask=mask, key=entry.key)


def _has_vertex_outside(segmentations: Sequence[Segmentation], size: tuple[int, int]) -> bool:
    return any(
        coordinate > _POLYGON_OVERSHOOT * size[index % 2]
        for segmentation in segmentations
        if isinstance(segmentation, list)
        for polygon in segmentation
        for index, coordinate in enumerate(polygon)
    )
