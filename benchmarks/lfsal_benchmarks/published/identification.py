"""Identification of a dataset as one of the papers' test sets.

Published scores are comparable only on a whole test set, so a subset or a superset never matches.
LFSD is identified by the content of its masks. No reference masks are available for the other test
sets, so they are identified by directory name and sample count.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from lfsal.array_types import FloatArray
from lfsal.console import console
from lfsal_training.data.discovery import SamplePaths, split_dataset_path
from lfsal_training.data.loading import read_sample_mask
from lfsal_training.data.masks.reading import FOREGROUND_THRESHOLD

LFSD = "LFSD"
TEST_SET_SIZES = {LFSD: 100, "DUTLF-V2": 1247, "HFUT": 155, "DUTLF-FS": 462, "Lytro Illum": 640}
"""The number of samples that the papers test on, by the test set's name."""

LFSD_DESCRIPTORS_PATH = Path(__file__).with_name("lfsd-mask-descriptors.txt")
"""The result of `compute_mask_descriptors` for LFSD."""

_DESCRIPTOR_TOLERANCE = 0.002
"""Allows for masks that were resized or saved as JPEG."""
_TEST_SETS_BY_DIRECTORY_NAME = {
    "lfsd": LFSD,
    "dutlfv2": "DUTLF-V2",
    "hfut": "HFUT",
    "hfutlytro": "HFUT",
    "hfutlfsd": "HFUT",
    "dutlffs": "DUTLF-FS",
    "lytroillum": "Lytro Illum",
}


def identify_test_set(dataset_path: Path, samples: Sequence[SamplePaths]) -> str | None:
    """Return the key of `TEST_SET_SIZES` that a dataset is, or None.

    If the directory has the name of such a test set but does not match it, the reason is printed.
    """
    if len(samples) == TEST_SET_SIZES[LFSD] and _has_lfsd_masks(samples):
        return LFSD
    root, list_path = split_dataset_path(dataset_path)
    name = _TEST_SETS_BY_DIRECTORY_NAME.get(re.sub(r"[-_ ]", "", root.resolve().name.lower()))
    if name is None:
        return None
    if len(samples) != TEST_SET_SIZES[name]:
        reason = f"it has {len(samples)} samples, and the papers test on {TEST_SET_SIZES[name]}"
    elif name == LFSD:
        reason = "its masks differ from those of LFSD"
    elif list_path:
        reason = "a list of samples cannot be verified to be the papers' test split"
    else:
        return name
    console.print(f"{dataset_path}: published scores on {name} are not quoted, because {reason}")
    return None


def compute_mask_descriptors(samples: Sequence[SamplePaths]) -> FloatArray:
    """Return each mask's foreground area and centroid x and y, as fractions of the image.

    These do not depend on the file's name, format or resolution.
    """
    descriptors = []
    for sample in samples:
        foreground = np.asarray(read_sample_mask(sample)) > FOREGROUND_THRESHOLD
        height, width = foreground.shape
        moments = cv2.moments(foreground.view(np.uint8))
        area = max(moments["m00"], 1)
        centroid_x = (moments["m10"] / area + 0.5) / width
        centroid_y = (moments["m01"] / area + 0.5) / height
        descriptors.append((area / foreground.size, centroid_x, centroid_y))
    return np.array(descriptors)


def _has_lfsd_masks(samples: Sequence[SamplePaths]) -> bool:
    """Check that each mask of LFSD is the nearest to exactly one sample, within the tolerance."""
    reference_descriptors = np.loadtxt(LFSD_DESCRIPTORS_PATH)
    nearest_indices = set()
    for sample in samples:
        distances = np.abs(reference_descriptors - compute_mask_descriptors([sample])).max(axis=1)
        if distances.min() > _DESCRIPTOR_TOLERANCE:
            return False
        nearest_indices.add(distances.argmin())
    return len(nearest_indices) == len(reference_descriptors)
