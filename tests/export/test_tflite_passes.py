"""The TFLite graph passes and the quantizer, on small graphs."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from lfsal.backends.tflite import create_interpreter
from lfsal_export.formats.tflite_equalization import equalize_channels, insert_shortcut_convolutions
from lfsal_export.formats.tflite_graph import TfliteGraph
from lfsal_export.formats.tflite_optimizations import (
    decompose_hardswish,
    fold_scalar_multiplications,
    split_wide_concatenations,
    use_zero_padding_for_max_pools,
)
from lfsal_export.formats.tflite_passes import (
    cast_weights_to_fp16,
    rename_tensors,
    use_uint8_input,
)
from lfsal_export.formats.tflite_quantizer import ActivationRecorder, quantize_model
from tflite_graph_builder import (
    BIAS,
    PIXELS,
    WEIGHT,
    GraphBuilder,
    apply_pass,
    compute_convolution,
    list_op_names,
    run_graph,
)


def create_convolution_graph():
    builder = GraphBuilder()
    builder.add_convolution(builder.float_input)
    return builder.to_bytes()


def create_padded_pool_graph(activation, pad_value, pool_op_name):
    builder = GraphBuilder()
    features = builder.add_convolution(builder.float_input, activation=activation)
    padding = builder.add_constant(np.int32([[0, 0], [1, 1], [1, 1], [0, 0]]))
    pad_inputs = [features, padding, builder.add_constant(np.float32(pad_value))]
    padded = builder.add_op("PADV2", pad_inputs, (1, 8, 8, 4), schema.PadV2OptionsT())
    options = schema.Pool2DOptionsT(
        padding=schema.Padding.VALID, strideH=2, strideW=2, filterHeight=2, filterWidth=2
    )
    builder.add_op(pool_op_name, [padded], (1, 4, 4, 4), options)
    return builder.to_bytes()


def compute_hardswish(x):
    return x * np.clip(x + 3, 0, 6) / 6


def test_rename_tensors_names_input_and_output():
    interpreter = create_interpreter(
        apply_pass(create_convolution_graph(), rename_tensors, ["probability"])
    )
    tensor_names = [tensor["name"] for tensor in interpreter.get_tensor_details()]
    assert tensor_names[:4] == ["image", "t1", "t2", "probability"]
    assert interpreter.get_signature_list()["serving_default"]["outputs"] == ["probability"]


@pytest.mark.parametrize(
    ("activation", "pad_value", "pool_op_name", "expected_pad_op_name"),
    [
        ("RELU", -np.inf, "MAX_POOL_2D", "PAD"),
        ("RELU6", -np.inf, "MAX_POOL_2D", "PAD"),
        ("NONE", -np.inf, "MAX_POOL_2D", "PADV2"),
        ("RELU", 1, "MAX_POOL_2D", "PADV2"),
        ("RELU", -1, "AVERAGE_POOL_2D", "PADV2"),
    ],
)
def test_zero_padding_is_used_only_where_output_is_unchanged(
    activation, pad_value, pool_op_name, expected_pad_op_name
):
    original_flatbuffer = create_padded_pool_graph(activation, pad_value, pool_op_name)
    flatbuffer = apply_pass(original_flatbuffer, use_zero_padding_for_max_pools)

    assert list_op_names(flatbuffer) == ["CONV_2D", expected_pad_op_name, pool_op_name]
    np.testing.assert_array_equal(run_graph(flatbuffer), run_graph(original_flatbuffer))


def test_cast_weights_to_fp16_replaces_weight_and_bias():
    flatbuffer = apply_pass(create_convolution_graph(), cast_weights_to_fp16)

    assert list_op_names(flatbuffer) == ["DEQUANTIZE", "DEQUANTIZE", "CONV_2D"]
    assert WEIGHT.tobytes() not in flatbuffer
    assert BIAS.tobytes() not in flatbuffer
    expected = compute_convolution(PIXELS, WEIGHT.astype(np.float16), BIAS.astype(np.float16))
    np.testing.assert_allclose(run_graph(flatbuffer)[0], expected, atol=1e-5)


def test_cast_weights_to_fp16_handles_shared_constants():
    builder = GraphBuilder()
    weight_index = builder.add_constant(WEIGHT)
    bias_index = builder.add_constant(BIAS)
    features = builder.add_convolution(builder.float_input, [weight_index, bias_index])
    features = builder.add_convolution(features, [weight_index, bias_index])
    # A second tensor on the bias's buffer, read by an op that stays in float32.
    bias_alias = builder.add_tensor(BIAS.shape, "float32", builder.graph.tensors[bias_index].buffer)
    builder.add_op("ADD", [features, bias_alias], options=schema.AddOptionsT())
    flatbuffer = apply_pass(builder.to_bytes(), cast_weights_to_fp16)

    assert list_op_names(flatbuffer).count("DEQUANTIZE") == 2
    np.testing.assert_allclose(run_graph(flatbuffer), run_graph(builder.to_bytes()), atol=1e-3)


def test_decompose_hardswish_preserves_output():
    builder = GraphBuilder()
    builder.add_op("HARD_SWISH", [builder.add_convolution(builder.float_input)])
    graph = TfliteGraph(builder.to_bytes())
    assert decompose_hardswish(graph) == ["tensor_3"]

    flatbuffer = graph.to_bytes()
    assert list_op_names(flatbuffer) == ["CONV_2D", "ADD", "MUL", "MUL"]
    features = compute_convolution(PIXELS)
    assert features.min() < -3 and features.max() > 3, "the input must cover all three segments"
    np.testing.assert_allclose(run_graph(flatbuffer)[0], compute_hardswish(features), atol=1e-5)


def test_decompose_hardswish_excludes_inputs_with_other_consumers():
    builder = GraphBuilder()
    features = builder.add_convolution(builder.float_input)
    activation = builder.add_op("HARD_SWISH", [features])
    builder.add_op("ADD", [features, activation], options=schema.AddOptionsT())
    assert decompose_hardswish(TfliteGraph(builder.to_bytes())) == []


def test_uint8_input_is_cast_to_float():
    flatbuffer = apply_pass(create_convolution_graph(), use_uint8_input)
    assert list_op_names(flatbuffer) == ["CAST", "CONV_2D"]
    assert create_interpreter(flatbuffer).get_input_details()[0]["dtype"] == np.uint8
    np.testing.assert_allclose(run_graph(flatbuffer)[0], compute_convolution(PIXELS), atol=1e-5)


def test_activation_recorder_returns_input_and_op_outputs():
    activations = ActivationRecorder(create_convolution_graph()).compute_activations(PIXELS[0])
    assert list(activations) == ["tensor_0", "tensor_3"]
    np.testing.assert_array_equal(activations["tensor_0"], PIXELS)
    np.testing.assert_allclose(activations["tensor_3"], compute_convolution(PIXELS), atol=1e-5)


@pytest.mark.parametrize(("input_count", "expected_op_count"), [(4, 1), (5, 2), (9, 3)])
def test_wide_concatenation_is_nested_in_order(input_count, expected_op_count):
    builder = GraphBuilder()
    input_indices = [
        builder.add_multiplication(builder.float_input, builder.add_constant(np.float32(factor)))
        for factor in range(input_count)
    ]
    options = schema.ConcatenationOptionsT(axis=3)
    builder.add_op("CONCATENATION", input_indices, (1, 6, 6, 4 * input_count), options)

    flatbuffer = apply_pass(builder.to_bytes(), split_wide_concatenations)

    assert list_op_names(flatbuffer).count("CONCATENATION") == expected_op_count
    assert max(len(op.inputs) for op in TfliteGraph(flatbuffer).ops) == 4
    np.testing.assert_array_equal(run_graph(flatbuffer), run_graph(builder.to_bytes()))


def add_gate(builder, x):
    return builder.add_multiplication(builder.float_input, builder.add_mean(x, [1, 2]))


@pytest.mark.parametrize(
    ("add_path", "is_folded"),
    [
        pytest.param(lambda builder, x: x, True, id="direct"),
        pytest.param(add_gate, True, id="gate"),
        pytest.param(lambda builder, x: builder.add_multiplication(x, x), False, id="square"),
        pytest.param(
            lambda builder, x: builder.add_multiplication(x, builder.add_mean(x, [1, 2])),
            False,
            id="two-paths",
        ),
        pytest.param(
            lambda builder, x: builder.add_multiplication(x, builder.float_input, "RELU6"),
            False,
            id="clipped",
        ),
        pytest.param(lambda builder, x: builder.add_op("LOGISTIC", [x]), False, id="nonlinear"),
    ],
)
def test_scalar_multiplication_is_folded_only_through_linear_ops(add_path, is_folded):
    builder = GraphBuilder()
    scaled = builder.add_multiplication(builder.float_input, builder.add_constant(np.float32(0.01)))
    builder.add_convolution(add_path(builder, scaled))
    original = builder.to_bytes()

    folded = apply_pass(original, fold_scalar_multiplications)

    assert list_op_names(folded) == list_op_names(original)[is_folded:]
    np.testing.assert_allclose(run_graph(folded), run_graph(original), atol=1e-5)


def test_scalar_multiplication_of_output_is_kept():
    builder = GraphBuilder()
    builder.add_multiplication(builder.float_input, builder.add_constant(np.float32(2)))
    assert list_op_names(apply_pass(builder.to_bytes(), fold_scalar_multiplications)) == ["MUL"]


def add_channel_mean_gate(builder, x):
    return builder.add_multiplication(builder.float_input, builder.add_mean(x, [3]))


@pytest.mark.parametrize(
    ("activation", "add_path", "expected_gains"),
    [
        pytest.param("RELU", lambda builder, x: x, [1, 2, 4, 4], id="relu"),
        pytest.param("NONE", add_gate, [1, 2, 4, 4], id="gate"),
        pytest.param("RELU6", lambda builder, x: x, [1, 1, 1, 1], id="relu6"),
        pytest.param("RELU", add_channel_mean_gate, [1, 1, 1, 1], id="mixed-channels"),
    ],
)
def test_equalization_amplifies_weak_channels_and_preserves_output(
    activation, add_path, expected_gains
):
    builder = GraphBuilder()
    weight = np.float32([1, 1 / 4, 1 / 100, 0])[:, None, None, None] * np.abs(WEIGHT[:1])
    constant_indices = [builder.add_constant(weight), builder.add_constant(0 * BIAS)]
    features = builder.add_convolution(builder.float_input, constant_indices, activation)
    builder.add_depthwise_convolution(add_path(builder, features))
    original = builder.to_bytes()
    compute_activations = ActivationRecorder(original).compute_activations

    equalized = apply_pass(original, equalize_channels, compute_activations, PIXELS)

    actual = ActivationRecorder(equalized).compute_activations(PIXELS[0])["tensor_3"]
    expected = compute_activations(PIXELS[0])["tensor_3"] * expected_gains
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    np.testing.assert_allclose(run_graph(equalized), run_graph(original), atol=1e-5)


def test_shortcut_convolution_lets_residual_input_be_equalized():
    builder = GraphBuilder()
    features = builder.add_convolution(builder.float_input, activation="RELU")
    branch = builder.add_depthwise_convolution(features)
    builder.add_op("ADD", [branch, features], options=schema.AddOptionsT())
    original = builder.to_bytes()

    isolated = apply_pass(original, insert_shortcut_convolutions)
    compute_activations = ActivationRecorder(isolated).compute_activations
    equalized = apply_pass(isolated, equalize_channels, compute_activations, PIXELS)

    actual = ActivationRecorder(equalized).compute_activations(PIXELS[0])["tensor_3"]
    assert actual.sum() > compute_activations(PIXELS[0])["tensor_3"].sum()
    np.testing.assert_allclose(run_graph(equalized), run_graph(original), atol=1e-5)


@pytest.mark.parametrize("bias", [6, -6])
def test_quantized_bias_of_channel_without_weights_does_not_overflow(bias):
    builder = GraphBuilder()
    constant_indices = [
        builder.add_constant(np.zeros_like(WEIGHT)),
        builder.add_constant(np.full_like(BIAS, bias)),
    ]
    features = builder.add_op("LOGISTIC", [builder.float_input])
    builder.add_convolution(builder.add_convolution(features, constant_indices))

    quantized = quantize_model(builder.to_bytes(), PIXELS, error_exponent=2)

    assert "DEQUANTIZE" in list_op_names(quantized)
    np.testing.assert_allclose(run_graph(quantized), run_graph(builder.to_bytes()), atol=0.01)
