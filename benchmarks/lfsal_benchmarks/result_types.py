"""Types of benchmark results. Their keys are stored in `bench.json` and printed by `--json`."""

from typing import Any, NotRequired, TypedDict

type SystemInfo = dict[str, str | int]
"""The device's `name`, followed by its properties, library versions and benchmark settings."""

type ResultRow = dict[str, Any]
"""One table row. Its keys depend on the command, and an unmeasured metric is None."""


class Gallery(TypedDict):
    """A grid in the HTML report: one Base64 WebP for each row label and sample name.

    `scores` has each sample's S-measure, if the gallery shows one model.
    """

    title: str
    sample_names: list[str]
    row_labels: list[str]
    thumbnails: list[list[str]]
    scores: NotRequired[list[float]]


class BenchmarkRun(TypedDict):
    """The result of one `lfsal bench` or `lfsal bench-android` invocation."""

    machine: SystemInfo
    models: list[ResultRow]
    galleries: NotRequired[list[Gallery]]
