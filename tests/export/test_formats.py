"""Properties of the files that are exported from the pretrained students."""

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

import lfsal
from helpers import ROOT
from lfsal.backends.tflite import create_interpreter
from lfsal_export.formats import AVAILABLE_FORMATS, FORMAT_SUFFIXES, PRECISIONS

pytestmark = pytest.mark.xdist_group("exported")
parametrize_model_name = pytest.mark.parametrize(
    "model_name", ["mobile", "shufflenet", "resnet18", "vgg16"]
)
parametrize_precision = pytest.mark.parametrize("precision", PRECISIONS)
parametrize_format = pytest.mark.parametrize("format_name", AVAILABLE_FORMATS)
requires_tflite = pytest.mark.skipif(
    "tflite" not in AVAILABLE_FORMATS, reason="the TFLite converter is not installed"
)

MAX_SIZE_RATIOS = {"fp32": 1, "fp16": 0.55, "int8": 0.35}


def read_tflite_model(path):
    return flatbuffer_utils.read_model_from_bytearray(bytearray(path.read_bytes()))


@parametrize_model_name
@parametrize_precision
@parametrize_format
def test_export_passes_parity_check(exported, model_name, precision, format_name):
    results = exported(model_name)
    suffix = FORMAT_SUFFIXES[format_name]
    result = results[f"{model_name}-{precision}{suffix}"]
    assert result.failures == []
    model_info = lfsal.load(result.path).info
    assert (model_info.name, model_info.precision) == (model_name, precision)
    size_ratio = result.size_bytes / results[f"{model_name}-fp32{suffix}"].size_bytes
    assert size_ratio <= MAX_SIZE_RATIOS[precision]


@requires_tflite
@parametrize_model_name
@parametrize_precision
def test_tflite_is_nhwc_and_fully_delegated(exported, model_name, precision):
    path = exported(model_name)[f"{model_name}-{precision}.tflite"].path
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


@requires_tflite
@parametrize_model_name
@parametrize_precision
def test_gpu_delegate_takes_every_tflite_op_except_input_cast(exported, model_name, precision):
    gpu_support, _ = exported(model_name)[f"{model_name}-{precision}.tflite"].compatibility
    assert gpu_support == ("GPU", 1, ("CAST",))


@requires_tflite
def test_tflite_int8_quantizes_activations(exported):
    model = read_tflite_model(exported("mobile")["mobile-int8.tflite"].path)
    graph = model.subgraphs[0]
    convolution_opcodes = (schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.DEPTHWISE_CONV_2D)
    is_quantized = [
        graph.tensors[op.outputs[0]].type == schema.TensorType.INT8
        for op in graph.operators
        if model.operatorCodes[op.opcodeIndex].builtinCode in convolution_opcodes
    ]
    assert np.mean(is_quantized) > 0.9


def test_onnx_int8_quantizes_activations(exported):
    nodes = onnx.load(exported("mobile")["mobile-int8.onnx"].path).graph.node
    dequantized_names = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    is_quantized = [
        set(node.input) <= dequantized_names for node in nodes if node.op_type == "Conv"
    ]
    assert np.mean(is_quantized) > 0.9


@parametrize_format
def test_mobile_int8_is_at_most_4_mb(exported, format_name):
    assert exported("mobile")[f"mobile-int8{FORMAT_SUFFIXES[format_name]}"].size_bytes <= 4_000_000


def test_exports_contain_no_local_paths(exported):
    output_directory = exported("mobile")["mobile-fp32.onnx"].path.parent
    for path in output_directory.rglob("*.*"):
        if path.is_file():
            assert str(ROOT).encode() not in path.read_bytes(), path
