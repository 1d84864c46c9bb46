"""The exported ONNX files: their partitions, IR version, input type and integer kernels."""

import dataclasses

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, numpy_helper
from torch import nn

from helpers import ROOT
from lfsal.backends import open_backend
from lfsal.metadata import INPUT_NAME, ModelInfo
from lfsal_export.formats.onnx import OnnxConverter
from lfsal_export.formats.onnx_compatibility import check_onnx_compatibility
from lfsal_training.inference.export_wrappers import create_graph
from lfsal_training.models.base import ModelOutput, SaliencyModel
from lfsal_training.models.layers import global_pool, normalize_pixels
from lfsal_training.models.student import MultiFocusnessHead

pytestmark = pytest.mark.xdist_group("small-onnx")

SIZE = 32
SAMPLES = list(np.random.default_rng(0).integers(0, 256, (4, SIZE, SIZE, 3), np.uint8))
MODEL_INFO = ModelInfo(
    name="small", input_size=SIZE, precision="fp32", checkpoint_sha256="0", licence="none"
)


class SmallModel(SaliencyModel):
    """Has `mobile`'s op types. Its positive weights would saturate a 16-bit sum of products."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 16, 3, 2, 1),
            nn.Hardswish(),
            nn.Conv2d(16, 16, 3, padding=1, groups=16),
            nn.Conv2d(16, 16, 3, padding=1, groups=2),
        )
        nn.init.uniform_(self.body[3].weight, 0.05, 0.1)
        self.gate = nn.Sequential(nn.Conv2d(16, 16, 1), nn.Hardsigmoid())
        self.head = MultiFocusnessHead(16)

    def forward(self, image) -> ModelOutput:
        features = self.body(normalize_pixels(image))
        return self.head(features * self.gate(global_pool(features)))


@pytest.fixture(scope="module")
def write_small_model(tmp_path_factory):
    torch.manual_seed(0)
    converter = OnnxConverter(create_graph(SmallModel()), SIZE)

    def write_model(**fields):
        path = tmp_path_factory.mktemp("onnx") / "small.onnx"
        converter.write_model(path, dataclasses.replace(MODEL_INFO, **fields), SAMPLES)
        return path

    return write_model


def predict_mask(path):
    return open_backend(path, threads=1).run(SAMPLES[0])


def assert_signed_weights_do_not_saturate(path, pixels):
    """Compare with the kernels for unsigned weights, which add in 32 bits on every processor."""
    model = onnx.load(path)
    signed_tensors = [
        tensor for tensor in model.graph.initializer if tensor.data_type == TensorProto.INT8
    ]
    assert signed_tensors
    for tensor in signed_tensors:
        values = np.asarray(numpy_helper.to_array(tensor).astype(np.int16) + 128, np.uint8)
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected = session.run(None, {INPUT_NAME: pixels[None]})[0][0, ..., 0]
    np.testing.assert_allclose(open_backend(path, threads=1).run(pixels), expected, atol=1e-5)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_float_input_gives_same_mask(write_small_model, precision):
    path = write_small_model(precision=precision, input_type="float32")

    assert onnx.load(path).graph.input[0].type.tensor_type.elem_type == TensorProto.FLOAT
    expected = predict_mask(write_small_model(precision=precision))
    assert expected.std() > 0.005
    np.testing.assert_allclose(predict_mask(path), expected, atol=1e-5)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_every_provider_takes_float_input_file(write_small_model, precision):
    path = write_small_model(precision=precision, input_type="float32")
    results = check_onnx_compatibility(path)
    assert [result.describe() for result in results] == ["Core ML: all", "NNAPI: all"]


def test_check_reports_unsupported_ops(write_small_model):
    *_, nnapi = check_onnx_compatibility(write_small_model())
    assert (nnapi.partition_count, nnapi.unsupported_ops) == (3, ("HardSigmoid",))


def test_int8_output_is_independent_of_kernel(write_small_model):
    assert_signed_weights_do_not_saturate(write_small_model(precision="int8"), SAMPLES[0])


def test_bundled_model_is_portable():
    path = ROOT / "runtime" / "lfsal" / "mobile.onnx"
    assert onnx.load(path).ir_version == 8
    assert check_onnx_compatibility(path)[0].describe() == "Core ML: all"
