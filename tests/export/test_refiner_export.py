"""The exports of the refiner, and of a student that is fused with it."""

import numpy as np
import onnx
import pytest
from PIL import Image

import lfsal
from helpers import ASTRONAUT, ROOT, TEST_REFINER_SIZE, compute_iou
from lfsal.backends import open_backend
from lfsal.backends.tflite import create_interpreter
from lfsal.image.decoding import DecodedImage
from lfsal_export.formats import AVAILABLE_FORMATS, FLOAT_PRECISIONS, FORMAT_SUFFIXES
from lfsal_export.output_files import get_expected_output_paths
from lfsal_training.checkpoint import load_checkpoint
from lfsal_training.inference.export_wrappers import NhwcExportWrapper, create_graph

pytestmark = pytest.mark.xdist_group("refiner")


@pytest.mark.parametrize("precision", FLOAT_PRECISIONS)
@pytest.mark.parametrize("format_name", AVAILABLE_FORMATS)
def test_refiner_reproduces_its_expected_output(exported, format_name, precision):
    path = exported(f"refiner-{precision}{FORMAT_SUFFIXES[format_name]}").path
    backend = open_backend(path, threads=1)
    pixels = np.asarray(Image.open(path.with_name("refiner-reference-input.png")))

    output = backend.refine(pixels, np.load(path.with_name("refiner-reference-logits.npy")))

    info = backend.info
    assert (info.kind, info.format_version, info.input_size) == ("refiner", 3, TEST_REFINER_SIZE)
    np.testing.assert_allclose(output.alpha, np.load(get_expected_output_paths(path)[0]), atol=1e-6)
    assert (output.alpha.min(), output.alpha.max()) == (0, 1)


def test_tflite_refiner_has_named_tensors_and_one_partition(exported):
    result = exported("refiner-fp16.tflite")
    interpreter = create_interpreter(result.path.read_bytes())

    tensors = interpreter.get_input_details() + interpreter.get_output_details()
    size, small_size = TEST_REFINER_SIZE, TEST_REFINER_SIZE // 4
    assert [(tensor["name"], tensor["dtype"], *tensor["shape"]) for tensor in tensors] == [
        ("image", np.uint8, 1, size, size, 3),
        ("logits", np.float32, 1, small_size, small_size, 1),
        ("alpha", np.float32, 1, size, size, 1),
        ("foreground", np.float32, 1, small_size, small_size, 3),
        ("foreground_weight", np.float32, 1, size, size, 1),
    ]
    assert result.compatibility[0].describe() == "GPU: all but CAST"
    op_names = [op["op_name"] for op in interpreter._get_ops_details()]
    assert op_names.count("DELEGATE") == 1
    assert not {"TRANSPOSE", "SUM"} & set(op_names)


def test_onnx_refiner_has_no_slow_narrow_op(exported):
    result = exported("refiner-fp16.onnx")
    assert result.compatibility[1].describe() == "NNAPI: all"
    graph = onnx.load(result.path).graph
    assert "ReduceSum" not in {node.op_type for node in graph.node}
    assert all(tensor.dims[1] != 13 for tensor in graph.initializer if len(tensor.dims) == 4)


def test_matte_graph_finds_same_subject_as_its_student():
    student, refiner = (load_checkpoint(name).model for name in ("mobile", "refiner"))
    pixels = DecodedImage(ASTRONAUT).to_model_input(TEST_REFINER_SIZE)

    alpha = NhwcExportWrapper(create_graph(student, refiner)).run(pixels)

    assert compute_iou(255 * alpha, lfsal.load().predict(pixels).mask) > 0.85
    assert (alpha.min(), alpha.max()) == (0, 1)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "file_name",
    [
        "mobile-matte-fp16.mlpackage",
        "mobile-matte-fp32.onnx",
        "shufflenet-matte-fp16.tflite",
        "large-matte-fp16.onnx",
    ],
)
def test_matte_file_finds_same_subject_as_its_student(exported, file_name):
    matte_result = lfsal.load(exported(file_name).path).predict(ASTRONAUT)
    student_result = lfsal.load(file_name.partition("-")[0]).predict(ASTRONAUT)

    assert compute_iou(matte_result.mask, student_result.mask) > 0.85
    assert (matte_result.probabilities.min(), matte_result.probabilities.max()) == (0, 1)


def test_matte_option_fuses_own_checkpoint(cli, tmp_path):
    fixtures = ROOT / "tests/fixtures/format_v1"
    options = ["--format", "onnx", "--size", 128, "--data", fixtures / "dataset/images", "--matte"]

    run = cli("export", fixtures / "checkpoints/student.safetensors", "-o", tmp_path, *options)

    assert run.code == 0, run.err
    file_names = sorted(path.name for path in tmp_path.glob("*.onnx"))
    assert file_names == ["student-matte-fp16.onnx", "student-matte-fp32.onnx"]
    info = lfsal.load(tmp_path / file_names[0]).info
    assert (info.name, info.kind, info.format_version) == ("student-matte", "saliency", 1)
    assert info.licence.startswith("Apache-2.0; refiner: ")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["refiner", "--matte"], "got a refiner"),
        (["refiner", "--precision", "int8"], "only fp32 and fp16"),
        (["mobile", "--matte", "--precision", "int8"], "only fp32 and fp16"),
    ],
)
def test_unsupported_refiner_export_is_refused(cli, tmp_path, arguments, expected_message):
    run = cli("export", *arguments, "-o", tmp_path / "out")
    assert run.code == 1
    assert expected_message in run.err
    assert not (tmp_path / "out").exists()
