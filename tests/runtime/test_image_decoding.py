"""Decoding: source types, formats, modes, EXIF orientation and invalid input."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps

from helpers import ASTRONAUT, compute_iou, require_research_data
from lfsal import PhotoError
from lfsal.image.decoding import DecodedImage

REFERENCE_IMAGE = Image.open(ASTRONAUT).crop((0, 0, 448, 512))
"""Not square, so that a missing transpose changes the size."""
INVERSE_ORIENTATIONS = {6: 8, 8: 6}
"""Every other EXIF orientation is its own inverse."""


def encode_to_bytes(image, image_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def encode_with_orientation(image, image_format, orientation):
    """Return a file that has the EXIF tag `orientation` and displays as `image`."""
    inverse_orientation = INVERSE_ORIENTATIONS.get(orientation, orientation)
    tagged_image = image.copy()
    tagged_image.getexif()[ExifTags.Base.Orientation] = inverse_orientation
    stored_image = Image.fromarray(np.asarray(ImageOps.exif_transpose(tagged_image)))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encode_to_bytes(stored_image, image_format, exif=exif)


def make_png_with_header_size(width, height):
    """Return a 1 x 1 PNG whose IHDR chunk declares `width` x `height`."""
    content = encode_to_bytes(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def compute_mean_absolute_error(actual, expected):
    return np.abs(np.asarray(actual, float) - np.asarray(expected, float)).mean()


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_decoding_applies_exif_orientation(image_format, orientation):
    expected = REFERENCE_IMAGE.resize((112, 128))
    expected_model_input = DecodedImage(expected).to_model_input(16)
    content = encode_with_orientation(expected, image_format, orientation)
    for source in (content, Image.open(io.BytesIO(content))):
        decoded = DecodedImage(source, target_size=16)
        assert decoded.size == decoded.rgb.size == expected.size
        assert compute_mean_absolute_error(decoded.rgb, expected) < 8
        assert compute_mean_absolute_error(decoded.to_model_input(16), expected_model_input) < 4


@pytest.mark.parametrize(
    "mode", ["RGBA", "RGBa", "RGBX", "CMYK", "YCbCr", "HSV", "LAB", "P", "PA", "L", "LA", "La"]
)
def test_decoding_preserves_luminance_in_every_mode(mode):
    intermediate_mode = {"RGBa": "RGBA", "La": "LA", "PA": "P"}.get(mode, mode)
    decoded = DecodedImage(REFERENCE_IMAGE.convert(intermediate_mode).convert(mode))
    assert compute_mean_absolute_error(decoded.gray, REFERENCE_IMAGE.convert("L")) < 12


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("<u2", 257), (">u2", 257), ("i4", 257), ("i4", 1), ("f4", 1), ("f4", 1 / 255)],
)
def test_high_bit_depth_grayscale_is_rescaled_without_clipping(dtype, scale):
    expected = np.asarray(REFERENCE_IMAGE.convert("L"))
    image = Image.fromarray((expected.astype(float) * scale).astype(dtype))
    assert np.array_equal(DecodedImage(encode_to_bytes(image, "TIFF")).gray, expected)


def test_all_source_types_produce_the_same_mask(predictor):
    expected_mask = predictor.predict(ASTRONAUT).mask
    image = Image.open(ASTRONAUT)
    for source in (str(ASTRONAUT), ASTRONAUT.read_bytes(), image, np.asarray(image)):
        assert np.array_equal(predictor.predict(source).mask, expected_mask)


def test_reduced_jpeg_decoding_matches_full_resolution_mask(predictor):
    content = encode_with_orientation(REFERENCE_IMAGE.resize((2101, 2403)), "JPEG", orientation=6)
    reduced_result = predictor.predict(content)
    full_resolution_result = predictor.predict(Image.open(io.BytesIO(content)))
    assert reduced_result.mask.shape == (2403, 2101)
    assert compute_iou(reduced_result.mask, full_resolution_result.mask) > 0.98
    assert reduced_result.cutout().size == (2101, 2403)


@pytest.mark.parametrize(
    "file_name",
    ["iphone.heic", "orientation-6.jpg", "cmyk.jpg", "PROGRESSIVE.JPG", "webp-named.jpg"],
)
def test_third_party_encodings_match_png_mask(predictor, file_name):
    input_directory = require_research_data("../inputs")
    expected_mask = predictor.predict(input_directory / "plain.png").mask
    assert compute_iou(predictor.predict(input_directory / file_name).mask, expected_mask) > 0.95


def test_decoding_keeps_only_rgb_icc_profiles():
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    rgb_jpeg = encode_to_bytes(REFERENCE_IMAGE, "JPEG", icc_profile=srgb_profile)
    assert DecodedImage(rgb_jpeg).icc_profile == srgb_profile

    gray_profile = srgb_profile[:16] + b"GRAY" + srgb_profile[20:]
    gray_jpeg = encode_to_bytes(REFERENCE_IMAGE.convert("L"), "JPEG", icc_profile=gray_profile)
    assert DecodedImage(gray_jpeg).icc_profile is None


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "unsupported image format"),
        (ASTRONAUT.read_bytes()[:9000], "truncated"),
        (encode_to_bytes(REFERENCE_IMAGE, "PNG")[:9000], "truncated"),
    ],
    ids=["empty", "html", "truncated-jpeg", "truncated-png"],
)
def test_decode_error_includes_path_and_cause(tmp_path, content, expected_message):
    path = tmp_path / "invalid.jpg"
    path.write_bytes(content)
    with pytest.raises(PhotoError, match=rf"invalid\.jpg: .*{expected_message}"):
        DecodedImage(path)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "GIF", "BMP"])
def test_random_corruption_raises_only_photo_error(image_format):
    rng = np.random.default_rng(0)
    image = REFERENCE_IMAGE.resize((24, 24))
    content = np.frombuffer(encode_to_bytes(image, image_format), np.uint8)
    error_count = 0
    for _ in range(40):
        # Truncate about a third of the files, and overwrite three bytes in each.
        corrupted = content[: rng.integers(len(content) // 2, len(content) * 2)].copy()
        corrupted[rng.integers(len(corrupted), size=3)] = rng.integers(256, size=3)
        try:
            assert DecodedImage(corrupted.tobytes()).to_model_input(8).shape == (8, 8, 3)
        except PhotoError:
            error_count += 1
    assert error_count > 0


@pytest.mark.parametrize(
    "source",
    [np.zeros((4, 4), np.uint8), np.zeros((3, 8, 8), np.uint8), np.zeros((4, 4, 3)), [1], None],
    ids=["2-d", "channels-first", "float64", "list", "none"],
)
def test_unsupported_source_error_describes_expected_input(source):
    with pytest.raises(PhotoError, match=r"pass .*height x width x 3"):
        DecodedImage(source)


def test_pixel_limit_is_enforced_from_header():
    original_limit = Image.MAX_IMAGE_PIXELS
    with pytest.raises(PhotoError, match=r"20000x20000.*256 megapixels"):
        DecodedImage(make_png_with_header_size(20000, 20000))
    assert original_limit == Image.MAX_IMAGE_PIXELS


def test_decoding_accepts_200_megapixel_jpeg():
    content = encode_to_bytes(Image.new("L", (16320, 12240), 90), "JPEG")
    decoded = DecodedImage(content, target_size=256)
    assert decoded.size == (16320, 12240)
    assert (decoded.to_model_input(256) == 90).all()
