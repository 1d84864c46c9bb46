"""Replacement backgrounds: a color, or an image that is scaled to cover the output."""

import io
from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageColor

from lfsal.image.decoding import DecodedImage, ImageSource
from lfsal.video.formats import is_video_file

Color = str | tuple[int, int, int]
"""A color name or hex string that Pillow accepts, or an 8-bit RGB tuple."""


def load_background(background: Color | ImageSource | DecodedImage) -> Color | DecodedImage:
    """Return a color or a decoded image. A string is a color if it can be one, and else a path."""
    if isinstance(background, tuple | DecodedImage):
        return background
    if isinstance(background, str):
        with suppress(ValueError):
            ImageColor.getrgb(background)
            return background
        if not Path(background).exists():
            raise ValueError(f"{background!r} is neither a color nor an image file")
    if isinstance(background, str | Path) and is_video_file(Path(background)):
        raise ValueError(f"{background} is a video; expected a color or an image")
    return DecodedImage(background)


def render_background(
    background: Color | DecodedImage, size: tuple[int, int], icc_profile: bytes | None
) -> Image.Image:
    """Return an RGB canvas of a color, or of a centered image that is scaled to cover it.

    An image is converted to `icc_profile`, where None is sRGB. It must not be HDR.
    """
    if not isinstance(background, DecodedImage):
        return Image.new("RGB", size, background)
    from PIL import ImageCms, ImageOps  # Deferred to reduce start-up time.

    canvas = ImageOps.fit(background.rgb_on_white, size, Image.Resampling.BILINEAR)
    if background.icc_profile != icc_profile:
        source_profile, target_profile = (
            ImageCms.ImageCmsProfile(
                io.BytesIO(profile) if profile else ImageCms.createProfile("sRGB")
            )
            for profile in (background.icc_profile, icc_profile)
        )
        ImageCms.profileToProfile(canvas, source_profile, target_profile, inPlace=True)
    return canvas
