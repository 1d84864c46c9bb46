"""Decoding of camera raw files, TIFF and HEIF variants, invalid metadata and color tags."""

import io
import struct

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin, TiffImagePlugin

from helpers import ASTRONAUT, compute_iou
from lfsal import PhotoError
from lfsal.image.decoding import DecodedImage

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL.TiffImagePlugin")

REFERENCE_IMAGE = Image.open(ASTRONAUT).resize((128, 160))
REFERENCE_GRAY = np.asarray(REFERENCE_IMAGE.convert("L"))
TAG = ExifTags.Base
# Linear sRGB to linear RGB, by H.273 color primaries code: BT.709, BT.2020 and Display P3.
GAMUT_MATRICES = {
    1: np.eye(3),
    9: [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]],
    12: [[0.8225, 0.1775, 0.0], [0.0332, 0.9668, 0.0], [0.0171, 0.0724, 0.9105]],
}
# Linear light to signal, by H.273 transfer characteristics code: BT.709, gamma 2.8 and sRGB.
TRANSFER_FUNCTIONS = {
    1: lambda light: np.where(light < 0.018, 4.5 * light, 1.099 * light**0.45 - 0.099),
    5: lambda light: light ** (1 / 2.8),
    13: lambda light: np.where(light < 0.00313, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055),
}


def encode_to_bytes(image, image_format, **options):
    pillow_heif.register_heif_opener()
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def replace_tiff_tag(content, tag, old_value, new_value):
    """Replace a SHORT tag's value in a little-endian TIFF, where Pillow does not allow it."""
    old_entry, new_entry = (struct.pack("<HHIH", tag, 3, 1, v) for v in (old_value, new_value))
    assert content.count(old_entry) == 1
    return content.replace(old_entry, new_entry)


def linearize_srgb(image):
    signal = np.asarray(image) / 255
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def quantize_to_image(signal):
    return Image.fromarray(np.rint(255 * signal).astype(np.uint8))


def make_gray_profile(gamma):
    """Return an ICC profile with a white point and a power-law `kTRC` tone curve."""
    d50 = struct.pack(">3i", 63190, 65536, 54061)
    header = struct.pack(">I4xI12s12x4s28x12s48x", 192, 0x02100000, b"mntrGRAYXYZ ", b"acsp", d50)
    tag_table = struct.pack(">I4sII4sII", 2, b"wtpt", 156, 20, b"kTRC", 176, 14)
    curve = struct.pack(">4s4xIH2x", b"curv", 1, round(gamma * 256))
    return header + tag_table + b"XYZ \0\0\0\0" + d50 + curve


def compute_display_error(predictor, content, expected_image):
    """Return the mean error of the saved cutout's opaque pixels in a color-managed viewer."""
    cutout = predictor.predict(content).cutout()
    cutout = Image.open(io.BytesIO(encode_to_bytes(cutout, "PNG")))
    is_opaque = np.asarray(cutout.getchannel("A")) == 255
    assert is_opaque.mean() > 0.1
    displayed = cutout.convert("RGB")
    if icc_profile := cutout.info.get("icc_profile"):
        srgb_profile = ImageCms.createProfile("sRGB")
        displayed = ImageCms.profileToProfile(displayed, io.BytesIO(icc_profile), srgb_profile)
    error = np.asarray(displayed, float) - np.asarray(expected_image.convert("RGB"))
    return np.abs(error[is_opaque]).mean()


@pytest.mark.parametrize(
    ("file_name", "tags"),
    [
        ("dng.tif", {TAG.DNGVersion: b"\1\4\0\0"}),
        ("nef.jpg", {TAG.NewSubfileType: 1, TAG.SubIFDs: (8,)}),
        ("image.3FR", {}),
    ],
)
def test_tiff_based_raw_file_is_rejected(tmp_path, file_name, tags):
    path = tmp_path / file_name
    path.write_bytes(encode_to_bytes(REFERENCE_IMAGE, "TIFF", tiffinfo=tags))
    with pytest.raises(PhotoError, match=f"{file_name}: camera raw"):
        DecodedImage(path)


@pytest.mark.parametrize(
    ("header", "expected_message"),
    [
        (b"II*\0\x10\0\0\0CR\2\0", "camera raw"),
        (b"\0\0\0\x18ftypcrx ", "camera raw"),
        (b"FUJIFILMCCD-RAW 0201", "camera raw"),
        (b"IIRO\x08\0\0\0", "camera raw"),
        (b"IIU\0\x18\0\0\0", "camera raw"),
        (b"\0\0\0\x0cJXL \r\n\x87\n", "JPEG XL"),
        (b"8BPS\0\1", "Photoshop"),
        (b"\xff\xd8\xff\xc1\0\x0b\x0c\0\x08\0\x08\1\1\x11\0", "12-bit"),
    ],
    ids=["cr2", "cr3", "raf", "orf", "rw2", "jxl", "psd", "12-bit-jpeg"],
)
def test_unsupported_format_is_named(header, expected_message):
    with pytest.raises(PhotoError, match=expected_message):
        DecodedImage(header + bytes(100))


def test_unsupported_tiff_variant_is_named():
    content = encode_to_bytes(REFERENCE_IMAGE.convert("F"), "TIFF")
    content = replace_tiff_tag(content, TAG.BitsPerSample, 32, 128)
    with pytest.raises(PhotoError, match="1 channels of 128-bit floating-point samples"):
        DecodedImage(content)


def test_tiff_thumbnail_page_is_skipped():
    buffer = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(buffer) as writer:
        for image, subfile_type in [(REFERENCE_IMAGE.reduce(4), 1), (REFERENCE_IMAGE, 0)]:
            image.save(writer, "TIFF", tiffinfo={TAG.NewSubfileType: subfile_type})
            writer.newFrame()
        content = buffer.getvalue()
    assert np.array_equal(DecodedImage(content).rgb, REFERENCE_IMAGE)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize(("dtype", "scale"), [("u1", 1), ("<u2", 257), ("f4", 1 / 255)])
def test_white_is_zero_tiff_is_inverted(dtype, scale, compression):
    image = Image.fromarray(((255.0 - REFERENCE_GRAY) * scale).astype(dtype))
    content = encode_to_bytes(image, "TIFF", compression=compression)
    content = replace_tiff_tag(content, TAG.PhotometricInterpretation, 1, 0)
    for source in (content, Image.open(io.BytesIO(content))):
        assert np.array_equal(DecodedImage(source).gray, REFERENCE_GRAY)


def test_12_bit_tiff_uses_its_full_range():
    content = encode_to_bytes(Image.new("I;16", (8, 8), 0xFFFF), "TIFF")
    content = replace_tiff_tag(content, TAG.BitsPerSample, 16, 12)
    assert DecodedImage(content).gray.getextrema() == (255, 255)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF"])
@pytest.mark.parametrize(
    "invalid_header", [b"XXXXXXXX", b"MM\0*\xff\xff\xff\xff", b"MM\0*\0\0\0\x09"]
)
def test_invalid_exif_is_ignored(image_format, invalid_header):
    exif = Image.Exif()
    exif[TAG.Make] = "camera"
    content = encode_to_bytes(REFERENCE_IMAGE, image_format, exif=exif.tobytes())
    valid_header = b"MM\0*\0\0\0\x08"
    assert content.count(valid_header) == 1
    if image_format == "PNG":  # Each chunk has a checksum.
        invalid_exif = exif.tobytes().replace(valid_header, invalid_header)
        invalid_content = encode_to_bytes(REFERENCE_IMAGE, "PNG", exif=invalid_exif)
    else:
        invalid_content = content.replace(valid_header, invalid_header)
    assert np.array_equal(DecodedImage(invalid_content).rgb, DecodedImage(content).rgb)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
def test_truncated_exif_is_ignored(image_format):
    exif = Image.Exif()
    exif[TAG.Make] = "camera"
    for size in range(7, len(exif.tobytes())):
        options = {"exif": exif.tobytes()[:size], "dpi": (72, 72)}
        content = encode_to_bytes(REFERENCE_IMAGE, image_format, **options)
        assert DecodedImage(content).size == REFERENCE_IMAGE.size


@pytest.mark.parametrize("tag", [ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo])
@pytest.mark.parametrize("offset", [3, 2**31])
def test_invalid_tiff_exif_offset_is_ignored(tag, offset):
    content = encode_to_bytes(REFERENCE_IMAGE, "TIFF", tiffinfo={tag: offset})
    assert np.array_equal(DecodedImage(content).rgb, REFERENCE_IMAGE)


@pytest.mark.parametrize(("megabytes", "is_compressed"), [(3, True), (70, False)])
def test_large_png_xmp_is_accepted(megabytes, is_compressed):
    original_limits = PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY
    png_info = PngImagePlugin.PngInfo()
    png_info.add_itxt("XML:com.adobe.xmp", " " * megabytes * 2**20, zip=is_compressed)
    content = encode_to_bytes(REFERENCE_IMAGE, "PNG", pnginfo=png_info)
    assert np.array_equal(DecodedImage(content).rgb, REFERENCE_IMAGE)
    assert original_limits == (PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)


def test_libheif_is_newer_than_vulnerable_releases():
    assert tuple(map(int, pillow_heif.libheif_version().split("."))) > (1, 23, 1)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_heif_thumbnail_is_not_used(mode):
    image = REFERENCE_IMAGE.convert(mode)
    if mode == "RGBA":
        image.paste(0, (0, 0, 40, 40))
    content = encode_to_bytes(image, "HEIF", thumbnails=[80])
    assert Image.open(io.BytesIO(content)).draft(None, (32, 32)) is not None
    decoded = DecodedImage(content, target_size=16)
    assert decoded.size == decoded.rgb.size == image.size
    assert mode == "RGB" or decoded.alpha.size == image.size
    assert np.array_equal(decoded.to_model_input(16), DecodedImage(content).to_model_input(16))


@pytest.mark.parametrize(
    ("image_format", "mode"), [("PNG", "L"), ("PNG", "LA"), ("TIFF", "L"), ("JPEG", "L")]
)
@pytest.mark.parametrize("gamma", [1.0, 1.8])
def test_gray_profile_cutout_displays_like_input(predictor, image_format, mode, gamma):
    image = quantize_to_image(linearize_srgb(REFERENCE_GRAY) ** (1 / gamma)).convert(mode)
    options = {"quality": 100} if image_format == "JPEG" else {}
    content = encode_to_bytes(image, image_format, icc_profile=make_gray_profile(gamma), **options)
    assert compute_display_error(predictor, content, REFERENCE_IMAGE.convert("L")) < 1.5


def test_gray_profile_does_not_change_mask_values():
    mask = Image.fromarray(REFERENCE_GRAY)
    content = encode_to_bytes(mask, "PNG", icc_profile=make_gray_profile(1.0))
    assert np.array_equal(DecodedImage(content).gray, mask)


@pytest.mark.parametrize(("primaries", "transfer"), [(12, 13), (9, 1), (1, 1), (1, 5), (1, 13)])
def test_nclx_cutout_displays_like_input(predictor, primaries, transfer):
    light = linearize_srgb(REFERENCE_IMAGE) @ np.transpose(GAMUT_MATRICES[primaries])
    image = quantize_to_image(TRANSFER_FUNCTIONS[transfer](light))
    options = {"color_primaries": primaries, "transfer_characteristics": transfer}
    content = encode_to_bytes(image, "HEIF", quality=-1, chroma=444, **options)
    assert compute_display_error(predictor, content, REFERENCE_IMAGE) < 1.5


def test_avif_nclx_cutout_displays_like_input(predictor):
    light = linearize_srgb(REFERENCE_IMAGE) @ np.transpose(GAMUT_MATRICES[9])
    image = quantize_to_image(TRANSFER_FUNCTIONS[13](light))
    content = encode_to_bytes(image, "AVIF", quality=100, subsampling="4:4:4")
    content = content.replace(b"nclx\0\1", b"nclx\0\x09")
    assert compute_display_error(predictor, content, REFERENCE_IMAGE) < 1.5


def test_png_gamma_and_chromaticity_cutout_displays_like_input(predictor):
    light = linearize_srgb(REFERENCE_IMAGE) @ np.transpose(GAMUT_MATRICES[12])
    png_info = PngImagePlugin.PngInfo()
    png_info.add(b"gAMA", struct.pack(">I", 55556))
    png_info.add(b"cHRM", struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000))
    content = encode_to_bytes(quantize_to_image(light ** (1 / 1.8)), "PNG", pnginfo=png_info)
    assert compute_display_error(predictor, content, REFERENCE_IMAGE) < 1.5


@pytest.mark.parametrize(("primaries", "transfer"), [(1, 13), (2, 2)])
def test_srgb_or_unspecified_nclx_adds_no_profile(primaries, transfer):
    options = {"color_primaries": primaries, "transfer_characteristics": transfer}
    assert DecodedImage(encode_to_bytes(REFERENCE_IMAGE, "HEIF", **options)).icc_profile is None


@pytest.mark.parametrize(("transfer", "name"), [(16, "PQ"), (18, "HLG")])
def test_hdr_image_has_mask_but_no_color_output(predictor, tmp_path, transfer, name):
    path = tmp_path / "image.hif"
    options = {"color_primaries": 9, "transfer_characteristics": transfer, "quality": 95}
    path.write_bytes(encode_to_bytes(REFERENCE_IMAGE, "HEIF", **options))
    result = predictor.predict(path)
    assert compute_iou(result.matte(), predictor.predict(REFERENCE_IMAGE).matte()) > 0.9
    for render in (result.cutout, result.overlay, result.crop):
        with pytest.raises(PhotoError, match=rf"image\.hif: .*HDR \({name}\)"):
            render()
