"""Detection of corrupt exported files, with and without a checksum."""

import shutil
import zipfile

import numpy as np
import onnx
import pytest

import lfsal
from helpers import ROOT
from lfsal.backends.checksums import get_metadata_path
from lfsal.backends.tflite import METADATA_FILE_NAME, create_interpreter
from lfsal.metadata import CHECKSUM_KEY
from lfsal_benchmarks.profiling.targets import load_benchmark_target
from lfsal_export.formats import AVAILABLE_FORMATS, FORMAT_SUFFIXES, coreml_evaluator

FIXTURES = ROOT / "tests/fixtures/format_v1"
BLOCK_SIZE = 4096
BLOCKS = {
    "zeros": bytes(BLOCK_SIZE),
    "ones": b"\xff" * BLOCK_SIZE,
    "random": np.random.default_rng(0).bytes(BLOCK_SIZE),
}


@pytest.fixture(params=AVAILABLE_FORMATS)
def model_path(request, tmp_path):
    file_name = f"student-fp16{FORMAT_SUFFIXES[request.param]}"
    return (ROOT / "tests/fixtures/format_v2/exports" / file_name).copy_into(tmp_path)


def list_model_files(path):
    if path.is_file():
        return [path]
    return [get_metadata_path(path), *path.rglob("weight.bin"), path / "Manifest.json"]


def list_block_offsets(content):
    """Return offsets that cover the file, and ones at which a block ends near the checksum."""
    offsets = {*range(0, len(content), BLOCK_SIZE), len(content) - BLOCK_SIZE}
    if (key_offset := content.find(CHECKSUM_KEY.encode())) >= 0:
        for boundary in range(key_offset - 2, key_offset + 26, 3):
            offsets |= {boundary, boundary - BLOCK_SIZE}
    return sorted({max(0, offset) for offset in offsets})


def overwrite_block(content, offset, block):
    return (content[:offset] + block + content[offset + len(block) :])[: len(content)]


@pytest.mark.parametrize("block_name", BLOCKS)
def test_load_rejects_block_overwritten_anywhere(model_path, block_name):
    for file_path in list_model_files(model_path):
        content = file_path.read_bytes()
        for offset in list_block_offsets(content):
            corrupt_content = overwrite_block(content, offset, BLOCKS[block_name])
            if corrupt_content == content:
                continue
            file_path.write_bytes(corrupt_content)
            with pytest.raises(lfsal.ModelError, match="corrupt") as error_info:
                lfsal.load(model_path, threads=1)
            assert str(error_info.value).startswith(f"{model_path}: ")
        file_path.write_bytes(content)
    assert lfsal.load(model_path).info.name == "student"


@pytest.mark.parametrize("block_name", BLOCKS)
def test_bench_does_not_load_corrupt_export_as_third_party_model(model_path, block_name):
    file_path = get_metadata_path(model_path)
    content = file_path.read_bytes()
    for offset in (0, len(content) - BLOCK_SIZE, len(content) - 100):
        file_path.write_bytes(overwrite_block(content, offset, BLOCKS[block_name]))
        with pytest.raises(lfsal.ModelError, match="corrupt"):
            load_benchmark_target(model_path, 1)


def test_predict_reports_flipped_bit_in_one_line(cli, model_path, tmp_path):
    file_path = next(model_path.rglob("weight.bin"), model_path)
    content = bytearray(file_path.read_bytes())
    content[len(content) // 2] ^= 1
    file_path.write_bytes(content)

    run = cli("predict", FIXTURES / "input.png", "-o", tmp_path / "mask.png", "--model", model_path)

    assert run.code == 1
    (message,) = run.err.splitlines()
    assert f"{model_path}: the model file is corrupt or was modified after export" in message
    assert not (tmp_path / "mask.png").exists()


@pytest.mark.xdist_group("exported")
@pytest.mark.parametrize("suffix", FORMAT_SUFFIXES.values())
def test_export_with_checksum_is_valid_in_stock_libraries(exported, suffix):
    valid_path = exported(f"mobile-fp16{suffix}").path
    if valid_path.suffix == ".onnx":
        onnx.checker.check_model(valid_path, full_check=True)
        metadata = onnx.load(valid_path).metadata_props[0].value
    elif valid_path.suffix == ".tflite":
        create_interpreter(valid_path.read_bytes()).invoke()
        with zipfile.ZipFile(valid_path) as archive:
            metadata = archive.read(METADATA_FILE_NAME).decode()
    else:
        import coremltools

        package = coremltools.models.MLModel(str(valid_path), skip_model_load=True)
        metadata = package.user_defined_metadata["lfsal"]
    assert CHECKSUM_KEY in metadata
    assert lfsal.ModelInfo.from_json(metadata).format_version == 1


def test_load_ignores_hidden_files_in_package(model_path):
    if not model_path.is_dir():
        pytest.skip("requires a Core ML package")
    next(model_path.rglob("weight.bin")).with_name("._weight.bin").write_bytes(b"attributes")
    assert lfsal.load(model_path).info.name == "student"


@pytest.mark.skipif("coreml" not in AVAILABLE_FORMATS, reason="coremltools is not installed")
def test_coreml_package_without_checksum_rejects_non_finite_output(tmp_path):
    path = shutil.copytree(FIXTURES / "exports/student-fp16.mlpackage", tmp_path / "a.mlpackage")
    weight_path = next(path.rglob("weight.bin"))
    _, function = coreml_evaluator.read_package(path)
    weight_bytes = function.find_ops(op_type="conv")[0].weight.val.tobytes()
    content = weight_path.read_bytes()
    assert weight_bytes in content
    weight_path.write_bytes(content.replace(weight_bytes, b"\xff" * len(weight_bytes)))

    with pytest.raises(lfsal.ModelError, match="NaN or infinity"):
        lfsal.load(path).predict(FIXTURES / "input.png")
