"""Transfer of audio streams to the output container."""

from typing import Any

import av
from av import AudioFrame, AudioResampler, AudioStream, Packet
from av.container import InputContainer, OutputContainer
from av.stream import Stream

from lfsal.video.formats import OutputFormat
from lfsal.video.timestamps import is_mpeg_stream

_SAMPLE_RATE = 48_000
_MIN_COPIED_SAMPLE_RATE = 16_000
"""The MP4 muxer rejects MP3 below this."""
_MAX_ENCODER_DELAY_SECONDS = 0.2
"""Initial padding beyond this is audio that an editor trimmed without removing its packets."""
_BIT_RATE_PER_CHANNEL = 96_000
# AAC and Opus both support these layouts. Other channel counts become stereo, as does an
# unknown one, which an MPEG stream has if its audio starts late.
_LAYOUTS_BY_CHANNEL_COUNT = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}


class AudioTrack:
    """An output audio stream. Packets are copied if possible, or transcoded with a `notice`."""

    def __init__(
        self, source: AudioStream, container: OutputContainer, output_format: OutputFormat
    ) -> None:
        """Add a stream for `source` to `container`, whose header must not be written yet."""
        self._source = source
        self._container = container
        self._previous_dts: int | None = None
        self._resampler: AudioResampler | None = None
        self._source_format: tuple[object, ...] = ()
        decoder = source.cctx
        codec_name = decoder.codec.canonical_name
        # Copying would keep the trimmed audio in the file, and add it to a Matroska duration.
        is_trimmed = decoder.initial_padding > _MAX_ENCODER_DELAY_SECONDS * decoder.sample_rate
        assert isinstance(source.container, InputContainer)
        self._is_copied = (
            codec_name in output_format.copied_audio_codecs
            and decoder.sample_rate >= _MIN_COPIED_SAMPLE_RATE
            and not is_trimmed
            and not is_mpeg_stream(source.container)
        )
        self.notice: str | None = None
        if self._is_copied:
            self._stream = container.add_stream_from_template(source)
        else:
            self._stream = _add_encoded_stream(container, output_format.audio_encoder, source)
            encoder = self._stream.cctx
            source_name = f"trimmed {codec_name}" if is_trimmed else codec_name
            target_name = f"{encoder.codec.canonical_name} ({encoder.layout.name})"
            self.notice = f"{source_name} audio is converted to {target_name}"
        self._stream.disposition = source.disposition
        self._stream.metadata.clear()  # Tags can identify the device, the time or the location.
        if source.language:
            self._stream.metadata["language"] = source.language

    def write_packet(self, packet: Packet[Stream]) -> None:
        """Write the next packet of the source stream. An empty packet flushes the decoder."""
        if self._is_copied:
            if packet.size:
                self._mux_packet(packet)
            return
        try:
            frames = self._source.decode(packet)
        except av.FFmpegError:
            return  # A corrupt packet leaves a gap of a few milliseconds.
        for frame in frames:
            source_format = (frame.format.name, frame.layout.name, frame.sample_rate)
            if source_format != self._source_format:
                self._encode_frame(None)
                self._source_format = source_format
                encoder = self._stream.cctx
                # `async` fills a gap with silence, so that later samples stay synchronized.
                self._resampler = AudioResampler(
                    encoder.format, encoder.layout, _SAMPLE_RATE, options={"async": "1"}
                )
            self._encode_frame(frame)

    def flush(self) -> None:
        """Write the samples that the resampler and the encoder have buffered."""
        if self._resampler:
            self._encode_frame(None)
            for packet in self._stream.encode(None):
                self._mux_packet(packet)

    def _encode_frame(self, frame: AudioFrame | None) -> None:
        """Resample and encode `frame`. None flushes the resampler."""
        for resampled_frame in self._resampler.resample(frame) if self._resampler else ():
            for packet in self._stream.encode(resampled_frame):
                self._mux_packet(packet)

    def _mux_packet(self, packet: Packet[Any]) -> None:
        if packet.dts is not None:
            # Muxers reject the duplicate timestamps that some recorders write.
            if self._previous_dts is not None and packet.dts <= self._previous_dts:
                packet.pts = packet.dts = self._previous_dts + 1
            self._previous_dts = packet.dts
        packet.stream = self._stream
        self._container.mux(packet)


def _add_encoded_stream(
    container: OutputContainer, encoder_name: str, source: AudioStream
) -> AudioStream:
    layout = _LAYOUTS_BY_CHANNEL_COUNT.get(source.cctx.channels, "stereo")
    stream = container.add_stream(encoder_name, _SAMPLE_RATE, layout=layout)
    assert isinstance(stream, AudioStream)
    stream.cctx.bit_rate = _BIT_RATE_PER_CHANNEL * stream.cctx.channels
    return stream
