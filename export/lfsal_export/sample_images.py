"""Paths of the freely licensed images in this package. No pretrained model was trained on them."""

from pathlib import Path

SAMPLE_IMAGE_DIRECTORY = Path(__file__).parent / "images"

PARITY_IMAGE_PATHS = [
    SAMPLE_IMAGE_DIRECTORY / "parity" / f"{stem}.jpg"
    for stem in ("astronaut", "budgie", "cameraman", "cat", "coffee", "dogs", "fig", "flower")
]
"""Inputs of the parity check. They are never used for calibration."""


def list_calibration_images() -> list[Path]:
    """Return the paths of the default int8 calibration images, sorted by name."""
    return sorted((SAMPLE_IMAGE_DIRECTORY / "calibration").glob("*.jpg"))
