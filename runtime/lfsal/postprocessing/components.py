"""Connected components of a binary mask."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lfsal.array_types import Box

MIN_RELATIVE_AREA = 0.01
"""A component with less than this fraction of the largest component's area is dropped."""


class Component(NamedTuple):
    """An 8-connected set of foreground pixels.

    Attributes:
        box: The bounding box, in pixels of `mask`.
        mask: Whether each pixel belongs to the component.
    """

    box: Box
    mask: NDArray[np.bool_]


def find_components(is_foreground: NDArray[np.bool_]) -> list[Component]:
    """Return the components of a 2-D mask that reach `MIN_RELATIVE_AREA`, by decreasing area."""
    changes = np.flatnonzero(np.diff(is_foreground, axis=1, prepend=False, append=False))
    if not len(changes):
        return []
    rows, columns = np.divmod(changes, is_foreground.shape[1] + 1)
    # Each horizontal run is its row, its first column, and its last column plus 1.
    runs = np.stack([rows[::2], columns[::2], columns[1::2]], axis=1)
    run_lengths = runs[:, 2] - runs[:, 1]
    labels = _label_runs(runs, is_foreground.shape[1])
    areas = np.bincount(labels, weights=run_lengths)
    components = []
    for label in np.argsort(-areas, kind="stable"):
        if areas[label] < MIN_RELATIVE_AREA * areas.max():
            break
        is_member = labels == label
        top, left, _ = runs[is_member].min(axis=0).tolist()
        last_row, _, right = runs[is_member].max(axis=0).tolist()
        mask = np.zeros_like(is_foreground)
        mask[is_foreground] = is_member.repeat(run_lengths)
        components.append(Component((left, top, right, last_row + 1), mask))
    return components


def _label_runs(runs: NDArray[np.intp], width: int) -> NDArray[np.intp]:
    """Return the index of one representative run for each run's component, by union-find."""
    row_stride = width + 2
    starts = runs[:, 0] * row_stride + runs[:, 1]
    stops = runs[:, 0] * row_stride + runs[:, 2]
    # For each run, the range of runs in the previous row that it touches, diagonals included.
    first_neighbors = np.searchsorted(stops, starts - row_stride, "left").tolist()
    neighbor_stops = np.searchsorted(starts, stops - row_stride, "right").tolist()
    parents = list(range(len(runs)))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for index, (first, stop) in enumerate(zip(first_neighbors, neighbor_stops, strict=True)):
        for neighbor in range(first, stop):
            parents[find_root(index)] = find_root(neighbor)
    return np.array([find_root(index) for index in range(len(runs))])
