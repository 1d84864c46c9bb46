"""Dataset statistics as in Fig. 2 (d) to (f) of DUT-LFSaliency, and a contact sheet."""

import hashlib
import itertools
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from lfsal_training.config.data import RenderConfig
from lfsal_training.data.discovery import SamplePaths
from lfsal_training.data.light_field.stack_io import read_stack
from lfsal_training.data.loading import read_sample_mask
from lfsal_training.data.masks.reading import FOREGROUND_THRESHOLD
from lfsal_training.data.preprocessing import load_evaluation_sample
from lfsal_training.visualization import TILE_SIZE, add_caption, make_image_grid, render_figure

_CONTACT_SHEET_COLUMN_COUNT = 10
_MAX_RGB_SAMPLE_COUNT = 60
_CAPTION_LINE_LENGTH = 14
_CONTACT_SHEET_SLICE_INDICES = (0, 5, 11)


@dataclass(frozen=True)
class DatasetStatistics:
    """Distributions of slice count, object scale and object position in a dataset.

    Attributes:
        slice_count_histogram: Number of focal stacks for each count of distinct slices.
        foreground_fractions: For each sample, the fraction of its pixels that are foreground.
        centroids: For each non-empty mask, the foreground's (x, y) centroid, normalized to 0-1.
    """

    slice_count_histogram: Counter[int]
    foreground_fractions: list[float]
    centroids: list[tuple[float, float]]

    @classmethod
    def from_samples(cls, samples: Sequence[SamplePaths]) -> Self:
        """Compute the statistics of the masks and focal stacks of `samples`."""
        slice_count_histogram: Counter[int] = Counter()
        foreground_fractions = []
        centroids = []
        for sample in samples:
            foreground = np.asarray(read_sample_mask(sample)) > FOREGROUND_THRESHOLD
            foreground_fractions.append(float(foreground.mean()))
            if foreground.any():
                y, x = (np.argwhere(foreground).mean(axis=0) + 0.5) / foreground.shape
                centroids.append((float(x), float(y)))
            if sample.stack:
                slice_count_histogram[_count_distinct_slices(sample.stack)] += 1
        return cls(slice_count_histogram, foreground_fractions, centroids)

    def summarize(self) -> dict[str, Any]:
        """Return the fields that `lfsal data` prints, as JSON-serializable values."""
        x_offsets, y_offsets = (np.array(self.centroids) - 0.5).T
        center_distances = np.hypot(x_offsets, y_offsets)
        return {
            "samples": len(self.foreground_fractions),
            "empty_masks": len(self.foreground_fractions) - len(self.centroids),
            "slice_counts": dict(sorted(self.slice_count_histogram.items())),
            "median_scale": round(float(np.median(self.foreground_fractions)), 4),
            "mean_distance_from_centre": round(float(center_distances.mean()), 4),
        }

    def render_plots(self) -> Image.Image:
        """Plot the distributions of the slice count, the object scale and the centroids."""
        histogram = self.slice_count_histogram
        panel_count = 3 if histogram else 2
        figure = Figure((4 * panel_count, 3.8), layout="constrained")
        panels = figure.subplots(1, panel_count)
        scale_axes, centroid_axes = panels[-2:]

        if histogram:
            panels[0].bar(list(histogram), list(histogram.values()))
            panels[0].set(title="Slice counts", xlabel="distinct slices", ylabel="stacks")
            panels[0].xaxis.set_major_locator(MaxNLocator(integer=True))

        scale_axes.hist(self.foreground_fractions, bins=20, range=(0, 1))
        scale_axes.set(title="Object scale", xlabel="foreground fraction", ylabel="samples")

        x, y = np.array(self.centroids).T
        centroid_axes.scatter(x, y, s=8, alpha=0.4, linewidths=0)
        centroid_axes.set(title="Object centroids", xlim=(0, 1), ylim=(1, 0), aspect="equal")
        return render_figure(figure)


def _count_distinct_slices(stack_files: Sequence[Path]) -> int:
    """Count a stack's slices, excluding the duplicates that pad it."""
    slices = read_stack(stack_files, keep_all_slices=True)
    return len({hashlib.sha256(focal_slice.tobytes()).digest() for focal_slice in slices})


def render_contact_sheet(samples: Sequence[SamplePaths]) -> Image.Image:
    """Render evenly spaced samples: up to 60 of an RGB dataset, or 10 with stacks or depth maps.

    Args:
        samples: The samples to select from.

    Returns:
        A grid with ten samples side by side. Below each image are its mask, and either the two
        overlaid, or its depth map and three focal slices.
    """
    is_rgb = not samples[0].stack and "depth" not in samples[0].files
    count = min(len(samples), _MAX_RGB_SAMPLE_COUNT if is_rgb else _CONTACT_SHEET_COLUMN_COUNT)
    render_tiles = _render_rgb_tiles if is_rgb else _render_light_field_tiles
    columns = [render_tiles(samples[index * len(samples) // count]) for index in range(count)]
    column_count = min(count, _CONTACT_SHEET_COLUMN_COUNT)
    columns += [[Image.new("RGB", (1, 1))] * len(columns[0])] * (-count % column_count)
    blocks = itertools.batched(columns, column_count, strict=True)
    return make_image_grid([row for block in blocks for row in zip(*block, strict=True)])


def _render_rgb_tiles(sample: SamplePaths) -> list[Image.Image]:
    """Render the image, its mask, and the image with a tinted background."""
    arrays = load_evaluation_sample(sample, ("image",), TILE_SIZE, RenderConfig())
    image, mask = Image.fromarray(arrays["image"]), Image.fromarray(arrays["mask"][..., 0])
    tinted_image = Image.blend(image, Image.new("RGB", image.size, "navy"), 0.6)
    caption = textwrap.fill(sample.name, _CAPTION_LINE_LENGTH)
    return [image, add_caption(mask, caption), Image.composite(image, tinted_image, mask)]


def _render_light_field_tiles(sample: SamplePaths) -> list[Image.Image]:
    """Render a teacher's inputs. Captions state the source of each modality."""
    arrays = load_evaluation_sample(sample, ("stack", "depth"), TILE_SIZE, RenderConfig())
    slice_caption = "slice" if sample.stack else "rendered"
    captioned_arrays = [
        (arrays["image"], sample.name),
        (arrays["mask"][..., 0], "mask"),
        (arrays["depth"][..., 0], "depth" if "depth" in sample.files else "from focus"),
    ]
    for index in _CONTACT_SHEET_SLICE_INDICES:
        captioned_arrays.append((arrays["stack"][index], f"{slice_caption} {index + 1}"))
    return [add_caption(Image.fromarray(array), caption) for array, caption in captioned_arrays]
