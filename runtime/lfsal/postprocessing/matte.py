"""Full-resolution rendering of tiles: the alpha matte, and the foreground on a canvas."""

import numpy as np
from PIL import Image, ImageChops

from lfsal.array_types import Box, FloatArray
from lfsal.image.color_modes import attach_alpha
from lfsal.image.decoding import DecodedImage
from lfsal.parallel import run_concurrently
from lfsal.postprocessing.edge_refinement import compute_alpha, compute_score, estimate_foreground
from lfsal.postprocessing.interpolation import multiply_rows
from lfsal.postprocessing.tiling import BoundaryTile, Tiles


def render_matte(image: DecodedImage, tiles: Tiles) -> Image.Image:
    """Compute the alpha matte.

    Args:
        image: The input image.
        tiles: The prediction for `image`.

    Returns:
        An image in mode `L` with the size of `image`, multiplied by the input's own alpha.
    """
    matte = Image.new("L", image.size, None)
    for box in tiles.opaque_boxes:
        matte.paste(255, box)
    for tile in tiles.boundary_tiles:
        score = compute_score(_read_channels(image, tile.box), multiply_rows(*tile.color_model))
        matte.paste(Image.fromarray(compute_alpha(multiply_rows(*tile.logits), score)), tile.box)
    return ImageChops.multiply(matte, image.alpha) if image.alpha else matte


def create_transparent_image(size: tuple[int, int]) -> Image.Image:
    """Return a new transparent image in mode `RGBA` with the width and height `size`."""
    # NumPy requests huge pages, which makes the first write several times faster than in Pillow.
    image = Image.fromarray(np.zeros((size[1], size[0], 4), np.uint8))
    image.readonly = 0  # The image is the array's only owner, so it need not copy on write.
    return image


def paste_foreground(
    canvas: Image.Image, image: DecodedImage, tiles: Tiles, use_thread: bool
) -> None:
    """Draw the foreground, without the old background's color at its edges.

    Args:
        canvas: An image with the size of `image`, which is modified. In mode `RGB` the foreground
            is composited on it. In mode `RGBA` it must be transparent.
        image: The input image.
        tiles: The prediction for `image`.
        use_thread: Whether a second thread copies the opaque tiles. Boundary tiles do not gain
            from threads, as their small arrays hold the GIL for most of the time.
    """
    input_alpha = image.alpha

    def paste_pixels(pixels: Image.Image, box: Box) -> None:
        if input_alpha:
            alpha = pixels.convert("RGBA").getchannel("A")
            pixels = attach_alpha(pixels, ImageChops.multiply(alpha, input_alpha.crop(box)))
        is_blended = canvas.mode == "RGB" and pixels.mode == "RGBA"
        canvas.paste(pixels, box, pixels if is_blended else None)

    def paste_opaque_tiles() -> None:
        for box in tiles.opaque_boxes:
            paste_pixels(image.crop(box), box)

    with run_concurrently(paste_opaque_tiles, use_thread):
        for tile in tiles.boundary_tiles:
            paste_pixels(_render_boundary_tile(image, tile), tile.box)


def _render_boundary_tile(image: DecodedImage, tile: BoundaryTile) -> Image.Image:
    channels = _read_channels(image, tile.box)
    logits = multiply_rows(*tile.logits)
    color_model = multiply_rows(*tile.color_model)
    score = compute_score(channels, color_model)
    alpha = compute_alpha(logits, score)
    bands = [*estimate_foreground(channels, color_model, logits, score, alpha), alpha]
    return Image.merge("RGBA", [Image.fromarray(band) for band in bands])


def _read_channels(image: DecodedImage, box: Box) -> list[FloatArray]:
    return [np.asarray(band).astype(np.float32) for band in image.crop(box).split()]
