"""The options of `lfsal predict` that select and shape its output, for photos and video frames."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from lfsal.array_types import Box
from lfsal.errors import LfsalError
from lfsal.image.backgrounds import Color, render_background
from lfsal.image.color_modes import attach_alpha
from lfsal.image.decoding import MAX_PIXELS, DecodedImage
from lfsal.postprocessing.background_blur import DEFAULT_BLUR_RADIUS, validate_blur_radius
from lfsal.postprocessing.cropping import validate_framing
from lfsal.result import Result

OUTPUT_TYPES = ("mask", "cutout", "overlay", "crop", "blur")


class OutputOptions(NamedTuple):
    """The options of `lfsal predict`, which its `--help` describes. None means not given.

    `aspect` is the width divided by the height. `protected_paths` has the background's file, which
    is never replaced.
    """

    output_type: str
    background: Color | DecodedImage | None = None
    refine: bool | None = None
    aspect: float | None = None
    size: tuple[int, int] | None = None
    margin: float | None = None
    blur_radius: float | None = None
    points: Sequence[tuple[int, int]] | None = None
    box: Box | None = None
    largest: bool = False
    image_format: str | None = None
    quality: int | None = None
    overwrite: bool = False
    protected_paths: Sequence[Path] = ()

    @property
    def is_transparent(self) -> bool:
        """Whether the output has an alpha channel even for an opaque input."""
        return self.output_type == "cutout" and self.background is None

    @property
    def selection(self) -> dict[str, Any]:
        """The arguments of `Result.select` and `Predictor.stream`. Empty means all subjects."""
        arguments = {"point": self.points, "box": self.box, "largest": self.largest}
        return {name: value for name, value in arguments.items() if value}

    def validate(self) -> None:
        """Check that the options are in range and apply to `output_type`."""
        for flag, value, output_types in (
            ("--background", self.background, ("cutout",)),
            ("--aspect", self.aspect, ("crop", "cutout")),
            ("--size", self.size, ("crop", "cutout")),
            ("--margin", self.margin, ("crop", "cutout")),
            ("--blur-radius", self.blur_radius, ("blur",)),
        ):
            if value is not None and self.output_type not in output_types:
                raise LfsalError(
                    f"{flag} requires --output {' or '.join(output_types)}, "
                    f"got --output {self.output_type}"
                )
        if len(self.selection) > 1:
            raise LfsalError(f"--{' and --'.join(self.selection)} cannot be combined")
        if self.size and self.aspect is not None:
            raise LfsalError("--size and --aspect cannot be combined; --size sets the shape too")
        if self.size and (min(self.size) < 1 or self.size[0] * self.size[1] > MAX_PIXELS):
            raise LfsalError(
                f"--size must be from 1x1 to {MAX_PIXELS // 10**6} megapixels, "
                f"got {self.size[0]}x{self.size[1]}"
            )
        if self.output_type == "blur" and self.refine is False:
            raise LfsalError("--no-refine does not apply to --output blur")
        if self.image_format == "jpeg" and self.is_transparent:
            raise LfsalError(
                "JPEG does not support transparency; pass --background or --format png"
            )
        try:
            validate_framing(self._get_aspect(), self.margin)
            if self.blur_radius is not None:
                validate_blur_radius(self.blur_radius)
        except ValueError as error:
            raise LfsalError(str(error)) from error

    def render(self, result: Result) -> Image.Image:
        """Return the output image for `result`, to which `selection` has been applied."""
        match self.output_type:
            case "cutout":
                # With `size`, the background is added later, at the final resolution.
                output = result.cutout(
                    None if self.size else self.background,
                    self.refine is not False,
                    aspect=self._get_aspect(),
                    margin=self.margin,
                )
            case "crop":
                output = result.crop(self._get_aspect(), self.margin)
            case "blur":
                output = result.blur(self.blur_radius or DEFAULT_BLUR_RADIUS)
            case "overlay":
                output = result.overlay()
            case _:
                output = result.matte() if self.refine else result.mask_image()
        return _scale_to_canvas(output, self.size, self.background) if self.size else output

    def _get_aspect(self) -> float | None:
        return self.size[0] / self.size[1] if self.size else self.aspect


def _scale_to_canvas(
    image: Image.Image, size: tuple[int, int], background: Color | DecodedImage | None
) -> Image.Image:
    output = image.resize(size, Image.Resampling.BICUBIC)
    if background is not None:
        foreground = output
        output = render_background(background, size, image.info.get("icc_profile"))
        output.paste(foreground, mask=foreground)
    elif output.mode == "RGBA":
        output = attach_alpha(output, output.getchannel("A"))
    output.info = image.info
    return output
