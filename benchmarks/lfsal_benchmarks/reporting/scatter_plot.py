"""SVG scatter plots. They are written directly because the plain install has no matplotlib."""

import itertools
import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

# The view box and the edges of the plot area, in SVG user units.
_WIDTH = 560
_HEIGHT = 360
_LEFT = 64
_RIGHT = 540
_TOP = 16
_BOTTOM = 310

_POINT_RADIUS = 4
_LABEL_HEIGHT = 14
_LABEL_GAPS = (8, 32)
"""The horizontal distances from a point at which its label may start."""
_CHARACTER_WIDTH = 7
"""An estimate for the report's 12-pixel font, as the browser lays out the text."""
_MAX_LABEL_LENGTH = 34
_X_MARGIN_DECADES = 0.2
_Y_TICK_STEPS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.25)


class PlotPoint(NamedTuple):
    """A data point. A long `label` is shortened, and the full label is its tooltip."""

    label: str
    x: float
    y: float


class _Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def intersects(self, other: _Box) -> bool:
        overlaps_in_x = self.left < other.right and other.left < self.right
        return overlaps_in_x and self.top < other.bottom and other.top < self.bottom


def render_scatter_plot(points: Sequence[PlotPoint], x_title: str, y_title: str) -> str:
    """Return an `<svg>` element with a logarithmic x axis. Each `y` must be in [0, 1]."""
    log_x_min = math.log10(min(point.x for point in points)) - _X_MARGIN_DECADES
    log_x_max = math.log10(max(point.x for point in points)) + _X_MARGIN_DECADES
    y_ticks = _compute_linear_ticks([point.y for point in points])

    def to_svg_x(x: float) -> float:
        return _LEFT + (math.log10(x) - log_x_min) / (log_x_max - log_x_min) * (_RIGHT - _LEFT)

    def to_svg_y(y: float) -> float:
        return _BOTTOM - (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]) * (_BOTTOM - _TOP)

    elements = [
        _render_text((_LEFT + _RIGHT) / 2, _HEIGHT - 10, x_title),
        f'<g transform="rotate(-90)">{_render_text(-(_TOP + _BOTTOM) / 2, 14, y_title)}</g>',
    ]
    for tick in _compute_log_ticks(log_x_min, log_x_max):
        elements.append(f'<path d="M{to_svg_x(tick):.1f} {_TOP}V{_BOTTOM}"/>')
        elements.append(_render_text(to_svg_x(tick), _BOTTOM + 18, f"{tick:g}"))
    for tick in y_ticks:
        elements.append(f'<path d="M{_LEFT} {to_svg_y(tick):.1f}H{_RIGHT}"/>')
        elements.append(_render_text(_LEFT - 8, to_svg_y(tick) + 4, f"{tick:.3f}", anchor="end"))

    elements += _render_points(
        [PlotPoint(point.label, to_svg_x(point.x), to_svg_y(point.y)) for point in points]
    )

    description = escape(f"{y_title} against {x_title}")
    attributes = f'viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{description}"'
    return f"<svg {attributes}>{''.join(elements)}</svg>"


def _compute_linear_ticks(values: Sequence[float]) -> list[float]:
    """Return evenly spaced ticks that extend at least 0.4 steps beyond `values` at each end."""
    step = next(step for step in _Y_TICK_STEPS if max(values) - min(values) <= 5 * step)
    first_index = math.floor(min(values) / step - 0.4)
    last_index = math.ceil(max(values) / step + 0.4)
    return [index * step for index in range(first_index, last_index + 1)]


def _compute_log_ticks(log_min: float, log_max: float) -> list[float]:
    """Return the ticks between `10**log_min` and `10**log_max`."""
    mantissas = (1, 2, 5) if log_max - log_min < 4 else (1,)
    exponents = range(math.floor(log_min), math.ceil(log_max))
    ticks = [mantissa * 10.0**exponent for exponent in exponents for mantissa in mantissas]
    return [tick for tick in ticks if log_min <= math.log10(tick) <= log_max]


def _render_points(points: Sequence[PlotPoint]) -> list[str]:
    """Return a circle, a label and a line between them for each point, given in SVG units."""
    occupied_boxes = [
        _Box(x - _POINT_RADIUS, y - _POINT_RADIUS, x + _POINT_RADIUS, y + _POINT_RADIUS)
        for _, x, y in points
    ]
    elements = []
    for label, x, y in points:
        text = label if len(label) <= _MAX_LABEL_LENGTH else f"…{label[1 - _MAX_LABEL_LENGTH :]}"
        box = _find_label_box(x, y, len(text) * _CHARACTER_WIDTH, occupied_boxes)
        occupied_boxes.append(box)
        anchor, label_x = ("start", box.left) if box.left > x else ("end", box.right)
        label_y = box.top + _LABEL_HEIGHT / 2
        elements.append(
            f'<g class="point"><title>{escape(label)}</title>'
            f'<path d="M{x:.1f} {y:.1f}L{label_x:.1f} {label_y:.1f}"/>'
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{_POINT_RADIUS}"/>'
            f"{_render_text(label_x, label_y + 4, text, anchor)}</g>"
        )
    return elements


def _find_label_box(x: float, y: float, width: float, occupied_boxes: Sequence[_Box]) -> _Box:
    """Return the box nearest to (`x`, `y`), among those that overlap the fewest occupied boxes."""
    line_count = (_BOTTOM - _TOP) // _LABEL_HEIGHT
    line_offsets = sorted(range(-line_count, line_count + 1), key=abs)
    candidates = []
    for line_offset, gap in itertools.product(line_offsets, _LABEL_GAPS):
        top = y + (line_offset - 0.5) * _LABEL_HEIGHT
        candidates += [
            _Box(left, top, left + width, top + _LABEL_HEIGHT)
            for left in (x + gap, x - gap - width)
        ]

    def compute_cost(box: _Box) -> tuple[bool, int]:
        is_inside = (
            box.left >= _LEFT and box.right <= _WIDTH and 0 <= box.top < box.bottom <= _BOTTOM
        )
        return not is_inside, sum(map(box.intersects, occupied_boxes))

    return min(candidates, key=compute_cost)


def _render_text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
