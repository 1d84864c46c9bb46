"""Detection of truncated files, which FFmpeg's demuxers read to their end without an error."""

from pathlib import Path

from av.container import InputContainer

_HEADER_BYTE_COUNT = 256
_MATROSKA_SEGMENT_ID = b"\x18\x53\x80\x67"
_UNKNOWN_RIFF_SIZE = 0xFFFFFFFF


def read_declared_size(path: Path, container: InputContainer) -> int:
    """Read the minimum file size that a container's header or index declares.

    Args:
        path: The video file.
        container: The same file, opened.

    Returns:
        The size in bytes, or 0 if none is declared, as in MPEG-TS or a live WebM recording.
    """
    demuxer = container.format.name.partition(",")[0]
    if demuxer == "mov":
        indexes = [stream.index_entries for stream in container.streams]
        return max((index[-1].pos + index[-1].size for index in indexes if index), default=0)
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTE_COUNT)
    if demuxer == "matroska":
        return _parse_matroska_segment_end(header)
    if demuxer == "avi":
        riff_size = int.from_bytes(header[4:8], "little")
        return 0 if riff_size == _UNKNOWN_RIFF_SIZE else riff_size
    return 0


def _parse_matroska_segment_end(header: bytes) -> int:
    """Return the offset of the end of the Segment element, or 0 if it is unknown."""
    _, _, remainder = header.partition(_MATROSKA_SEGMENT_ID)
    if not remainder:
        return 0
    # The size is a variable-length integer, whose leading zero bits count its additional bytes.
    byte_count = 9 - remainder[0].bit_length()
    unknown_size = (1 << 7 * byte_count) - 1
    size = int.from_bytes(remainder[:byte_count]) & unknown_size
    return 0 if size == unknown_size else len(header) - len(remainder) + byte_count + size
