"""Render the example images in the docs and model cards: sample images above model outputs.

Usage: python benchmarks/scripts/render_doc_images.py
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import lfsal
from lfsal.arguments import command
from lfsal.image.decoding import DecodedImage
from lfsal.image.resize import resize_image
from lfsal.model_registry import DEFAULT_MODEL, list_pretrained_checkpoints
from lfsal_export.sample_images import SAMPLE_IMAGE_DIRECTORY
from lfsal_training.checkpoint import load_checkpoint
from lfsal_training.data.light_field.depth_from_focus import compute_depth_from_focus
from lfsal_training.data.light_field.rendering import render_stack
from lfsal_training.data.light_field.synthetic_depth import synthesize_depth
from lfsal_training.inference.forward import logits_to_mask, run_inference

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
SUCCESS_IMAGE_NAMES = ("portrait", "raccoon", "coffee", "cameraman", "flower")
FAILURE_IMAGE_NAMES = ("astronaut", "rocket", "brushes", "stream")
CUTOUT_BACKGROUND = "#dde6ee"
EDGE_BACKGROUND = "#2b5fb8"
EDGE_BOXES = {
    # Public domain, from public-domain-image.com through SciPy.
    "raccoon": (654, 60, 1024, 380),
    # "seeding" by Clemens Engelhardt, CC0, from the Lomiri wallpapers; cropped and scaled down.
    "dandelion": (590, 170, 960, 490),
}
"""The part to show of each photo in benchmarks/images."""

type OutputFunction = Callable[[Image.Image], Image.Image]


def render_comparison(
    image_names: Sequence[str], compute_output: OutputFunction, row_height: int, output_path: Path
) -> None:
    """Write a two-row grid with sample images above their model outputs."""
    columns = []
    for name in image_names:
        image = _load_sample_image(name)
        size = (image.width * row_height // image.height, row_height)
        tiles = [resize_image(tile.convert("RGB"), size) for tile in (image, compute_output(image))]
        columns.append(np.vstack(tiles))
    Image.fromarray(np.hstack(columns)).save(output_path, quality=88)


def render_effects(predictor: lfsal.Predictor, height: int, output_path: Path) -> None:
    """Write one row in which a cutout, a blur and a crop each follow their input."""
    renderers: dict[str, Callable[[lfsal.Result], Image.Image]] = {
        "wine": lambda result: result.cutout(CUTOUT_BACKGROUND, aspect=4 / 5, margin=0.08),
        "portrait": lfsal.Result.blur,
        "flower": lambda result: result.crop(aspect=4 / 5, margin=0.05),
    }
    tiles = []
    for name, render in renderers.items():
        image = _load_sample_image(name)
        for tile, gap_width in ((image, 4), (render(predictor.predict(image)), 28)):
            tiles.append(resize_image(tile, (tile.width * height // tile.height, height)))
            tiles.append(np.full((height, gap_width, 3), 255, np.uint8))
    Image.fromarray(np.hstack(tiles[:-1])).save(output_path, quality=88)


def render_edges(predictor: lfsal.Predictor, output_path: Path) -> None:
    """Write one row per photo at 100%: the input, its cutout by the mask, and by the matte."""
    rows = []
    for name, box in EDGE_BOXES.items():
        image = DecodedImage(REPOSITORY_ROOT / "benchmarks" / "images" / f"{name}.jpg").rgb
        result = predictor.predict(image)
        cutouts = [result.cutout(EDGE_BACKGROUND, refine) for refine in (False, True)]
        tiles = [ImageOps.expand(tile.crop(box), 2, "white") for tile in (image, *cutouts)]
        rows.append(np.hstack([np.asarray(tile) for tile in tiles]))
    Image.fromarray(np.vstack(rows)).save(output_path, quality=90, subsampling=0)


def _load_sample_image(name: str) -> Image.Image:
    return DecodedImage(next(SAMPLE_IMAGE_DIRECTORY.glob(f"*/{name}.jpg"))).rgb_on_white


def make_mask_function(model_name: str, default_predictor: lfsal.Predictor) -> OutputFunction:
    """Return a function that predicts a mask with a pretrained checkpoint.

    For a light-field model, depth is synthesized from the mask of `default_predictor`.
    """
    checkpoint = load_checkpoint(model_name)
    model = checkpoint.model
    rng = np.random.default_rng(0)

    def predict_mask(image: Image.Image) -> Image.Image:
        pixels = resize_image(image, model.config.size)
        inputs = {"image": pixels}
        if "stack" in model.inputs:
            depth = synthesize_depth(pixels, default_predictor.predict(pixels).mask, rng)
            inputs["stack"] = render_stack(pixels, depth, checkpoint.render_config, rng)
            inputs["depth"] = compute_depth_from_focus(inputs["stack"])
        return logits_to_mask(run_inference(model, inputs), model, image.size)

    return predict_mask


@command()
def main() -> None:
    """Render the example images in docs/ and weights/."""
    predictor = lfsal.load()

    def make_cutout(image: Image.Image) -> Image.Image:
        return predictor.predict(image).cutout(CUTOUT_BACKGROUND)

    docs_directory = REPOSITORY_ROOT / "docs"
    render_edges(predictor, docs_directory / "edges.jpg")
    render_effects(predictor, 320, docs_directory / "effects.jpg")
    render_comparison(SUCCESS_IMAGE_NAMES, make_cutout, 240, docs_directory / "successes.jpg")
    render_comparison(FAILURE_IMAGE_NAMES, make_cutout, 240, docs_directory / "failures.jpg")
    for model_name in list_pretrained_checkpoints().keys() - {DEFAULT_MODEL, "refiner"}:
        render_comparison(
            SUCCESS_IMAGE_NAMES + FAILURE_IMAGE_NAMES,
            make_mask_function(model_name, predictor),
            140,
            REPOSITORY_ROOT / "weights" / f"{model_name}.jpg",
        )


if __name__ == "__main__":
    main.run()
