package org.lfsal;

import android.graphics.Bitmap;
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

    private final Predictor predictor;

    /** The choice on the first frame, or null to follow all subjects. */
    private final Selection selection;

    /** Item k is the foreground that was in each of the last k + 1 detections. */
    private final List<Region> detections = new ArrayList<>();

    /** The last region with a foreground, or null if no subject is being followed. */
    private Region previousRegion;

    private int[] previousPixels;
    private Rect previousBounds;
    private int followedFrameCount;

    Tracker(Predictor predictor, Selection selection) {
        this.predictor = predictor;
        this.selection = selection;
    }

    void reset() {
        previousRegion = null;
    }

    Region predictFrame(Bitmap frame) {
        Rect bounds = Bitmaps.getBounds(frame);
        int[] pixels = Bitmaps.createModelInput(frame, bounds, predictor.size);
        Region region = null;
        if (previousRegion != null && bounds.equals(previousBounds)) {
            region = continueTrack(frame, pixels);
        }
        if (region == null) {
            previousRegion = null;
            region = startTrack(frame, pixels);
        }
        if (region.hasForeground()) {
            previousRegion = region;
        }
        previousPixels = pixels;
        previousBounds = bounds;
        return region;
    }

    private Region startTrack(Bitmap frame, int[] pixels) {
        detections.clear();
        followedFrameCount = 0;
        Region region = predictor.predictRegion(pixels, Bitmaps.getBounds(frame));
        if (selection != null) {
            region = selection.selector.selectRegion(predictor, frame, region);
        }
        boolean isBox = selection != null && selection.kind == Selection.Kind.BOX;
        return isBox || !region.hasForeground() ? region : followRegion(frame, region);
    }

    /** Returns null at a scene cut, or if the subjects are lost and there is no selection. */
    private Region continueTrack(Bitmap frame, int[] pixels) {
        TemporalSmoother smoother =
                new TemporalSmoother(pixels, previousPixels, previousBounds, predictor.size);
        if (smoother.isSceneCut) {
            return null;
        }
        Region reference = previousRegion;
        if (selection == null && ++followedFrameCount % DETECTION_INTERVAL == 0) {
            Region detection = predictor.predictRegion(pixels, previousBounds);
            detections.replaceAll(detection::keepOverlapping);
            detections.add(0, detection);
            if (detections.size() == DETECTION_COUNT) {
                reference = Region.combineRegions(
                        Arrays.asList(previousRegion, detections.remove(DETECTION_COUNT - 1)));
            }
        }
        Region region = followRegion(frame, reference);
        if (region.hasForeground()) {
            return smoother.smoothRegion(region, previousRegion);
        }
        return selection == null ? null : region;
    }

    private Region followRegion(Bitmap frame, Region reference) {
        Rect bounds = Bitmaps.getBounds(frame);
        Rect subjectBox = new Rect();
        reference.getComponents().forEach(component -> subjectBox.union(component.box));
        Rect firstBox =
                subjectBox.isEmpty() ? bounds : Boxes.padBox(subjectBox, FOLLOW_MARGIN, bounds);
        return Predictor.predictUntilContained(
                Collections.singletonList(firstBox),
                bounds,
                box -> predictor.predictRegion(frame, box).keepOverlapping(reference)).get(0);
    }
}
