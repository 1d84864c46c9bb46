"""Validation and sequential decoding of an input video."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
from av import Packet, VideoFrame, VideoStream
from av.container import InputContainer
from av.stream import Disposition, Stream

from lfsal.errors import LfsalError, summarize_error
from lfsal.video.formats import INPUT_DEMUXERS
from lfsal.video.normalization import normalize_frames
from lfsal.video.properties import is_hdr, read_properties
from lfsal.video.truncation import read_declared_size

MAX_FRAME_PIXELS = 36_000_000
"""The largest accepted width times height, which is slightly above 8K."""

_MAX_BACKWARD_JUMP_SECONDS = 1


def open_container(path: Path) -> InputContainer:
    """Open a local video file for reading.

    Args:
        path: The video file.

    Returns:
        The container, which the caller must close.

    Raises:
        LfsalError: `path` is not a readable regular file in a supported format.
    """
    with _wrap_read_errors(path):
        path.stat()  # Raises the specific error for a missing file.
        if not path.is_file():  # Opening a FIFO would block.
            raise LfsalError(f"{path}: is not a regular file")
        try:
            # FFmpeg would parse a relative path that contains a colon as a URL.
            return av.open(
                path.absolute(), "r", options={"format_whitelist": ",".join(INPUT_DEMUXERS)}
            )
        except (av.InvalidDataError, av.EOFError, av.ArgumentError) as error:
            raise LfsalError(
                f"{path}: unsupported video format, or corrupt or truncated file"
            ) from error


class VideoReader:
    """Reads the main video stream and the audio streams of a file.

    Attributes:
        properties: The properties of the frames that `read_frames` yields.
        audio_streams: The audio streams that have a decoder.
        frame_count: The number of frames, which may be an estimate, or None if it is unknown.
        notices: Messages about content that is converted or omitted. `read_frames` can add one.
    """

    def __init__(self, path: Path, container: InputContainer, thread_count: int) -> None:
        """Validate a video and read its properties.

        Args:
            path: The video file.
            container: The result of `open_container(path)`, from which nothing has been read.
            thread_count: The number of decoder threads.

        Raises:
            LfsalError: The file is truncated, has no decodable video stream, or exceeds
                `MAX_FRAME_PIXELS`.
        """
        self._path = path
        self._container = container
        self._thread_count = thread_count
        self._corrupt_frame_count = 0
        # PyAV sets this flag, which generates timestamps in decoding order for H.264 in AVI.
        container.flags &= ~av.container.Flags.gen_pts.value
        with _wrap_read_errors(path):
            file_size = path.stat().st_size
            declared_size = read_declared_size(path, container)
            if file_size < declared_size:
                raise LfsalError(
                    f"{path}: truncated file: {file_size} of at least {declared_size} bytes"
                )
            self._stream = _select_video_stream(container, thread_count)
            first_frame = _decode_first_frame(path)
            self.properties = read_properties(self._stream, first_frame)
        self.audio_streams = [stream for stream in container.streams.audio if stream.cctx]
        estimated_count = (container.duration or 0) * self.properties.frame_rate / av.time_base
        self.frame_count = self._stream.frames or round(estimated_count) or None
        self.notices = list(self._describe_conversions(first_frame))

    def read_frames(self, handle_audio: Callable[[Packet[Stream]], None]) -> Iterator[VideoFrame]:
        """Decode the video stream. Corrupt frames are concealed or skipped, with a notice.

        Args:
            handle_audio: Called with each packet of `audio_streams`, in file order.

        Yields:
            Frames with `properties`, in `yuv420p`, with strictly increasing timestamps.

        Raises:
            LfsalError: Reading failed, or the timestamps jump backward.
        """
        with _wrap_read_errors(self._path):
            frames = self._repair_timestamps(self._decode_frames(handle_audio))
            yield from normalize_frames(frames, self.properties, self._thread_count)
        if self._corrupt_frame_count:
            self.notices.append(f"corrupt frames skipped or concealed: {self._corrupt_frame_count}")

    def _decode_frames(
        self, handle_audio: Callable[[Packet[Stream]], None]
    ) -> Iterator[VideoFrame]:
        start_time = Fraction(0)
        if self._container.format.flags & av.format.Flags.ts_discont.value:
            # An MPEG stream starts at an arbitrary clock value, which players ignore.
            start_time = Fraction(self._container.start_time or 0, av.time_base)
        for packet in self._container.demux(self._stream, *self.audio_streams):
            _subtract_start_time(packet, start_time)
            if packet.stream is not self._stream:
                handle_audio(packet)
                continue
            try:
                frames = self._stream.decode(packet)
            except av.InvalidDataError:
                self._corrupt_frame_count += 1
                continue
            for frame in frames:
                self._corrupt_frame_count += frame.is_corrupt
                yield frame

    def _repair_timestamps(self, frames: Iterator[VideoFrame]) -> Iterator[VideoFrame]:
        """Fill in missing timestamps and durations, and separate duplicate timestamps."""
        time_base = self.properties.time_base
        nominal_duration = max(1, round(1 / (self.properties.frame_rate * time_base)))
        previous_pts = None
        for frame in frames:
            pts = frame.best_effort_timestamp
            if previous_pts is None:
                pts = pts or 0
            elif pts is None:
                pts = previous_pts + nominal_duration
            elif (previous_pts - pts) * time_base > _MAX_BACKWARD_JUMP_SECONDS:
                raise ValueError(
                    f"timestamps jump back from {float(previous_pts * time_base):.1f} s to "
                    f"{float(pts * time_base):.1f} s, as in concatenated files; remux the video"
                )
            else:
                pts = max(pts, previous_pts + 1)
            frame.pts = previous_pts = pts
            frame.duration = frame.duration or nominal_duration
            yield frame

    def _describe_conversions(self, first_frame: VideoFrame) -> Iterator[str]:
        streams = self._container.streams
        if is_hdr(first_frame):
            yield "HDR is tone-mapped to 8-bit SDR (BT.709)"
        elif (bit_depth := first_frame.format.components[0].bits) > 8:
            yield f"{bit_depth}-bit color is reduced to 8 bits"
        if first_frame.interlaced_frame:
            yield "interlaced frames are deinterlaced"
        # The VP8 and VP9 decoders do not output the alpha channel that this WebM tag declares.
        has_alpha_tag = any(key.lower() == "alpha_mode" for key in self._stream.metadata)
        if has_alpha_tag or any(component.is_alpha for component in first_frame.format.components):
            yield "the input's alpha channel is ignored"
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


def _select_video_stream(container: InputContainer, thread_count: int) -> VideoStream:
    """Return the main video stream, with its decoder configured."""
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
    decoder.thread_type = "AUTO"
    decoder.thread_count = thread_count
    return stream


def _decode_first_frame(path: Path) -> VideoFrame:
    """Decode one frame from a separate container, as not every format can seek back exactly."""
    with open_container(path) as container:
        for packet in container.demux(_select_video_stream(container, thread_count=1)):
            try:
                return next(iter(packet.decode()))
            except av.InvalidDataError, StopIteration:
                continue
    raise ValueError("has no decodable video frame")


def _subtract_start_time(packet: Packet[Stream], start_time: Fraction) -> None:
    if start_time and packet.size:
        offset = round(start_time / packet.time_base)
        packet.pts = None if packet.pts is None else packet.pts - offset
        packet.dts = None if packet.dts is None else packet.dts - offset
