"""The fields of a COCO JSON file that lfsal reads. Other fields are ignored."""

import codecs
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from lfsal_training.data.errors import DatasetError


class CocoImage(Struct):
    """An entry of `images`. Label Studio writes a null size for an image that it cannot open."""

    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class CocoCategory(Struct):
    """An entry of `categories`."""

    id: int | str
    name: str


class CocoRle(Struct):
    """A run-length encoding: the mask's (height, width), and its runs as a list or compressed."""

    size: tuple[int, int]
    counts: list[Annotated[int, Meta(ge=0)]] | str


type Segmentation = list[list[float]] | CocoRle
"""Polygons, each with alternating x and y coordinates, or a run-length encoding."""


class CocoAnnotation(Struct):
    """An entry of `annotations`. A bounding box or keypoints have an empty `segmentation`."""

    image_id: int | str
    category_id: int | str | None = None
    segmentation: list[list[float]] | CocoRle | None = None


class CocoFile(Struct):
    """The contents of a COCO JSON file."""

    images: list[CocoImage]
    annotations: list[CocoAnnotation] = []
    categories: list[CocoCategory] = []
    info: Any = None

    @property
    def is_from_label_studio(self) -> bool:
        """Whether Label Studio exported the file."""
        return isinstance(self.info, dict) and self.info.get("contributor") == "Label Studio"


class CocoLabels(NamedTuple):
    """An entry of `images`, with the category name and segmentation of each selected annotation."""

    image: CocoImage
    is_from_label_studio: bool
    annotations: list[tuple[str, Segmentation | None]]


def read_coco_file(path: Path) -> CocoFile:
    """Parse a COCO JSON file, or raise `DatasetError` if it is malformed."""
    try:
        content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        return msgspec.json.decode(content, type=CocoFile, strict=False)  # Accepts "640" and 1.0.
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DatasetError(f"{path} is not a valid COCO JSON file: {error}") from error
