"""Each file's expected output accepts other kernels, and rejects an incorrect integration."""

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import OpResolverType
from PIL import Image

import lfsal
from lfsal.backends.tflite import TfliteSession
from lfsal_export.formats import AVAILABLE_FORMATS, FORMAT_SUFFIXES, PRECISIONS
from lfsal_export.output_files import INTEGRATION_TOLERANCES, get_expected_output_paths

pytestmark = [pytest.mark.xdist_group("exported"), pytest.mark.parametrize("precision", PRECISIONS)]


def read_reference_pair(model_path):
    model_name = model_path.name.partition("-")[0]
    with Image.open(model_path.with_name(f"{model_name}-reference-input.png")) as image:
        return np.asarray(image), np.load(get_expected_output_paths(model_path)[0])


def run_with_other_kernels(model_path, pixels):
    """Run LiteRT without XNNPACK, or ONNX Runtime without its fused and integer kernels."""
    if model_path.suffix == ".tflite":
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        session = TfliteSession(model_path.read_bytes(), experimental_op_resolver_type=resolver)
        return session.run(pixels)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_path, options)
    return session.run(None, {"image": pixels[None]})[0][0, ..., 0]


@pytest.mark.parametrize("format_name", AVAILABLE_FORMATS)
def test_expected_output_is_output_of_same_file(exported, format_name, precision):
    model_path = exported(f"mobile-{precision}{FORMAT_SUFFIXES[format_name]}").path
    pixels, expected = read_reference_pair(model_path)
    assert expected.std() > 0.2
    actual = lfsal.load(model_path, threads=1).predict(pixels).probabilities
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(
    "model_name",
    [
        "mobile",
        *(pytest.param(name, marks=pytest.mark.exhaustive) for name in ("shufflenet", "resnet18")),
    ],
)
@pytest.mark.parametrize("format_name", sorted({"onnx", "tflite"} & set(AVAILABLE_FORMATS)))
def test_tolerance_accepts_other_kernels(exported, model_name, format_name, precision):
    model_path = exported(f"{model_name}-{precision}.{format_name}").path
    pixels, expected = read_reference_pair(model_path)
    mean_error = np.abs(run_with_other_kernels(model_path, pixels) - expected).mean()
    assert mean_error <= INTEGRATION_TOLERANCES[precision]


def test_tolerance_rejects_incorrect_inputs(exported, precision):
    model_path = exported(f"mobile-{precision}.onnx").path
    pixels, expected = read_reference_pair(model_path)
    incorrect_inputs = {
        "mirrored": pixels[:, ::-1],
        "transposed": pixels.swapaxes(0, 1),
        "channels first": pixels.transpose(2, 0, 1).reshape(pixels.shape),
        "scaled to 0-1": pixels // 128,
        "signed": pixels ^ 128,
    }
    if precision != "int8":  # Swapped channels can change a mask less than int8 rounding does.
        incorrect_inputs["BGR"] = pixels[..., ::-1]
    predictor = lfsal.load(model_path, threads=1)
    for name, incorrect_pixels in incorrect_inputs.items():
        actual = predictor.predict(np.ascontiguousarray(incorrect_pixels)).probabilities
        assert np.abs(actual - expected).mean() > INTEGRATION_TOLERANCES[precision], name
