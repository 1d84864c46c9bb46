"""Validation and sequential decoding of an input video."""

import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import av
from av import Packet, VideoCodecContext, VideoFrame, VideoStream
from av.container import InputContainer
from av.stream import Disposition, Stream
from PIL import Image

from lfsal.errors import LfsalError, summarize_error
from lfsal.image.color_modes import attach_alpha
from lfsal.image.orientation import apply_orientation
from lfsal.video.filters import convert_frames
from lfsal.video.formats import INPUT_DEMUXERS
from lfsal.video.frame_image import convert_plane
from lfsal.video.properties import VideoProperties, is_hdr, read_properties
from lfsal.video.timestamps import make_timestamps_increasing, remove_discontinuities
from lfsal.video.truncation import validate_file_size

MAX_FRAME_PIXELS = 36_000_000
"""The largest accepted width times height, which is slightly above 8K."""

_DEMUXER_OPTIONS = {"format_whitelist": ",".join(INPUT_DEMUXERS), "flv_full_metadata": "1"}
# FFmpeg's own decoders of these codecs ignore the alpha channel.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}


class FrameTiming(NamedTuple):
    """A frame's timestamp and duration, in the video's time base."""

    pts: int | None
    duration: int


@contextmanager
def open_reader(path: Path, thread_count: int) -> Iterator[VideoReader]:
    """Open a video for the block, or raise an `LfsalError` that says why it cannot be read."""
    with _open_container(path) as container:
        with _wrap_read_errors(path):
            reader = VideoReader(path, container, thread_count)
        yield reader


class VideoReader:
    """Reads the main video stream and the audio streams of a file.

    Attributes:
        properties: The properties of the video.
        audio_streams: The audio streams that have a decoder.
        frame_count: The number of frames, which may be an estimate, or None if it is unknown.
        notices: Messages about content that is converted or omitted. `read_frames` can add one.
    """

    def __init__(self, path: Path, container: InputContainer, thread_count: int) -> None:
        """Use `open_reader` instead."""
        self._path = path
        self._container = container
        self._thread_count = thread_count
        self._corrupt_frame_count = 0
        # PyAV sets this flag, which generates timestamps in decoding order for H.264 in AVI.
        container.flags &= ~av.container.Flags.gen_pts.value
        validate_file_size(path, container)
        self._stream, self._decoder = _open_video_stream(container, thread_count)
        first_frame, self.properties = _probe_video(path)
        self.audio_streams = [stream for stream in container.streams.audio if stream.cctx]
        estimated_count = (container.duration or 0) * self.properties.frame_rate / av.time_base
        self.frame_count = self._stream.frames or round(estimated_count) or None
        self.notices = list(self._describe_conversions(first_frame))

    def read_frames(
        self, handle_audio: Callable[[Packet[Stream]], None]
    ) -> Iterator[tuple[Image.Image, FrameTiming]]:
        """Yield each upright frame, all of one size, and its timing, which strictly increases.

        Corrupt frames are concealed or skipped, with a notice. `handle_audio` gets each packet of
        `audio_streams`, in file order.
        """
        with _wrap_read_errors(self._path):
            frames = make_timestamps_increasing(self._decode_frames(handle_audio), self.properties)
            for frame in convert_frames(frames, self.properties, self._thread_count):
                yield self._convert_to_image(frame), FrameTiming(frame.pts, frame.duration)
        if self._corrupt_frame_count:
            self.notices.append(f"corrupt frames skipped or concealed: {self._corrupt_frame_count}")

    def _decode_frames(
        self, handle_audio: Callable[[Packet[Stream]], None]
    ) -> Iterator[VideoFrame]:
        packets = self._container.demux(self._stream, *self.audio_streams)
        for packet in remove_discontinuities(packets, self._container, self.properties.frame_rate):
            if packet.stream is not self._stream:
                handle_audio(packet)
                continue
            frames = _decode_packet(self._decoder, packet)
            self._corrupt_frame_count += frames is None
            for frame in frames or ():
                self._corrupt_frame_count += frame.is_corrupt
                yield frame

    def _convert_to_image(self, frame: VideoFrame) -> Image.Image:
        green, blue, red, *alpha = map(convert_plane, frame.planes)
        image = Image.merge("RGB", (red, green, blue))
        if alpha:
            # A player that ignores the output's alpha channel must not reveal hidden colors.
            image = attach_alpha(image, alpha[0])
        return apply_orientation(image, self.properties.orientation)

    def _describe_conversions(self, first_frame: VideoFrame) -> Iterator[str]:
        streams = self._container.streams
        if is_hdr(first_frame):
            yield "HDR is tone-mapped to 8-bit SDR (BT.709)"
        elif (bit_depth := first_frame.format.components[0].bits) > 8:
            yield f"{bit_depth}-bit color is reduced to 8 bits"
        if first_frame.interlaced_frame:
            yield "interlaced frames are deinterlaced"
        if streams.subtitles:
            yield "subtitles are omitted"
        for stream in streams.audio:
            if stream not in self.audio_streams:
                yield f"audio stream {stream.index} has an unsupported codec and is omitted"


@contextmanager
def _wrap_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, OSError, ValueError) as error:
        raise LfsalError(f"{path}: {summarize_error(error)}") from error


def _open_container(path: Path) -> InputContainer:
    with _wrap_read_errors(path):
        if not stat.S_ISREG(path.stat().st_mode):  # Opening a FIFO would block.
            raise ValueError("is not a regular file")
        if not path.stat().st_size:
            raise ValueError("the file is empty")
        try:
            # FFmpeg would parse a relative path that contains a colon as a URL.
            return av.open(path.absolute(), "r", options=_DEMUXER_OPTIONS)
        except (av.InvalidDataError, av.EOFError, av.ArgumentError) as error:
            raise ValueError("unsupported video format, or corrupt or truncated file") from error


def _open_video_stream(
    container: InputContainer, thread_count: int
) -> tuple[VideoStream, VideoCodecContext]:
    """Return the main video stream and its decoder."""
    stream = container.streams.best("video")
    if not isinstance(stream, VideoStream) or stream.disposition & Disposition.attached_pic:
        raise ValueError("has no video stream")
    decoder = stream.cctx
    if not decoder:
        raise ValueError("unsupported video codec")
    if decoder.width * decoder.height > MAX_FRAME_PIXELS:
        raise ValueError(
            f"frame size {decoder.width}x{decoder.height} exceeds the limit of "
            f"{MAX_FRAME_PIXELS // 10**6} megapixels"
        )
    if decoder.name in _ALPHA_DECODERS and "alpha_mode" in map(str.lower, stream.metadata):
        decoder = _create_alpha_decoder(decoder)
    decoder.thread_type = "AUTO"
    decoder.thread_count = thread_count
    return stream, decoder


def _create_alpha_decoder(template: VideoCodecContext) -> VideoCodecContext:
    decoder = av.CodecContext.create(_ALPHA_DECODERS[template.name], "r")
    assert isinstance(decoder, VideoCodecContext)
    for name in ("colorspace", "color_range", "color_primaries", "color_trc"):
        setattr(decoder, name, getattr(template, name))
    return decoder


def _decode_packet(decoder: VideoCodecContext, packet: Packet[Any]) -> list[VideoFrame] | None:
    """Return the frames that `packet` completes, or None if it is corrupt."""
    try:
        return decoder.decode(packet)
    except av.MemoryError:
        raise
    except av.FFmpegError:  # Decoders report invalid data with many error codes.
        return None


def _probe_video(path: Path) -> tuple[VideoFrame, VideoProperties]:
    """Decode one frame from a separate container, as not every format can seek back exactly."""
    with _open_container(path) as container:
        stream, decoder = _open_video_stream(container, thread_count=1)
        for packet in container.demux(stream):
            if frames := _decode_packet(decoder, packet):
                return frames[0], read_properties(stream, decoder, frames[0])
        raise ValueError(
            f"no {decoder.name} frame can be decoded; the file is corrupt or encrypted"
        )
