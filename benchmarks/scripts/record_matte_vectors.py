"""Record the test vectors that hold the Java and TypeScript postprocessing to Python's.

Usage: python benchmarks/scripts/record_matte_vectors.py

Run it after a change to `lfsal.postprocessing` or after `make bundle`.
"""

import json
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image, ImageDraw

import lfsal
from lfsal.arguments import command
from lfsal.array_types import Probabilities, UInt8Array
from lfsal.backends import Backend
from lfsal.postprocessing.boxes import compute_union
from lfsal.postprocessing.cropping import select_crop
from lfsal.postprocessing.second_pass import select_boxes

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
VECTOR_DIRECTORY = REPOSITORY_ROOT / "tests" / "vectors" / "matte"
TFLITE_MODEL_PATH = REPOSITORY_ROOT / "weights" / "mobile-int8.tflite"
PHOTO_PATHS = tuple(
    f"export/lfsal_export/images/{name}.jpg"
    for name in ("parity/budgie", "parity/coffee", "calibration/nuthatch", "calibration/portrait")
)
SYNTHETIC_SIZE = (600, 400)
ELLIPSES_BY_NAME = {
    "separate": [
        (60, 90, 190, 330),
        (200, 110, 240, 160),
        (500, -20, 590, 70),
        (400, 300, 406, 306),
    ],
    "large": [(10, 5, 590, 390)],
    "many": [
        (30 + 110 * index, 60 + 50 * index, 70 + 110 * index, 110 + 52 * index)
        for index in range(5)
    ],
}
CROP_PARAMETERS = ((None, 0.1), (1.0, 0.0), (0.8, 0.1), (3.0, 0.05), (0.3, 0.2))


class ColorBackend:
    """A model that any language can repeat: the probability is `sigmoid((red - blue) / 16)`."""

    def __init__(self, info: lfsal.ModelInfo) -> None:
        self.info = info

    def run(self, pixels: UInt8Array) -> Probabilities:
        """Return the probabilities for the S x S x 3 array `pixels`."""
        logits = (pixels[..., 0].astype(np.float32) - pixels[..., 2]) / 16
        return 1 / (1 + np.exp(-logits))


def create_color_predictor(predictor: lfsal.Predictor) -> lfsal.Predictor:
    """Return a predictor that runs `ColorBackend` at the input size of `predictor`."""
    return lfsal.Predictor(predictor.path, backend=cast(Backend, ColorBackend(predictor.info)))


def draw_synthetic_image(name: str) -> Image.Image:
    """Return the antialiased orange ellipses of `ELLIPSES_BY_NAME[name]` on blue stripes."""
    scale = 8
    width, height = SYNTHETIC_SIZE
    image = Image.new("RGB", (width * scale, height * scale), (20, 40, 130))
    draw = ImageDraw.Draw(image)
    for left in range(0, image.width, 100 * scale):
        draw.rectangle((left, 0, left + 50 * scale - 1, image.height), (110, 170, 240))
    for box in ELLIPSES_BY_NAME[name]:
        draw.ellipse([value * scale for value in box], (240, 150, 40))
    return image.reduce(scale)


def compute_geometry(result: lfsal.Result) -> dict[str, object]:
    """Return the expected boxes for the `result` of a synthetic image."""
    subject_box = compute_union(subject.box for subject in result.subjects)
    return {
        "box": result.box,
        "second_pass_boxes": select_boxes(result.probabilities, SYNTHETIC_SIZE),
        "subject_box": subject_box,
        "crops": [
            {
                "aspect": aspect,
                "margin": margin,
                "box": select_crop(
                    subject_box, result.probabilities, SYNTHETIC_SIZE, aspect, margin
                ),
            }
            for aspect, margin in CROP_PARAMETERS
        ],
    }


def record_vectors(output_directory: Path) -> None:
    """Write `index.json` and the images that it names to `output_directory`."""
    predictor = lfsal.load()
    color_predictor = create_color_predictor(predictor)

    def save_image(image: Image.Image, file_name: str) -> str:
        image.save(output_directory / file_name, optimize=True)
        return file_name

    predictors = {"onnx": predictor, "tflite": lfsal.load(TFLITE_MODEL_PATH)}
    photo_cases = []
    for path in map(Path, PHOTO_PATHS):
        case = {"image": path.as_posix()}
        for model_format, model in predictors.items():
            matte = model.predict(REPOSITORY_ROOT / path).matte()
            case[f"{model_format}_matte"] = save_image(matte, f"{path.stem}-{model_format}.png")
        photo_cases.append(case)
    synthetic_cases = []
    for name in ELLIPSES_BY_NAME:
        image = draw_synthetic_image(name)
        result = color_predictor.predict(image)
        images = {"image": image, "cutout": result.cutout(), "blur": result.blur()}
        file_names = {key: save_image(images[key], f"{name}-{key}.png") for key in images}
        synthetic_cases.append(file_names | compute_geometry(result))
    index = {"photos": photo_cases, "synthetic": synthetic_cases}
    (output_directory / "index.json").write_text(json.dumps(index) + "\n")


@command()
def main() -> None:
    """Record the test vectors in tests/vectors/matte."""
    VECTOR_DIRECTORY.mkdir(parents=True, exist_ok=True)
    record_vectors(VECTOR_DIRECTORY)


if __name__ == "__main__":
    main.run()
