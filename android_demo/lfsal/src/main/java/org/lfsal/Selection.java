package org.lfsal;

import android.graphics.Point;
import android.graphics.Rect;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * A choice of subject, for {@link Segmentation#select} and {@link
 * Segmenter#createStream(Selection)}. Coordinates are pixels of the upright input.
 */
public final class Selection {
    /** The sides of the crops in which a point is searched, relative to the image's longer side. */
    private static final double[] POINT_CROP_FRACTIONS = {0.5, 0.25, 0.125};

    /** The context around a selected box, as a fraction of its longer side. */
    private static final double SELECTION_MARGIN = 0.1;

    /** Maps the coarse region of a result to that of the selected result. */
    interface Selector {
        Region selectRegion(RegionPredictor predictor, Region coarse);
    }

    enum Kind { POINT, BOX, SUBJECT }

    final Kind kind;
    final Selector selector;

    private Selection(Kind kind, Selector selector) {
        this.kind = kind;
        this.selector = selector;
    }

    /**
     * Selects the subject under a point. If there is none, the model runs on up to three crops
     * around the point, so it can find an object that did not stand out in the whole image.
     *
     * @param x the column
     * @param y the row
     * @return the selection
     */
    public static Selection ofPoint(int x, int y) {
        return ofPoints(new Point(x, y));
    }

    /**
     * Selects the subject under each point, as {@link #ofPoint} does.
     *
     * @param points the points
     * @return the selection
     */
    public static Selection ofPoints(Point... points) {
        Point[] copies = Arrays.stream(points).map(Point::new).toArray(Point[]::new);
        return new Selection(Kind.POINT, (predictor, coarse) -> {
            List<Region> regions = new ArrayList<>();
            for (Point point : copies) {
                regions.add(selectPoint(predictor, coarse, point));
            }
            regions.removeIf(region -> !region.hasForeground());
            return regions.isEmpty()
                    ? coarse.keepComponents(component -> false) : Region.combineRegions(regions);
        });
    }

    /**
     * Runs the model on a box, and keeps nothing outside it.
     *
     * @param box a nonempty box inside the image
     * @return the selection
     */
    public static Selection ofBox(Rect box) {
        Rect copy = new Rect(box);
        return new Selection(Kind.BOX, (predictor, coarse) -> {
            Rect bounds = predictor.bounds;
            if (copy.isEmpty() || !bounds.contains(copy)) {
                throw createBoundsError("box must be nonempty and", bounds, copy);
            }
            Region region = predictor.predictRegion(Boxes.padBox(copy, SELECTION_MARGIN, bounds));
            return region.resample(copy).keepComponents(component -> true);
        });
    }

    /**
     * Selects one of {@link Segmentation#getSubjects}.
     *
     * @param subject a subject of the result on which {@code select} is called
     * @return the selection
     */
    public static Selection ofSubject(Subject subject) {
        return new Selection(Kind.SUBJECT, (predictor, coarse) -> {
            if (!coarse.getComponents().contains(subject.component)) {
                throw new IllegalArgumentException("subject belongs to another result");
            }
            return coarse.keepComponents(subject.component::equals);
        });
    }

    /**
     * Selects the subject with the largest area.
     *
     * @return the selection
     */
    public static Selection ofLargest() {
        return new Selection(Kind.SUBJECT, (predictor, coarse) ->
                coarse.keepComponents(component -> component == coarse.getComponents().get(0)));
    }

    private static Region selectPoint(RegionPredictor predictor, Region coarse, Point point) {
        Rect bounds = predictor.bounds;
        if (!bounds.contains(point.x, point.y)) {
            throw createBoundsError("point must be", bounds, point);
        }
        Region region = keepComponentAt(coarse, point);
        for (int i = 0; i < POINT_CROP_FRACTIONS.length && !region.hasForeground(); i++) {
            int radius = Math.max(1, Boxes.computeLength(bounds, POINT_CROP_FRACTIONS[i] / 2));
            Rect crop = new Rect(point.x, point.y, point.x, point.y);
            crop.inset(-radius, -radius);
            region = keepComponentAt(predictor.predictRegion(Boxes.clipBox(crop, bounds)), point);
        }
        return region;
    }

    private static Region keepComponentAt(Region region, Point point) {
        Rect box = region.box;
        int column = (int) ((point.x + 0.5 - box.left) * region.size / box.width());
        int row = (int) ((point.y + 0.5 - box.top) * region.size / box.height());
        return region.keepComponents(component -> box.contains(point.x, point.y)
                && Arrays.stream(component.pixelIndices)
                        .anyMatch(index -> index == row * region.size + column));
    }

    private static IllegalArgumentException createBoundsError(
            String requirement, Rect bounds, Object value) {
        return new IllegalArgumentException(requirement + " inside the " + bounds.right + "x"
                + bounds.bottom + " image, got " + value);
    }
}
