package org.lfsal;

import android.graphics.Rect;

/** Selects a crop with a given aspect ratio around the foreground. */
final class CropSelector {
    private static final int MAX_ASPECT = 20;
    private static final int MAX_MARGIN = 2;

    /** The limit on the space above a subject that does not fit, as a fraction of the crop. */
    private static final double MAX_HEADROOM = 0.1;

    private CropSelector() {}

    /**
     * Selects a crop inside the image. If the subject does not fit, a wide crop keeps its top, and
     * a narrow crop keeps the columns with the most foreground.
     *
     * @param region the prediction for the whole image
     * @param subject the subject's bounding box, or an empty box for the largest centered crop
     * @param aspect the width divided by the height, or {@link Segmentation#ANY_ASPECT}
     * @param margin the space around the subject, as a fraction of its longer side
     * @throws IllegalArgumentException if {@code aspect} or {@code margin} is out of range
     */
    static Rect selectCrop(Region region, Rect subject, double aspect, double margin) {
        validateFraming(aspect, margin);
        Rect image = region.box;
        Rect paddedBox = Boxes.addMargin(subject.isEmpty() ? image : subject, margin);
        if (aspect == Segmentation.ANY_ASPECT) {
            return Boxes.clipBox(paddedBox, image);
        }
        Rect frame = extendToAspect(paddedBox, aspect);
        int width = Math.min(
                frame.width(), Math.min(image.right, roundLength(image.bottom * aspect)));
        int height = Math.min(
                frame.height(), Math.min(image.bottom, roundLength(image.right / aspect)));
        Rect centered = centerBox(frame, width, height);
        int left = centered.left;
        int top = centered.top;
        if (subject.width() > width) {
            left = findDensestColumns(region, width);
        }
        if (subject.height() > height) {
            top = subject.top - (int) (Math.min(margin, MAX_HEADROOM) * height);
        }
        left = Math.min(Math.max(left, 0), image.right - width);
        top = Math.min(Math.max(top, 0), image.bottom - height);
        return new Rect(left, top, left + width, top + height);
    }

    private static void validateFraming(double aspect, double margin) {
        boolean isInRange = aspect >= 1.0 / MAX_ASPECT && aspect <= MAX_ASPECT;
        if (!isInRange && aspect != Segmentation.ANY_ASPECT) {
            throw new IllegalArgumentException("aspect must be from 1/" + MAX_ASPECT
                    + " to " + MAX_ASPECT + ", got " + aspect);
        }
        if (!(margin >= 0 && margin <= MAX_MARGIN)) {
            throw new IllegalArgumentException(
                    "margin must be a fraction from 0 to " + MAX_MARGIN + ", got " + margin);
        }
    }

    private static Rect extendToAspect(Rect box, double aspect) {
        return centerBox(
                box,
                Math.max(box.width(), roundLength(box.height() * aspect)),
                Math.max(box.height(), roundLength(box.width() / aspect)));
    }

    /** Returns a width x height box with the center of {@code box}. */
    private static Rect centerBox(Rect box, int width, int height) {
        int left = Math.floorDiv(box.left + box.right - width, 2);
        int top = Math.floorDiv(box.top + box.bottom - height, 2);
        return new Rect(left, top, left + width, top + height);
    }

    /** Returns the left edge of the {@code width} image columns that have the most foreground. */
    private static int findDensestColumns(Region region, int width) {
        int size = region.size;
        int imageWidth = region.box.width();
        double[] columnSums = new double[size];
        for (int index = 0; index < size * size; index++) {
            columnSums[index % size] += region.getProbability(index);
        }
        int windowLength = roundLength((double) width * size / imageWidth);
        int bestStart = 0;
        double bestScore = -1;
        for (int start = 0; start + windowLength <= size; start++) {
            // The window is tapered, so that it centers on a subject rather than between two.
            double score = 0;
            for (int i = 0; i < windowLength; i++) {
                score += columnSums[start + i] * Math.sin(Math.PI * (i + 0.5) / windowLength);
            }
            if (score > bestScore) {
                bestScore = score;
                bestStart = start;
            }
        }
        return bestStart * imageWidth / size;
    }

    private static int roundLength(double length) {
        return Math.max(1, (int) Math.round(length));
    }
}
