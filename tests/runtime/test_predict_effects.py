"""The options of `lfsal predict` for effects, formats and JSON."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from helpers import ASTRONAUT

BUDGIE = ASTRONAUT.with_name("budgie.jpg")


@pytest.fixture
def photos(tmp_path):
    """Return a directory with a JPEG, a PNG, and a PNG that is named as a JPEG."""
    directory = tmp_path / "photos"
    directory.mkdir()
    shutil.copy(BUDGIE, directory / "a.jpg")
    Image.open(BUDGIE).save(directory / "b.png")
    shutil.copy(directory / "b.png", directory / "c.jpg")
    return directory


@pytest.mark.parametrize(
    ("options", "render"),
    [
        (["blur", "--blur-radius", 0.02], lambda result: result.blur(0.02)),
        (["crop", "--aspect", "4:5", "--margin", 0.1], lambda result: result.crop(0.8, 0.1)),
        (["cutout", "--largest"], lambda result: result.select(largest=True).cutout()),
        (
            ["mask", "--box", "10,20,150,160"],
            lambda result: result.select(box=(10, 20, 150, 160)).mask,
        ),
        (
            ["mask", "--point", "5,6", "--point", "120,100"],
            lambda result: result.select(point=[(5, 6), (120, 100)]).mask,
        ),
        (["cutout", "--margin", 0], lambda result: result.cutout(margin=0)),
        (["cutout", "--background", ASTRONAUT], lambda result: result.cutout(ASTRONAUT)),
    ],
)
def test_command_matches_python_api(cli, predictor, tmp_path, options, render):
    assert cli("predict", BUDGIE, "-o", tmp_path / "out.png", "--output", *options).code == 0
    assert np.array_equal(Image.open(tmp_path / "out.png"), render(predictor.predict(BUDGIE)))


@pytest.mark.parametrize(
    ("options", "expected_names"),
    [
        (["--output", "blur"], ["a.jpg", "b.png", "c.png"]),
        (["--output", "crop", "--format", "png"], ["a.png", "b.png", "c.png"]),
        (["--output", "cutout", "--format", "webp"], ["a.webp", "b.webp", "c.webp"]),
        (["--format", "jpeg"], ["a.jpg", "b.jpg", "c.jpg"]),
    ],
)
def test_directory_job_selects_format_and_can_be_repeated(cli, photos, options, expected_names):
    for _ in range(2):
        assert cli("predict", photos, "-o", photos / "out", *options).code == 0
    paths = sorted((photos / "out").iterdir())
    assert [path.name for path in paths] == expected_names
    for path in paths:
        assert Image.open(path).format == Image.registered_extensions()[path.suffix]


@pytest.mark.parametrize("options", [["cutout"], ["cutout", "--background", "blue"], ["crop"]])
def test_size_gives_every_output_the_same_canvas(cli, tmp_path, options):
    Image.new("RGB", (50, 30), "gray").save(tmp_path / "wall.png")
    inputs = [shutil.copy(path, tmp_path) for path in (ASTRONAUT, BUDGIE)] + [tmp_path / "wall.png"]
    arguments = ["-o", tmp_path / "out", "--size", "300x400", "--margin", 0.1, "--output", *options]
    assert cli("predict", *inputs, *arguments).code == 0
    images = [Image.open(path) for path in sorted((tmp_path / "out").iterdir())]
    assert [image.size for image in images] == [(300, 400)] * 3
    if options == ["cutout"]:
        pixels = np.asarray(images[1])
        assert not pixels[pixels[..., 3] == 0].any()
        left, top, right, bottom = images[1].getbbox()
        assert (left + right, top + bottom) == pytest.approx((300, 400), abs=8)
    elif "blue" in options:
        assert images[1].getpixel((0, 0)) == (0, 0, 255)


@pytest.mark.parametrize(("name", "output_type"), [("out.jpg", "blur"), ("out.webp", "cutout")])
def test_lower_quality_gives_a_smaller_file(cli, tmp_path, name, output_type):
    sizes = []
    for options in ([], ["--quality", 80], ["--quality", 30]):
        arguments = ["-o", tmp_path / name, "--output", output_type, "--threads", 1, *options]
        assert cli("predict", BUDGIE, *arguments).code == 0
        sizes.append((tmp_path / name).stat().st_size)
    assert sizes[0] > sizes[1] > sizes[2]
    assert Image.open(tmp_path / name).has_transparency_data == (output_type == "cutout")


def test_jpeg_output_never_replaces_photo_or_background(cli, photos, tmp_path):
    (tmp_path / "out").mkdir()
    other_photo = shutil.copy(BUDGIE, tmp_path / "out" / "a.jpg")
    for arguments in (
        ["-o", photos, "--output", "blur", "--overwrite"],
        ["-o", tmp_path / "out", "--output", "blur"],
        ["-o", other_photo, "--output", "cutout", "--background", other_photo],
    ):
        assert cli("predict", photos / "a.jpg", *arguments).code == 1
    assert (photos / "a.jpg").read_bytes() == other_photo.read_bytes() == BUDGIE.read_bytes()


def test_json_has_one_line_for_each_input(cli, predictor, photos):
    (photos / "empty.jpg").touch()
    result = cli("predict", photos, "--json")
    records = {record["input"]: record for record in map(json.loads, result.out.splitlines())}
    assert result.code == 1
    assert records.keys() == set(map(str, photos.iterdir()))
    assert "error" in records[str(photos / "empty.jpg")]
    assert records[str(photos / "a.jpg")]["subjects"] == [
        {"box": list(subject.box), "area": subject.area, "confidence": round(subject.confidence, 4)}
        for subject in predictor.predict(BUDGIE).subjects
    ]


def test_directory_job_reports_skipped_video(cli, photos, tmp_path):
    (photos / "clip.mov").touch()
    result = cli("predict", photos, "-o", tmp_path / "out")
    assert result.code == 0
    assert "clip.mov" in result.err


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--aspect", "1:1"], "--aspect requires --output crop or cutout"),
        (["--output", "crop", "--aspect", "4x5"], "expected WIDTH:HEIGHT"),
        (["--output", "crop", "--aspect", "1:0"], "expected WIDTH:HEIGHT"),
        (["--output", "crop", "--margin", 10], "margin must be a fraction"),
        (["--output", "blur", "--blur-radius", 8], "radius must be a fraction"),
        (["--output", "cutout", "--background", "missing.jpg"], "neither a color nor an image"),
        (["--output", "cutout", "--format", "jpeg"], "JPEG does not support transparency"),
        (["--size", "9x9"], "--size requires --output crop or cutout"),
        (["--output", "crop", "--size", "900"], "expected WxH"),
        (["--output", "crop", "--size", "0x9"], "--size must be from 1x1"),
        (["--output", "crop", "--size", "9x9", "--aspect", 1], "cannot be combined"),
        (["--point", "1,2", "--largest"], "--point and --largest cannot be combined"),
        (["--point", "1"], "expected X,Y"),
        (["--point", "9000,2"], "outside"),
        (["--quality", 80], "--quality requires JPEG or WebP"),
        (["--quality", 101], "must be at most 100"),
        (["--format", "webp"], "contradicts the suffix"),
    ],
)
def test_invalid_option_is_rejected_before_writing(cli, tmp_path, options, expected_message):
    result = cli("predict", BUDGIE, "-o", tmp_path / "out.png", *options)
    assert result.code != 0
    assert expected_message in result.err
    assert not any(tmp_path.iterdir())
