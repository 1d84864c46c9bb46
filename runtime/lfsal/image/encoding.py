"""Encoding of output images, and detection of files that lfsal wrote."""

import io
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from lfsal.errors import LfsalError, summarize_error
from lfsal.filesystem import CHECKSUM_PLACEHOLDER, embed_checksum, write_atomically

SUFFIXES_BY_FORMAT = {"png": (".png",), "webp": (".webp",), "jpeg": (".jpg", ".jpeg")}
"""The values of `--format`."""
LOSSY_SUFFIXES = SUFFIXES_BY_FORMAT["webp"] + SUFFIXES_BY_FORMAT["jpeg"]
"""The formats that have a `quality`."""

_SAVE_OPTIONS_BY_SUFFIX: dict[str, dict[str, Any]] = {
    # Run-length encoding is several times faster than zlib's default, at a similar file size.
    ".png": {"format": "PNG", "compress_type": zlib.Z_RLE},
    ".webp": {"format": "WEBP", "lossless": True, "method": 0, "quality": 20},
    ".tif": {"format": "TIFF"},
    ".tiff": {"format": "TIFF"},
    ".jpg": {"format": "JPEG", "quality": 95},
    ".jpeg": {"format": "JPEG", "quality": 95},
}


def encode_image(image: Image.Image, suffix: str = ".png", quality: int | None = None) -> bytes:
    """Encode an image with its ICC profile, and with its checksum in the `Software` tag."""
    from PIL.PngImagePlugin import PngInfo  # Deferred to reduce start-up time.

    options = _SAVE_OPTIONS_BY_SUFFIX.get(suffix.lower())
    if options is None:
        raise LfsalError(
            f"unsupported output suffix '{suffix}'; "
            f"expected one of {', '.join(_SAVE_OPTIONS_BY_SUFFIX)}"
        )
    if options["format"] == "JPEG" and image.mode == "RGBA":
        raise LfsalError("JPEG does not support transparency; write a .png or pass --background")
    if quality is not None and suffix.lower() in LOSSY_SUFFIXES:
        options = {"format": options["format"], "quality": quality}
    if options["format"] == "PNG":
        png_info = PngInfo()
        png_info.add_text("Software", CHECKSUM_PLACEHOLDER)
        options = {**options, "pnginfo": png_info}
    else:
        exif = Image.Exif()
        exif[ExifTags.Base.Software] = f"{CHECKSUM_PLACEHOLDER}    "
        options = {**options, "exif": exif}
    buffer = io.BytesIO()
    image.save(buffer, icc_profile=image.info.get("icc_profile"), **options)
    with buffer.getbuffer() as content:
        end = embed_checksum(content)
        if options["format"] == "PNG":
            start = end - len(f"tEXtSoftware\0{CHECKSUM_PLACEHOLDER}")
            content[end : end + 4] = zlib.crc32(content[start:end]).to_bytes(4)  # The chunk's CRC.
    return buffer.getvalue()


def save_image(image: Image.Image, path: Path, quality: int | None = None) -> None:
    """Encode an image in the format of the suffix of `path`, and write it atomically."""
    try:
        content = encode_image(image, path.suffix, quality)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    except (LfsalError, OSError, ValueError) as error:
        raise LfsalError(f"cannot write {path}: {summarize_error(error)}") from error


def is_lfsal_output(path: Path) -> bool:
    """Return whether lfsal wrote a PNG, JPEG or WebP file, even if it was edited since."""
    # Deferred to reduce start-up time. Unlike `Image.open`, these classes have no pixel limit.
    from PIL.JpegImagePlugin import JpegImageFile
    from PIL.PngImagePlugin import PngImageFile
    from PIL.WebPImagePlugin import WebPImageFile

    if not path.is_file():  # Opening a FIFO would block.
        return False
    with suppress(OSError, SyntaxError, ValueError), PngImageFile(path) as png:
        return png.info.get("Software", "").startswith("lfsal")
    for image_class in (JpegImageFile, WebPImageFile):
        # Pillow's EXIF parser raises arbitrary types for malformed data.
        with suppress(Exception), image_class(path) as image:
            return image.getexif().get(ExifTags.Base.Software, "").startswith("lfsal")
    return False
