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
    """Get the color space of an ICC profile.

    Args:
        icc_profile: The profile, which may be empty or invalid.

    Returns:
        The header's signature, such as `b"RGB "`, `b"GRAY"` or `b"CMYK"`.
    """
    return icc_profile[_ICC_COLOR_SPACE_FIELD]


def convert_to_8_bit(image: Image.Image) -> Image.Image:
    """Rescale a high-bit-depth grayscale image, which `Image.convert` would clip to 255.

    Args:
        image: An image in any mode.

    Returns:
        For modes `F`, `I` and `I;16*`, an image in mode `L`, or `LA` if `image` has a transparent
        value. For other modes, `image` itself.
    """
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
    """Convert an image to 8-bit RGB with a separate alpha channel.

    Args:
        image: An image in any mode. CMYK with an ICC profile is converted to sRGB.

    Returns:
        The RGB image, and the alpha channel or None if the image is opaque.

    Raises:
        ValueError: The ICC profile of a CMYK image is invalid.
    """
    icc_profile = image.info.get("icc_profile") or b""
    if image.mode == "CMYK" and get_icc_color_space(icc_profile) == b"CMYK":
        return _convert_to_srgb(image, icc_profile), None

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
    """Combine colors with an alpha channel, so that transparent pixels cannot be recovered.

    Args:
        image: The colors, in mode `RGB` or `RGBA`.
        alpha: The new alpha channel, in mode `L`.

    Returns:
        A new image in mode `RGBA`, which is black wherever `alpha` is 0.
    """
    output = Image.new("RGB", image.size, None)
    output.paste(image, mask=alpha.point([0] + [255] * 255, "1"))
    output.putalpha(alpha)
    return output


def _convert_to_srgb(image: Image.Image, icc_profile: bytes) -> Image.Image:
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
