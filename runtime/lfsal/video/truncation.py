"""Detection of truncated files, which FFmpeg's demuxers read to their end without an error."""

import os
from pathlib import Path
from typing import BinaryIO

from av.container import InputContainer

_HEADER_BYTE_COUNT = 2**16
_MATROSKA_SEGMENT_ID = b"\x18\x53\x80\x67"
_UNKNOWN_RIFF_SIZE = b"\xff\xff\xff\xff"
_ASF_FILE_PROPERTIES_ID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


def validate_file_size(path: Path, container: InputContainer) -> None:
    """Raise a `ValueError` if `path` is smaller than its header or index declares."""
    file_size = path.stat().st_size
    declared_size = _read_declared_size(path, container)
    if file_size < declared_size:
        raise ValueError(f"truncated file: {file_size} of at least {declared_size} bytes")


def _read_declared_size(path: Path, container: InputContainer) -> int:
    """Return the size in bytes, or 0 if none is declared, as in MPEG-TS or a live recording."""
    demuxer = container.format.name.partition(",")[0]
    if demuxer == "mov":
        indexes = [stream.index_entries for stream in container.streams]
        return max((index[-1].pos + index[-1].size for index in indexes if index), default=0)
    if demuxer == "flv":
        return int(float(container.metadata.get("filesize", 0)))
    with path.open("rb") as file:
        if demuxer == "avi":
            return _read_riff_end(file)
        header = file.read(_HEADER_BYTE_COUNT)
    if demuxer == "matroska":
        return _parse_matroska_segment_end(header)
    if demuxer == "asf":
        # The object's size and a file ID precede the file size.
        return int.from_bytes(header.partition(_ASF_FILE_PROPERTIES_ID)[2][24:32], "little")
    return 0


def _read_riff_end(file: BinaryIO) -> int:
    """Return the offset of the end of the last RIFF chunk. A large AVI has one per gigabyte."""
    end = 0
    while (header := file.read(8)).startswith(b"RIFF") and header[4:] != _UNKNOWN_RIFF_SIZE:
        end = file.seek(int.from_bytes(header[4:], "little"), os.SEEK_CUR)
    return end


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
