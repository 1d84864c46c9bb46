"""The result of a prediction: the mask, and the images derived from it."""

import math
from collections.abc import Sequence
from functools import cached_property, partial

from PIL import Image

from lfsal.array_types import Box, Point, Probabilities, UInt8Array
from lfsal.image.backgrounds import Color, load_background, render_background
from lfsal.image.color_modes import attach_alpha
from lfsal.image.decoding import DecodedImage, ImageSource, crop_image
from lfsal.parallel import get_cpu_count, run_concurrently
from lfsal.pipeline import Pipeline
from lfsal.postprocessing.background_blur import (
    DEFAULT_BLUR_RADIUS,
    blur_background,
    validate_blur_radius,
)
from lfsal.postprocessing.boxes import compute_union
from lfsal.postprocessing.components import Component
from lfsal.postprocessing.cropping import select_crop, trim_cutout, validate_framing
from lfsal.postprocessing.mask_upsampling import find_mask_box, has_foreground, upsample_mask
from lfsal.postprocessing.matte import (
    BackgroundFunction,
    Layer,
    find_subject_box,
    render_matte,
    replace_background,
)
from lfsal.postprocessing.regions import Region, encode_probabilities
from lfsal.postprocessing.second_pass import RegionPredictor, run_second_pass
from lfsal.postprocessing.selection import (
    parse_points,
    select_box,
    select_points,
    validate_selection,
)
from lfsal.postprocessing.subjects import Subject, find_subjects

_MIN_PARALLEL_PIXEL_COUNT = 4_000_000


class Result:
    """The prediction for one image, returned by `Predictor.predict`.

    Outputs have the input's resolution, with EXIF orientation applied, and are computed lazily.
    Color outputs have the input's color space as an ICC profile, and no other metadata.
    Transparent input pixels are never foreground.

    Attributes:
        model: The path of the model file that made the prediction.
        size: The upright input's width and height.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        predictor: RegionPredictor,
        region: Region | None = None,
        is_final: bool = False,
        is_frame: bool = False,
    ) -> None:
        """Store a prediction.

        Args:
            pipeline: The models.
            predictor: The input image.
            region: The prediction. By default, the model runs on the whole image.
            is_final: Whether the refiner takes `region` as it is, without a second pass.
            is_frame: Whether the image is a frame of a stream.
        """
        self._pipeline = pipeline
        self._predictor = predictor
        self._image = predictor.image
        self._is_final = is_final
        self._is_frame = is_frame
        self.model = pipeline.path
        self.size = self._image.size
        is_large = math.prod(self.size) >= _MIN_PARALLEL_PIXEL_COUNT
        self._use_thread = is_large and (pipeline.threads or get_cpu_count()) > 1
        if region is None:
            self._probabilities = predictor.predict_probabilities(predictor.image_box)
            self._region = Region(predictor.image_box, encode_probabilities(self._probabilities))
        else:
            self._probabilities = region.compute_probabilities()
            self._region = region

    @cached_property
    def probabilities(self) -> Probabilities:
        """The S x S float32 probabilities of the whole image, where S is the model's input size."""
        if self._region.box == self._predictor.image_box:
            return self._probabilities.copy()
        return self._region.resample(self._predictor.image_box).compute_probabilities()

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
        return list(self._components_by_subject)

    @property
    def has_foreground(self) -> bool:
        """Whether a foreground was found. For an opaque input this does not compute `mask`."""
        if self._image.alpha:
            return self.box is not None
        return has_foreground(self._probabilities)

    def select(
        self,
        *,
        point: Point | Sequence[Point] | None = None,
        box: Box | None = None,
        subject: Subject | None = None,
        largest: bool = False,
    ) -> Result:
        """Choose the foreground, with exactly one of the arguments.

        Args:
            point: The `(x, y)` of a pixel on the subject, or a sequence of such points. Where there
                is no subject, the model runs again on tighter crops around the point.
            box: A `(left, top, right, bottom)` on which the model runs again. Nothing outside it
                is kept.
            subject: An element of `subjects`.
            largest: Choose the largest subject.

        Returns:
            A new result with only that foreground, which is empty if nothing is found.

        Raises:
            ValueError: There is not exactly one argument, a point or the box is outside the image,
                the box is empty, or `subject` belongs to another result.
        """
        if sum(value is not None for value in (point, box, subject)) + largest != 1:
            raise ValueError("pass exactly one of point, box, subject and largest")
        points = parse_points(point)
        validate_selection(points, box, self.size)
        is_final = self._is_final
        if box is not None:
            region, is_final = select_box(self._predictor, box), True
        elif points:
            region, is_final = select_points(self._predictor, self._region, points), False
        elif subject is None or subject in self._components_by_subject:
            chosen = [subject] if subject else list(self._components_by_subject)[:1]
            region = self._region.keep_components(
                map(self._components_by_subject.__getitem__, chosen)
            )
        else:
            raise ValueError(f"subject must be an element of this result's subjects, got {subject}")
        return Result(self._pipeline, self._predictor, region, is_final, self._is_frame)

    def mask_image(self) -> Image.Image:
        """Get `mask` as an image.

        Returns:
            A new image in mode `L`.
        """
        return Image.fromarray(self._cached_mask).copy()

    def matte(self) -> Image.Image:
        """Compute the alpha matte, which resolves hair, fur and thin parts that `mask` does not.

        Returns:
            A new image in mode `L`, equal to the alpha channel of `cutout()`.
        """
        return render_matte(self._image, self._layers)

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
            return self._reset_metadata(self._composite(load_background(background)))

        if refine:
            output = self._copy_input("RGBA")
            self._replace_background(output, lambda _: 0)
        else:
            output = attach_alpha(self._image.rgb, Image.fromarray(self._cached_mask))
        if is_trimmed:
            subject_box = find_subject_box(self._layers) if refine else self._compute_subject_box()
            output = trim_cutout(output, subject_box, aspect, margin or 0)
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
        output = self._copy_input("RGB")
        background = blur_background(self._image, self._predictor.model_input, self._layers, radius)
        self._replace_background(output, self._image.stretch_image(background))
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
        output = self._image.copy_rgb()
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
        subject_box = self.box if aspect is None and margin is None else self._compute_subject_box()
        box = select_crop(subject_box, self.probabilities, self.size, aspect, margin or 0)
        output = self._image.crop(box)
        if self._image.alpha:
            output.putalpha(crop_image(self._image.alpha, box))
        return self._reset_metadata(output)

    @cached_property
    def _layers(self) -> list[Layer]:
        if not has_foreground(self._probabilities):
            return []
        regions = [self._region]
        if not self._is_final:
            regions = run_second_pass(self._predictor, self._region)
        return [
            self._pipeline.refiner.refine_region(self._image, region, self._is_frame)
            for region in regions
            if region.components
        ]

    def _copy_input(self, mode: str) -> Image.Image:
        """Return the image whose background is to be replaced. The models run in the meantime."""
        if not has_foreground(self._probabilities):
            return Image.new(mode, self.size, None)
        copy_pixels = partial(self._image.copy_rgb, add_alpha=mode == "RGBA")
        return run_concurrently(lambda: self._layers, copy_pixels, self._use_thread)[1]

    def _replace_background(self, output: Image.Image, get_background: BackgroundFunction) -> None:
        replace_background(
            output, self._image.alpha, self._layers, get_background, self._use_thread
        )

    def _composite(self, background: Color | DecodedImage) -> Image.Image:
        output = self._copy_input("RGB")
        if isinstance(background, DecodedImage):
            canvas = render_background(background, self.size, self._image.icc_profile)
            self._replace_background(output, partial(crop_image, canvas))
        else:
            self._replace_background(output, lambda _: background)
        return output

    @cached_property
    def _components_by_subject(self) -> dict[Subject, Component]:
        return find_subjects(self._region, self._probabilities, self.size, self._image.alpha)

    def _compute_subject_box(self) -> Box | None:
        boxes = [subject.box for subject in self._components_by_subject]
        return compute_union(boxes) if boxes else None

    @cached_property
    def _cached_mask(self) -> UInt8Array:
        """The mask, in a buffer separate from `mask`, which the caller may modify."""
        return self._compute_mask()

    def _compute_mask(self) -> UInt8Array:
        return upsample_mask(self._probabilities, self.size, self._image.alpha, self._region.box)

    def _attach_input_alpha(self, output: Image.Image) -> Image.Image:
        if self._image.alpha:
            output.putalpha(self._image.alpha)
        return output

    def _reset_metadata(self, output: Image.Image) -> Image.Image:
        """Replace all metadata of `output` with the input's ICC profile, in place."""
        icc_profile = self._image.icc_profile
        output.info = {"icc_profile": icc_profile} if icc_profile else {}
        return output
