"""The figures of a comparison: precision-recall and F-measure curves, and masks side by side."""

import io
import itertools
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure, SubFigure

from lfsal.console import console
from lfsal_benchmarks.comparison.evaluation import Evaluation, EvaluationResult
from lfsal_benchmarks.examples import load_example, select_example_indices

FIGURE_FILE_NAMES = ("curves.png", "curves.pdf", "masks.png")
"""The keys of the result of `render_figure_files`."""

_TILE_SIZE = 192
_DOTS_PER_INCH = 150
_TILE_INCHES = 1.3
_TITLE_WIDTH = 18
_LINE_STYLES = ("solid", "dashed", "dotted", "dashdot")
_COLOR_COUNT = 10
_CJK_FONTS = (
    "Noto Sans CJK JP",  # Linux. It also has the Chinese and Korean characters.
    "Arial Unicode MS",  # macOS.
    "Microsoft YaHei",  # Windows.
    "Malgun Gothic",
)
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A file name may contain `$`.
    "font.size": 9,
    "pdf.fonttype": 42,  # Publishers reject Type 3 fonts.
    "savefig.dpi": _DOTS_PER_INCH,
}


def render_figure_files(results: Sequence[EvaluationResult]) -> dict[str, bytes]:
    """Return the content of each of `FIGURE_FILE_NAMES`. `results` must be grouped by dataset."""
    groups = [
        list(group)
        for _, group in itertools.groupby(results, lambda result: result.evaluation.dataset_name)
    ]
    installed_fonts = [name for name in _CJK_FONTS if name in font_manager.get_font_names()]
    with (
        matplotlib.rc_context(_STYLE | {"font.family": ["DejaVu Sans", *installed_fonts]}),
        warnings.catch_warnings(record=True, action="always") as caught_warnings,
    ):
        curves = plot_curves(groups)
        masks = plot_masks([[result.evaluation for result in group] for group in groups])
        figures = zip(FIGURE_FILE_NAMES, (curves, curves, masks), strict=True)
        files = {name: _encode_figure(figure, name.rpartition(".")[2]) for name, figure in figures}
    if any("missing from font" in str(warning.message) for warning in caught_warnings):
        console.print(
            "The figures show boxes for characters that their fonts lack; the tables have the full "
            f"names. For Chinese, Japanese and Korean, install the font {_CJK_FONTS[0]}."
        )
    return files


def plot_curves(groups: Sequence[Sequence[EvaluationResult]]) -> Figure:
    """Plot the mean precision-recall and F-measure curves, in one row for each of `groups`."""
    figure = Figure(figsize=(11, 3.8 * len(groups)), layout="constrained")
    for results, (precision_axes, f_axes) in zip(
        groups, figure.subplots(len(groups), 2, squeeze=False), strict=True
    ):
        for index, result in enumerate(results):
            curves = result.metrics.compute_mean_curves()
            style = {
                "color": f"C{index % _COLOR_COUNT}",
                "linestyle": _LINE_STYLES[index // _COLOR_COUNT % len(_LINE_STYLES)],
            }
            precision_axes.plot(curves["recall"], curves["precision"], **style)
            f_axes.plot(np.arange(len(curves["f"])), curves["f"], **style)
        name = results[0].evaluation.dataset_name
        precision_axes.set(title=f"{name}: precision-recall", xlabel="recall", ylabel="precision")
        f_axes.set(title=f"{name}: F-measure", xlabel="threshold", ylabel="F", xlim=(0, 255))
        precision_axes.grid(alpha=0.3)
        f_axes.grid(alpha=0.3)
    methods = [result.evaluation.method for result in groups[0]]
    figure.legend(figure.axes[0].lines, methods, loc="outside right upper", frameon=False)
    return figure


def plot_masks(groups: Sequence[Sequence[Evaluation]]) -> Figure:
    """Show evenly spaced samples of each of `groups`, with one column per method."""
    row_counts = [len(select_example_indices(len(group[0].evaluator.samples))) for group in groups]
    heights = [row_count * _TILE_INCHES + 0.6 for row_count in row_counts]
    width = (len(groups[0]) + 2) * _TILE_INCHES + 0.4
    figure = Figure(figsize=(width, sum(heights)), layout="constrained")
    panels = figure.subfigures(len(groups), height_ratios=heights, squeeze=False)[:, 0]
    for evaluations, panel in zip(groups, panels, strict=True):
        _plot_dataset_masks(evaluations, panel)
    return figure


def _plot_dataset_masks(evaluations: Sequence[Evaluation], panel: SubFigure) -> None:
    evaluators = [evaluation.evaluator for evaluation in evaluations]
    indices = select_example_indices(len(evaluators[0].samples))
    examples = [load_example(evaluators, index, _TILE_SIZE) for index in indices]
    titles = ["image", "ground truth", *(evaluation.method for evaluation in evaluations)]
    grid = panel.subplots(len(examples), len(titles), squeeze=False)
    panel.suptitle(evaluations[0].dataset_name, fontweight="bold")
    for example, row in zip(examples, grid, strict=True):
        tiles = [example.image, example.ground_truth, *example.saliency_maps]
        for tile, axes in zip(tiles, row, strict=True):
            axes.imshow(tile.convert("RGB"))
            axes.set(xticks=[], yticks=[])
        label = textwrap.fill(example.name, _TITLE_WIDTH, max_lines=2, placeholder="…")
        row[0].set_ylabel(label, fontsize="x-small")
    for title, axes in zip(titles, grid[0], strict=True):
        axes.set_title(textwrap.fill(title, _TITLE_WIDTH), fontsize="small")


def _encode_figure(figure: Figure, file_format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format)
    return buffer.getvalue()
