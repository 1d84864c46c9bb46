"""The optional file in which a dataset states what its files leave open."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from lfsal_training.config.base import BaseConfig
from lfsal_training.data.errors import DatasetError

SETTINGS_FILE_NAME = "masks.toml"

type _ClassIndex = Annotated[int, Meta(ge=0, le=255)]
type _HexColor = Annotated[str, Meta(pattern=r"^#[0-9A-Fa-f]{6}$")]


class DatasetSettings(BaseConfig, frozen=True):
    """The contents of `masks.toml` in a dataset's root.

    Attributes:
        images: The names of the image directories, instead of the built-in names. `.` is the root.
        labels: The names of the mask directories or of the COCO JSON files, instead of the built-in
            names. `adjacent` selects masks beside their images, and `transparency` cutouts.
        use_splits: Whether directory names such as `train` and `test` select the samples.
        encoding: `intensity`: white is foreground. `alpha`: opaque is foreground. `labels`: every
            class index or color is foreground, except the background and the ignore label.
        foreground: The gray levels, palette indices or `#rrggbb` colors that are foreground. It
            implies the encoding `labels`.
        background: The `#rrggbb` color that is background, instead of black.
        orientation: Whether masks are aligned with the `stored` pixels of an image that has an
            EXIF orientation, or with the `upright` image.
        categories: For COCO JSON, the names of the foreground categories. By default, all.
        keep_empty: For COCO JSON, whether an image without a foreground annotation is a negative
            sample. By default it is skipped, since it may not have been annotated yet.
        keep_background: For cutouts, whether their transparent pixels still have the photo's
            colors, which are then used as the background.
    """

    images: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    use_splits: bool = True
    encoding: Literal["intensity", "alpha", "labels"] | None = None
    foreground: tuple[_ClassIndex | _HexColor, ...] = ()
    background: _HexColor | None = None
    orientation: Literal["stored", "upright"] | None = None
    categories: tuple[str, ...] = ()
    keep_empty: bool = False
    keep_background: bool = False

    def __post_init__(self) -> None:
        if self.foreground and self.encoding not in (None, "labels"):
            raise ValueError(f'foreground cannot be combined with encoding = "{self.encoding}"')
        if self.background and (self.foreground or self.encoding in ("intensity", "alpha")):
            raise ValueError('background can be combined only with encoding = "labels"')

    def reject_keys(self, keys: Sequence[str], dataset_kind: str, path: Path) -> None:
        """Raise `DatasetError` if one of `keys`, which do not apply to `dataset_kind`, is set."""
        for key in keys:
            if getattr(self, key):
                raise DatasetError(f"{path}: {key} does not apply to a dataset of {dataset_kind}")


def load_settings(path: Path) -> DatasetSettings:
    """Read a dataset's `masks.toml` if it exists, or raise `DatasetError` if it is invalid."""
    if not path.is_file():
        return DatasetSettings()
    try:
        return msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), DatasetSettings)
    except (ValueError, msgspec.ValidationError) as error:
        raise DatasetError(f"{path}: {error}") from error
