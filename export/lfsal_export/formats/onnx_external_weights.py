"""A small ONNX file whose weights are external data at their offsets in a checkpoint.

The pair runs without PyTorch, and stores the weights once. ONNX Runtime folds the casts and the
batch norms when it loads the file.
"""

import json
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper

from lfsal_export.formats.onnx import save_model, simplify_model, trace_graph
from lfsal_training.checkpoint import Checkpoint
from lfsal_training.inference.export_wrappers import create_graph
from lfsal_training.models.vit_segmenter import VitSegmenter

_HEADER_LENGTH_BYTE_COUNT = 8
_ONNX_TYPES = {"F16": TensorProto.FLOAT16, "F32": TensorProto.FLOAT}


def write_checkpoint_graph(checkpoint: Checkpoint) -> Path:
    """Write the graph of an RGB model beside its checkpoint, and return the `.onnx` file's path."""
    network, size = checkpoint.model, checkpoint.header.model.size
    if isinstance(network, VitSegmenter):
        network = network.copy_with_fixed_size(size)
    model = trace_graph(create_graph(network), size, optimize=False)

    # The simplifier leaves the weights unchanged while they are inputs.
    external_tensors = _list_external_tensors(checkpoint.path)
    weights = {}
    for tensor in list(model.graph.initializer):
        if (key := tensor.name.partition(".model.")[2]) in external_tensors:
            weights[tensor.name] = external_tensors[key]
            model.graph.input.append(
                helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )
            model.graph.initializer.remove(tensor)
    model = simplify_model(model)

    del model.graph.input[1:]
    used_names = {name for node in model.graph.node for name in node.input}
    for name, tensor in weights.items():
        if name in used_names:
            model.graph.initializer.append(tensor)
            cast = helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    model.graph.ClearField("value_info")
    path = checkpoint.path.with_suffix(".onnx")
    save_model(model, path, checkpoint.make_model_info("fp16"))
    return path


def _list_external_tensors(checkpoint_path: Path) -> dict[str, TensorProto]:
    """Return a reference to each floating-point tensor of a `.safetensors` file, by name."""
    with checkpoint_path.open("rb") as file:
        header_length = int.from_bytes(file.read(_HEADER_LENGTH_BYTE_COUNT), "little")
        header: dict[str, Any] = json.loads(file.read(header_length))
        data_offset = file.tell()
    tensors = {}
    for name, entry in header.items():
        if entry.get("dtype") not in _ONNX_TYPES:
            continue
        start, end = entry["data_offsets"]
        fields = {
            "location": checkpoint_path.name,
            "offset": str(data_offset + start),
            "length": str(end - start),
        }
        tensors[name] = TensorProto(
            name=name,
            dims=entry["shape"],
            data_type=_ONNX_TYPES[entry["dtype"]],
            data_location=TensorProto.EXTERNAL,
            external_data=[onnx.StringStringEntryProto(key=k, value=v) for k, v in fields.items()],
        )
    return tensors
