"""The supported video containers, and the codecs that are written to each."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from lfsal.errors import LfsalError


class OutputFormat(NamedTuple):
    """How to write one container format. All names are FFmpeg's.

    `copied_audio_codecs` are those that the container's usual players decode. Other audio goes to
    `audio_encoder`.
    """

    muxer: str
    muxer_options: Mapping[str, str]
    video_encoder: str
    video_options: Mapping[str, str]
    pixel_format: str
    audio_encoder: str
    copied_audio_codecs: frozenset[str]

    @property
    def has_alpha(self) -> bool:
        """Whether frames are stored with an alpha channel."""
        return self.pixel_format.startswith("yuva")


_COMMON_CODECS = frozenset({"aac", "ac3", "alac", "eac3", "mp3"})
_PCM_CODECS = frozenset({"pcm_s16be", "pcm_s16le", "pcm_s24be", "pcm_s24le", "pcm_f32le"})
_WEBM_CODECS = frozenset({"opus", "vorbis"})

_MP4 = OutputFormat(
    muxer="mp4",
    muxer_options={"movflags": "+faststart"},  # Playback can start during a download.
    video_encoder="libx264",
    video_options={"preset": "veryfast", "crf": "18"},
    pixel_format="yuv420p",
    audio_encoder="aac",
    copied_audio_codecs=_COMMON_CODECS,
)
OUTPUT_FORMATS = {
    ".mp4": _MP4,
    ".m4v": _MP4,
    ".mov": _MP4._replace(muxer="mov", copied_audio_codecs=_COMMON_CODECS | _PCM_CODECS),
    ".mkv": _MP4._replace(
        muxer="matroska",
        muxer_options={"write_crc32": "0"},  # `embed_checksum` would invalidate that of the tags.
        copied_audio_codecs=_COMMON_CODECS | _PCM_CODECS | _WEBM_CODECS | {"dts", "flac", "mp2"},
    ),
    ".webm": OutputFormat(
        muxer="webm",
        muxer_options={},
        video_encoder="libvpx-vp9",
        # A bit rate of 0 selects constant quality.
        video_options={"deadline": "realtime", "cpu-used": "7", "crf": "22", "b": "0"},
        pixel_format="yuv420p",
        audio_encoder="libopus",
        copied_audio_codecs=_WEBM_CODECS,
    ),
}
"""The output formats by lower-case file suffix."""

TRANSPARENT_FORMATS = {
    ".webm": OUTPUT_FORMATS[".webm"]._replace(pixel_format="yuva420p"),
    ".mov": OUTPUT_FORMATS[".mov"]._replace(
        video_encoder="prores_ks",
        video_options={
            "profile": "4444",
            "vendor": "apl0",
            "flags": "+qscale",
            "global_quality": "472",
        },
        pixel_format="yuva444p10le",
    ),
}
"""The output formats with an alpha channel."""

_INPUT_SUFFIXES_BY_DEMUXER = {
    "mov": (".mp4", ".m4v", ".mov", ".3gp"),
    "matroska": (".mkv", ".webm"),
    "avi": (".avi",),
    "mpegts": (".ts", ".mts", ".m2ts"),
    "mpeg": (".mpg", ".mpeg"),
    "asf": (".wmv",),
    "flv": (".flv",),
}
INPUT_DEMUXERS = tuple(_INPUT_SUFFIXES_BY_DEMUXER)
"""The accepted demuxers. Playlist formats, which would open other files and URLs, are excluded."""
_INPUT_SUFFIXES = frozenset().union(*_INPUT_SUFFIXES_BY_DEMUXER.values())


def is_video_file(path: Path) -> bool:
    """Return whether `path` has a video's suffix and is not hidden. The file is not read."""
    return path.suffix.lower() in _INPUT_SUFFIXES and not path.name.startswith(".")


def select_output_format(path: Path, needs_alpha: bool, prefers_alpha: bool) -> OutputFormat:
    """Select the format by the suffix of `path`. `prefers_alpha` uses alpha only if it has any."""
    suffix = path.suffix.lower()
    if suffix not in OUTPUT_FORMATS:
        raise LfsalError(
            f"cannot write {path}: unsupported video suffix '{path.suffix}'; expected one of "
            f"{', '.join(OUTPUT_FORMATS)}, or a directory with --format png"
        )
    if (needs_alpha or prefers_alpha) and suffix in TRANSPARENT_FORMATS:
        return TRANSPARENT_FORMATS[suffix]
    if needs_alpha:
        raise LfsalError(
            f"cannot write {path}: H.264 does not support transparency; write a .mov, a .webm "
            "or a directory with --format png, or pass --background"
        )
    return OUTPUT_FORMATS[suffix]
