"""Properties of the files that are exported from the pretrained students."""

import numpy as np
import onnx
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

import lfsal
from helpers import ROOT
from lfsal.backends.tflite import create_interpreter
from lfsal_export.formats import AVAILABLE_FORMATS, FORMAT_SUFFIXES, PRECISIONS
from lfsal_training.checkpoint import load_checkpoint

pytestmark = pytest.mark.xdist_group("exported")
parametrize_format = pytest.mark.parametrize("format_name", AVAILABLE_FORMATS)

MAX_BYTES_PER_WEIGHT = {"fp32": 4.2, "fp16": 2.3, "int8": 1.45}
OTHER_STUDENT_FILES = ("shufflenet-fp16.onnx", "resnet18-fp16.tflite", "vgg16-fp16.mlpackage")
"""The exports of the other students that are tested without `--all`, at `SMALL_SIZE`."""
SMALL_SIZE = 128


def parametrize_file_name(*suffixes):
    file_names = [
        f"{model_name}-{precision}{suffix}"
        for model_name in ("mobile", "shufflenet", "resnet18", "vgg16")
        for suffix in suffixes
        for precision in PRECISIONS
    ]
    parameters = [
        pytest.param(name, None, marks=() if "mobile" in name else pytest.mark.exhaustive, id=name)
        for name in file_names
    ]
    parameters += [(name, SMALL_SIZE) for name in OTHER_STUDENT_FILES if name in file_names]
    return pytest.mark.parametrize(("file_name", "size"), parameters)


def read_tflite_model(path):
    return flatbuffer_utils.read_model_from_bytearray(bytearray(path.read_bytes()))


@parametrize_file_name(*FORMAT_SUFFIXES.values())
def test_export_has_metadata_and_size_of_its_precision(exported, file_name, size):
    result = exported(file_name, size)
    model_info = lfsal.load(result.path).info
    assert f"{model_info.name}-{model_info.precision}" == result.path.stem
    weight_count = sum(map(torch.numel, load_checkpoint(model_info.name).model.parameters()))
    assert result.size_bytes <= MAX_BYTES_PER_WEIGHT[model_info.precision] * weight_count


@parametrize_file_name(".onnx")
def test_onnx_file_is_portable(exported, file_name, size):
    result = exported(file_name, size)
    model = onnx.load(result.path)
    assert model.ir_version == 8
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 18)]
    assert max(len(value.type.tensor_type.shape.dim) for value in model.graph.value_info) == 4
    if "int8" not in file_name:
        core_ml, nnapi = result.compatibility
        assert core_ml.describe() == "Core ML: all"
        assert nnapi.unsupported_ops == (("HardSigmoid",) if "mobile" in file_name else ())


@parametrize_file_name(".tflite")
def test_tflite_is_nhwc_and_fully_delegated(exported, file_name, size):
    result = exported(file_name, size)
    path = result.path
    assert result.compatibility[0] == ("GPU", 1, ("CAST",))
    opcodes = [entry.builtinCode for entry in read_tflite_model(path).operatorCodes]
    assert schema.BuiltinOperator.CUSTOM not in opcodes

    interpreter = create_interpreter(path.read_bytes(), 1)
    (model_input,) = interpreter.get_input_details()
    (model_output,) = interpreter.get_output_details()
    assert (model_input["dtype"], model_input["shape"][3]) == (np.uint8, 3)
    assert (model_output["dtype"], model_output["shape"][3]) == (np.float32, 1)

    # LiteRT has no public API that lists the delegate's partitions.
    ops = interpreter._get_ops_details()
    (cast,) = [op for op in ops if op["op_name"] == "CAST"]
    (delegate,) = [op for op in ops if op["op_name"] == "DELEGATE"]
    assert list(cast["inputs"]) == [model_input["index"]]
    assert list(delegate["outputs"]) == [model_output["index"]]
    # Apart from the cast's output, the partition reads only constants.
    activation_indices = {
        index for op in ops if op["op_name"] != "DEQUANTIZE" for index in op["outputs"]
    }
    assert set(delegate["inputs"]) & activation_indices == set(cast["outputs"])


def test_tflite_int8_quantizes_activations(exported):
    model = read_tflite_model(exported("mobile-int8.tflite").path)
    graph = model.subgraphs[0]
    convolution_opcodes = (schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.DEPTHWISE_CONV_2D)
    is_quantized = [
        graph.tensors[op.outputs[0]].type == schema.TensorType.INT8
        for op in graph.operators
        if model.operatorCodes[op.opcodeIndex].builtinCode in convolution_opcodes
    ]
    assert np.mean(is_quantized) > 0.9


def test_onnx_int8_quantizes_activations(exported):
    nodes = onnx.load(exported("mobile-int8.onnx").path).graph.node
    dequantized_names = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    assert "HardSwish" not in {node.op_type for node in nodes}
    is_quantized = [
        set(node.input) <= dequantized_names for node in nodes if node.op_type == "Conv"
    ]
    assert np.mean(is_quantized) > 0.9


@parametrize_format
def test_mobile_int8_is_at_most_4_mb(exported, format_name):
    assert exported(f"mobile-int8{FORMAT_SUFFIXES[format_name]}").size_bytes <= 4_000_000


def test_exports_contain_no_local_paths(exported):
    output_directory = exported("mobile-fp32.onnx").path.parent
    for path in output_directory.rglob("*.*"):
        if path.is_file():
            assert str(ROOT).encode() not in path.read_bytes(), path
