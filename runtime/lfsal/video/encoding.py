"""Encoding and atomic writing of an output video."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import av
from av import AudioStream, Packet, VideoFrame, VideoStream
from av.container import OutputContainer
from av.stream import Stream
from av.video.frame import PictureType

from lfsal.errors import LfsalError, summarize_error
from lfsal.filesystem import embed_checksum, write_atomically
from lfsal.video.audio import AudioTrack
from lfsal.video.formats import OUTPUT_METADATA, OutputFormat
from lfsal.video.properties import VideoProperties


class VideoWriter:
    """Writes one video stream and any number of audio streams. It is not thread-safe.

    Attributes:
        notices: Messages about content that is converted.
    """

    def __init__(
        self,
        path: Path,
        container: OutputContainer,
        video_stream: VideoStream,
        audio_tracks: dict[int, AudioTrack],
    ) -> None:
        """Use `open_writer` instead, which creates and finalizes the container."""
        self._path = path
        self._container = container
        self._video_stream = video_stream
        self._audio_tracks = audio_tracks
        self._durations_by_pts: dict[int | None, int] = {}
        self.notices = [track.notice for track in audio_tracks.values() if track.notice]
        if video_stream.cctx.pix_fmt == "yuv444p":
            self.notices.append(
                "an odd width or height requires H.264 with 4:4:4 chroma, which some players "
                "cannot decode; a .webm has no such restriction"
            )

    def write_frame(self, frame: VideoFrame) -> None:
        """Encode the next frame, which must have a timestamp and a duration."""
        frame.pict_type = PictureType.NONE  # Otherwise the encoder repeats the input's choice.
        self._durations_by_pts[frame.pts] = frame.duration
        self._encode_frame(frame)

    def write_audio(self, packet: Packet[Stream]) -> None:
        """Write the next packet of one of the input's audio streams."""
        with _wrap_write_errors(self._path):
            self._audio_tracks[packet.stream_index].write_packet(packet)

    def flush(self) -> None:
        """Write the frames that the encoders have buffered."""
        self._encode_frame(None)
        for track in self._audio_tracks.values():
            track.flush()

    def _encode_frame(self, frame: VideoFrame | None) -> None:
        for packet in self._video_stream.encode(frame):
            # Encoders drop the duration, which determines how long the last frame is shown.
            packet.duration = self._durations_by_pts.pop(packet.pts, None)
            self._container.mux(packet)


@contextmanager
def open_writer(
    path: Path,
    output_format: OutputFormat,
    properties: VideoProperties,
    audio_streams: Sequence[AudioStream],
    is_transparent: bool,
    thread_count: int,
) -> Iterator[VideoWriter]:
    """Write a video. `path` is created or replaced only if the block succeeds.

    No container metadata of the input is written, so the output has no location or device tags.

    Args:
        path: The output file.
        output_format: The container and its codecs.
        properties: The properties of the frames to be written.
        audio_streams: The input's audio streams.
        is_transparent: Whether the frames have an alpha channel.
        thread_count: The number of encoder threads.

    Yields:
        The writer.

    Raises:
        LfsalError: Encoding or writing failed.
    """
    with _wrap_write_errors(path), write_atomically(path) as temporary_path:
        container = av.open(
            temporary_path.absolute(), "w", output_format.muxer, output_format.muxer_options
        )
        try:
            container.metadata.update(OUTPUT_METADATA)
            video_stream = _add_video_stream(container, output_format, properties, is_transparent)
            video_stream.cctx.thread_type = "AUTO"
            video_stream.cctx.thread_count = thread_count
            audio_tracks = {
                stream.index: AudioTrack(stream, container, output_format)
                for stream in audio_streams
            }
            container.start_encoding()
            writer = VideoWriter(path, container, video_stream, audio_tracks)
            yield writer
            writer.flush()
        except BaseException:
            with suppress(av.FFmpegError):  # It would hide the original error.
                container.close()
            raise
        container.close()
        with temporary_path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
            embed_checksum(content)


@contextmanager
def _wrap_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        raise LfsalError(f"cannot write {path}: {summarize_error(error)}") from error


def _add_video_stream(
    container: OutputContainer,
    output_format: OutputFormat,
    properties: VideoProperties,
    is_transparent: bool,
) -> VideoStream:
    stream = container.add_stream(
        output_format.video_encoder, properties.frame_rate, output_format.video_options
    )
    assert isinstance(stream, VideoStream)
    encoder = stream.cctx
    encoder.width, encoder.height = properties.size
    if is_transparent:
        encoder.pix_fmt = "yuva420p"
    elif encoder.name == "libx264" and (encoder.width % 2 or encoder.height % 2):
        encoder.pix_fmt = "yuv444p"
    else:
        encoder.pix_fmt = "yuv420p"
    stream.time_base = encoder.time_base = properties.time_base
    encoder.sample_aspect_ratio = properties.sample_aspect_ratio
    stream.set_display_matrix(properties.display_matrix)
    encoder.colorspace = properties.color.matrix
    encoder.color_range = properties.color.range
    encoder.color_primaries = properties.color.primaries
    encoder.color_trc = properties.color.transfer
    return stream
