"""Image decoding from a path, bytes, a PIL image or an array, with EXIF orientation applied."""

import io
import os
import stat
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from lfsal.array_types import Box, UInt8Array
from lfsal.errors import PhotoError, summarize_error
from lfsal.image.color_modes import split_rgb_and_alpha
from lfsal.image.formats import IMAGE_SUFFIXES, open_image
from lfsal.image.orientation import (
    EXIF_TRANSPOSES,
    apply_orientation,
    map_box_to_stored,
    orient_size,
)

ImageSource = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]
"""A file path, encoded bytes, a PIL image, or an H x W x 3 uint8 RGB array."""

MAX_PIXELS = 256_000_000
"""The largest accepted width times height. It is checked before the pixel data is decoded."""

_MAX_PNG_TEXT_BYTES = 256 * 2**20
_JPEG_FORMATS = ("JPEG", "MPO")
_COLOR_INFO_KEYS = ("icc_profile", "nclx_profile", "srgb", "gamma", "chromaticity")
_pillow_pixel_limit_lock = threading.Lock()
_png_text_limit_lock = threading.Lock()


def is_image_file(path: Path) -> bool:
    """Return whether `path` has the suffix of a supported format and is not hidden."""
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


class DecodedImage:
    """A decoded image. Its size and channels are at full resolution, with EXIF orientation applied.

    Attributes:
        size: The width and height in pixels.
    """

    def __init__(self, source: ImageSource, target_size: int | None = None) -> None:
        """Decode an image.

        Args:
            source: A file path, encoded bytes, a PIL image, or an H x W x 3 uint8 RGB array.
            target_size: The size that will be passed to `to_model_input`. If given, a large JPEG
                is decoded at reduced resolution, and at full resolution only on access to `rgb`.

        Raises:
            PhotoError: `source` cannot be read or decoded, or exceeds `MAX_PIXELS`.
        """
        # Set only for a JPEG decoded at reduced resolution: the file's bytes, and the region of
        # the reduced image, in fractional pixels, that corresponds to the full image.
        self._jpeg_bytes: bytes | None = None
        self._reduced_box: tuple[float, float, float, float] | None = None
        self._full_stored_rgb: Image.Image | None = None
        self._decode_lock = threading.Lock()
        self._source_name = _get_source_name(source)
        with wrap_decode_errors(source):
            image, (width, height) = self._decode_source(source, target_size)
            orientation = _read_orientation(image)
            self._stored_rgb, self._stored_alpha = split_rgb_and_alpha(image)
        if self._stored_rgb is source:
            self._stored_rgb = image.copy()  # The caller may modify or close `source`.
        self._color_info = {key: image.info[key] for key in _COLOR_INFO_KEYS if key in image.info}
        self._orientation = orientation if orientation in EXIF_TRANSPOSES else 1
        self.size = orient_size((width, height), self._orientation)

    @cached_property
    def rgb(self) -> Image.Image:
        """The color channels, in mode `RGB`."""
        return self._apply_orientation(self._decode_full_resolution())

    @cached_property
    def alpha(self) -> Image.Image | None:
        """The alpha channel in mode `L`, or None if the image is opaque."""
        if self._stored_alpha is None:
            return None
        return self._apply_orientation(self._stored_alpha)

    @cached_property
    def icc_profile(self) -> bytes | None:
        """The RGB ICC profile that describes `rgb`, or None for sRGB.

        Raises:
            PhotoError: The image is HDR, which 8-bit pixels with a profile cannot represent.
        """
        if not self._color_info:
            return None
        # Deferred: a mask does not need a profile.
        from lfsal.image.color_profiles import create_output_profile

        with wrap_decode_errors(self._source_name):
            return create_output_profile(self._color_info)

    @property
    def gray(self) -> Image.Image:
        """The image in mode `L`, composited on black. Used to read masks and saliency maps."""
        return _composite_on_background(self.rgb.convert("L"), self.alpha, "black")

    @property
    def rgb_on_white(self) -> Image.Image:
        """The image in mode `RGB`, composited on white like every model input."""
        return _composite_on_background(self.rgb, self.alpha, "white")

    def crop(self, box: Box) -> Image.Image:
        """Copy a `box` of `rgb`, without transposing the rest of the image."""
        stored_box = map_box_to_stored(box, self.size, self._orientation)
        return self._apply_orientation(crop_image(self._decode_full_resolution(), stored_box))

    def copy_rgb(self, add_alpha: bool = False) -> Image.Image:
        """Return `rgb` as a new image, in mode `RGBA` and opaque with `add_alpha`."""
        if self._jpeg_bytes is None or self._full_stored_rgb:
            image = self.crop((0, 0, *self.size))
        else:
            image = DecodedImage(self._jpeg_bytes).rgb  # It is then the only full-size copy.
        if add_alpha:
            image.im.setalpha()  # `putalpha` and `convert` would copy the pixels.
        return image._new(image.im)  # The same pixels, without a file object and its EXIF data.

    def to_model_input(self, size: int, box: Box | None = None) -> UInt8Array:
        """Composite the image on white and resize it to a square, with antialiasing.

        Args:
            size: The model's input size. The aspect ratio is not preserved.
            box: The part of the image to use. The default is all of it.

        Returns:
            A `size` x `size` x 3 RGB array.
        """
        rgb, source_box = self._stored_rgb_on_white, self._reduced_box
        if box is not None:
            source_box = map_box_to_stored(box, self.size, self._orientation)
            if self._reduced_box is not None:
                scale = self._reduced_box[2] / orient_size(self.size, self._orientation)[0]
                left, top, right, bottom = (value * scale for value in source_box)
                if min(right - left, bottom - top) >= size:
                    source_box = (left, top, right, bottom)
                else:
                    rgb = self._decode_full_resolution()  # A JPEG is opaque.
        # A smaller gap is faster. The whole image keeps the one that is close to training's resize.
        reducing_gap = 3 if box is None else 1.5
        resized = rgb.resize((size, size), Image.Resampling.BILINEAR, source_box, reducing_gap)
        return np.asarray(self._apply_orientation(resized))

    def stretch_image(self, image: Image.Image) -> Callable[[Box], Image.Image]:
        """Return a function from a box to its pixels in `image`, resized bilinearly to `size`."""
        scales = np.tile(np.divide(image.size, self.size), 2)
        return lambda box: image.resize(
            (box[2] - box[0], box[3] - box[1]),
            Image.Resampling.BILINEAR,
            tuple(np.minimum(scales * box, image.size * 2)),
        )

    def _decode_full_resolution(self) -> Image.Image:
        """Return the colors before EXIF orientation. A reduced JPEG is decoded again, once."""
        if self._jpeg_bytes is None:
            return self._stored_rgb
        with self._decode_lock:
            if self._full_stored_rgb is None:
                self._full_stored_rgb = DecodedImage(self._jpeg_bytes)._stored_rgb
            return self._full_stored_rgb

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_decode_lock": None}  # A lock cannot be pickled.

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _decode_lock=threading.Lock())

    @cached_property
    def _stored_rgb_on_white(self) -> Image.Image:
        return _composite_on_background(self._stored_rgb, self._stored_alpha, "white")

    def _apply_orientation(self, image: Image.Image) -> Image.Image:
        return apply_orientation(image, self._orientation)

    def _decode_source(
        self, source: ImageSource, target_size: int | None
    ) -> tuple[Image.Image, tuple[int, int]]:
        """Return the loaded image and its full-resolution size, before EXIF orientation."""
        if isinstance(source, np.ndarray | Image.Image):
            image = source if isinstance(source, Image.Image) else _convert_array_to_image(source)
            _validate_size(image)
            _load_pixels(image)
            return image, image.size

        suffix = Path(self._source_name).suffix
        with _open_source(source) as file:
            try:
                return self._decode_file(file, suffix, target_size)
            except ValueError as error:
                if "MAX_TEXT" not in str(error):
                    raise
            file.seek(0)
            with _raise_png_text_limits():  # Only on a retry, as it serializes decoding.
                return self._decode_file(file, suffix, target_size)

    def _decode_file(
        self, file: BinaryIO, suffix: str, target_size: int | None
    ) -> tuple[Image.Image, tuple[int, int]]:
        with _disable_pillow_pixel_limit():
            image = open_image(file, suffix)
        _validate_size(image)
        full_size = image.size
        draft = None
        # For HEIF, `draft` selects an embedded thumbnail, whose content can be out of date.
        if target_size and image.format in _JPEG_FORMATS:
            draft = image.draft(None, (2 * target_size, 2 * target_size))
        is_reduced = image.size != full_size
        _load_pixels(image)
        if draft is None or not is_reduced:
            return image, image.size  # Loading can change the size, as for a rotated TIFF.
        _, self._reduced_box = draft
        file.seek(0)
        self._jpeg_bytes = file.read()
        return image, full_size


def crop_image(image: Image.Image, box: Box) -> Image.Image:
    """Return `image.crop(box)`, without Pillow's pixel limit, which rejects a large `box`."""
    left, top, right, bottom = box
    output = Image.new(image.mode, (right - left, bottom - top), None)
    output.paste(image, (-left, -top))
    return output


@contextmanager
def wrap_decode_errors(source: object) -> Iterator[None]:
    """Convert decoder exceptions to a single-line `PhotoError` that identifies the image.

    Args:
        source: The `ImageSource` that the block decodes.

    Raises:
        PhotoError: `source` has an unsupported type, or the block raised an I/O or decoding error.
        MemoryError: Propagates unchanged, as the image may be valid.
    """
    if not isinstance(source, str | os.PathLike | bytes | Image.Image | np.ndarray):
        raise PhotoError(
            f"unsupported image source type {type(source).__name__}; "
            "pass a path, bytes, a PIL image or a height x width x 3 uint8 array"
        )
    source_name = _get_source_name(source)
    try:
        yield
    except UnidentifiedImageError as error:
        raise PhotoError(f"{source_name}: unsupported image format or corrupt file") from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's parsers raise arbitrary types for malformed files.
        raise PhotoError(f"{source_name}: {summarize_error(error)}") from error


def _get_source_name(source: object) -> str:
    return os.fsdecode(source) if isinstance(source, str | os.PathLike) else "input image"


def _open_source(source: str | os.PathLike[str] | bytes) -> BinaryIO:
    """Open bytes or a regular file. Opening a FIFO would block until it has a writer."""
    if isinstance(source, bytes):
        return io.BytesIO(source)
    path = Path(source)
    file_mode = path.stat().st_mode
    if not stat.S_ISREG(file_mode) and not stat.S_ISDIR(file_mode):
        file_type = "a named pipe (FIFO)" if stat.S_ISFIFO(file_mode) else "a device or socket"
        raise ValueError(f"is {file_type}, not a regular file")
    return path.open("rb")


def _read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, or 1 if it is missing or the EXIF data cannot be parsed."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except struct.error, SyntaxError, ValueError, TypeError, OSError, LookupError, OverflowError:
        return 1


def _composite_on_background(
    image: Image.Image, alpha: Image.Image | None, background_color: str
) -> Image.Image:
    if alpha is None:
        return image
    background = Image.new(image.mode, image.size, background_color)
    return Image.composite(image, background, alpha)


def _convert_array_to_image(array: NDArray[Any]) -> Image.Image:
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3:
        raise ValueError(
            f"unsupported array with shape {array.shape} and dtype {array.dtype}; "
            "pass a height x width x 3 uint8 RGB array or a PIL image"
        )
    return Image.fromarray(array)


def _validate_size(image: Image.Image) -> None:
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise ValueError(
            f"image size {image.width}x{image.height} is outside the supported range of "
            f"1 pixel to {MAX_PIXELS // 10**6} megapixels"
        )


def _load_pixels(image: Image.Image) -> None:
    if image.format == "TIFF":  # Only the TIFF plugin checks Pillow's pixel limit again in `load`.
        with _disable_pillow_pixel_limit():
            image.load()
    else:
        image.load()


@contextmanager
def _disable_pillow_pixel_limit() -> Iterator[None]:
    """Suspend the process-wide `Image.MAX_IMAGE_PIXELS`; callers enforce `MAX_PIXELS` instead.

    Pillow's default rejects the 200-megapixel images of some phone cameras.
    """
    with _pillow_pixel_limit_lock:
        original_limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = original_limit


@contextmanager
def _raise_png_text_limits() -> Iterator[None]:
    """Raise Pillow's process-wide limits on PNG text chunks, which large XMP packets exceed."""
    from PIL import PngImagePlugin  # Deferred to reduce start-up time.

    with _png_text_limit_lock:
        original_limits = PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY
        PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY = _MAX_PNG_TEXT_BYTES
        try:
            yield
        finally:
            PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY = original_limits
