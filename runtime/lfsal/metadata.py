"""The metadata embedded in every model file."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from lfsal.errors import MissingMetadataError, ModelError

EXPORT_FORMAT_VERSION = 1
"""The `format_version` of exported files with a float32 output."""
INTEGER_OUTPUT_FORMAT_VERSION = 2
"""The `format_version` of files with a uint8 output."""
REFINER_FORMAT_VERSION = 3
"""The `format_version` of files of kind `refiner`. This release reads no higher version."""
INPUT_NAME = "image"
"""The name of an exported graph's input tensor."""
LOGITS_INPUT_NAME = "logits"
"""The name of the refiner's second input tensor."""
OUTPUT_NAME = "probability"
"""The name of an exported graph's output tensor."""
METADATA_KEY = "lfsal"
"""The key of the JSON metadata entry, in every file format."""
CHECKSUM_KEY = "file_crc32"
"""The key of an exported file's checksum in the JSON metadata; see `lfsal.backends.checksums`."""


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """The metadata of a model file. The field names are stored in exported files.

    Attributes:
        format_version: The version of the metadata schema and of the graph's interface.
        kind: `saliency` for pixels in and probabilities out, or `refiner` for the matte refiner.
        name: The model's name, such as `mobile`.
        input_size: The side length of the square input, in pixels.
        input_layout: The dimension order of the input tensor.
        input_type: The data type of the input tensor.
        precision: `fp32`, `fp16`, `int8`, or `int8-full` if no tensor is floating-point.
        checkpoint_sha256: The SHA-256 digest of the source checkpoint.
        licence: The licence of the weights.
    """

    format_version: int = EXPORT_FORMAT_VERSION
    kind: str = "saliency"
    name: str
    input_size: int
    input_layout: str = "NHWC"
    input_type: str = "uint8"
    precision: str
    checkpoint_sha256: str
    licence: str

    def to_json(self, checksum: str | None = None) -> str:
        """Return a JSON object with one key per field, followed by `checksum` if it is given."""
        fields = dataclasses.asdict(self)
        if checksum is not None:
            fields[CHECKSUM_KEY] = checksum
        return json.dumps(fields)

    @classmethod
    def from_json(cls, text: str | bytes | None) -> ModelInfo:
        """Parse the metadata entry of an exported file, ignoring unknown keys."""
        fields = parse_versioned_json(text, REFINER_FORMAT_VERSION)
        fields.setdefault("kind", cls.kind)
        return cls(**{field.name: fields[field.name] for field in dataclasses.fields(cls)})


def parse_versioned_json(text: str | bytes | None, max_version: int) -> dict[str, Any]:
    """Parse a file's `lfsal` metadata entry, whose `format_version` is at most `max_version`."""
    if not text:
        raise MissingMetadataError(
            f"metadata key '{METADATA_KEY}' is missing: "
            "the file is corrupt or was not written by lfsal"
        )
    fields = json.loads(text)
    if fields["format_version"] > max_version:
        raise ModelError(
            f"format_version is {fields['format_version']}, but this release supports at most "
            f"{max_version}; upgrade lfsal"
        )
    return fields
