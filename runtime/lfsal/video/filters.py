"""Conversion of decoded frames to progressive 8-bit SDR RGB at one size, with FFmpeg's filters."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby

import av
from av import VideoFrame
from av.filter import Graph
from av.video.reformatter import ColorTrc

from lfsal.video.properties import VideoProperties, is_hdr, select_matrix

# With these options, a conversion to RGB and back neither darkens a frame nor blurs its chroma.
_SCALE_OPTIONS = "flags=neighbor+accurate_rnd+full_chroma_int:in_chroma_loc=center"

# The inverse transfer functions of ITU-R BT.2100, from a signal X to light in units of 1000 nits.
_LINEARIZATIONS: dict[int, str] = {
    ColorTrc.ARIB_STD_B67: (
        "pow(if(lte(X,0.5),X*X/3,(exp((X-0.55991073)/0.17883277)+0.28466892)/12),1.2)"
    ),
    ColorTrc.SMPTE2084: (
        "10*pow(max(pow(X,1/78.84375)-0.8359375,0)/(18.8515625-18.6875*pow(X,1/78.84375)),6.277395)"
    ),
}
_BT2020_TO_BT709 = (
    "rr=1.6605:rg=-0.5876:rb=-0.0728:"
    "gr=-0.1246:gg=1.1329:gb=-0.0083:"
    "br=-0.0182:bg=-0.1006:bb=1.1187"
)
# Light is kept up to 0.4 times HDR's reference white of 203 nits, and then compressed so that 1000
# nits become SDR's white. libswscale's own tone maps either dim or clip reference white.
_TONE_CURVE = "pow(min(X/0.203,0.4)+1/(1/max(X/0.203-0.4,1e-9)+1.446),1/2.4)"


def convert_frames(
    frames: Iterable[VideoFrame], properties: VideoProperties, thread_count: int
) -> Iterator[VideoFrame]:
    """Yield each frame as `gbrp` or `gbrap`: deinterlaced, cropped, tone-mapped and letterboxed.

    The size and the format of `frames` may change in the middle. Timestamps are kept.
    """
    for _, group in groupby(frames, _get_frame_format):
        first_frame = next(group)
        graph = Graph()
        graph.threads = thread_count
        graph.link_nodes(
            graph.add_buffer(first_frame, time_base=properties.time_base),
            *(graph.add(*arguments) for arguments in _list_filters(first_frame, properties)),
            graph.add("buffersink"),
        ).configure()
        for frame in chain([first_frame], group, [None]):  # None flushes the graph.
            graph.vpush(frame)
            with suppress(av.BlockingIOError, av.EOFError):
                while True:
                    yield graph.vpull()


def _get_frame_format(frame: VideoFrame) -> tuple[object, ...]:
    """Return the values for which a filter graph is configured."""
    return (
        (frame.width, frame.height, frame.format.name, frame.interlaced_frame),
        (frame.colorspace, frame.color_range, frame.color_trc),
    )


def _list_filters(frame: VideoFrame, properties: VideoProperties) -> Iterator[tuple[str, str]]:
    """Yield the name and the arguments of each filter for frames like `frame`."""
    if frame.interlaced_frame:
        yield "bwdif", "mode=send_frame"
        yield "settb", str(properties.time_base)  # bwdif halves the time base.
    # Cropping follows the conversion to RGB, in which an offset can be odd.
    yield "scale", f"in_color_matrix={select_matrix(frame)}:{_SCALE_OPTIONS}"
    if is_hdr(frame):
        yield "format", "gbrap16" if properties.has_alpha else "gbrp16"
        yield _create_lookup_filter(_LINEARIZATIONS[frame.color_trc])
        yield "colorchannelmixer", _BT2020_TO_BT709
        yield _create_lookup_filter(_TONE_CURVE)
        yield "scale", "sws_dither=none"
    # libswscale's accurate conversion is twice as fast to planar RGB as to packed RGB.
    yield "format", "gbrap" if properties.has_alpha else "gbrp"
    top, bottom, left, right = properties.crop
    yield "crop", f"iw-{left + right}:ih-{top + bottom}:{left}:{top}"
    # A frame whose displayed shape differs from the first one's is letterboxed.
    width, height = properties.size
    aspect = f"(dar/({properties.coded_sample_aspect_ratio}))"
    fitted_size = f"w=round(min({width},{height}*{aspect})):h=round(min({height},{width}/{aspect}))"
    yield "scale", f"{fitted_size}:eval=frame"
    padding_color = "black@0" if properties.has_alpha else "black"
    yield "pad", f"{width}:{height}:-1:-1:{padding_color}:eval=frame"


def _create_lookup_filter(expression: str) -> tuple[str, str]:
    """Return a filter that maps each color value X, from 0 to 1, to `expression`."""
    scaled_expression = f"maxval*{expression.replace('X', '(val/maxval)')}+0.5"
    return "lutrgb", ":".join(f"{channel}={scaled_expression}" for channel in "rgb")
