"""Connected components of the model output."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lfsal.array_types import Box, Probabilities
from lfsal.postprocessing.mask_upsampling import FOREGROUND_THRESHOLD

MIN_RELATIVE_AREA = 0.01
"""A component with less than this fraction of the largest component's area is dropped."""


class Component(NamedTuple):
    """An 8-connected set of foreground pixels of the model output.

    Attributes:
        box: The bounding box, in pixels of the model output.
        runs: An N x 3 array of horizontal runs: row, first column, and last column plus 1.
    """

    box: Box
    runs: NDArray[np.intp]


def find_components(probabilities: Probabilities) -> list[Component]:
    """Find the connected components of the foreground, except very small ones.

    Args:
        probabilities: The 2-D model output.

    Returns:
        The components that reach `MIN_RELATIVE_AREA`, by decreasing area.
    """
    is_foreground = probabilities >= FOREGROUND_THRESHOLD
    rows, columns = np.nonzero(np.diff(is_foreground, axis=1, prepend=False, append=False))
    runs = np.stack([rows[::2], columns[::2], columns[1::2]], axis=1)
    if not len(runs):
        return []
    labels = _label_runs(runs, probabilities.shape[1])
    areas = np.bincount(labels, weights=runs[:, 2] - runs[:, 1])
    components = []
    for label in np.argsort(-areas, kind="stable"):
        if areas[label] < MIN_RELATIVE_AREA * areas.max():
            break
        component_runs = runs[labels == label]
        top, left, _ = component_runs.min(axis=0).tolist()
        last_row, _, right = component_runs.max(axis=0).tolist()
        components.append(Component((left, top, right, last_row + 1), component_runs))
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
