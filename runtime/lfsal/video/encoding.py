"""Encoding and atomic writing of an output video."""

import mmap
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import av
import numpy as np
from av import Packet, VideoFrame, VideoStream
from av.container import OutputContainer
from av.stream import Stream
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter
from PIL import Image

from lfsal.errors import LfsalError, summarize_error
from lfsal.filesystem import CHECKSUM_PLACEHOLDER, embed_checksum, write_atomically
from lfsal.image.orientation import apply_orientation
from lfsal.output_options import OutputOptions
from lfsal.video.audio import AudioTrack
from lfsal.video.decoding import FrameTiming, VideoReader
from lfsal.video.formats import OutputFormat, select_output_format
from lfsal.video.properties import MATRIX_BT709, ColorTags, VideoProperties

_PIXEL_FORMATS_BY_MODE = {"L": "gray", "RGB": "rgb24", "RGBA": "rgba"}
_INVERSE_ORIENTATIONS = {6: 8, 8: 6}
"""The EXIF orientations that are not their own inverse."""


class VideoWriter:
    """Writes one video stream and any number of audio streams. `notices` lists conversions."""

    def __init__(
        self,
        path: Path,
        container: OutputContainer,
        output_format: OutputFormat,
        reader: VideoReader,
        color: ColorTags,
        thread_count: int,
    ) -> None:
        """Use `open_writer` instead, which creates and finalizes the container."""
        self._path = path
        self._container = container
        self._properties = reader.properties
        self._stream = _add_video_stream(container, output_format, reader.properties)
        encoder = self._stream.cctx
        encoder.colorspace, encoder.color_range, encoder.color_primaries, encoder.color_trc = color
        encoder.thread_type = "AUTO"
        encoder.thread_count = thread_count
        self._stores_alpha = output_format.has_alpha
        self._audio_tracks = {
            stream.index: AudioTrack(stream, container, output_format)
            for stream in reader.audio_streams
        }
        self._durations_by_pts: dict[int | None, int] = {}
        self._thread_state = threading.local()
        self.notices = [track.notice for track in self._audio_tracks.values() if track.notice]
        if encoder.pix_fmt == "yuv444p":
            self.notices.append(
                "an odd width or height requires H.264 with 4:4:4 chroma, which some players "
                "cannot decode; a .webm has no such restriction"
            )

    def prepare_frame(self, image: Image.Image, timing: FrameTiming) -> Callable[[], None]:
        """Convert an upright frame on any thread, and return a function that encodes it."""
        if image.mode == "RGBA" and not self._stores_alpha:
            foreground, image = image, Image.new("RGB", image.size)
            image.paste(foreground, mask=foreground)
        orientation = self._properties.orientation
        image = apply_orientation(image, _INVERSE_ORIENTATIONS.get(orientation, orientation))
        frame = VideoFrame.from_numpy_buffer(np.asarray(image), _PIXEL_FORMATS_BY_MODE[image.mode])
        encoder = self._stream.cctx
        frame.colorspace, frame.color_range = encoder.colorspace, ColorRange.JPEG
        # A reformatter caches its filter, and is not thread-safe.
        reformatter = vars(self._thread_state).setdefault("reformatter", VideoReformatter())
        frame = reformatter.reformat(
            frame,
            format=encoder.pix_fmt,
            interpolation=Interpolation.AREA,
            dst_color_range=encoder.color_range,
            threads=1,
        )
        frame.pts, frame.duration = timing
        frame.time_base = self._properties.time_base
        return partial(self._encode_frame, frame)

    def write_audio(self, packet: Packet[Stream]) -> None:
        """Write the next packet of one of the input's audio streams."""
        with _wrap_write_errors(f"audio stream {packet.stream_index} to {self._path}"):
            self._audio_tracks[packet.stream_index].write_packet(packet)

    def flush(self) -> None:
        """Write the frames that the encoders have buffered."""
        self._encode_frame(None)
        for track in self._audio_tracks.values():
            track.flush()

    def _encode_frame(self, frame: VideoFrame | None) -> None:
        if frame is not None:
            self._durations_by_pts[frame.pts] = frame.duration
        for packet in self._stream.encode(frame):
            # Encoders drop the duration, which determines how long the last frame is shown.
            packet.duration = self._durations_by_pts.pop(packet.pts, None)
            self._container.mux(packet)


@contextmanager
def open_writer(
    path: Path, reader: VideoReader, options: OutputOptions, thread_count: int
) -> Iterator[VideoWriter]:
    """Yield a writer. `path` is created or replaced only if the block succeeds.

    No container metadata of the input is written, so the output has no location or device tags.
    """
    keeps_alpha = reader.properties.has_alpha and options.output_type in ("blur", "overlay")
    output_format = select_output_format(path, options.is_transparent, keeps_alpha)
    color = reader.properties.color
    if options.output_type == "mask":
        color = color._replace(range=ColorRange.JPEG)  # The luma values are the mask's.
    elif output_format.video_encoder.startswith("prores"):
        # ProRes cannot declare full range, nor every matrix.
        color = color._replace(matrix=MATRIX_BT709, range=ColorRange.MPEG)
    with _wrap_write_errors(path), write_atomically(path) as temporary_path:
        container = av.open(
            temporary_path.absolute(), "w", output_format.muxer, output_format.muxer_options
        )
        try:
            container.metadata["comment"] = f"Created with {CHECKSUM_PLACEHOLDER}"
            writer = VideoWriter(path, container, output_format, reader, color, thread_count)
            if keeps_alpha and not output_format.has_alpha:
                writer.notices.append("transparent pixels are black; a .mov or .webm keeps them")
            container.start_encoding()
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
def _wrap_write_errors(destination: object) -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        raise LfsalError(f"cannot write {destination}: {summarize_error(error)}") from error


def _add_video_stream(
    container: OutputContainer, output_format: OutputFormat, properties: VideoProperties
) -> VideoStream:
    stream = container.add_stream(
        output_format.video_encoder, properties.frame_rate, output_format.video_options
    )
    assert isinstance(stream, VideoStream)
    encoder = stream.cctx
    encoder.width, encoder.height = properties.size
    encoder.pix_fmt = output_format.pixel_format
    if encoder.name == "libx264" and (encoder.width % 2 or encoder.height % 2):
        encoder.pix_fmt = "yuv444p"
    stream.time_base = encoder.time_base = properties.time_base
    encoder.sample_aspect_ratio = properties.sample_aspect_ratio
    stream.set_display_matrix(properties.display_matrix)
    return stream
