"""Properties of an image file that `DecodedImage` does not expose, read without its pixels."""

import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from PIL import ExifTags, Image
from PIL.AvifImagePlugin import AvifImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from lfsal.image.orientation import EXIF_TRANSPOSES, orient_size

# The formats that have EXIF or palettes. `Image.open` would also apply Pillow's pixel limit.
_IMAGE_FILE_CLASSES = (
    JpegImageFile,
    PngImageFile,
    WebPImageFile,
    TiffImageFile,
    BmpImageFile,
    GifImageFile,
    AvifImageFile,
)
_MAX_EXIF_BYTES = 2**16


@dataclass(frozen=True)
class ImageHeader:
    """The header of an image file.

    Attributes:
        format: Pillow's format name, or None if the header was not parsed.
        mode: Pillow's mode of the stored pixels.
        size: The width and height, with `orientation` applied.
        orientation: The EXIF orientation, 1 to 8. It is 1 if the tag is missing or unreadable.
        palette: The RGB values of a mode `P` image, three bytes per index.
        may_have_alpha: False if the header shows that the image is opaque.
    """

    format: str | None = None
    mode: str = ""
    size: tuple[int, int] = (0, 0)
    orientation: int = 1
    palette: bytes = b""
    may_have_alpha: bool = True


def read_image_header(path: Path) -> ImageHeader:
    """Read an image file's header. Another format or an unreadable file gives the defaults."""
    for image_file_class in _IMAGE_FILE_CLASSES:
        # Pillow's plugins raise many exception types for a file in another format.
        with suppress(Exception), image_file_class(path) as image:
            if image.format == "PNG" and _has_trailing_exif(path):
                image.load()
            return _parse_header(image)
    return ImageHeader()


def _has_trailing_exif(png_path: Path) -> bool:
    """Check for an `eXIf` chunk after the pixel data, which Pillow reads only with the pixels."""
    with png_path.open("rb") as file:
        file_size = file.seek(0, io.SEEK_END)
        file.seek(max(0, file_size - _MAX_EXIF_BYTES))
        return b"eXIf" in file.read()


def get_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation of an open image, or 1 if it is unreadable, without decoding."""
    with suppress(Exception):  # Pillow raises many exception types for corrupt EXIF data.
        # The PNG plugin's override of `getexif` would decode the pixels.
        tag_value = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        if tag_value in EXIF_TRANSPOSES:
            return int(tag_value)
    return 1


def _parse_header(image: Image.Image) -> ImageHeader:
    orientation = get_orientation(image)
    # The TIFF plugin reports the upright size.
    size = image.size if image.format == "TIFF" else orient_size(image.size, orientation)
    palette = bytes(image.getpalette() or ()) if image.mode == "P" else b""
    return ImageHeader(
        image.format, image.mode, size, orientation, palette, image.has_transparency_data
    )
