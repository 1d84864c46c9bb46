"""The ONNX graph passes, on small graphs."""

import copy
import platform

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper

from lfsal_export.formats import onnx_int8_passes, onnx_lowering, onnx_passes, onnx_quantizer
from lfsal_export.quantization.activation_ranges import ActivationRange

INPUT = np.random.default_rng(1).normal(size=(1, 16, 8, 8)).astype(np.float32)


def create_model(nodes, output_shape, **initializers):
    """Return a model from `x` to `y`, given its nodes in ONNX's text syntax."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 18]>
        test (float{list(INPUT.shape)} x) => (float{list(output_shape)} y) {{ {nodes} }}
    """)
    for name, values in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    return onnx.shape_inference.infer_shapes(model)


def create_random_weight(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def create_resize_model():
    return create_model(
        """
        logits = Conv(x, weight)
        y = Resize<mode = "linear">(logits, , scales)
        """,
        (1, 1, 32, 32),
        weight=create_random_weight(1, 16, 1, 1),
        scales=np.float32([1, 1, 4, 4]),
    )


def create_quantized_pool_model():
    return create_model(
        """
        activation = Relu(x)
        pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(activation)
        quantized = QuantizeLinear(pooled, scale, zero_point)
        y = DequantizeLinear(quantized, scale, zero_point)
        """,
        (1, 16, 4, 4),
        scale=np.float32(0.02),
        zero_point=np.uint8(0),
    )


def apply_pass(graph_pass, model):
    """Return a copy of `model` with `graph_pass` applied, after validating it."""
    transformed_model = copy.deepcopy(model)
    graph_pass(transformed_model.graph)
    onnx.checker.check_model(transformed_model, full_check=True)
    return transformed_model


def create_session(model, options=None):
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def run_model(model):
    return create_session(model).run(["y"], {"x": INPUT})[0]


def list_optimized_op_types(model, directory):
    """Return the op types in the graph that ONNX Runtime executes for `model`."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(directory / "optimized.onnx")
    create_session(model, options)
    return list_op_types(onnx.load(options.optimized_model_filepath))


def list_op_types(model):
    return [node.op_type for node in model.graph.node]


def get_initializer_types(model):
    return {tensor.name: tensor.data_type for tensor in model.graph.initializer}


def test_strip_debug_metadata_removes_local_paths():
    model = create_resize_model()
    graph = model.graph
    tensors = (graph.input[0], graph.output[0], graph.value_info[0], graph.initializer[0])
    for message in (graph, graph.node[0], *tensors):
        message.metadata_props.add(key="stack_trace", value="/home/user/model.py")
    stripped_model = apply_pass(onnx_passes.strip_debug_metadata, model)
    assert b"/home/user" not in stripped_model.SerializeToString()


def test_cast_weights_to_fp16_rounds_only_weights():
    weight = create_random_weight(4, 16, 1, 1)
    bias = create_random_weight(4)
    nodes = "y = Conv(x, weight, bias)"
    model = create_model(nodes, (1, 4, 8, 8), weight=weight, bias=bias)
    rounded_weight = weight.astype(np.float16).astype(np.float32)
    rounded_model = create_model(nodes, (1, 4, 8, 8), weight=rounded_weight, bias=bias)

    fp16_model = apply_pass(onnx_passes.cast_weights_to_fp16, model)

    assert get_initializer_types(fp16_model) == {
        "weight.fp16": TensorProto.FLOAT16,
        "bias": TensorProto.FLOAT,
    }
    np.testing.assert_allclose(run_model(fp16_model), run_model(rounded_model), atol=1e-5)


@pytest.mark.parametrize(
    ("model_factory", "expected_op_types"),
    [
        (create_resize_model, ["Conv", "Sub", "Resize"]),
        (
            create_quantized_pool_model,
            ["Relu", "MaxPool", "Sub", "QuantizeLinear", "DequantizeLinear"],
        ),
    ],
    ids=["resize", "max-pool"],
)
def test_optimization_barrier_preserves_output(model_factory, expected_op_types):
    model = model_factory()
    barrier_model = apply_pass(onnx_passes.insert_optimization_barriers, model)
    assert list_op_types(barrier_model) == expected_op_types
    np.testing.assert_allclose(run_model(barrier_model), run_model(model), atol=1e-5)


def test_optimization_barrier_is_not_inserted_after_unquantized_max_pool():
    model = create_model(
        """
        activation = Relu(x)
        y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(activation)
        """,
        (1, 16, 4, 4),
    )
    assert apply_pass(onnx_passes.insert_optimization_barriers, model) == model


def test_optimization_barrier_keeps_max_pool_in_float(tmp_path):
    def is_max_pool_quantized(model):
        op_types = list_optimized_op_types(model, tmp_path)
        (pool_index,) = [index for index, name in enumerate(op_types) if name.endswith("MaxPool")]
        return "QuantizeLinear" in op_types[:pool_index]

    model = create_quantized_pool_model()
    assert is_max_pool_quantized(model), "this ONNX Runtime version does not need the barrier"
    assert not is_max_pool_quantized(apply_pass(onnx_passes.insert_optimization_barriers, model))


@pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64"), reason="the NCHWc layout is specific to x86"
)
def test_optimization_barrier_keeps_last_resize_out_of_nchwc_layout(tmp_path):
    def is_resize_in_nchwc_layout(model):
        # ReorderOutput converts from NCHWc back to NCHW.
        return list_optimized_op_types(model, tmp_path)[-1] == "ReorderOutput"

    model = create_resize_model()
    barrier_model = apply_pass(onnx_passes.insert_optimization_barriers, model)
    assert is_resize_in_nchwc_layout(model), "this ONNX Runtime version does not need the barrier"
    assert not is_resize_in_nchwc_layout(barrier_model)


def test_find_hardswish_inputs_excludes_tensors_with_other_consumers():
    model = create_model(
        """
        exclusive = HardSwish(x)
        activation = HardSwish(exclusive)
        y = Add(x, activation)
        """,
        INPUT.shape,
    )
    assert onnx_quantizer.find_hardswish_inputs(model.graph) == ["exclusive"]


@pytest.mark.parametrize(
    ("node", "output_shape", "constant", "expected_op_type"),
    [
        ("ReduceMean(x, constant)", (1, 16, 1, 1), [-1, -2], "GlobalAveragePool"),
        ("ReduceMean(x, constant)", (1, 16, 8, 1), [3], "ReduceMean"),
        ("ReduceMean<keepdims = 0>(x, constant)", (1, 16), [2, 3], "ReduceMean"),
        ("Unsqueeze(x, constant)", (1, 16, 1, 8, 8), [2], "Reshape"),
        ('Resize<mode = "linear">(x, , , constant)', (1, 16, 7, 32), [1, 16, 7, 32], "Resize"),
    ],
)
def test_lowering_preserves_output(node, output_shape, constant, expected_op_type):
    model = create_model(f"y = {node}", output_shape, constant=np.int64(constant))
    lowered_model = apply_pass(onnx_lowering.lower_to_portable_ops, model)
    assert list_op_types(lowered_model) == [expected_op_type]
    assert all(lowered_model.graph.node[0].input)
    np.testing.assert_allclose(run_model(lowered_model), run_model(model), atol=1e-6)


def test_resize_keeps_sizes_if_scale_is_inexact():
    model = create_model(
        """
        enlarged = Resize<mode = "linear">(x, , , first_sizes)
        y = Resize<mode = "linear">(enlarged, , , second_sizes)
        """,
        (1, 16, 10, 10),
        first_sizes=np.int64([1, 16, 12, 12]),
        second_sizes=np.int64([1, 16, 10, 10]),
    )
    lowered_model = apply_pass(onnx_lowering.lower_to_portable_ops, model)
    assert [len(node.input) for node in lowered_model.graph.node] == [3, 4]


@pytest.mark.parametrize("op", ["HardSwish", "HardSigmoid", "HardSigmoid<alpha = 0.5, beta = 0.1>"])
def test_hard_activation_decomposition_preserves_output(op):
    nodes = f"scaled = Mul(x, factor)\ny = {op}(scaled)"
    model = create_model(nodes, INPUT.shape, factor=np.float32(3))
    decomposed_model = apply_pass(onnx_lowering.decompose_hard_activations, model)
    assert set(list_op_types(decomposed_model)) == {"Mul", "Add", "Clip"}
    np.testing.assert_allclose(run_model(decomposed_model), run_model(model), atol=1e-5)


def create_quantized_hardswish_model(activation_range):
    scale = (activation_range.maximum - activation_range.minimum) / 255
    return create_model(
        """
        scaled = Mul(x, factor)
        quantized = QuantizeLinear(scaled, scale, zero_point)
        dequantized = DequantizeLinear(quantized, scale, zero_point)
        y = HardSwish(dequantized)
        """,
        INPUT.shape,
        factor=np.float32(3),
        scale=np.float32(scale),
        zero_point=np.uint8(round(-activation_range.minimum / scale)),
    )


@pytest.mark.parametrize("maximum", [0, 1.5, 7.3, 40])
def test_integer_hardswish_is_exact_on_aligned_range(maximum):
    aligned_range = onnx_int8_passes.align_hardswish_range(ActivationRange(-2.5, maximum))
    model = create_quantized_hardswish_model(aligned_range)

    integer_model = apply_pass(onnx_int8_passes.quantize_hardswish, model)

    assert aligned_range.maximum == pytest.approx(maximum, rel=0.03)
    assert "HardSwish" not in list_op_types(integer_model)
    np.testing.assert_allclose(run_model(integer_model), run_model(model), atol=1e-5)


def test_hardswish_on_unaligned_range_stays_in_float():
    model = create_quantized_hardswish_model(ActivationRange(-5, 5))
    assert "HardSwish" in list_op_types(apply_pass(onnx_int8_passes.quantize_hardswish, model))


@pytest.mark.parametrize(("group", "expected_limit"), [(1, 5), (16, 3)])
def test_weight_limit_covers_adjacent_pairs_unless_depthwise(group, expected_limit):
    weight = np.zeros((16, 16 // group, 3, 3), np.float32)
    np.moveaxis(weight, 1, -1)[0].flat[:4] = [-2, -3, -3, 1]
    nodes = f"y = Conv<group = {group}>(x, weight)"
    model = create_model(nodes, (1, 16, 6, 6), weight=weight)
    limits = onnx_int8_passes.compute_weight_limits(model.graph)
    assert limits["weight"].tolist() == [expected_limit] + [0] * 15
