"""Which files `lfsal export` replaces."""

from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from helpers import ROOT
from lfsal.filesystem import MANIFEST_FILE_NAME
from lfsal.image.encoding import save_image
from lfsal_export import pipeline
from lfsal_export.formats import AVAILABLE_FORMATS
from lfsal_export.output_files import get_expected_output_paths, write_expected_output
from lfsal_training.checkpoint import load_checkpoint, save_checkpoint

FIXTURES = ROOT / "tests/fixtures/format_v1"
CHECKPOINT_PATH = FIXTURES / "checkpoints/student.safetensors"
ONNX_FP16_ARGUMENTS = ("--format", "onnx", "--precision", "fp16")
DESTINATION_NAMES = [
    "student-export.log",
    "student-fp16.onnx",
    "student-reference-input.png",
    "student-fp16-onnx-expected.npy",
    "student-fp16-onnx-expected.png",
]


@pytest.fixture(autouse=True)
def converter(monkeypatch):
    """A converter that copies the stored fp16 export of `CHECKPOINT_PATH`."""

    def write_model(path, model_info, calibration_samples):
        (FIXTURES / "exports" / f"student-fp16{path.suffix}").copy(path)

    converter = Mock(write_model=Mock(side_effect=write_model), check_compatibility=lambda _: [])
    monkeypatch.setattr(pipeline, "create_converter", lambda *_: converter)
    return converter


@pytest.fixture
def output_directory(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def run_export(cli, output_directory):
    def run_export_command(*arguments, options=ONNX_FP16_ARGUMENTS):
        if "--data" not in arguments:
            arguments += ("--data", FIXTURES / "dataset/images")
        return cli("export", CHECKPOINT_PATH, *arguments, "-o", output_directory, *options)

    return run_export_command


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.name != MANIFEST_FILE_NAME)
    return {path: path.read_bytes() for path in paths if path.is_file()}


def save_renamed_checkpoint(path, name):
    save_checkpoint(load_checkpoint(CHECKPOINT_PATH).model, path, name=name)
    return path


def test_export_rejects_duplicate_names_before_writing(run_export, tmp_path, output_directory):
    other_path = save_renamed_checkpoint(tmp_path / "other.safetensors", "Student")
    run = run_export(other_path, "--overwrite")
    assert (run.code, run.out) == (1, "")
    assert f"{CHECKPOINT_PATH} and {other_path} are both named" in run.err
    assert list(output_directory.iterdir()) == []


def test_export_converts_repeated_checkpoint_once(run_export):
    run = run_export(FIXTURES / "dataset/../checkpoints/student.safetensors")
    assert (run.code, run.out.count("passed")) == (0, 1)


def test_export_validates_every_model_before_converting(
    run_export, converter, tmp_path, output_directory
):
    (output_directory / "other-fp16.onnx").write_bytes(b"user file")
    run = run_export(save_renamed_checkpoint(tmp_path / "other.safetensors", "other"))
    assert run.code == 1
    converter.write_model.assert_not_called()


def test_export_keeps_files_of_another_size(run_export, output_directory):
    assert run_export().code == 0
    expected_files = read_files(output_directory)

    run = run_export("--size", 96, "--overwrite")

    assert run.code == 1
    assert f"at size 96: {output_directory} has its export at size 64" in run.err
    assert read_files(output_directory) == expected_files


@pytest.mark.parametrize("format_name", sorted({"onnx", "coreml"} & set(AVAILABLE_FORMATS)))
def test_export_replaces_its_earlier_files(run_export, output_directory, format_name):
    options = ("--format", format_name, "--precision", "fp16")
    assert run_export(options=options).code == 0
    expected_files = read_files(output_directory)
    run = run_export("--size", 64, options=options)
    assert run.code == 0, run.err
    assert read_files(output_directory) == expected_files


@pytest.mark.parametrize("file_name", DESTINATION_NAMES)
def test_export_replaces_user_file_only_with_overwrite(run_export, output_directory, file_name):
    path = output_directory / file_name
    path.write_bytes(b"user file")

    run = run_export()

    assert run.code == 1
    assert f"{path} exists and was not written by lfsal" in run.err
    assert read_files(output_directory) == {path: b"user file"}
    assert run_export("--overwrite").code == 0
    assert b"user file" not in read_files(output_directory).values()
    assert len(read_files(output_directory)) == 4


def test_float_input_export_keeps_default_files(run_export, output_directory):
    assert run_export().code == 0
    default_files = read_files(output_directory)

    assert run_export("--input-type", "float32").code == 0

    files = read_files(output_directory)
    assert files.items() >= default_files.items()
    assert sorted(path.name for path in files.keys() - default_files.keys()) == [
        "student-fp16-float-input-onnx-expected.npy",
        "student-fp16-float-input-onnx-expected.png",
        "student-fp16-float-input.onnx",
    ]


@pytest.mark.parametrize("is_input_changed", [False, True])
def test_export_deletes_expected_outputs_of_replaced_reference_input(
    run_export, output_directory, is_input_changed
):
    assert run_export().code == 0
    sibling_path = output_directory / "student-int8.tflite"
    write_expected_output(sibling_path, np.zeros((64, 64), np.float32))
    user_path = output_directory / "student-fp32-tflite-expected.npy"
    user_path.write_bytes(b"user file")
    if is_input_changed:
        save_image(Image.new("RGB", (64, 64)), output_directory / "student-reference-input.png")

    assert run_export().code == 0

    for path in get_expected_output_paths(sibling_path):
        assert path.exists() != is_input_changed
    assert user_path.exists()


def test_export_keeps_user_file_created_during_conversion(run_export, converter, output_directory):
    copy_model = converter.write_model.side_effect

    def write_model_and_user_file(path, *arguments):
        copy_model(path, *arguments)
        (output_directory / path.name).write_bytes(b"user file")

    converter.write_model.side_effect = write_model_and_user_file
    assert run_export().code == 1
    assert (output_directory / "student-fp16.onnx").read_bytes() == b"user file"


def test_export_never_overwrites_calibration_image(run_export, output_directory):
    path = output_directory / "student-reference-input.png"
    Image.new("RGB", (64, 64)).save(path)
    expected_files = read_files(output_directory)
    run = run_export("--data", output_directory, "--overwrite")
    assert f"would overwrite the input file {path}" in run.err
    assert read_files(output_directory) == expected_files
