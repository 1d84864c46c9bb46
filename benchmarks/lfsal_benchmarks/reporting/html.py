"""Rendering benchmark runs as a self-contained HTML page."""

import base64
import io
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

import numpy as np
from PIL import Image

from lfsal.image.decoding import DecodedImage
from lfsal.image.resize import resize_image
from lfsal_benchmarks.naming import make_unique_names
from lfsal_benchmarks.reporting.scatter_plot import PlotPoint, render_scatter_plot
from lfsal_benchmarks.reporting.tables import (
    BENCHMARK_COLUMNS,
    format_system_info,
    format_table,
    format_title,
)
from lfsal_benchmarks.result_types import BenchmarkRun, Gallery, ResultRow
from lfsal_export.sample_images import PARITY_IMAGE_PATHS, SAMPLE_IMAGE_DIRECTORY

THUMBNAIL_SIZE = 144
"""The longer side of a thumbnail, in pixels."""

_X_AXIS_TITLES = {"size_mb": "file size, MB", "fps": "frames per second"}
_STYLESHEET = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 84rem; margin: 2rem auto; padding: 0 1rem }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { padding: .3rem .45rem; text-align: right; border-bottom: 1px solid #8884 }
td { white-space: nowrap }
tr > :nth-child(-n + 3) { text-align: left }
svg { width: min(100%, 42rem); margin-top: 1rem; font-size: 12px; fill: currentColor }
svg path { stroke: #8884 }
svg .point path { stroke: #888 }
svg circle { fill: #e8315f }
figure { margin: .5rem 0 }
img { max-width: 100% }
small, figcaption { opacity: .75 }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1rem }
dt { font-weight: 600 }
dd { margin: 0 }
.gallery :is(th, td) { padding: 2px; border: 0; text-align: center; white-space: normal }
.gallery :is(th, td) { max-width: 144px; overflow-wrap: anywhere; font-weight: normal }
.gallery th:first-child { width: 144px; padding-right: .5rem; text-align: right }
.gallery img { max-width: none; vertical-align: middle }
"""
_METHOD_DESCRIPTION = (
    "The newest run is first. The models of one run are timed round-robin, so their ratios are "
    "more reliable than their absolute times."
)


def render_html(runs: Sequence[BenchmarkRun]) -> str:
    """Return an HTML document for `runs`, with no scripts and no external resources."""
    sections = "".join(fragment for run in runs for fragment in _render_run(run))
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>lfsal benchmark</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<style>{_STYLESHEET}</style><h1>lfsal benchmark</h1>"
        f"<p>{_METHOD_DESCRIPTION}</p>{sections}</html>"
    )


def encode_thumbnail_row(images: Sequence[Image.Image]) -> str:
    """Return square thumbnails of `images`, concatenated horizontally, as a Base64 WebP."""
    thumbnails = [resize_image(image, THUMBNAIL_SIZE) for image in images]
    return encode_thumbnail(Image.fromarray(np.hstack(thumbnails)))


def encode_thumbnail(image: Image.Image) -> str:
    """Return `image` as a Base64 WebP, without its metadata."""
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(image)).save(buffer, "WEBP")
    return base64.b64encode(buffer.getvalue()).decode()


def _render_glossary(rows: Sequence[ResultRow]) -> str:
    """Return the description of each column that has a value in `rows`."""
    entries = "".join(
        f"<dt>{escape(format_title(key))}</dt><dd>{escape(description)}</dd>"
        for key, description in BENCHMARK_COLUMNS.items()
        if any(row.get(key) is not None for row in rows)
    )
    return f"<details open><summary>Measures</summary><dl>{entries}</dl></details>"


def _render_run(run: BenchmarkRun) -> Iterator[str]:
    name, _, details = format_system_info(run["machine"]).partition(": ")
    rows = [{"#": number, **row} for number, row in enumerate(run["models"], start=1)]
    yield f"<h2>{escape(name)}</h2><p><small>{escape(details)}</small></p>"
    yield from _render_table(rows)
    yield from _render_plots(rows)
    yield _render_glossary(rows)
    if galleries := run.get("galleries"):
        yield from map(_render_gallery, galleries)
    else:
        yield from _render_masks(rows)


def _render_table(rows: Sequence[ResultRow]) -> Iterator[str]:
    """Yield the table, followed by the rows' notes as footnotes."""
    titles, cell_rows = format_table(rows, ["#", *BENCHMARK_COLUMNS])
    yield '<div class="wide"><table>'
    yield _render_table_row("th", titles)
    for cells in cell_rows:
        yield _render_table_row("td", cells)
    yield "</table></div>"
    for row in rows:
        if row["note"]:
            yield f"<small>{row['#']}: {escape(row['note'])}</small><br>"


def _render_table_row(tag: str, cells: Sequence[str]) -> str:
    elements = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells)
    return f"<tr>{elements}</tr>"


def _render_plots(rows: Sequence[ResultRow]) -> Iterator[str]:
    labels = make_unique_names([Path(row["model"]) for row in rows])
    for key, x_title in _X_AXIS_TITLES.items():
        points = [
            PlotPoint(label, row[key], row["s_measure"])
            for label, row in zip(labels, rows, strict=True)
            if row.get(key) and "s_measure" in row
        ]
        if points:
            yield render_scatter_plot(points, x_title, "S-measure")


def _render_gallery(gallery: Gallery) -> str:
    captions = [escape(name) for name in gallery["sample_names"]]
    for index, score in enumerate(gallery.get("scores", ())):
        captions[index] += f"<br>S {score:.3f}"
    table_rows = ["<th></th>" + "".join(f"<th>{caption}</th>" for caption in captions)]
    for label, thumbnails in zip(gallery["row_labels"], gallery["thumbnails"], strict=True):
        cells = (
            f"<td>{_render_image(f'{name}: {label}', thumbnail)}</td>"
            for name, thumbnail in zip(gallery["sample_names"], thumbnails, strict=True)
        )
        table_rows.append(f"<th>{escape(label)}</th>{''.join(cells)}")
    table = "".join(f"<tr>{row}</tr>" for row in table_rows)
    title = escape(gallery["title"])
    return f'<h3>{title}</h3><div class="wide"><table class="gallery">{table}</table></div>'


def _render_masks(rows: Sequence[ResultRow]) -> Iterator[str]:
    rows = [row for row in rows if row.get("masks")]
    if not rows:
        return
    images = [DecodedImage(path).rgb_on_white for path in PARITY_IMAGE_PATHS]
    yield _render_figure("Input images", encode_thumbnail_row(images))
    for row in rows:
        yield _render_figure(f"{row['#']}. {row['model']}", row["masks"])
    yield f"<p><small>Images by {escape(_read_image_credits())}.</small></p>"


def _render_figure(caption: str, base64_webp: str) -> str:
    image = _render_image(caption, base64_webp)
    return f"<figure><figcaption>{escape(caption)}</figcaption>{image}</figure>"


def _render_image(description: str, base64_webp: str) -> str:
    return f'<img alt="{escape(description)}" src="data:image/webp;base64,{escape(base64_webp)}">'


def _read_image_credits() -> str:
    lines = (SAMPLE_IMAGE_DIRECTORY / "CREDITS.md").read_text("utf-8").splitlines()
    entries = (line.split(" | ") for line in lines if line.startswith("| `parity/"))
    return "; ".join(f"{author} ({licence.strip('[]')})" for _, author, licence, _ in entries)
