"""Full-resolution rendering of the refiner's outputs: the matte, and a new background."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops

from lfsal.array_types import Box
from lfsal.image.backgrounds import Color
from lfsal.image.decoding import DecodedImage, crop_image
from lfsal.parallel import run_concurrently
from lfsal.postprocessing.boxes import compute_union, scale_box
from lfsal.postprocessing.components import find_components
from lfsal.postprocessing.spans import Span, find_spans, find_uncovered_boxes

type BackgroundFunction = Callable[[Box], Image.Image | Color | int]
"""Returns the new background in a box: its pixels, its color, or 0 for transparency."""


class Layer(NamedTuple):
    """The refiner's outputs for one box, each to be stretched over it. Boxes are disjoint.

    Attributes:
        box: The box, in image pixels.
        alpha: The opacity, in mode `L`.
        foreground: The subject's own color near its edges, in mode `RGB`.
        foreground_weight: The weight with which `foreground` replaces the input, in mode `L`.
    """

    box: Box
    alpha: Image.Image
    foreground: Image.Image
    foreground_weight: Image.Image


def render_matte(image: DecodedImage, layers: Iterable[Layer]) -> Image.Image:
    """Return the alpha of `layers` in mode `L`, multiplied by the alpha channel of `image`."""
    matte = Image.new("L", image.size)
    for layer in layers:
        for span in find_spans(np.asarray(layer.alpha), layer.box):
            matte.paste(255 if span.is_opaque else span.resize_image(layer.alpha), span.box)
    return ImageChops.multiply(matte, image.alpha) if image.alpha else matte


def find_subject_box(layers: Iterable[Layer]) -> Box | None:
    """Return a box around all visible pixels of `layers` except specks, or None without any."""
    boxes = []
    for layer in layers:
        for component in find_components(np.asarray(layer.alpha) > 0):
            # Bilinear resizing spreads each pixel by up to one more.
            left, top, right, bottom = component.box
            padded_box = (left - 1, top - 1, right + 1, bottom + 1)
            boxes.append(scale_box(padded_box, layer.alpha.width, layer.box))
    return compute_union(boxes) if boxes else None


def replace_background(
    image: Image.Image,
    input_alpha: Image.Image | None,
    layers: Iterable[Layer],
    get_background: BackgroundFunction,
    use_thread: bool,
) -> None:
    """Replace the background in place, and remove its color from the foreground's edges.

    Args:
        image: The input's colors: in mode `RGBA` for a transparent background, else in mode `RGB`.
        input_alpha: The input's alpha channel, or None.
        layers: The prediction for `image`.
        get_background: The new background.
        use_thread: Whether a second thread draws too.
    """

    def composite_span(layer: Layer, span: Span) -> None:
        pixels = crop_image(image, span.box)
        alpha = crop_image(input_alpha, span.box) if input_alpha else None
        if not span.is_opaque:
            weight = span.resize_image(layer.foreground_weight)
            pixels.paste(span.resize_image(layer.foreground), mask=weight)
            layer_alpha = span.resize_image(layer.alpha)
            alpha = ImageChops.multiply(layer_alpha, alpha) if alpha else layer_alpha
        if alpha and image.mode == "RGBA":
            pixels.putalpha(alpha)
            # Transparent pixels become black, so that the background cannot be recovered.
            alpha = Image.fromarray(np.asarray(alpha) > 0)
        image.paste(get_background(span.box), span.box)
        image.paste(pixels, span.box, alpha)

    spans = [
        (layer, span) for layer in layers for span in find_spans(np.asarray(layer.alpha), layer.box)
    ]
    background_boxes = list(find_uncovered_boxes([span.box for _, span in spans], image.size))
    translucent_spans = [item for item in spans if input_alpha or not item[1].is_opaque]

    def draw_half(start: int) -> None:
        for box in background_boxes[start::2]:
            image.paste(get_background(box), box)
        for layer, span in translucent_spans[start::2]:
            composite_span(layer, span)

    run_concurrently(lambda: draw_half(0), lambda: draw_half(1), use_thread)
