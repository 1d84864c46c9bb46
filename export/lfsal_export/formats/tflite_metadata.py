"""Standard `TFLITE_METADATA`, which MediaPipe and Android Studio read.

The libraries that write it conflict with the converters' requirements. The few tables that are
needed are therefore built from their field order in MediaPipe's `metadata_schema.fbs`.
"""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from lfsal.metadata import INPUT_NAME, OUTPUT_NAME, ModelInfo
from lfsal_export.formats.tflite_graph import TfliteGraph

LABELS_FILE_NAME = "labels.txt"
LABELS_FILE_CONTENT = "foreground\n"
"""One line per output channel. The file belongs in the ZIP archive that follows the flatbuffer."""

_FIELDS_BY_TABLE = {
    "ModelMetadata": (
        *("name", "description", "version", "subgraph_metadata", "author", "license"),
        *("associated_files", "min_parser_version"),
    ),
    "SubGraphMetadata": ("name", "description", "input_tensor_metadata", "output_tensor_metadata"),
    "TensorMetadata": (
        *("name", "description", "dimension_names", "content", "process_units", "stats"),
        "associated_files",
    ),
    "Content": ("content_properties_type", "content_properties"),
    "ImageProperties": ("color_space",),
    "ProcessUnit": ("options_type", "options"),
    "NormalizationOptions": ("mean", "std"),
    "Stats": ("max", "min"),
    "AssociatedFile": ("name", "description", "type"),
}
_RGB = 1
_GRAYSCALE = 2
_IMAGE_PROPERTIES = 2
_NORMALIZATION_OPTIONS = 1
_TENSOR_AXIS_LABELS = 2


class _Table:
    """A table of the schema. An `int` field is an enum, and a `float` is a vector of one."""

    def __init__(self, table_name: str, **fields: str | float | _Table | list[_Table]) -> None:
        self._field_names = _FIELDS_BY_TABLE[table_name]
        self._fields = fields

    def serialize(self, builder: flatbuffers.Builder) -> int:
        """Append the table and its children to `builder`, and return the table's offset."""
        offsets = {
            name: _serialize_value(builder, value)
            for name, value in self._fields.items()
            if not isinstance(value, int)
        }
        builder.StartObject(len(self._field_names))
        for name, value in self._fields.items():
            if name in offsets:
                builder.PrependUOffsetTRelativeSlot(self._field_names.index(name), offsets[name], 0)
            else:
                builder.PrependInt8Slot(self._field_names.index(name), value, 0)
        return builder.EndObject()


def add_standard_metadata(graph: TfliteGraph, model_info: ModelInfo) -> None:
    """Describe the graph as an image segmenter with one output channel of probabilities."""
    subgraph = _Table(
        "SubGraphMetadata",
        input_tensor_metadata=[_describe_input()],
        output_tensor_metadata=[_describe_output()],
    )
    metadata = _Table(
        "ModelMetadata",
        name=model_info.name,
        description="Salient object detection: finds the subject of a photo.",
        version=model_info.checkpoint_sha256,
        subgraph_metadata=[subgraph],
        license=model_info.licence,
        min_parser_version="1.0.0",
    )
    builder = flatbuffers.Builder()
    builder.Finish(metadata.serialize(builder), b"M001")
    entry = schema.MetadataT(name=b"TFLITE_METADATA", buffer=graph.add_buffer(builder.Output()))
    graph.model.metadata = [*(graph.model.metadata or ()), entry]


def _describe_input() -> _Table:
    identity = _Table("NormalizationOptions", mean=0.0, std=1.0)  # The graph normalizes the pixels.
    return _Table(
        "TensorMetadata",
        name=INPUT_NAME,
        description="The upright photo, stretched to a square: RGB values from 0 to 255.",
        content=_describe_image(_RGB),
        process_units=[
            _Table("ProcessUnit", options_type=_NORMALIZATION_OPTIONS, options=identity)
        ],
        stats=_Table("Stats", max=255.0, min=0.0),
    )


def _describe_output() -> _Table:
    return _Table(
        "TensorMetadata",
        name=OUTPUT_NAME,
        description="The probability that each pixel belongs to the foreground.",
        content=_describe_image(_GRAYSCALE),
        stats=_Table("Stats", max=1.0, min=0.0),
        associated_files=[
            _Table("AssociatedFile", name=LABELS_FILE_NAME, type=_TENSOR_AXIS_LABELS)
        ],
    )


def _describe_image(color_space: int) -> _Table:
    return _Table(
        "Content",
        content_properties_type=_IMAGE_PROPERTIES,
        content_properties=_Table("ImageProperties", color_space=color_space),
    )


def _serialize_value(
    builder: flatbuffers.Builder, value: str | float | _Table | list[_Table]
) -> int:
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, _Table):
        return value.serialize(builder)
    if isinstance(value, list):
        offsets = [table.serialize(builder) for table in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    return builder.CreateNumpyVector(np.array([value], np.float32))
