"""Parameter and multiply-accumulate (MAC) counts, read from a model's graph.

Exported files have batch normalization folded into the convolutions, so their parameter count is
the number of convolution and matrix multiplication weights.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lfsal.backends.tflite import create_interpreter
from lfsal_benchmarks.profiling.targets import BenchmarkTarget
from lfsal_benchmarks.profiling.third_party_backend import ThirdPartyBackend


class ModelComplexity(NamedTuple):
    """A model's parameter count, and its MAC count for one input."""

    parameter_count: int
    mac_count: int


class _Layer(NamedTuple):
    """A layer's weight count and the number of positions it is applied at; 0 if unknown."""

    weight_count: int
    position_count: int


def count_parameters_and_macs(target: BenchmarkTarget) -> ModelComplexity | None:
    """Return the counts, or None if a shape is unknown or the format's parser is not installed."""
    path = target.path
    try:
        match path.suffix.lower():
            case ".safetensors":
                return _count_checkpoint(path)
            case ".onnx":
                backend = target.predictor.backend if target.predictor else None
                input_shape = backend.input_shape if isinstance(backend, ThirdPartyBackend) else []
                return _sum_layers(_read_onnx_layers(path, input_shape))
            case ".tflite":
                return _sum_layers(_read_tflite_layers(path))
            case ".mlpackage":
                return _sum_layers(_read_coreml_layers(path))
    except ModuleNotFoundError:
        pass
    return None


def _count_checkpoint(path: Path) -> ModelComplexity:
    from lfsal_benchmarks.profiling.torch_models import count_macs, count_parameters
    from lfsal_training.checkpoint import load_checkpoint

    model = load_checkpoint(path).model
    return ModelComplexity(count_parameters(model), count_macs(model))


def _sum_layers(layers: Iterable[_Layer]) -> ModelComplexity | None:
    layers = list(layers)
    mac_counts = [layer.weight_count * layer.position_count for layer in layers]
    if not mac_counts or 0 in mac_counts:
        return None
    return ModelComplexity(sum(layer.weight_count for layer in layers), sum(mac_counts))


def _read_onnx_layers(path: Path, input_shape: Sequence[int]) -> Iterator[_Layer]:
    """Yield the layers of an ONNX file. A non-empty `input_shape` resolves dynamic dimensions."""
    import onnx

    model = onnx.load(path)
    input_dimensions = model.graph.input[0].type.tensor_type.shape.dim
    for dimension, size in zip(input_dimensions, input_shape, strict=False):
        dimension.dim_value = size
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {
        value.name: [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]
        for value in (*graph.value_info, *graph.input, *graph.output)
    }
    shapes |= {tensor.name: list(tensor.dims) for tensor in graph.initializer}

    for node in graph.node:
        is_convolution = "Conv" in node.op_type
        if not is_convolution and node.op_type not in ("Gemm", "MatMul"):
            continue
        weight_shape = shapes.get(node.input[3 if node.op_type == "QLinearConv" else 1])
        # A transposed convolution applies its weights once per input position.
        feature_name = node.input[0] if node.op_type == "ConvTranspose" else node.output[0]
        feature_shape = shapes.get(feature_name)
        if weight_shape and feature_shape:
            position_shape = feature_shape[2:] if is_convolution else feature_shape[:-1]
            yield _Layer(math.prod(weight_shape), math.prod(position_shape))
        else:
            yield _Layer(0, 0)


def _read_tflite_layers(path: Path) -> Iterator[_Layer]:
    from ai_edge_litert.schema_py_generated import BuiltinOperator, Model

    content = path.read_bytes()
    # The interpreter resolves dynamic shapes, for which the flatbuffer stores placeholders.
    tensors = create_interpreter(content).get_tensor_details()
    shapes = {tensor["index"]: tensor["shape"].tolist() for tensor in tensors}
    model = Model.GetRootAs(content)
    subgraph = model.Subgraphs(0)
    for index in range(subgraph.OperatorsLength()):
        operator = subgraph.Operators(index)
        operator_code = model.OperatorCodes(operator.OpcodeIndex())
        # Files written before schema version 3a set only the deprecated field.
        match max(operator_code.BuiltinCode(), operator_code.DeprecatedBuiltinCode()):
            case (
                BuiltinOperator.CONV_2D
                | BuiltinOperator.DEPTHWISE_CONV_2D
                | BuiltinOperator.FULLY_CONNECTED
            ):
                feature_shape = shapes[operator.Outputs(0)]
            case BuiltinOperator.TRANSPOSE_CONV:
                feature_shape = shapes[operator.Inputs(2)]
            case _:
                continue
        yield _Layer(math.prod(shapes[operator.Inputs(1)]), math.prod(feature_shape[:-1]))


def _read_coreml_layers(path: Path) -> Iterator[_Layer]:
    from lfsal_export.formats.coreml_evaluator import read_package

    for operation in read_package(path)[1].operations:
        if operation.op_type == "conv":
            position_count = math.prod(operation.outputs[0].shape[2:])
            yield _Layer(math.prod(operation.weight.shape), position_count)
