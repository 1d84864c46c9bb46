"""The rules that map the values in a split's masks to the format of each mask.

Binary, gray and alpha masks, a palette, and one color on the background need no settings. One file
is not always enough to tell: 255 is foreground beside 0, but the ignore label beside class indices.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from lfsal.console import console
from lfsal_training.data.errors import DatasetError
from lfsal_training.data.masks.inspection import MaskSummary
from lfsal_training.data.masks.reading import (
    BLACK,
    DEFAULT_MASK_FORMAT,
    FOREGROUND_THRESHOLD,
    WHITE,
    Color,
    MaskFormat,
    parse_color,
)
from lfsal_training.data.settings import DatasetSettings

_VOC_IGNORE_COLOR: Color = (224, 224, 192)
"""The color of index 255 in the palette of PASCAL VOC and DAVIS."""
_MIN_VISIBLE_LEVEL = 16
"""Values below this are invisible on black, and those this close to 255 are white."""
_MAX_REPORTED_LABELS = 12
_INTENSITY_LINE = f'encoding = "intensity"  # values above {FOREGROUND_THRESHOLD} are foreground'
_LABELS_LINE = 'encoding = "labels"  # all but black and white are foreground'


class _AmbiguousEncodingError(Exception):
    """The arguments are the cause, and the alternative lines of `masks.toml` that resolve it."""


def resolve_mask_formats(
    masks: Sequence[MaskSummary], settings: DatasetSettings, settings_path: Path
) -> list[MaskFormat]:
    """Determine how each mask encodes the foreground.

    Args:
        masks: The summary of every mask in one split.
        settings: The dataset's settings, which take precedence.
        settings_path: The settings file to name in messages.

    Returns:
        One format per mask, with the default `orientation`.

    Raises:
        DatasetError: If no rule applies, or the masks contradict `settings`.
    """
    background = parse_color(settings.background) if settings.background else BLACK
    try:
        if settings.encoding == "intensity":
            formats = {}
        elif settings.encoding == "alpha":
            formats = _make_alpha_formats(masks)
        elif settings.foreground:
            formats = {mask.path: _select_foreground(mask, settings.foreground) for mask in masks}
        elif settings.encoding == "labels":
            formats = {mask.path: _select_all_classes(mask, background) for mask in masks}
        else:
            formats = _apply_rules(masks, background)
            _report_merged_classes(formats.values(), settings_path)
    except _AmbiguousEncodingError as error:
        cause, *lines = error.args
        listing = "".join(f"\n  {line}" for line in lines)
        raise DatasetError(
            f"{cause}. Add one of these lines to {settings_path}:{listing}"
        ) from None
    return [formats.get(mask.path, DEFAULT_MASK_FORMAT) for mask in masks]


def _apply_rules(masks: Sequence[MaskSummary], background: Color) -> dict[Path, MaskFormat]:
    """Return the format of each mask that does not have the default format."""
    alpha_masks = [
        mask
        for mask in masks
        if mask.max_alpha is not None and _VOC_IGNORE_COLOR not in mask.colors
    ]
    visible_masks = [mask for mask in alpha_masks if mask.max_alpha]
    if visible_masks and all(mask.has_two_tones for mask in visible_masks):
        raise _AmbiguousEncodingError(
            f"{visible_masks[0].path} has both an alpha channel and black and white regions",
            'encoding = "alpha"  # opaque is foreground',
            _INTENSITY_LINE,
        )
    formats = {}
    if alpha_masks:
        # The cutout of a subject that fills the frame has no transparent pixel.
        alpha_masks += [mask for mask in masks if mask.header.mode == "RGBA" and mask.is_photograph]
        formats = _make_alpha_formats(alpha_masks)

    opaque_masks = [mask for mask in masks if mask.path not in formats]
    if background != BLACK or any(mask.is_colored for mask in opaque_masks):
        return formats | {mask.path: _read_colors(mask, background) for mask in opaque_masks}
    return formats | _resolve_gray_formats(opaque_masks)


def _make_alpha_formats(masks: Sequence[MaskSummary]) -> dict[Path, MaskFormat]:
    """Scale alpha by the dataset's maximum, because annotation tools export translucent layers."""
    maxima = [mask.max_alpha for mask in masks if mask.max_alpha is not None]
    if not maxima:
        cause = f"no mask in {masks[0].path.parent} has a transparent region"
        raise _AmbiguousEncodingError(cause, _INTENSITY_LINE, _LABELS_LINE)
    return {mask.path: MaskFormat("alpha", max_alpha=max(maxima) or 255) for mask in masks}


def _resolve_gray_formats(masks: Sequence[MaskSummary]) -> dict[Path, MaskFormat]:
    """Distinguish binary and gray masks from class indices."""
    formats = {
        mask.path: MaskFormat(has_16_bit_labels=True) for mask in masks if mask.has_16_bit_labels
    }
    other_masks = [mask for mask in masks if mask.levels.lstrip(b"\0") not in (b"", b"\1", b"\xff")]
    if not other_masks:
        return formats

    levels = set().union(*(mask.levels for mask in masks))
    has_one_level_each = all(len(mask.levels.lstrip(b"\0")) <= 1 for mask in masks)
    if has_one_level_each and 0 in levels and 255 not in levels:
        return {mask.path: _select_all_classes(mask, BLACK) for mask in masks}

    # Soft edges have nearly white values, or more values than are listed in `colors`. The levels
    # of a trimap or a graded mask are all visible.
    gray_levels = sorted(set().union(*(mask.levels for mask in other_masks)) - {0, 255})
    is_soft = gray_levels[-1] > 255 - _MIN_VISIBLE_LEVEL or not all(mask.colors for mask in masks)
    is_graded = 255 in levels and gray_levels[0] >= _MIN_VISIBLE_LEVEL and gray_levels[-1] >= 127
    index_masks = [
        mask
        for mask in other_masks
        if mask.has_16_bit_labels
        or (mask.levels[-1] < _MIN_VISIBLE_LEVEL and mask.header.format != "JPEG")
    ]
    if (is_soft or is_graded) and not index_masks:
        return formats

    example = max(index_masks or other_masks, key=lambda mask: len(mask.levels))
    colors = [(level, level, level) for level in example.levels]
    raise _AmbiguousEncodingError(
        f"{example.path} has the values {_format_labels(colors)}, which could be class indices",
        f"foreground = {_format_labels(set(colors) - {BLACK})}  # list only the subject's values",
        _LABELS_LINE,
        _INTENSITY_LINE,
    )


def _read_colors(mask: MaskSummary, background: Color) -> MaskFormat:
    """Accept a palette, or one color on `background`, in a dataset of colored masks."""
    if mask.blend_color:
        return MaskFormat("blend", (mask.blend_color,), background)
    if not mask.is_colored and background == WHITE:
        return MaskFormat("blend", (BLACK,), WHITE)
    _reject_photograph(mask)

    # An index 255 that is the only foreground, or repeats a class's color, is not the ignore label.
    classes = mask.colors - {background, _VOC_IGNORE_COLOR}
    ignore_color = _get_palette_color(mask, 255)
    is_ignored = ignore_color == WHITE or len(classes) > 1
    if is_ignored and _has_color_palette(mask) and ignore_color not in _list_palette(mask)[:255]:
        classes -= {ignore_color}
    elif not mask.is_colored and background == BLACK and (not mask.colors or WHITE in classes):
        return DEFAULT_MASK_FORMAT
    elif mask.colors <= {BLACK}:
        return DEFAULT_MASK_FORMAT if background == BLACK else _make_label_format(mask, classes)

    is_palette = mask.header.mode == "P" and background in (
        *mask.colors,
        _get_palette_color(mask, 0),
    )
    if (len(classes) <= 1 or is_palette) and not classes & {BLACK, WHITE}:
        return _make_label_format(mask, classes)
    raise _AmbiguousEncodingError(
        f"{mask.path} has the colors {_format_labels(mask.colors)}, not one color on black",
        f"foreground = {_format_labels(classes)}  # list only the subject's colors",
        'background = "#ffffff"  # or another color, for one color on it',
        _LABELS_LINE,
    )


def _reject_photograph(mask: MaskSummary) -> None:
    if mask.is_colored and not mask.colors:
        raise _AmbiguousEncodingError(
            f"{mask.path} has continuous colors and no transparency, so it looks like a photo or a "
            "lossily compressed mask, whose foreground is unknown",
            'background = "#ffffff"  # or another color, for one color on it',
            _INTENSITY_LINE,
        )


def _report_merged_classes(formats: Iterable[MaskFormat], settings_path: Path) -> None:
    classes = {color for item in formats if item.encoding == "labels" for color in item.foreground}
    if len(classes) > 1:
        console.print(
            f"The labels {_format_labels(classes)} are all read as foreground; to select some, "
            f"set foreground = [...] in {settings_path}"
        )


def _select_all_classes(mask: MaskSummary, background: Color) -> MaskFormat:
    """Select every label except the background and the ignore label."""
    _reject_photograph(mask)
    labels = mask.colors or {(level, level, level) for level in mask.levels}
    ignore_colors = {WHITE, _VOC_IGNORE_COLOR, _get_palette_color(mask, 255)}
    return _make_label_format(mask, labels - {background} - ignore_colors)


def _select_foreground(mask: MaskSummary, labels: Sequence[int | str]) -> MaskFormat:
    """Select the labels that `masks.toml` lists. In a color palette, an integer is an index."""
    colors = set()
    for label in labels:
        if isinstance(label, str):
            colors.add(parse_color(label))
        elif not _has_color_palette(mask):
            colors.add((label, label, label))
        elif palette_color := _get_palette_color(mask, label):
            colors.add(palette_color)
    return _make_label_format(mask, colors & mask.colors if mask.colors else colors)


def _list_palette(mask: MaskSummary) -> list[Color]:
    palette = mask.header.palette
    return list(zip(palette[0::3], palette[1::3], palette[2::3], strict=True))


def _get_palette_color(mask: MaskSummary, index: int) -> Color | None:
    entry = mask.header.palette[3 * index : 3 * index + 3]
    return (entry[0], entry[1], entry[2]) if entry else None


def _has_color_palette(mask: MaskSummary) -> bool:
    palette = mask.header.palette
    return not palette[0::3] == palette[1::3] == palette[2::3]


def _make_label_format(mask: MaskSummary, foreground: Iterable[Color]) -> MaskFormat:
    return MaskFormat("labels", tuple(sorted(foreground)), has_16_bit_labels=mask.has_16_bit_labels)


def _format_labels(labels: Collection[Color]) -> str:
    """Format the first few labels as a TOML array: integers if all are gray, else `#rrggbb`."""
    colors = sorted(labels)[:_MAX_REPORTED_LABELS]
    if all(red == green == blue for red, green, blue in colors):
        return json.dumps([level for level, _, _ in colors])
    return json.dumps([f"#{bytes(color).hex()}" for color in colors])
