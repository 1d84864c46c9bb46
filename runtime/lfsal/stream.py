"""Prediction on consecutive frames, which follows the subjects and smooths their mask over time."""

from collections.abc import Sequence

from lfsal.array_types import Box, Point, UInt8Array
from lfsal.image.decoding import DecodedImage, ImageSource
from lfsal.pipeline import Pipeline
from lfsal.postprocessing.boxes import boxes_overlap, compute_union, pad_box
from lfsal.postprocessing.regions import Region, combine_regions
from lfsal.postprocessing.second_pass import RegionPredictor, predict_until_contained
from lfsal.postprocessing.selection import (
    parse_points,
    select_box,
    select_points,
    validate_selection,
)
from lfsal.postprocessing.temporal_smoothing import compare_frames, smooth_region
from lfsal.result import Result

FOLLOW_MARGIN = 0.2
"""The context around the previous frame's subjects, as a fraction of their box's longer side."""
DETECTION_INTERVAL = 8
"""The number of frames between two inferences on the whole frame."""
DETECTION_COUNT = 3
"""A new object joins the subjects when this many consecutive such inferences have found it."""
SEARCH_MARGIN = 1
"""How far from its last box a lost selection is searched, as a fraction of the longer side."""


class Stream:
    """A stateful predictor for the frames of one camera or video, returned by `Predictor.stream`.

    The model runs on the box that the subjects had in the previous frame, and each mask is blended
    with the earlier ones. The stream restarts when the frame size changes and, without a selection,
    at a scene cut. It is not thread-safe, but any number of streams can share one predictor.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        point: Point | Sequence[Point] | None = None,
        box: Box | None = None,
        largest: bool = False,
    ) -> None:
        """Create a stream with no previous frame. `Predictor.stream` describes the arguments."""
        selection_count = (point is not None) + (box is not None) + largest
        if selection_count > 1:
            raise ValueError("pass at most one of point, box and largest")
        self._pipeline = pipeline
        self._points = parse_points(point)
        self._box = box
        self._largest = largest
        self._has_selection = selection_count > 0
        self._previous: Region | None = None
        # The first frame sets these.
        self._previous_size: tuple[int, int]
        self._previous_input: UInt8Array
        self._detections: list[Region]
        self._other_objects: Region
        self._frame_count: int

    def predict(self, frame: ImageSource | DecodedImage) -> Result:
        """Predict the foreground of the next frame.

        Args:
            frame: A file path, encoded bytes, a PIL image, or an H x W x 3 uint8 RGB array. Its
                buffer may be reused after the call.

        Returns:
            The prediction. Its outputs can be computed later, and on another thread.

        Raises:
            PhotoError: `frame` cannot be read or decoded, or exceeds 256 megapixels. The stream's
                state is unchanged.
            ValueError: The stream's point or box is outside `frame`.
        """
        predictor = self._pipeline.open_image(frame)
        validate_selection(self._points, self._box, predictor.image.size)
        region = self._continue_scene(predictor) or self._start_scene(predictor)
        self._previous_size, self._previous_input = predictor.image.size, predictor.model_input
        if region.components:
            self._previous = region
        return Result(self._pipeline, predictor, region, is_final=True, is_frame=True)

    def reset(self) -> None:
        """Discard the earlier frames, for example after seeking or switching cameras."""
        self._previous = None

    def _start_scene(self, predictor: RegionPredictor) -> Region:
        detection = predictor.predict_region(predictor.image_box)
        self._previous, self._detections, self._frame_count = None, [detection], 0
        region = detection
        if self._box is not None:
            region = select_box(predictor, self._box)
        elif self._points:
            region = select_points(predictor, detection, self._points)
        elif self._largest:
            region = detection.keep_components(detection.components[:1])
        if region.components and self._box is None:
            region = _follow_subjects(predictor, region)
        self._other_objects = detection.remove_overlapping(region)
        return region

    def _continue_scene(self, predictor: RegionPredictor) -> Region | None:
        """Return the smoothed prediction, or None if the stream has to start again."""
        if not self._previous or self._previous_size != predictor.image.size:
            return None
        distances, is_cut = compare_frames(predictor.model_input, self._previous_input)
        if is_cut and not self._has_selection:
            return None
        self._frame_count += 1
        is_detection_frame = self._frame_count % DETECTION_INTERVAL == 0
        reference = self._previous
        if is_detection_frame and not self._has_selection:
            reference = self._update_subjects(predictor, reference)
        region = _follow_subjects(predictor, reference)
        if not region.components:
            return self._search_selection(predictor, reference) if self._has_selection else None
        if is_detection_frame and self._has_selection:
            detection = predictor.predict_region(predictor.image_box)
            self._other_objects = detection.remove_overlapping(region)
        return smooth_region(region, reference, Region(predictor.image_box, distances))

    def _update_subjects(self, predictor: RegionPredictor, subjects: Region) -> Region:
        """Add the objects that persist in the whole frame, and remove those that stay absent."""
        detection = predictor.predict_region(predictor.image_box)
        if detection.components:
            subjects = subjects.keep_overlapping(combine_regions([detection, self._detections[0]]))
        # Element k has the objects that the last k + 1 inferences on the whole frame all found.
        self._detections = [detection, *map(detection.keep_overlapping, self._detections)]
        if len(self._detections) < DETECTION_COUNT:
            return subjects
        return combine_regions([subjects, self._detections.pop()])

    def _search_selection(self, predictor: RegionPredictor, last_seen: Region) -> Region:
        """Return the largest new object near `last_seen`, or an empty prediction."""
        detection = predictor.predict_region(predictor.image_box)
        candidates = detection.remove_overlapping(self._other_objects)
        search_box = pad_box(last_seen.box, SEARCH_MARGIN)
        nearby = [
            component
            for component, box in zip(
                candidates.components, candidates.compute_component_boxes(), strict=True
            )
            if boxes_overlap(box, search_box)
        ]
        region = candidates.keep_components(nearby[:1])
        self._other_objects = detection.remove_overlapping(region)
        return region


def _follow_subjects(predictor: RegionPredictor, reference: Region) -> Region:
    """Predict one box around the foreground of `reference`, and keep what overlaps that."""
    boxes = reference.compute_component_boxes() or [predictor.image_box]
    (region,) = predict_until_contained(
        [pad_box(compute_union(boxes), FOLLOW_MARGIN)],
        lambda box: predictor.predict_region(box).keep_overlapping(reference),
        predictor.image.size,
    )
    return region
