"""The static accelerator check, on small TFLite graphs."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from lfsal_export.compatibility import AcceleratorSupport
from lfsal_export.formats.tflite_compatibility import check_tflite_compatibility
from lfsal_export.formats.tflite_passes import cast_weights_to_fp16, use_uint8_input
from tflite_graph_builder import PIXELS, GraphBuilder, apply_pass

IMAGE_SHAPE = PIXELS.shape


def describe_support(flatbuffer):
    return [support.describe() for support in check_tflite_compatibility(flatbuffer)]


def test_gpu_takes_float_graph_except_uint8_cast():
    builder = GraphBuilder()
    builder.add_convolution(builder.float_input)
    flatbuffer = apply_pass(builder.to_bytes(), cast_weights_to_fp16)
    assert describe_support(flatbuffer) == ["GPU: all", "NPU: none"]
    assert describe_support(apply_pass(flatbuffer, use_uint8_input))[0] == "GPU: all but CAST"


def test_channel_shuffle_with_five_dimensions_splits_graph():
    builder = GraphBuilder()
    features = builder.add_convolution(builder.float_input)
    groups = builder.add_op("RESHAPE", [features], (1, 6, 6, 2, 2))
    permutation = builder.add_constant(np.int32([0, 1, 2, 4, 3]))
    shuffled = builder.add_op("TRANSPOSE", [groups, permutation], (1, 6, 6, 2, 2))
    builder.add_convolution(builder.add_op("RESHAPE", [shuffled]))
    gpu_support, _ = check_tflite_compatibility(builder.to_bytes())
    assert gpu_support == ("GPU", 2, ("RESHAPE", "TRANSPOSE"))


def test_independent_branches_share_one_partition():
    builder = GraphBuilder()
    supported_branch = builder.add_convolution(builder.float_input)
    unsupported_branch = builder.add_op("L2_NORMALIZATION", [builder.float_input])
    builder.add_multiplication(supported_branch, unsupported_branch)
    assert describe_support(builder.to_bytes())[0] == "GPU: all but L2_NORMALIZATION"


@pytest.mark.parametrize(
    ("op_name", "constant", "output_shape", "options", "is_supported"),
    [
        ("MUL", np.ones((1, 4), np.float32), IMAGE_SHAPE, None, True),
        ("MUL", np.ones((6, 6, 4), np.float32), IMAGE_SHAPE, None, True),
        ("MUL", np.ones((6, 4), np.float32), IMAGE_SHAPE, None, False),
        ("DEPTHWISE_CONV_2D", np.ones((1, 1, 1, 4), np.float32), IMAGE_SHAPE, None, True),
        ("DEPTHWISE_CONV_2D", np.ones((1, 1, 1, 8), np.float32), (1, 6, 6, 8), None, False),
        ("GATHER", np.int32([3, 2, 1, 0]), IMAGE_SHAPE, None, True),
        ("GATHER", np.int32(0), (1, 6, 6), None, False),
        ("SOFTMAX", None, IMAGE_SHAPE, schema.SoftmaxOptionsT(beta=1), True),
        ("SOFTMAX", None, IMAGE_SHAPE, schema.SoftmaxOptionsT(beta=2), False),
        ("MIRROR_PAD", None, IMAGE_SHAPE, schema.MirrorPadOptionsT(mode=0), True),
        ("MIRROR_PAD", None, IMAGE_SHAPE, schema.MirrorPadOptionsT(mode=1), False),
        ("STRIDED_SLICE", None, IMAGE_SHAPE, schema.StridedSliceOptionsT(), True),
        ("STRIDED_SLICE", None, (6, 6, 4), schema.StridedSliceOptionsT(shrinkAxisMask=1), False),
        ("RESIZE_BILINEAR", None, IMAGE_SHAPE, schema.ResizeBilinearOptionsT(False, True), True),
        ("RESIZE_BILINEAR", None, IMAGE_SHAPE, schema.ResizeBilinearOptionsT(True, True), False),
    ],
)
def test_gpu_support_depends_on_op_parameters(
    op_name, constant, output_shape, options, is_supported
):
    builder = GraphBuilder()
    constant_indices = [] if constant is None else [builder.add_constant(constant)]
    builder.add_op(op_name, [builder.float_input, *constant_indices], output_shape, options)
    assert describe_support(builder.to_bytes())[0] == ("GPU: all" if is_supported else "GPU: none")


@pytest.mark.parametrize(
    ("partition_count", "expected"), [(1, "NNAPI: 1 partition"), (3, "NNAPI: 3 partitions")]
)
def test_description_omits_long_list_of_ops(partition_count, expected):
    support = AcceleratorSupport("NNAPI", partition_count, ("Cast", "Resize", "Softmax"))
    assert support.describe() == expected
