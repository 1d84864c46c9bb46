"""Which formats and precisions are exported, skipped or refused for each kind of model."""

import pytest

from lfsal import LfsalError
from lfsal_export.formats import FORMAT_SUFFIXES, PRECISIONS, selection
from lfsal_export.formats.selection import select_precisions_by_format


@pytest.fixture(autouse=True)
def make_all_formats_available(monkeypatch):
    monkeypatch.setattr(selection, "list_available_formats", lambda: tuple(FORMAT_SUFFIXES))


def test_student_supports_every_format_and_precision(capfd):
    actual = select_precisions_by_format("mobile", "student", None, None)
    assert actual == {name: list(PRECISIONS) for name in FORMAT_SUFFIXES}
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("formats", "precisions", "expected", "expected_line_count"),
    [
        (None, None, {"onnx": ["fp32", "fp16"], "coreml": ["fp32", "fp16", "int8"]}, 2),
        (["onnx"], None, {"onnx": ["fp32", "fp16"]}, 1),
        (None, ["int8"], {"coreml": ["int8"]}, 2),
    ],
)
def test_unsupported_defaults_are_skipped(
    capfd, formats, precisions, expected, expected_line_count
):
    assert select_precisions_by_format("large", "vit", formats, precisions) == expected
    lines = capfd.readouterr().err.splitlines()
    assert [line.split()[0] for line in lines] == ["Skipping:"] * expected_line_count


@pytest.mark.parametrize(
    ("formats", "precisions", "expected_target"),
    [(["onnx", "tflite"], None, "tflite"), (["onnx"], ["fp16", "int8"], "onnx int8")],
)
def test_unsupported_request_is_refused(formats, precisions, expected_target):
    with pytest.raises(LfsalError, match=f"^{expected_target} is unsupported for large: .+$"):
        select_precisions_by_format("large", "vit", formats, precisions)


def test_float_input_skips_coreml(capfd):
    actual = select_precisions_by_format("mobile", "student", None, ["fp16"], "float32")
    assert actual == {"onnx": ["fp16"], "tflite": ["fp16"]}
    assert "coreml is unsupported with input type float32" in capfd.readouterr().err


def test_full_integer_precision_selects_only_tflite():
    actual = select_precisions_by_format("mobile", "student", None, ["int8-full"])
    assert actual == {"tflite": ["int8-full"]}


@pytest.mark.parametrize(
    ("format_name", "precision", "input_type", "expected_message"),
    [
        ("coreml", "fp16", "float32", "its input is always an image"),
        ("onnx", "int8-full", "uint8", "only tflite has this precision"),
        ("tflite", "int8-full", "float32", "requires input type uint8, got float32"),
    ],
)
def test_unsupported_variant_is_refused(format_name, precision, input_type, expected_message):
    with pytest.raises(LfsalError, match=expected_message):
        select_precisions_by_format("mobile", "student", [format_name], [precision], input_type)


def test_request_without_any_supported_file_is_refused(monkeypatch):
    monkeypatch.setattr(selection, "list_available_formats", lambda: ("onnx",))
    with pytest.raises(LfsalError, match="onnx int8 is unsupported for large"):
        select_precisions_by_format("large", "vit", None, ["int8"])
