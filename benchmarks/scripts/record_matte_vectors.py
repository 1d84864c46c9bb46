"""Record the test vectors that hold the Java and TypeScript pipelines to Python's.

Usage: python benchmarks/scripts/record_matte_vectors.py

Run it after a change to `lfsal.postprocessing`, `lfsal.stream` or the bundled models. Only the
`mattes` depend on weights. The other cases run fake models on scenes of colored rectangles.
"""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from PIL import Image

import lfsal
from lfsal.arguments import command
from lfsal.array_types import Box, FloatArray, Probabilities, UInt8Array
from lfsal.backends import Backend, RefinerBackend, RefinerOutput
from lfsal.postprocessing.boxes import compute_union, pad_box
from lfsal.postprocessing.cropping import select_crop
from lfsal.postprocessing.regions import Region
from lfsal.postprocessing.second_pass import BOX_MARGIN, merge_boxes
from lfsal.postprocessing.temporal_smoothing import smooth_region
from lfsal.refiner import Refiner

type Case = dict[str, Any]

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
VECTORS_PATH = REPOSITORY_ROOT / "tests" / "vectors" / "pipeline.json"
PHOTO_PATHS = (
    "export/lfsal_export/images/parity/coffee.jpg",
    "export/lfsal_export/images/calibration/nuthatch.jpg",
    "benchmarks/images/raccoon.jpg",  # Large enough for the photo refiner.
)
INPUT_SIZE = 256
SCENE_SIZE = (600, 400)
RED, BLUE = (255, 0, 0), (0, 0, 255)
FOREGROUNDS = {
    "separate": [(25, 57, 81, 211), (85, 70, 102, 102), (213, 0, 252, 45), (170, 192, 173, 196)],
    "large": [(4, 3, 252, 250)],
    "many": [(10 + 48 * index, 40 * index, 30 + 48 * index, 30 + 41 * index) for index in range(5)],
}
CROP_PARAMETERS = ((None, 0.1), (1.0, 0.0), (0.8, 0.1), (3.0, 0.05), (0.3, 0.2))


class FakeModel:
    """A saliency model and a refiner that any language can repeat.

    Red is foreground. Blue is foreground only where it fills a tenth of the input.
    """

    def __init__(self, input_size: int = INPUT_SIZE) -> None:
        self.info = SimpleNamespace(kind="saliency", input_size=input_size)
        self.inference_count = 0

    def run(self, pixels: UInt8Array) -> Probabilities:
        """Return the probabilities for the S x S x 3 array `pixels`."""
        self.inference_count += 1
        red, _, blue = pixels.astype(np.float32).transpose(2, 0, 1)
        values = np.maximum(red, blue) if np.mean(blue >= 128) >= 0.1 else red
        return 1 / (1 + np.exp((127.5 - values) / 16))

    def refine(self, pixels: UInt8Array, logits: FloatArray) -> RefinerOutput:
        """Return an alpha of 1 for red and blue `pixels`, and no foreground color."""
        alpha = (pixels[..., ::2].max(axis=2) >= 128).astype(np.float32)
        return RefinerOutput(alpha, np.zeros((*logits.shape, 3), np.float32), np.zeros_like(alpha))


class _FakeRefiner(Refiner):
    def _load_backend(self, path: Path) -> RefinerBackend:
        return cast(RefinerBackend, FakeModel(512))


def create_fake_predictor(model: FakeModel | None = None) -> lfsal.Predictor:
    """Return a predictor that runs `model`, or a new `FakeModel`, and the fake refiner."""
    return lfsal.Predictor(Path("fake"), 1, cast(Backend, model or FakeModel()), _FakeRefiner(1))


def create_scene(red: list[Box], blue: list[Box] | None = None, green_level: int = 0) -> Case:
    """Return the description of `red` and `blue` rectangles on a black or green background."""
    # Without this stripe's contrast, the removal of one rectangle would be a scene cut.
    rectangles = [{"box": (0, 380, 600, 400), "color": (0, 200, 0)}]
    rectangles += [{"box": box, "color": RED} for box in red]
    rectangles += [{"box": box, "color": BLUE} for box in blue or []]
    return {"size": SCENE_SIZE, "background": (0, green_level, 0), "rectangles": rectangles}


def draw_scene(scene: Case) -> Image.Image:
    """Return the image that `scene` describes."""
    image = Image.new("RGB", scene["size"], tuple(scene["background"]))
    for rectangle in scene["rectangles"]:
        image.paste(tuple(rectangle["color"]), rectangle["box"])
    return image


def _record_geometry() -> Case:
    boxes, crops = [], []
    for name, foreground in FOREGROUNDS.items():
        logits = np.zeros((INPUT_SIZE, INPUT_SIZE), np.uint8)
        for left, top, right, bottom in foreground:
            logits[top:bottom, left:right] = 255
        subject_boxes = Region((0, 0, *SCENE_SIZE), logits).compute_component_boxes()
        expected = merge_boxes((pad_box(box, BOX_MARGIN) for box in subject_boxes), SCENE_SIZE)
        case = {"name": name, "size": SCENE_SIZE, "foreground": foreground}
        boxes.append(case | {"expected": expected})
        if name == "separate":
            box = compute_union(subject_boxes)
            for aspect, margin in CROP_PARAMETERS:
                crop = select_crop(box, logits.astype(np.float32), SCENE_SIZE, aspect, margin)
                crops.append(
                    case
                    | {"subject_box": box, "aspect": aspect, "margin": margin, "expected": crop}
                )
    return {"boxes": boxes, "crops": crops}


def _to_arguments(selection: Case) -> Case:
    return {key.removesuffix("s"): value for key, value in selection.items()}


def _record_photos() -> list[Case]:
    objects = create_scene([(60, 90, 190, 330), (480, 0, 580, 70)], [(320, 250, 390, 320)])
    # The blue part is found only in the second pass, where it reaches the side of the box.
    continued = create_scene([(200, 150, 280, 230)], [(280, 130, 390, 250), (200, 230, 280, 250)])
    cases: list[tuple[str, Case, Case | None]] = [
        ("automatic", objects, None),
        ("empty", create_scene([]), None),
        ("subject continues past its box", continued, None),
        ("largest", objects, {"largest": True}),
        ("point on a subject", objects, {"points": [(500, 30)]}),
        ("point on an ignored object", objects, {"points": [(350, 280)]}),
        ("two points", objects, {"points": [(100, 200), (500, 30)]}),
        ("point on the background", objects, {"points": [(280, 60)]}),
        ("box around an ignored object", objects, {"box": (300, 230, 410, 340)}),
        ("box through a subject", objects, {"box": (40, 70, 220, 200)}),
    ]
    records = []
    for name, scene, selection in cases:
        result = create_fake_predictor().predict(draw_scene(scene))
        if selection:
            result = result.select(**_to_arguments(selection))
        records.append(
            {
                "name": name,
                "scene": scene,
                "selection": selection,
                "subjects": [subject.box for subject in result.subjects],
                "regions": [layer.box for layer in result._layers],
            }
        )
    return records


def _record_streams() -> list[Case]:
    def draw_moving(index: int, *others: Box, green_level: int = 0) -> Case:
        box = (40 + 6 * index, 100, 140 + 6 * index, 260)
        return create_scene([box, *others], green_level=green_level)

    other = (450, 280, 540, 360)
    pair = [draw_moving(index, other) for index in range(3)]
    hidden = [*pair, create_scene([other]), draw_moving(25, other)]
    cases: list[tuple[str, list[Case], Case | None]] = [
        ("object joins", [draw_moving(0)] + [draw_moving(i, other) for i in range(1, 27)], None),
        (
            "transient object",
            [draw_moving(i, *[other] * (6 <= i < 19)) for i in range(26)],
            None,
        ),
        ("subject lost", [draw_moving(0), draw_moving(1), create_scene([other])], None),
        ("scene cut", [draw_moving(0), draw_moving(1, other, green_level=255)], None),
        ("largest", pair, {"largest": True}),
        ("selected subject hidden", hidden, {"points": [(90, 180)]}),
        ("box", pair, {"box": (430, 260, 560, 380)}),
    ]
    records = []
    for name, scenes, selection in cases:
        model = FakeModel()
        stream = create_fake_predictor(model).stream(**_to_arguments(selection or {}))
        frames = []
        for scene in scenes:
            model.inference_count = 0
            boxes = [subject.box for subject in stream.predict(draw_scene(scene)).subjects]
            frames.append(
                {"scene": scene, "subjects": boxes, "inference_count": model.inference_count}
            )
        records.append({"name": name, "selection": selection, "frames": frames})
    return records


def _record_smoothing() -> list[Case]:
    records = []
    for values in np.random.default_rng(0).integers((70, 70, 0), (190, 190, 150), (12, 3)).tolist():
        regions = (Region((0, 0, 1, 1), np.full((1, 1), value, np.uint8)) for value in values)
        case = dict(zip(("current", "previous", "distance"), values, strict=True))
        records.append(case | {"expected": smooth_region(*regions).logits.item()})
    return records


def _record_blur() -> Case:
    scene, radius = create_scene([(200, 100, 400, 300)]), 0.03
    scene["rectangles"].insert(0, {"box": (0, 0, 600, 200), "color": (0, 200, 100)})
    output = create_fake_predictor().predict(draw_scene(scene)).blur(radius)
    points = [(x, y) for x in (20, 192, 300) for y in (20, 180, 200, 215, 380)]
    samples = [{"point": point, "color": output.getpixel(point)} for point in points]
    return {"scene": scene, "radius": radius, "samples": samples, "tolerance": 8}


def record_fake_model_vectors() -> Case:
    """Return the vectors that do not depend on weights."""
    return {
        "box_tolerance": 6,
        **_record_geometry(),
        "photos": _record_photos(),
        "streams": _record_streams(),
        "smoothing": _record_smoothing(),
        "blur": _record_blur(),
    }


@command()
def main() -> None:
    """Record the test vectors in tests/vectors."""
    predictor = lfsal.load(threads=1)
    mattes = []
    for image_path in PHOTO_PATHS:
        matte_path = f"tests/vectors/{Path(image_path).stem}-matte.png"
        matte = predictor.predict(REPOSITORY_ROOT / image_path).matte()
        matte.save(REPOSITORY_ROOT / matte_path, optimize=True)
        mattes.append({"image": image_path, "matte": matte_path, "max_mean_error": 0.01})
    VECTORS_PATH.write_text(json.dumps(record_fake_model_vectors() | {"mattes": mattes}) + "\n")


if __name__ == "__main__":
    main.run()
