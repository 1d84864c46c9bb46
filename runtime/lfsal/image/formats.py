"""Selection of a Pillow plugin by file content, and diagnosis of files that none can read."""

import io
import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from PIL import ExifTags, Image, UnidentifiedImageError

_SUFFIXES_BY_FORMAT = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png",),
    "HEIF": (".heic", ".heif", ".hif"),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
    "TIFF": (".tif", ".tiff"),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "JPEG2000": (".jp2",),
}
IMAGE_SUFFIXES = frozenset().union(*_SUFFIXES_BY_FORMAT.values())
"""The lowercase file suffixes of the supported formats."""

RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq", ".kdc"}
    | {".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl"}
    | {".sr2", ".srf", ".srw", ".x3f"}
)
"""The lowercase file suffixes of camera raw formats, which are not supported."""

_HEADER_SIZE = 64
_UNSUPPORTED_MESSAGE = "unsupported image format or corrupt file"
_RAW_MESSAGE = "camera raw files are not supported; export the photo as JPEG, PNG or TIFF"
# The offset and value of the magic numbers of CR3, CR2, CRW, RAF, ORF, RW2, X3F and MRW.
_RAW_SIGNATURES = (
    (4, b"ftypcrx "),
    (8, b"CR\x02\x00"),
    (6, b"HEAPCCDR"),
    (0, b"FUJIFILMCCD-RAW"),
    (0, (b"IIRO", b"IIRS", b"MMOR")),
    (0, b"IIU\x00"),
    (0, b"FOVb"),
    (0, b"\x00MRM"),
)
_UNSUPPORTED_SIGNATURES = {
    "JPEG XL": (b"\xff\x0a", b"\x00\x00\x00\x0cJXL "),
    "Photoshop": (b"8BPS",),
    "OpenEXR": (b"\x76\x2f\x31\x01",),
    "PDF": (b"%PDF",),
    "HTML or XML": (b"<",),
}
_TIFF_SIGNATURES = (b"II*\x00", b"MM\x00*", b"II+\x00", b"MM\x00+")
_TIFF_RAW_PHOTOMETRIC_VALUES = (32803, 34892)  # CFA and LinearRaw.
_TIFF_REDUCED_RESOLUTION_FLAG = 1
_TIFF_SAMPLE_FORMAT_NAMES = {1: "unsigned integer", 2: "signed integer", 3: "floating-point"}


def is_jpeg_file(path: Path) -> bool:
    """Return whether `path` is a readable regular file that starts with the JPEG signature."""
    if path.is_file():  # Opening a FIFO would block.
        with suppress(OSError), path.open("rb") as file:
            return file.read(3) == b"\xff\xd8\xff"
    return False


def open_image(file: BinaryIO, suffix: str = "") -> Image.Image:
    """Return the image, or a TIFF's first page that is not a thumbnail, without decoding pixels.

    `file` must be at position 0. `suffix` only identifies TIFF-based camera raw files.

    Raises:
        ValueError: The file is empty, is a camera raw file, or has an unsupported format.
    """
    header = file.read(_HEADER_SIZE)
    if not header:
        raise ValueError("the file is empty")
    if any(header.startswith(signature, offset) for offset, signature in _RAW_SIGNATURES):
        raise ValueError(_RAW_MESSAGE)
    if header.startswith(_TIFF_SIGNATURES):
        return _open_tiff(file, header, suffix)
    if header.startswith(b"ftyp", 4):
        return _open_iso_base_media_file(file, header)
    return _open_with_plugins(
        file, header, [name for name in _SUFFIXES_BY_FORMAT if name != "HEIF"]
    )


def _open_with_plugins(file: BinaryIO, header: bytes, format_names: list[str]) -> Image.Image:
    try:
        return Image.open(file, formats=format_names)
    except UnidentifiedImageError as error:
        cause = _diagnose_open_failure(file, header, format_names)
        raise ValueError(_UNSUPPORTED_MESSAGE + (f" ({cause})" if cause else "")) from error


def _diagnose_open_failure(file: BinaryIO, header: bytes, format_names: list[str]) -> str | None:
    """Return the name of an unsupported format, or the plugin error that `Image.open` discards."""
    for name, signatures in _UNSUPPORTED_SIGNATURES.items():
        if header.startswith(signatures):
            return name
    for name in format_names:
        create_image, accepts_header = Image.OPEN.get(name, (None, None))
        if create_image and accepts_header and accepts_header(header):
            file.seek(0)
            try:
                create_image(file, "")
            except Exception as error:
                return f"{name}: {error}"
    return None


def _open_iso_base_media_file(file: BinaryIO, header: bytes) -> Image.Image:
    """Open a HEIF or AVIF file, with its color tag in `info["nclx_profile"]`."""
    import pillow_heif  # Deferred: importing it takes as long as one prediction.

    if b"avif" not in header and b"avis" not in header:
        pillow_heif.register_heif_opener()
        return _open_with_plugins(file, header, ["HEIF", "AVIF"])

    # libavif rejects a file with invalid EXIF data. The container, not EXIF, gives the orientation,
    # so the EXIF item's type is replaced by one that libavif ignores.
    content = header + file.read()
    content = re.sub(rb"(?s)(infe.{8,10})Exif", rb"\1skip", content, count=1)
    image = _open_with_plugins(io.BytesIO(content), header, ["AVIF"])
    # Pillow does not expose the nclx tag. libheif parses it without an AV1 decoder.
    with suppress(OSError, ValueError, SyntaxError, RuntimeError, EOFError):
        image.info["nclx_profile"] = pillow_heif.open_heif(content).info.get("nclx_profile")
    return image


def _open_tiff(file: BinaryIO, header: bytes, suffix: str) -> Image.Image:
    """Open a TIFF file, unless it is a camera raw file, of which Pillow decodes the preview."""
    from PIL import TiffImagePlugin  # Deferred to reduce start-up time.

    is_big_tiff = b"+" in header[:4]
    tags = TiffImagePlugin.ImageFileDirectory_v2(header[: 16 if is_big_tiff else 8])
    file.seek(tags.next)
    tags.load(file)
    is_thumbnail = tags.get(ExifTags.Base.NewSubfileType, 0) & _TIFF_REDUCED_RESOLUTION_FLAG
    if (
        suffix.lower() in RAW_SUFFIXES
        or ExifTags.Base.DNGVersion in tags
        or tags.get(ExifTags.Base.PhotometricInterpretation) in _TIFF_RAW_PHOTOMETRIC_VALUES
        or (is_thumbnail and ExifTags.Base.SubIFDs in tags)  # The layout of NEF and ARW.
    ):
        raise ValueError(_RAW_MESSAGE)

    try:
        image = Image.open(file, formats=["TIFF"])
    except UnidentifiedImageError as error:
        if ExifTags.Base.BitsPerSample not in tags:
            raise ValueError(f"{_UNSUPPORTED_MESSAGE} (TIFF without sample tags)") from error
        sample_format = tags.get(ExifTags.Base.SampleFormat, (1,))[0]
        raise ValueError(
            f"unsupported TIFF variant: {tags.get(ExifTags.Base.SamplesPerPixel, 1)} channels of "
            f"{tags[ExifTags.Base.BitsPerSample][0]}-bit "
            f"{_TIFF_SAMPLE_FORMAT_NAMES.get(sample_format, 'undefined')} samples, "
            f"PhotometricInterpretation={tags.get(ExifTags.Base.PhotometricInterpretation)}, "
            f"Compression={tags.get(ExifTags.Base.Compression, 1)}; save it as 8-bit or 16-bit RGB"
        ) from error
    assert isinstance(image, TiffImagePlugin.TiffImageFile)
    if is_thumbnail:
        for page_index in range(1, image.n_frames):
            image.seek(page_index)
            subfile_type = image.tag_v2.get(ExifTags.Base.NewSubfileType, 0)
            if not subfile_type & _TIFF_REDUCED_RESOLUTION_FLAG:
                return image
        image.seek(0)
    return image


def is_raw_file(path: Path) -> bool:
    """Return whether `path` has a camera raw suffix and is not hidden. The file is not read."""
    return path.suffix.lower() in RAW_SUFFIXES and not path.name.startswith(".")
