"""Regenerate the committed exports of the checkpoints in `weights/`. Each must pass parity.

Usage: python scripts/bundle_models.py [NAME...]
"""

import tempfile
from pathlib import Path
from typing import NamedTuple

from lfsal.arguments import argument, command
from lfsal.errors import LfsalError
from lfsal.model_registry import resolve_model_path
from lfsal_export.formats.onnx_external_weights import write_checkpoint_graph
from lfsal_export.output_capture import capture_output
from lfsal_export.parity import PARITY_TOLERANCES
from lfsal_export.pipeline import create_parity_checker, export
from lfsal_training.checkpoint import load_checkpoint
from lfsal_training.inference.export_wrappers import create_graph

ROOT = Path(__file__).parents[1]
FRAME_SIZE = 512


class BundledFile(NamedTuple):
    """A committed export. Its suffix gives the format, and a `size` of None the checkpoint's."""

    path: str
    precision: str = "fp16"
    input_type: str = "uint8"
    size: int | None = None


BUNDLED_FILES = {
    "mobile": [
        BundledFile("runtime/lfsal/mobile.onnx"),
        BundledFile("weights/mobile-int8.tflite", precision="int8"),
        BundledFile("weights/mobile-fp16-float-input.tflite", input_type="float32"),
    ],
    "refiner": [
        BundledFile(path.format(variant), input_type=input_type, size=size)
        for variant, size in {"photo": None, "frame": FRAME_SIZE}.items()
        for path, input_type in {
            "runtime/lfsal/refiner-{}.onnx": "uint8",
            "weights/refiner-{}.tflite": "uint8",
            "weights/refiner-{}-float-input.tflite": "float32",
        }.items()
    ],
}
GRAPH_MODELS = ("large", "resnet18", "shufflenet", "vgg16")
"""The models whose `weights/<name>.onnx` reads its weights from the checkpoint."""
MODEL_NAMES = (*BUNDLED_FILES, *GRAPH_MODELS)


def bundle_export(name: str, file: BundledFile, directory: Path) -> None:
    """Export `file` in `directory`, and copy it to the repository, or raise `LfsalError`."""
    formats = [Path(file.path).suffix.removeprefix(".")]
    (result,) = export(
        name, directory, formats, [file.precision], file.size, input_type=file.input_type
    )
    if result.failures:
        raise LfsalError(f"{file.path} not written: {'; '.join(result.failures)}")
    result.path.copy(ROOT / file.path)
    print(f"{file.path}: {result.parity}")


def bundle_graph(name: str, directory: Path) -> None:
    """Write a model's graph in `directory`, and copy it to `weights/`, or raise `LfsalError`."""
    checkpoint = load_checkpoint(resolve_model_path(name).copy_into(directory))
    with capture_output(directory / "export.log"):
        path = write_checkpoint_graph(checkpoint)
    checker = create_parity_checker(create_graph(checkpoint.model), checkpoint.header.model.size)
    metrics = checker.check_file(path).metrics
    # The file has the checkpoint's own weights, so they add no error.
    if failures := metrics.list_failures(PARITY_TOLERANCES["fp32"]):
        raise LfsalError(f"weights/{path.name} not written: {'; '.join(failures)}")
    path.copy_into(ROOT / "weights")
    print(f"weights/{path.name}: {metrics}")


@command(argument("names", nargs="*", choices=MODEL_NAMES, help="the checkpoints (default: all)"))
def main(names: list[str]) -> None:
    """Regenerate the committed exports of the checkpoints in weights/."""
    for name in names or MODEL_NAMES:
        for file in BUNDLED_FILES.get(name, ()):
            with tempfile.TemporaryDirectory() as directory:
                bundle_export(name, file, Path(directory))
        if name in GRAPH_MODELS:
            with tempfile.TemporaryDirectory() as directory:
                bundle_graph(name, Path(directory))


if __name__ == "__main__":
    main.run()
