"""The checksum of an exported file, which is verified before a runtime parses the file.

It is the CRC-32 under `CHECKSUM_KEY` in the JSON metadata, so corruption that destroys it also
makes the metadata unreadable. Files from earlier releases have no checksum and are not verified.

- ONNX: covers the whole file, except the checksum's own digits, followed by the checkpoint
  of the same name if the graph reads its weights from that.
- Core ML: covers `model.mlmodel` in the same way, followed by the weight files.
- TFLite: covers the flatbuffer. The appended ZIP archive has its own CRC-32 of the metadata.
"""

import zlib
from collections.abc import Iterable
from pathlib import Path

from lfsal.errors import ModelError
from lfsal.metadata import CHECKSUM_KEY

PLACEHOLDER_CHECKSUM = "00000000"
"""The value that a converter saves, and that `embed_checksum` then replaces in place."""

_CHECKSUM_PREFIX = f'"{CHECKSUM_KEY}": "'.encode()
_PACKAGE_SPECIFICATION_PATH = "Data/com.apple.CoreML/model.mlmodel"


def compute_checksum(chunks: Iterable[bytes | memoryview]) -> str:
    """Return the CRC-32 of the concatenation of `chunks`, as eight hexadecimal digits."""
    checksum = 0
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
    return f"{checksum:08x}"


def compare_checksums(actual: str, expected: str) -> None:
    """Raise a `ModelError` unless the content's checksum equals the stored one."""
    if actual != expected:
        raise ModelError(
            f"the model file is corrupt or was modified after export (CRC-32 is {actual!r}, but "
            f"metadata key '{CHECKSUM_KEY}' is {expected!r}); copy or export it again"
        )


def get_metadata_path(path: Path) -> Path:
    """Return the file that contains the metadata: `path`, or the specification of a package."""
    return path / _PACKAGE_SPECIFICATION_PATH if path.is_dir() else path


def embed_checksum(path: Path) -> None:
    """Replace the `PLACEHOLDER_CHECKSUM` of an ONNX file or a Core ML package."""
    metadata_path = get_metadata_path(path)
    content = metadata_path.read_bytes()
    digits = _find_checksum_digits(content)
    assert digits is not None
    checksum = _compute_model_checksum(path, content, digits)
    with metadata_path.open("r+b") as file:
        file.seek(digits.start)
        file.write(checksum.encode())


def verify_checksum(path: Path) -> None:
    """Verify the checksum of an ONNX file or a Core ML package, if it has one."""
    content = get_metadata_path(path).read_bytes()
    if digits := _find_checksum_digits(content):
        expected = content[digits].decode("ascii", "replace")
        compare_checksums(_compute_model_checksum(path, content, digits), expected)


def _find_checksum_digits(content: bytes) -> slice | None:
    """Return the byte range of the checksum. Protobuf stores the JSON metadata verbatim."""
    prefix_offset = content.rfind(_CHECKSUM_PREFIX)
    if prefix_offset < 0:
        return None
    start_offset = prefix_offset + len(_CHECKSUM_PREFIX)
    return slice(start_offset, start_offset + len(PLACEHOLDER_CHECKSUM))


def _compute_model_checksum(path: Path, content: bytes, digits: slice) -> str:
    """Return the checksum of `content` without `digits`, and of a package's weight files."""
    view = memoryview(content)
    chunks: list[bytes | memoryview] = [view[: digits.start], view[digits.stop :]]
    if path.is_dir():
        # The pattern excludes hidden files, such as the `._weight.bin` that macOS adds to copies.
        weight_paths = sorted(get_metadata_path(path).parent.glob("weights/[!.]*.bin"))
        chunks += [weight_path.read_bytes() for weight_path in weight_paths]
    elif (checkpoint_path := path.with_suffix(".safetensors")).name.encode() in content:
        chunks.append(checkpoint_path.read_bytes())  # The graph's weights are external data.
    return compute_checksum(chunks)
