"""EXIF orientations, applied to sizes and to pixels."""

from PIL import Image

from lfsal.array_types import Box

EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)
# The orientations in which the stored x and y axes are reversed.
_X_REVERSING_ORIENTATIONS = (2, 3, 7, 8)
_Y_REVERSING_ORIENTATIONS = (3, 4, 6, 7)


def orient_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """Return the width and height of an image of `size` after `apply_orientation`."""
    width, height = size
    return (height, width) if orientation in _AXIS_SWAPPING_ORIENTATIONS else size


def map_box_to_stored(box: Box, upright_size: tuple[int, int], orientation: int) -> Box:
    """Return the box of the stored pixels that `apply_orientation` maps to the upright `box`."""
    left, top, right, bottom = box
    width, height = orient_size(upright_size, orientation)
    if orientation in _AXIS_SWAPPING_ORIENTATIONS:
        left, top, right, bottom = top, left, bottom, right
    if orientation in _X_REVERSING_ORIENTATIONS:
        left, right = width - right, width - left
    if orientation in _Y_REVERSING_ORIENTATIONS:
        top, bottom = height - bottom, height - top
    return left, top, right, bottom


def apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    """Return the upright image, which is `image` itself if `orientation` is 1."""
    return image if orientation == 1 else image.transpose(EXIF_TRANSPOSES[orientation])
