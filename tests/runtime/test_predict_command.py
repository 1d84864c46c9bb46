"""The `lfsal predict` subcommand."""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from helpers import ASTRONAUT
from lfsal import Predictor
from lfsal.cli.output_paths import compute_relative_paths
from lfsal.image.encoding import is_lfsal_output


def create_image_files(directory, *relative_paths):
    """Copy `ASTRONAUT` to each of `relative_paths` under `directory`, and return `directory`."""
    for relative_path in relative_paths:
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ASTRONAUT, path)
    return directory


def list_files(directory):
    """Return the sorted relative paths of all files under `directory`."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return sorted(path.relative_to(directory).as_posix() for path in paths)


@pytest.mark.parametrize(
    ("options", "expected_mode", "render_expected"),
    [
        ("", "L", lambda result: result.mask),
        ("--output mask --refine", "L", lambda result: result.matte()),
        ("--output cutout", "RGBA", lambda result: result.cutout()),
        ("--output cutout --no-refine", "RGBA", lambda result: result.cutout(refine=False)),
        ("--output cutout --background blue", "RGB", lambda result: result.cutout("blue")),
        ("--output overlay", "RGB", lambda result: result.overlay()),
        ("--output crop", "RGB", lambda result: result.crop()),
    ],
    ids=["mask", "matte", "cutout", "unrefined-cutout", "background", "overlay", "crop"],
)
def test_output_matches_python_api(
    cli, tmp_path, predictor, options, expected_mode, render_expected
):
    output_path = tmp_path / "output.png"
    assert cli("predict", ASTRONAUT, "-o", output_path, *options.split()).code == 0
    output_image = Image.open(output_path)
    assert output_image.mode == expected_mode
    assert np.allclose(output_image, render_expected(predictor.predict(ASTRONAUT)), atol=1)


def test_predict_mirrors_directory_and_continues_after_invalid_file(cli, tmp_path):
    input_directory = create_image_files(
        tmp_path / "input", "a.jpg", "nested/B.JPG", "notes.txt", "._a.jpg", ".cache/c.jpg"
    )
    (input_directory / "[bold]invalid.jpg").write_text("<html>")  # The name is valid Rich markup.
    result = cli("predict", input_directory, "-o", tmp_path / "output")
    assert result.code == 1
    assert "[bold]invalid.jpg: unsupported image format" in result.err
    assert "2 of 3 written" in result.err
    assert list_files(tmp_path / "output") == ["a.png", "nested/B.png"]


def test_colliding_stems_get_unique_output_paths(cli, tmp_path):
    input_directory = create_image_files(
        tmp_path / "input", "x/a.jpg", "x/a.png", "x/a.jpg.webp", "y/a.jpg"
    )
    input_paths = sorted(input_directory.glob("*/*"))
    assert cli("predict", *input_paths, "-o", tmp_path / "output").code == 0
    expected_files = ["x/a.jpg.png", "x/a.jpg_.png", "x/a.png.png", "y/a.png"]
    assert list_files(tmp_path / "output") == expected_files


def test_predict_does_not_overwrite_inputs(cli, tmp_path):
    input_directory = create_image_files(tmp_path / "input", "a.png", "b.jpg")
    image_path = input_directory / "a.png"
    hard_link_path = tmp_path / "link.png"
    os.link(image_path, hard_link_path)
    for input_path, output_path in [
        (image_path, image_path),
        (image_path, hard_link_path),
        (input_directory, input_directory),
    ]:
        result = cli("predict", input_path, "-o", output_path)
        assert result.code == 1
        assert "would overwrite" in result.err
    assert image_path.read_bytes() == ASTRONAUT.read_bytes()
    assert (input_directory / "b.png").exists()


def test_rerun_skips_previous_outputs_inside_input_directory(cli, tmp_path):
    input_directory = create_image_files(tmp_path, "a.jpg", "b.jpg")
    output_directory = input_directory / "masks"
    for _ in range(2):
        assert cli("predict", input_directory, "-o", output_directory).code == 0
    assert list_files(output_directory) == ["a.png", "b.png"]


@pytest.mark.parametrize(
    ("output_name", "options", "expected_message"),
    [
        ("output.jpg", "--output cutout", "JPEG does not support transparency"),
        ("output.xyz", "", "unsupported output suffix '.xyz'"),
        ("output.png", "--background white", "requires --output cutout, got --output mask"),
        ("output.png", "--output cutout --background blurple", "blurple"),
        ("output.png", "-", "requires exactly one input file"),
    ],
)
def test_invalid_arguments_fail_without_writing_files(
    cli, tmp_path, output_name, options, expected_message
):
    result = cli("predict", ASTRONAUT, *options.split(), "-o", tmp_path / output_name)
    assert result.code == 1
    assert expected_message in result.err
    assert list_files(tmp_path) == []


def test_predict_reads_stdin_and_writes_stdout(predictor):
    command = [sys.executable, "-m", "lfsal", "predict", "-", "-o", "-"]
    stdout = subprocess.check_output(command, input=ASTRONAUT.read_bytes())
    assert np.allclose(Image.open(io.BytesIO(stdout)), predictor.predict(ASTRONAUT).mask, atol=1)


def test_single_image_prediction_avoids_slow_imports(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "lfsal", "predict", ASTRONAUT]
    process = subprocess.run(
        [*command, "-o", tmp_path / "mask.png"], capture_output=True, text=True, check=True
    )
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "onnxruntime" in imported_modules
    slow_modules = {"torch", "rich", "pillow_heif", "importlib.metadata", "concurrent.futures"}
    slow_modules |= {"filelock", "lfsal.image.color_profiles"}
    assert imported_modules & slow_modules == set()


@pytest.mark.parametrize("input_pattern", ["images", "images/*", "images/a.jpg"])
def test_derived_output_replaces_other_file_only_with_overwrite(cli, tmp_path, input_pattern):
    create_image_files(tmp_path, "images/a.jpg", "images/b.jpg")
    mask_path = tmp_path / "masks/a.png"
    mask_path.parent.mkdir()
    Image.new("L", (8, 8), 255).save(mask_path)
    ground_truth = mask_path.read_bytes()
    arguments = ["predict", *tmp_path.glob(input_pattern), "-o", mask_path.parent]

    result = cli(*arguments)
    assert result.code == 1
    assert f"{mask_path} exists and was not written by lfsal" in result.err
    assert mask_path.read_bytes() == ground_truth
    assert (tmp_path / "masks/b.png").exists() == (input_pattern != "images/a.jpg")

    assert cli(*arguments, "--overwrite").code == 0
    assert is_lfsal_output(mask_path)
    assert cli(*arguments, "--output", "cutout").code == 0
    assert Image.open(mask_path).mode == "RGBA"


def test_explicit_output_file_is_replaced(cli, tmp_path):
    output_path = tmp_path / "mask.png"
    output_path.write_text("original")
    assert cli("predict", ASTRONAUT, "-o", output_path).code == 0
    assert is_lfsal_output(output_path)


def test_overwrite_does_not_replace_inputs(cli, tmp_path, monkeypatch):
    image_path = create_image_files(tmp_path, "a.png") / "a.png"
    with image_path.open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        for input_path, output_path in [(tmp_path, tmp_path), ("-", image_path)]:
            result = cli("predict", input_path, "-o", output_path, "--overwrite")
            assert result.code == 1
            assert "would overwrite the input file" in result.err
    assert image_path.read_bytes() == ASTRONAUT.read_bytes()


@pytest.mark.parametrize(
    ("error", "expected_message"),
    [(MemoryError(), "out of memory"), (ZeroDivisionError("cause"), "ZeroDivisionError: cause")],
)
def test_directory_job_continues_after_any_exception(
    cli, tmp_path, monkeypatch, error, expected_message
):
    original_predict = Predictor.predict

    def predict_or_fail(predictor, path):
        if path.name == "a.jpg":
            raise error
        return original_predict(predictor, path)

    monkeypatch.setattr(Predictor, "predict", predict_or_fail)
    input_directory = create_image_files(tmp_path / "input", "a.jpg", "b.jpg", "c.jpg", "d.jpg")
    result = cli("predict", input_directory, "-o", tmp_path / "output", "--threads", 1)
    assert result.code == 1
    assert f"a.jpg: {expected_message}" in result.err
    assert list_files(tmp_path / "output") == ["b.png", "c.png", "d.png"]


def test_predict_reports_images_without_subject(cli, tmp_path):
    input_directory = create_image_files(tmp_path / "input", "person.jpg")
    Image.new("RGB", (64, 64), "gray").save(input_directory / "wall.png")
    Image.new("RGBA", (64, 64)).save(input_directory / "transparent.png")
    for input_path, expected_count in [(input_directory, 2), (input_directory / "wall.png", 1)]:
        result = cli("predict", input_path, "-o", tmp_path / "output")
        assert (result.code, result.out) == (0, "")
        assert "wall.png: no subject found" in result.err
        assert result.err.count("no subject found") == expected_count
    assert list_files(tmp_path / "output") == ["person.png", "transparent.png", "wall.png"]


@pytest.mark.parametrize("has_other_images", [False, True])
def test_predict_reports_skipped_symlinks_and_raw_files(cli, tmp_path, has_other_images):
    input_directory = create_image_files(tmp_path / "input", "b.NEF", "c.dng")
    (input_directory / "link").symlink_to(create_image_files(tmp_path / "other", "d.jpg"))
    if has_other_images:
        create_image_files(input_directory, "a.jpg")
    result = cli("predict", input_directory, "-o", tmp_path / "output")
    assert "link: skipped a symbolic link to a directory" in result.err
    assert "camera raw files are not supported; skipped 2" in result.err
    assert result.code == (0 if has_other_images else 1)
    assert list_files(tmp_path / "output") == (["a.png"] if has_other_images else [])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="requires named pipes")
def test_predict_does_not_block_on_named_pipes(tmp_path):
    create_image_files(tmp_path, "a.jpg", "b.jpg")
    (tmp_path / "output").mkdir()
    for name in ("x.jpg", "output/b.png"):
        os.mkfifo(tmp_path / name)
    command = [sys.executable, "-m", "lfsal", "predict", "a.jpg", "b.jpg", "x.jpg", "-o", "output"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert process.returncode == 1
    assert "x.jpg: is a named pipe" in process.stderr
    assert "b.png exists and was not written by lfsal" in process.stderr
    assert list_files(tmp_path / "output") == ["a.png"]


@pytest.mark.parametrize(
    ("paths", "expected_paths"),
    [
        (["C:/x/a/1.jpg", "c:/X/b/2.jpg"], ["a/1.jpg", "b/2.jpg"]),
        (["C:/x/1.jpg", "D:/x/1.jpg", "D:/x/y/2.jpg"], ["C/1.jpg", "D/1.jpg", "D/y/2.jpg"]),
        (["C:/1.jpg", "//host/share/x/1.jpg"], ["C/1.jpg", "host_share/1.jpg"]),
    ],
    ids=["one-drive", "two-drives", "network-share"],
)
def test_relative_paths_distinguish_windows_drives(paths, expected_paths):
    paths = list(map(PureWindowsPath, paths))
    relative_paths = compute_relative_paths(paths, [path.parent for path in paths])
    assert [path.as_posix() for path in relative_paths] == expected_paths


@pytest.mark.parametrize("image_format", ["png", "webp", "jpeg"])
def test_edited_output_is_not_replaced(cli, tmp_path, image_format):
    input_directory = create_image_files(tmp_path / "input", "a.jpg", "b.jpg")
    arguments = ["predict", input_directory, "-o", tmp_path / "output", "--format", image_format]
    assert cli(*arguments).code == 0
    edited_path, _ = sorted((tmp_path / "output").iterdir())
    with Image.open(edited_path) as image:
        png_info = PngInfo()
        for key, value in getattr(image, "text", {}).items():
            png_info.add_text(key, value)
        image.rotate(5).save(edited_path, exif=image.getexif(), pnginfo=png_info)
    edited_content = edited_path.read_bytes()
    assert b"lfsal crc32=" in edited_content  # The editor kept the metadata.

    result = cli(*arguments)
    assert result.code == 1
    assert f"{edited_path} exists and was not written by lfsal, or was edited" in result.err
    assert "1 of 2 written" in result.err
    assert edited_path.read_bytes() == edited_content


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
def test_full_disk_on_stdout_is_reported_in_one_line(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")  # The output fits in the stream's buffer.
    command = [sys.executable, "-m", "lfsal", "predict", tmp_path / "a.png", "-o", "-"]
    with Path("/dev/full").open("wb") as stdout:
        process = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 1
    assert process.stderr == "lfsal: cannot write to stdout: No space left on device\n"
