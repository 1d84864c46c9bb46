package org.lfsal;

import android.graphics.Rect;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/** Arithmetic on boxes of image pixels. No method modifies its arguments. */
final class Boxes {
    /** More boxes than this are replaced by their union, which bounds the number of inferences. */
    private static final int MAX_BOX_COUNT = 4;

    /** Boxes that cover more than this fraction of the image are replaced by the whole image. */
    private static final double MAX_AREA_FRACTION = 0.8;

    private Boxes() {}

    static int getArea(Rect box) {
        return box.width() * box.height();
    }

    /** Returns the bounding box of {@code boxes}, which is empty if there are none. */
    static Rect computeUnion(List<Rect> boxes) {
        Rect union = new Rect();
        boxes.forEach(union::union);
        return union;
    }

    /** Returns {@code fraction} of the longer side of {@code box}, rounded. */
    static int computeLength(Rect box, double fraction) {
        return (int) Math.round(fraction * Math.max(box.width(), box.height()));
    }

    /** Extends each side by {@code margin} times the longer side. */
    static Rect addMargin(Rect box, double margin) {
        int padding = computeLength(box, margin);
        Rect paddedBox = new Rect(box);
        paddedBox.inset(-padding, -padding);
        return paddedBox;
    }

    /** Returns the part of {@code box} inside {@code bounds}, which it must overlap. */
    static Rect clipBox(Rect box, Rect bounds) {
        Rect clippedBox = new Rect();
        clippedBox.setIntersect(box, bounds);
        return clippedBox;
    }

    /** Extends each side by {@code margin} times the longer side, within {@code bounds}. */
    static Rect padBox(Rect box, double margin, Rect bounds) {
        return clipBox(addMargin(box, margin), bounds);
    }

    /** Returns at most {@link #MAX_BOX_COUNT} disjoint boxes that contain {@code boxes}. */
    static List<Rect> mergeBoxes(List<Rect> boxes, Rect bounds) {
        List<Rect> mergedBoxes = new ArrayList<>();
        for (Rect box : boxes) {
            addMergedBox(mergedBoxes, new Rect(box));
        }
        if (mergedBoxes.size() > MAX_BOX_COUNT) {
            mergedBoxes = Collections.singletonList(computeUnion(mergedBoxes));
        }
        int area = mergedBoxes.stream().mapToInt(Boxes::getArea).sum();
        return area > MAX_AREA_FRACTION * getArea(bounds)
                ? Collections.singletonList(bounds) : mergedBoxes;
    }

    private static void addMergedBox(List<Rect> boxes, Rect box) {
        for (int index = 0; index < boxes.size(); index++) {
            if (Rect.intersects(box, boxes.get(index))) {
                box.union(boxes.remove(index));
                addMergedBox(boxes, box);
                return;
            }
        }
        boxes.add(box);
    }
}
