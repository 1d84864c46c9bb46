"""Inference of the mask encoding from the statistics of all masks in a dataset.

One file is often not enough: 255 is foreground beside 0, but the ignore label beside class indices.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from PIL import ImageColor

from lfsal.console import console
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.masks.inspection import VOC_IGNORE_COLOR, MaskSummary
from lfsal_training.data.masks.reading import (
    BLACK,
    DEFAULT_MASK_FORMAT,
    FOREGROUND_THRESHOLD,
    WHITE,
    Color,
    MaskFormat,
)
from lfsal_training.data.masks.settings import MaskSettings

_MIN_GRAY_LEVEL = 16
"""A uniform region below this value is a class index: it would be invisible as a gray level."""
_MAX_REPORTED_LABELS = 12


class _AmbiguousEncodingError(Exception):
    """The arguments are the cause, and the `masks.toml` lines that would resolve it."""


def infer_mask_formats(
    masks: Sequence[MaskSummary], settings: MaskSettings, settings_path: Path
) -> list[MaskFormat]:
    """Determine how each mask encodes the foreground. Assumptions are printed on stderr.

    Args:
        masks: The statistics of every mask in one split.
        settings: The dataset's settings, which take precedence.
        settings_path: The settings file to name in messages.

    Returns:
        One format per mask, with the default `orientation`.

    Raises:
        DatasetError: If the encoding is ambiguous, or contradicts `settings`.
    """
    try:
        if settings.encoding == "intensity":
            formats = {}
        elif settings.encoding == "alpha":
            formats = _make_alpha_formats(masks, masks)
        elif settings.foreground:
            formats = {mask.path: _select_foreground(mask, settings.foreground) for mask in masks}
        elif settings.encoding == "labels":
            formats = {mask.path: _select_all_classes(mask) for mask in masks}
        else:
            formats = _infer_formats(masks, settings_path)
    except _AmbiguousEncodingError as error:
        cause, remedy = error.args
        raise DatasetError(f"{cause}. In {settings_path}, set {remedy}") from None
    return [formats.get(mask.path, DEFAULT_MASK_FORMAT) for mask in masks]


def _infer_formats(masks: Sequence[MaskSummary], settings_path: Path) -> dict[Path, MaskFormat]:
    """Return the format of each mask that is not an `intensity` mask."""
    formats = _make_alpha_formats(_find_alpha_masks(masks), masks)
    opaque_masks = [mask for mask in masks if mask.path not in formats]
    if any(mask.is_colored for mask in opaque_masks):
        formats |= _infer_color_formats(opaque_masks)
    elif opaque_masks:
        formats |= _infer_gray_formats(opaque_masks, settings_path)

    classes = {
        color
        for mask_format in formats.values()
        if mask_format.encoding == "labels"
        for color in mask_format.foreground
    }
    if len(classes) > 1:
        console.print(
            f"{masks[0].path.parent}: the labels {_format_labels(classes)} are all read as "
            f"foreground; to select some, set foreground = [...] in {settings_path}"
        )
    return formats


def _find_alpha_masks(masks: Sequence[MaskSummary]) -> list[MaskSummary]:
    """Select the masks whose foreground is their opaque region."""
    transparent_masks = [
        (mask, mask.alpha) for mask in masks if mask.alpha and VOC_IGNORE_COLOR not in mask.labels
    ]
    two_tone_masks = [pair for pair in transparent_masks if pair[1].is_black_and_white]
    if 2 * len(two_tone_masks) <= len(transparent_masks):
        alpha_masks = [mask for mask, _ in transparent_masks]
        if not alpha_masks:
            return []
        # The cutout of a subject that fills the frame has no transparent pixel.
        return alpha_masks + [
            mask
            for mask in masks
            if not mask.alpha and mask.header.mode == "RGBA" and _is_photograph(mask)
        ]

    for mask, alpha in two_tone_masks:
        if alpha.opaque_fraction < 0.75:
            raise _AmbiguousEncodingError(
                f"{mask.path} has both an alpha channel and black and white regions, and either "
                "could be the mask",
                'encoding = "alpha" or encoding = "intensity"',
            )
    return []  # Black and white masks with a transparent margin.


def _is_photograph(mask: MaskSummary) -> bool:
    return mask.is_colored and not mask.labels and not mask.blend


def _make_alpha_formats(
    alpha_masks: Sequence[MaskSummary], all_masks: Sequence[MaskSummary]
) -> dict[Path, MaskFormat]:
    """Scale alpha by the dataset's maximum, because annotation tools export translucent layers."""
    max_alpha = max((mask.alpha.max_value for mask in all_masks if mask.alpha), default=0)
    if alpha_masks and not any(mask.alpha for mask in alpha_masks):
        raise _AmbiguousEncodingError(
            f"no mask in {alpha_masks[0].path.parent} has a transparent region in an alpha channel",
            "another encoding",
        )
    return {mask.path: MaskFormat("alpha", max_alpha=max_alpha or 255) for mask in alpha_masks}


def _infer_gray_formats(
    masks: Sequence[MaskSummary], settings_path: Path
) -> dict[Path, MaskFormat]:
    """Distinguish class indices from gray levels."""
    # `read_mask` scales a mask of 0 and 1 by default, so such a mask is no evidence.
    zero_one_masks = [mask for mask in masks if mask.labels and mask.max_intensity == 1]
    class_masks = [
        mask for mask in masks if mask.labels - {BLACK, WHITE} and mask.max_intensity > 1
    ]
    soft_masks = [mask for mask in masks if not mask.labels]
    white_masks = [mask for mask in masks if WHITE in mask.labels <= {BLACK, WHITE}]
    labels = frozenset().union(*(mask.labels for mask in masks))
    levels = sorted(level for level, _, _ in labels - {BLACK, WHITE})
    formats = {
        mask.path: MaskFormat(has_16_bit_labels=True) for mask in masks if mask.has_16_bit_labels
    }
    if not class_masks:
        _report_inverted_masks(masks, settings_path)
        return formats

    example = class_masks[0]
    cause = f"{example.path} has regions with the values {_format_labels(example.labels)}"
    is_mostly_soft = len(soft_masks) > len(class_masks) + len(zero_one_masks)
    is_mostly_binary = len(white_masks) > 10 * (len(class_masks) + len(zero_one_masks))
    # Trimaps, and masks that are graded by the number of annotators, as in PASCAL-S.
    is_graded = levels[0] >= _MIN_GRAY_LEVEL and levels[-1] >= 127 and WHITE in labels
    has_gray_background = BLACK not in labels and len(levels) == 1 and WHITE in labels
    if is_mostly_soft or is_mostly_binary or is_graded or has_gray_background:
        console.print(
            f"{cause}; only values above {FOREGROUND_THRESHOLD} are foreground. If they are class "
            f'indices, set encoding = "labels" in {settings_path}'
        )
        return formats

    remedy = (
        'foreground = [...] to the foreground values, encoding = "labels" for all except 0 and '
        f'255, or encoding = "intensity" for those above {FOREGROUND_THRESHOLD}'
    )
    if BLACK not in labels:
        raise _AmbiguousEncodingError(f"{cause}, and no mask has the background index 0", remedy)
    if white_masks or soft_masks:
        other_path = (white_masks or soft_masks)[0].path
        raise _AmbiguousEncodingError(
            f"{cause}, which look like class indices, but {other_path} is a grayscale mask, "
            "so 255 could be foreground or the ignore label",
            remedy,
        )
    if WHITE in labels and levels[0] >= 2 * _MIN_GRAY_LEVEL:
        raise _AmbiguousEncodingError(
            f"{cause}, and 255 could be foreground or the ignore label", remedy
        )
    if levels[0] >= _MIN_GRAY_LEVEL and levels[-1] > FOREGROUND_THRESHOLD and len(levels) > 1:
        raise _AmbiguousEncodingError(f"{cause}, which could be classes or gray levels", remedy)
    if WHITE in labels:
        console.print(f"{example.path.parent}: the ignore label 255 is read as background")
    return {mask.path: _select_all_classes(mask) for mask in masks}


def _report_inverted_masks(masks: Sequence[MaskSummary], settings_path: Path) -> None:
    corners = [corner for mask in masks for corner in mask.corners]
    white_count = sum(min(corner) > FOREGROUND_THRESHOLD for corner in corners)
    if white_count > 0.8 * len(corners):
        console.print(
            f"{masks[0].path.parent}: the masks are white in their corners, and white is read as "
            f"foreground. If black is the foreground, set foreground = [0] in {settings_path}"
        )


def _infer_color_formats(masks: Sequence[MaskSummary]) -> dict[Path, MaskFormat]:
    """Find the background color. Every other color is foreground, except the ignore color."""
    remedy = 'foreground = ["#rrggbb", ...] to the foreground colors'
    formats = {}
    for mask in masks:
        if _is_photograph(mask):
            raise _AmbiguousEncodingError(
                f"{mask.path} has continuous colors and no transparency, so it looks like a photo "
                "or a lossily compressed multi-class mask, whose foreground is unknown",
                'encoding = "intensity" to use its luminance, or convert the masks to PNG labels',
            )
        if mask.blend:
            blend_background, blend_foreground = mask.blend
            formats[mask.path] = MaskFormat("blend", (blend_foreground,), blend_background)

    colored_masks = [mask for mask in masks if mask.is_colored and mask.labels]
    background = _find_background(colored_masks, remedy) if colored_masks else None
    white_is_ignored = any(_get_palette_color(mask, 255) == WHITE for mask in colored_masks)
    backgrounds = {mask_format.background for mask_format in formats.values()} | {background}
    for mask in masks:
        if not mask.is_colored and WHITE in backgrounds and min(map(min, mask.corners)) > 200:
            formats[mask.path] = MaskFormat("blend", (BLACK,), WHITE)  # Usually an empty mask.
            continue
        is_white_on_black = mask.labels <= {BLACK, WHITE} and not (
            white_is_ignored and mask.header.mode == "P"
        )
        if background is None or not mask.labels or is_white_on_black:
            continue

        foreground_colors = mask.labels - {background, VOC_IGNORE_COLOR}
        if _has_ignore_index(mask, colored_masks):
            foreground_colors -= {_get_palette_color(mask, 255)}
        if foreground_colors & {BLACK, WHITE}:
            raise _AmbiguousEncodingError(
                f"{mask.path} has the colors {_format_labels(mask.labels)}, of which black or "
                "white could be background, foreground or the ignore label",
                remedy,
            )
        formats[mask.path] = _make_label_format(mask, foreground_colors)
    return formats


def _find_background(masks: Sequence[MaskSummary], remedy: str) -> Color:
    """Return black or white if the corners agree, or the dark color of a two-color colormap."""
    labels = frozenset().union(*(mask.labels for mask in masks))
    corner_counts = Counter(corner for mask in masks for corner in mask.corners)
    ((corner_color, corner_count),) = corner_counts.most_common(1)
    if corner_color in (BLACK, WHITE) and (corner_color == BLACK or BLACK not in labels):
        return corner_color
    if BLACK in labels and corner_color != WHITE and corner_count <= 0.8 * corner_counts.total():
        return BLACK
    if BLACK in labels and all(_get_palette_color(mask, 0) == BLACK for mask in masks):
        return BLACK
    if len(labels) == 2 and corner_color == min(labels, key=sum):
        return corner_color
    raise _AmbiguousEncodingError(
        f"the masks in {masks[0].path.parent} have the colors {_format_labels(labels)}, "
        "and the background color is ambiguous",
        remedy,
    )


def _has_ignore_index(mask: MaskSummary, colored_masks: Sequence[MaskSummary]) -> bool:
    """Check whether palette index 255 marks ignored pixels, and is not the only class."""
    ignore_color = _get_palette_color(mask, 255)
    if ignore_color is None or ignore_color not in mask.labels:
        return False
    # An unused index may repeat the color of a class.
    if any(_get_palette_color(mask, index) == ignore_color for index in range(255)):
        return False
    return any(len(other.labels - {ignore_color}) > 1 for other in colored_masks)


def _get_palette_color(mask: MaskSummary, index: int) -> Color | None:
    entry = mask.header.palette[3 * index : 3 * index + 3]
    return (entry[0], entry[1], entry[2]) if entry else None


def _select_all_classes(mask: MaskSummary) -> MaskFormat:
    """Select every label except the background and the ignore label."""
    if mask.is_colored and not mask.labels:
        raise _AmbiguousEncodingError(
            f"{mask.path} is antialiased or lossily compressed, so it has no exact labels",
            "another encoding",
        )
    labels = mask.labels or {(level, level, level) for level in range(256)}
    ignore_colors = {WHITE, VOC_IGNORE_COLOR, _get_palette_color(mask, 255)}
    return _make_label_format(mask, labels - {BLACK} - ignore_colors)


def _select_foreground(mask: MaskSummary, labels: Sequence[int | str]) -> MaskFormat:
    """Select the labels that `masks.toml` lists. In a color palette, an integer is an index."""
    colors = set()
    for label in labels:
        if isinstance(label, str):
            red, green, blue, *_ = ImageColor.getrgb(label)
            colors.add((red, green, blue))
        elif not _has_color_palette(mask):
            colors.add((label, label, label))
        elif palette_color := _get_palette_color(mask, label):
            colors.add(palette_color)
    return _make_label_format(mask, colors & mask.labels if mask.labels else colors)


def _has_color_palette(mask: MaskSummary) -> bool:
    palette = mask.header.palette
    return not palette[0::3] == palette[1::3] == palette[2::3]


def _make_label_format(mask: MaskSummary, foreground: Iterable[Color]) -> MaskFormat:
    return MaskFormat("labels", tuple(sorted(foreground)), has_16_bit_labels=mask.has_16_bit_labels)


def _format_labels(labels: Collection[Color]) -> str:
    """List labels as integers if all are gray, and otherwise as `#rrggbb`."""
    if all(red == green == blue for red, green, blue in labels):
        names = [str(level) for level, _, _ in sorted(labels)]
    else:
        names = [f"#{bytes(color).hex()}" for color in sorted(labels)]
    if len(names) > _MAX_REPORTED_LABELS:
        names[_MAX_REPORTED_LABELS:] = ["..."]
    return ", ".join(names)
