"""The geometry, timing and color properties that an output video inherits from its input."""

import struct
from fractions import Fraction
from typing import NamedTuple

from av import VideoCodecContext, VideoFrame, VideoStream
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc

# Matrix coefficients, as numbered by ITU-T H.273.
MATRIX_BT709 = 1
_MATRIX_RESERVED = 3
_MATRIX_BT601 = 6
_MATRIX_BT2020 = 9
_YUV_MATRICES = (MATRIX_BT709, 4, 5, _MATRIX_BT601, 7, _MATRIX_BT2020)
"""The matrices that libswscale converts to and from RGB."""

_MAX_STANDARD_DEFINITION_PIXELS = 1024 * 576
_HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_DEFAULT_FRAME_RATE = 30
_MAX_FRAME_RATE = 480
_EXIF_ORIENTATIONS = {
    # The key: whether the axes are swapped, and then whether x and y are reversed.
    (False, False, False): 1,
    (False, True, False): 2,
    (False, True, True): 3,
    (False, False, True): 4,
    (True, False, False): 5,
    (True, True, False): 6,
    (True, True, True): 7,
    (True, False, True): 8,
}


class ColorTags(NamedTuple):
    """The color description of YUV frames, as values of FFmpeg's enumerations."""

    matrix: int
    range: int
    primaries: int
    transfer: int


class VideoProperties(NamedTuple):
    """The properties of a video, from its container and its first frame.

    Attributes:
        size: The stored width and height, after cropping and before rotation.
        crop: The top, bottom, left and right borders that the container hides, in pixels.
        sample_aspect_ratio: A pixel's displayed width divided by its height.
        coded_sample_aspect_ratio: The same for the first frame, ignoring the container's value.
        display_matrix: The container's 3 x 3 display transform, or None.
        time_base: The unit of timestamps, in seconds.
        frame_rate: The nominal frame rate. Timestamps may deviate from it.
        color: The color description of the output.
        has_alpha: Whether frames have an alpha channel.
    """

    size: tuple[int, int]
    crop: tuple[int, int, int, int]
    sample_aspect_ratio: Fraction
    coded_sample_aspect_ratio: Fraction
    display_matrix: tuple[int, ...] | None
    time_base: Fraction
    frame_rate: Fraction
    color: ColorTags
    has_alpha: bool

    @property
    def orientation(self) -> int:
        """The EXIF orientation that is closest to `display_matrix`."""
        if self.display_matrix is None:
            return 1
        # A stored point (x, y) is displayed at (a * x + c * y, b * x + d * y).
        a, b, _, c, d, *_ = self.display_matrix
        key = (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)
        return _EXIF_ORIENTATIONS[key]


def is_hdr(frame: VideoFrame) -> bool:
    """Return whether the transfer function of `frame` is PQ or HLG."""
    return frame.color_trc in _HDR_TRANSFERS


def select_matrix(frame: VideoFrame) -> int:
    """Return the color matrix of `frame`, or the one that players assume for its size."""
    if frame.colorspace in _YUV_MATRICES:
        return frame.colorspace
    if frame.colorspace > _MATRIX_RESERVED:
        raise ValueError(f"unsupported color matrix {frame.colorspace} (ITU-T H.273)")
    if is_hdr(frame):
        return _MATRIX_BT2020
    is_high_definition = frame.width * frame.height > _MAX_STANDARD_DEFINITION_PIXELS
    return MATRIX_BT709 if is_high_definition else _MATRIX_BT601


def read_properties(
    stream: VideoStream, decoder: VideoCodecContext, first_frame: VideoFrame
) -> VideoProperties:
    """Return the properties of `stream`, of which `decoder` has just decoded `first_frame`."""
    display_matrix = first_frame.side_data.get("DISPLAYMATRIX")
    crop_bytes = stream.cctx.coded_side_data.get("frame_cropping", bytes(16))
    top, bottom, left, right = struct.unpack("<4I", crop_bytes)
    pixel_format = first_frame.format
    return VideoProperties(
        size=(first_frame.width - left - right, first_frame.height - top - bottom),
        crop=(top, bottom, left, right),
        sample_aspect_ratio=Fraction(1) * (stream.sample_aspect_ratio or 1),
        coded_sample_aspect_ratio=Fraction(1) * (decoder.sample_aspect_ratio or 1),
        display_matrix=struct.unpack("=9i", bytes(display_matrix)) if display_matrix else None,
        time_base=Fraction(1) * stream.time_base,
        frame_rate=_select_frame_rate(stream),
        color=_select_color_tags(first_frame),
        has_alpha=pixel_format.has_palette or any(c.is_alpha for c in pixel_format.components),
    )


def _select_frame_rate(stream: VideoStream) -> Fraction:
    frame_rate = Fraction(1) * (stream.average_rate or stream.guessed_rate or 0)
    # For a browser recording FFmpeg guesses the clock rate, which would inflate the H.264 level.
    return frame_rate if 0 < frame_rate <= _MAX_FRAME_RATE else Fraction(_DEFAULT_FRAME_RATE)


def _select_color_tags(frame: VideoFrame) -> ColorTags:
    """Return the tags of `frame`, except where its conversion to SDR YUV changes them."""
    if is_hdr(frame):
        return ColorTags(MATRIX_BT709, ColorRange.MPEG, ColorPrimaries.BT709, ColorTrc.BT709)
    is_rgb = frame.format.is_rgb or frame.format.has_palette
    color_range = ColorRange.MPEG if is_rgb else frame.color_range or ColorRange.MPEG
    return ColorTags(select_matrix(frame), color_range, frame.color_primaries, frame.color_trc)
