package org.lfsal;

import android.graphics.Rect;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;

/** Follows the subjects of a video, by running the model around them in each next frame. */
final class Tracker {
    /** The context around the previous frame's subjects, as a fraction of their longer side. */
    private static final double FOLLOW_MARGIN = 0.2;

    /** The number of frames between detections, which run the model on the whole frame. */
    private static final int DETECTION_INTERVAL = 8;

    /** The number of consecutive detections in which a new object must appear before it joins. */
    private static final int DETECTION_COUNT = 3;

    /** How far from its last box a lost selection is searched, as a fraction of the longer side. */
    private static final double SEARCH_MARGIN = 1;

    /** The choice on the first frame, or null to follow all subjects. */
    private final Selection selection;

    /** Item k is the foreground that was in each of the last k + 1 detections. */
    private final List<Region> detections = new ArrayList<>();

    /** The last region with a foreground, or null if no subject is being followed. */
    private Region previousRegion;

    /** The objects of the last detection that are not selected. */
    private Region otherObjects;

    private int[] previousPixels;
    private Rect previousBounds;
    private int frameCount;

    Tracker(Selection selection) {
        this.selection = selection;
    }

    void reset() {
        previousRegion = null;
    }

    Region predictFrame(RegionPredictor frame) {
        boolean canContinue = previousRegion != null && frame.bounds.equals(previousBounds);
        Region region = canContinue ? continueScene(frame) : null;
        if (region == null) {
            region = startScene(frame);
        }
        if (region.hasForeground()) {
            previousRegion = region;
        }
        previousPixels = frame.getModelInput(frame.bounds);
        previousBounds = frame.bounds;
        return region;
    }

    private Region startScene(RegionPredictor frame) {
        Region detection = frame.predictRegion(frame.bounds);
        previousRegion = null;
        frameCount = 0;
        detections.clear();
        detections.add(detection);
        Region region =
                selection == null ? detection : selection.selector.selectRegion(frame, detection);
        if (region.hasForeground() && (selection == null || selection.kind != Selection.Kind.BOX)) {
            region = followSubjects(frame, region);
        }
        otherObjects = detection.removeOverlapping(region);
        return region;
    }

    /** Returns the smoothed prediction, or null if the stream has to start again. */
    private Region continueScene(RegionPredictor frame) {
        int[] pixels = frame.getModelInput(frame.bounds);
        TemporalSmoother smoother = new TemporalSmoother(pixels, previousPixels, frame.bounds);
        if (smoother.isSceneCut && selection == null) {
            return null;
        }
        boolean isDetectionFrame = ++frameCount % DETECTION_INTERVAL == 0;
        Region reference = isDetectionFrame && selection == null
                ? updateSubjects(frame.predictRegion(frame.bounds)) : previousRegion;
        Region region = followSubjects(frame, reference);
        if (!region.hasForeground()) {
            return selection == null ? null : searchSelection(frame.predictRegion(frame.bounds));
        }
        if (isDetectionFrame && selection != null) {
            otherObjects = frame.predictRegion(frame.bounds).removeOverlapping(region);
        }
        return smoother.smoothRegion(region, reference);
    }

    /** Returns the subjects with the objects that persist, and without those that stay absent. */
    private Region updateSubjects(Region detection) {
        Region subjects = previousRegion;
        if (detection.hasForeground()) {
            subjects = subjects.keepOverlapping(
                    Region.combineRegions(Arrays.asList(detection, detections.get(0))));
        }
        detections.replaceAll(detection::keepOverlapping);
        detections.add(0, detection);
        if (detections.size() < DETECTION_COUNT) {
            return subjects;
        }
        Region persistentObjects = detections.remove(DETECTION_COUNT - 1);
        return Region.combineRegions(Arrays.asList(subjects, persistentObjects));
    }

    /** Returns the largest new object near the selection's last box, or an empty region. */
    private Region searchSelection(Region detection) {
        Region candidates = detection.removeOverlapping(otherObjects);
        Rect searchBox = Boxes.addMargin(previousRegion.box, SEARCH_MARGIN);
        Component match = candidates.getComponents().stream()
                .filter(component -> Rect.intersects(component.box, searchBox))
                .findFirst()
                .orElse(null);
        Region region = candidates.keepComponents(component -> component == match);
        otherObjects = detection.removeOverlapping(region);
        return region;
    }

    private static Region followSubjects(RegionPredictor frame, Region reference) {
        Rect subjectBox = new Rect();
        reference.getComponents().forEach(component -> subjectBox.union(component.box));
        Rect firstBox = subjectBox.isEmpty()
                ? frame.bounds : Boxes.padBox(subjectBox, FOLLOW_MARGIN, frame.bounds);
        return frame.predictUntilContained(
                Collections.singletonList(firstBox),
                box -> frame.predictRegion(box).keepOverlapping(reference)).get(0);
    }
}
