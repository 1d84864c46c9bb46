"""Conversion from any Pillow mode and bit depth to 8-bit RGB and alpha."""

import io

import numpy as np
from PIL import ExifTags, Image

# Modes F and I do not define a value range, so the smallest candidate that covers the data is used.
# The limit 1.5 admits overshoot in [0, 1] data; it is truncated to a white level of 1.
_RANGE_LIMITS_BY_MODE = {"F": (1.5, 255, 65535), "I": (255, 65535, 2**31)}
_UINT16_RANGE_LIMITS = (65535,)
_UINT12_RANGE_LIMITS = (4095,)
_ICC_COLOR_SPACE_FIELD = slice(16, 20)
_TIFF_WHITE_IS_ZERO = 0


def get_icc_color_space(icc_profile: bytes) -> bytes:
    """Return the header's signature, such as `b"RGB "`. The profile may be empty or invalid."""
    return icc_profile[_ICC_COLOR_SPACE_FIELD]


def convert_to_8_bit(image: Image.Image) -> Image.Image:
    """Rescale modes `F`, `I` and `I;16*`, which `Image.convert` would clip, to `L` or `LA`."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    values = np.nan_to_num(np.asarray(image, np.float32))
    max_value = values.max()
    range_limits = _RANGE_LIMITS_BY_MODE.get(image.mode, _UINT16_RANGE_LIMITS)
    # Pillow applies these two TIFF tags only to samples of up to 8 bits.
    tiff_tags = getattr(image, "tag_v2", {})
    if tiff_tags.get(ExifTags.Base.BitsPerSample) == (12,):
        range_limits = _UINT12_RANGE_LIMITS
    is_inverted = tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == _TIFF_WHITE_IS_ZERO
    white_level = int(next((limit for limit in range_limits if max_value <= limit), max_value))
    levels = (values * (255 / white_level) + 0.5).clip(0, 255).astype(np.uint8)
    gray = Image.fromarray(255 - levels if is_inverted else levels)
    if "transparency" in image.info:
        gray.putalpha(Image.fromarray(values != image.info["transparency"]))
    return gray


def split_rgb_and_alpha(image: Image.Image) -> tuple[Image.Image, Image.Image | None]:
    """Return 8-bit RGB, and the alpha channel unless it is opaque. Profiled CMYK becomes sRGB."""
    icc_profile = image.info.get("icc_profile") or b""
    if image.mode == "CMYK" and get_icc_color_space(icc_profile) == b"CMYK":
        return convert_to_srgb(image, icc_profile), None

    image = convert_to_8_bit(image)
    alpha = None
    if image.has_transparency_data:
        if image.mode == "La":  # Pillow has no direct conversion from La to RGBA.
            image = image.convert("LA")
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
        min_alpha, _ = alpha.getextrema()
        if min_alpha == 255:
            alpha = None
    rgb = image if image.mode == "RGB" else image.convert("RGB")
    return rgb, alpha


def attach_alpha(image: Image.Image, alpha: Image.Image) -> Image.Image:
    """Return a new RGBA image, black wherever `alpha` is 0 so that no color can be recovered."""
    output = Image.new("RGB", image.size, None)
    output.paste(image, mask=alpha.point([0] + [255] * 255, "1"))
    output.putalpha(alpha)
    return output


def convert_to_srgb(image: Image.Image, icc_profile: bytes) -> Image.Image:
    """Return `image` in sRGB, or raise a `ValueError` if `icc_profile` is invalid."""
    from PIL import ImageCms  # Deferred to reduce start-up time.

    try:
        srgb_profile = ImageCms.createProfile("sRGB")
        rgb = ImageCms.profileToProfile(
            image, io.BytesIO(icc_profile), srgb_profile, outputMode="RGB"
        )
    except ImageCms.PyCMSError as error:
        raise ValueError(f"invalid ICC profile: {error}") from error
    assert rgb is not None
    return rgb
