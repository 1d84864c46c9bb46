"""Constants shared by the data pipeline, the models and the checkpoint format."""

UNSPECIFIED_LICENCE = "unspecified"
"""Default value of `licence` in recipes and checkpoint headers."""

MEAN_PIXEL_VALUE = 114
"""The 8-bit value that input normalization maps to 0. It fills a dropped modality."""

SLICE_COUNT = 12
"""Number of slices in a focal stack, and of maps in a multi-focusness head."""

MAX_LOGIT = 8
"""The refiner clamps the coarse logits to this magnitude."""
