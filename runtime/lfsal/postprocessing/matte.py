"""Full-resolution rendering of the refiner's outputs: the matte, and the foreground on a canvas."""

from collections.abc import Iterable
from itertools import starmap
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops

from lfsal.array_types import Box
from lfsal.image.decoding import DecodedImage
from lfsal.parallel import run_concurrently
from lfsal.postprocessing.boxes import compute_union, scale_box
from lfsal.postprocessing.components import find_components
from lfsal.postprocessing.spans import Span, find_spans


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


def paste_foreground(
    canvas: Image.Image, image: DecodedImage, layers: Iterable[Layer], use_thread: bool
) -> None:
    """Draw the foreground, without the old background's color at its edges.

    Args:
        canvas: An image with the size of `image`, which is modified. In mode `RGB` the foreground
            is composited on it. In mode `RGBA` it must be transparent.
        image: The input image.
        layers: The prediction for `image`.
        use_thread: Whether a second thread draws too.
    """
    input_alpha = image.alpha

    def paste_span(layer: Layer, span: Span) -> None:
        pixels = image.crop(span.box)
        alpha = input_alpha.crop(span.box) if input_alpha else None
        if not span.is_opaque:
            weight = span.resize_image(layer.foreground_weight)
            pixels.paste(span.resize_image(layer.foreground), mask=weight)
            layer_alpha = span.resize_image(layer.alpha)
            alpha = ImageChops.multiply(layer_alpha, alpha) if alpha else layer_alpha
        if alpha and canvas.mode == "RGBA":
            pixels.putalpha(alpha)
            # Transparent pixels stay black, so that the background cannot be recovered.
            alpha = Image.fromarray(np.asarray(alpha) > 0)
        canvas.paste(pixels, span.box, alpha)

    spans = [
        (layer, span) for layer in layers for span in find_spans(np.asarray(layer.alpha), layer.box)
    ]
    middle = len(spans) // 2
    with run_concurrently(lambda: list(starmap(paste_span, spans[middle:])), use_thread):
        list(starmap(paste_span, spans[:middle]))
