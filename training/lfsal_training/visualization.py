"""Grids of captioned image tiles, and conversion of plots to images."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw

from lfsal.image.resize import resize_image

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TILE_SIZE = 128
"""Width and height of one tile, in pixels."""


def make_image_grid(rows: Sequence[Sequence[Image.Image]]) -> Image.Image:
    """Arrange rows of images in an RGB grid, each resized to `TILE_SIZE` x `TILE_SIZE`."""
    row_arrays = [
        np.hstack([resize_image(image.convert("RGB"), TILE_SIZE) for image in row]) for row in rows
    ]
    return Image.fromarray(np.vstack(row_arrays))


def add_caption(image: Image.Image, text: str) -> Image.Image:
    """Return `image` resized to an RGB tile, with `text` in its top left corner."""
    tile = Image.fromarray(resize_image(image.convert("RGB"), TILE_SIZE))
    ImageDraw.Draw(tile).text((4, 2), text, "yellow", font_size=13, stroke_width=2, stroke_fill=0)
    return tile


def render_figure(figure: Figure) -> Image.Image:
    """Rasterize a Matplotlib figure."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return Image.open(buffer)
