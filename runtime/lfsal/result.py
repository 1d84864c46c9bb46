"""The result of a prediction: the mask, and the images derived from it."""

import math
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import Image

from lfsal.array_types import Box, Probabilities, UInt8Array
from lfsal.backends import Backend
from lfsal.image.backgrounds import Color, load_background, render_background
from lfsal.image.color_modes import attach_alpha
from lfsal.image.decoding import DecodedImage, ImageSource, crop_image
from lfsal.parallel import run_concurrently
from lfsal.postprocessing.background_blur import (
    DEFAULT_BLUR_RADIUS,
    blur_background,
    compute_coverage,
    validate_blur_radius,
)
from lfsal.postprocessing.boxes import compute_union
from lfsal.postprocessing.cropping import select_crop, trim_cutout, validate_framing
from lfsal.postprocessing.mask_upsampling import (
    find_mask_box,
    has_foreground,
    resize_rgb,
    upsample_mask,
)
from lfsal.postprocessing.matte import create_transparent_image, paste_foreground, render_matte
from lfsal.postprocessing.second_pass import Region, predict_regions
from lfsal.postprocessing.subjects import Subject, find_subjects
from lfsal.postprocessing.tiling import Tiles, split_into_tiles

_MIN_PARALLEL_PIXEL_COUNT = 4_000_000


class Result:
    """The prediction for one image, returned by `Predictor.predict`.

    Outputs have the input's resolution, with EXIF orientation applied, and are computed lazily.
    Color outputs have the input's color space as an ICC profile, and no other metadata.
    Transparent input pixels are never foreground.

    Attributes:
        probabilities: The model's S x S float32 output in [0, 1], where S is its input size.
        model: The path of the model file that made the prediction.
        size: The upright input's width and height.
    """

    def __init__(
        self,
        image: DecodedImage,
        model_input: UInt8Array,
        probabilities: Probabilities,
        model: Path,
        backend: Backend | None = None,
        thread_count: int = 1,
    ) -> None:
        """Store the input and output of one inference call.

        Args:
            image: The input image.
            model_input: The S x S x 3 array that was passed to the model.
            probabilities: The model's S x S output.
            model: The path of the model file.
            backend: The model, for a second pass on each subject. None disables that pass.
            thread_count: If this exceeds 1, two threads render the outputs of a large image.
        """
        self._use_thread = thread_count > 1 and math.prod(image.size) >= _MIN_PARALLEL_PIXEL_COUNT
        self._backend = backend
        self._image = image
        self._model_input = model_input
        self.probabilities = probabilities
        self.model = model
        self.size = image.size

    def __getstate__(self) -> dict[str, Any]:
        # A backend cannot be pickled, so the second pass runs first.
        return {**self.__dict__, "_regions": self._regions, "_backend": None}

    @cached_property
    def mask(self) -> UInt8Array:
        """The H x W uint8 mask: 255 times the probability, or all zero if none reaches 0.5."""
        return self._compute_mask()

    @cached_property
    def box(self) -> Box | None:
        """The foreground's bounding box `(left, top, right, bottom)`, or None if it is empty."""
        return find_mask_box(self._cached_mask)

    @cached_property
    def subjects(self) -> list[Subject]:
        """The separate subjects, largest first, except those below 1% of the largest one's area."""
        return find_subjects(self.probabilities, self.size, self._image.alpha)

    @property
    def has_foreground(self) -> bool:
        """Whether a foreground was found. For an opaque input this does not compute `mask`."""
        if self._image.alpha:
            return self.box is not None
        return has_foreground(self.probabilities)

    def mask_image(self) -> Image.Image:
        """Get `mask` as an image.

        Returns:
            A new image in mode `L`.
        """
        return Image.fromarray(self._cached_mask).copy()

    def matte(self) -> Image.Image:
        """Compute the alpha matte, from a second pass on each subject and the input's colors.

        Returns:
            A new image in mode `L`, equal to the alpha channel of `cutout()`.
        """
        return render_matte(self._image, self._tiles)

    def cutout(
        self,
        background: Color | ImageSource | DecodedImage | None = None,
        refine: bool = True,
        *,
        aspect: float | None = None,
        margin: float | None = None,
    ) -> Image.Image:
        """Remove or replace the background.

        With `aspect` or `margin`, the output is trimmed to the foreground, which is centered and
        complete: the output extends beyond the input where necessary.

        Args:
            background: A color, an image that is scaled to cover the output, or None for
                transparency.
            refine: Use `matte()` as the alpha channel instead of `mask`, and remove the old
                background's color from semitransparent pixels.
            aspect: The trimmed output's width divided by its height.
            margin: The space around the foreground, as a fraction of its longer side.

        Returns:
            A new RGB image if `background` is given. Otherwise an RGBA image with straight
            (non-premultiplied) alpha, which is black wherever alpha is 0.

        Raises:
            ValueError: `aspect` or `margin` is out of range, or `background` is a string that is
                neither a color nor a file.
            PhotoError: The input is HDR, or the background image cannot be decoded.
        """
        validate_framing(aspect, margin)
        icc_profile = self._image.icc_profile
        is_trimmed = aspect is not None or margin is not None
        if background is not None and refine and not is_trimmed:
            # Compositing tile by tile avoids a full-size RGBA image.
            output = render_background(load_background(background), self.size, icc_profile)
            paste_foreground(output, self._image, self._tiles, self._use_thread)
            return self._reset_metadata(output)

        output = self._render_refined_cutout() if refine else self._render_unrefined_cutout()
        if is_trimmed:
            output = trim_cutout(output, aspect, margin or 0)
        if background is not None:
            foreground = output
            output = render_background(load_background(background), foreground.size, icc_profile)
            output.paste(foreground, mask=foreground)
        return self._reset_metadata(output)

    def blur(self, radius: float = DEFAULT_BLUR_RADIUS) -> Image.Image:
        """Blur the background, as in a phone's portrait mode.

        Args:
            radius: The Gaussian's standard deviation, as a fraction of the input's longer side,
                from 0.004 to 0.1.

        Returns:
            A new RGB image, or RGBA if the input has transparency. Without a foreground, all of it
            is blurred.

        Raises:
            ValueError: `radius` is out of range.
            PhotoError: The input is HDR.
        """
        validate_blur_radius(radius)
        with self._decode_concurrently():
            coverage = compute_coverage(self._regions, self._image, len(self.probabilities))
            background = blur_background(self._model_input, coverage, self.size, radius)
            output = resize_rgb(background, self.size)
        paste_foreground(output, self._image, self._tiles, self._use_thread)
        return self._reset_metadata(self._attach_input_alpha(output))

    def overlay(self, colour: Color = (255, 40, 90)) -> Image.Image:
        """Tint the foreground.

        Args:
            colour: The tint, blended at up to 50% opacity.

        Returns:
            A new RGB image, or RGBA if the input has transparency.

        Raises:
            PhotoError: The input is HDR.
        """
        output = self._image.rgb.copy()
        output.paste(colour, mask=Image.fromarray(self._cached_mask // 2))
        return self._reset_metadata(self._attach_input_alpha(output))

    def crop(self, aspect: float | None = None, margin: float | None = None) -> Image.Image:
        """Crop the input around the foreground. Without arguments, the crop is `box`.

        Args:
            aspect: The crop's width divided by its height. If the subjects do not fit, a wide crop
                keeps their top, and a narrow crop keeps the columns with the most foreground.
            margin: The space around the subjects, as a fraction of their longer side. It is
                reduced where the input is too small.

        Returns:
            A new RGB image, or RGBA if the input has transparency. Without a foreground, it is the
            largest centered crop.

        Raises:
            ValueError: `aspect` or `margin` is out of range.
            PhotoError: The input is HDR.
        """
        validate_framing(aspect, margin)
        if aspect is None and margin is None:
            subject_box = self.box
        else:
            boxes = [subject.box for subject in self.subjects]
            subject_box = compute_union(boxes) if boxes else None
        box = select_crop(subject_box, self.probabilities, self.size, aspect, margin or 0)
        output = self._image.crop(box)
        if self._image.alpha:
            output.putalpha(crop_image(self._image.alpha, box))
        return self._reset_metadata(output)

    @cached_property
    def _regions(self) -> list[Region]:
        run_model = self._backend.run if self._backend else None
        return predict_regions(self._image, self._model_input, self.probabilities, run_model)

    @cached_property
    def _tiles(self) -> Tiles:
        with self._decode_concurrently():
            return split_into_tiles(self._regions)

    def _decode_concurrently(self) -> AbstractContextManager[None]:
        """Return a context during which a large JPEG is decoded at full resolution."""
        if not has_foreground(self.probabilities):
            return nullcontext()  # No tile reads the pixels.
        return run_concurrently(self._image.decode_full_resolution, self._use_thread)

    @cached_property
    def _cached_mask(self) -> UInt8Array:
        """The mask, in a buffer separate from `mask`, which the caller may modify."""
        return self._compute_mask()

    def _compute_mask(self) -> UInt8Array:
        return upsample_mask(self.probabilities, self.size, self._image.alpha)

    def _render_refined_cutout(self) -> Image.Image:
        output = create_transparent_image(self.size)
        paste_foreground(output, self._image, self._tiles, self._use_thread)
        return output

    def _render_unrefined_cutout(self) -> Image.Image:
        return attach_alpha(self._image.rgb, Image.fromarray(self._cached_mask))

    def _attach_input_alpha(self, output: Image.Image) -> Image.Image:
        if self._image.alpha:
            output.putalpha(self._image.alpha)
        return output

    def _reset_metadata(self, output: Image.Image) -> Image.Image:
        """Replace all metadata of `output` with the input's ICC profile, in place."""
        icc_profile = self._image.icc_profile
        output.info = {"icc_profile": icc_profile} if icc_profile else {}
        return output
