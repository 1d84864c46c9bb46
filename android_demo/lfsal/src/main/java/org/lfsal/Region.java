package org.lfsal;

import android.graphics.Bitmap;
import android.graphics.Color;
import android.graphics.PorterDuff;
import android.graphics.Rect;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.Predicate;
import java.util.stream.Collectors;

/**
 * An immutable square map of logits that is stretched over a box of the image. Everything outside
 * the box is background. The logits are encoded as 0 to 255, so that a canvas can resample them.
 */
final class Region {
    private static final int MIN_FOREGROUND_VALUE = 128;
    private static final int STEPS_PER_LOGIT = 16;

    /** How far a component's soft edge extends beyond its foreground, in map pixels. */
    private static final int SOFT_EDGE_WIDTH = 12;

    /** The width of the soft edge that is removed with a component, in map pixels. */
    private static final int REMOVED_EDGE_WIDTH = 3;

    /** Foreground this close to a side of the map may continue beyond it, in map pixels. */
    private static final int BORDER_WIDTH = 4;

    /** The distance by which such a side moves out, as a fraction of the box's longer side. */
    private static final double BOX_GROWTH = 0.3;

    private static final float[] PROBABILITIES = new float[256];

    static {
        for (int value = 0; value < PROBABILITIES.length; value++) {
            PROBABILITIES[value] = (float) (1 / (1 + Math.exp(-decodeLogit(value))));
        }
    }

    /** The box, in image pixels. */
    final Rect box;

    /** The map's width and height. */
    final int size;

    /** The encoded logits, in row-major order. */
    final int[] logits;

    private volatile List<Component> components;

    Region(Rect box, int size, int[] logits) {
        this.box = box;
        this.size = size;
        this.logits = logits;
    }

    static int encodeProbability(float probability) {
        // A dequantized model output can exceed 1 by a rounding error.
        double logit = Math.log(probability / Math.max(0, 1 - probability));
        return Math.max(0, Math.min(255, (int) (MIN_FOREGROUND_VALUE + STEPS_PER_LOGIT * logit)));
    }

    static float decodeLogit(int value) {
        return (value - 127.5f) / STEPS_PER_LOGIT;
    }

    /** Returns the maximum of {@code regions}, in the union of their boxes. */
    static Region combineRegions(List<Region> regions) {
        Rect box = Boxes.computeUnion(
                regions.stream().map(region -> region.box).collect(Collectors.toList()));
        int size = regions.get(0).size;
        int[] logits = new int[size * size];
        for (Region region : regions) {
            int[] values = region.resample(box).logits;
            Arrays.setAll(logits, index -> Math.max(logits[index], values[index]));
        }
        return new Region(box, size, logits);
    }

    float getProbability(int index) {
        return PROBABILITIES[logits[index]];
    }

    boolean isForeground(int index) {
        return logits[index] >= MIN_FOREGROUND_VALUE;
    }

    boolean hasForeground() {
        for (int index = 0; index < logits.length; index++) {
            if (isForeground(index)) {
                return true;
            }
        }
        return false;
    }

    /** Returns the components that are large enough to be subjects, by decreasing area. */
    List<Component> getComponents() {
        if (components == null) {
            components = Component.findComponents(this);
        }
        return components;
    }

    /** Returns the same prediction as a map of {@code newBox}. */
    Region resample(Rect newBox) {
        return resample(newBox, size);
    }

    /** Returns the same prediction as a {@code newSize} x {@code newSize} map of {@code newBox}. */
    Region resample(Rect newBox, int newSize) {
        if (newBox.equals(box) && newSize == size) {
            return this;
        }
        int[] pixels = new int[logits.length];
        for (int index = 0; index < pixels.length; index++) {
            pixels[index] = Color.BLACK | logits[index];
        }
        Bitmap source = Bitmaps.createSquare(pixels, size);
        Bitmap output = Bitmaps.createBitmap(newSize, newSize);
        Bitmaps.drawBitmap(
                Bitmaps.createCanvas(output, newBox), source, box, PorterDuff.Mode.SRC_OVER);
        source.recycle();
        int[] values = Bitmaps.takePixels(output);
        for (int index = 0; index < values.length; index++) {
            values[index] &= 0xFF;
        }
        return new Region(newBox, newSize, values);
    }

    /** Returns a bitmap of {@code color}, with its alpha multiplied by the probability. */
    Bitmap renderProbabilities(int color) {
        int[] pixels = new int[logits.length];
        float maxAlpha = hasForeground() ? color >>> 24 : 0;
        for (int index = 0; index < pixels.length; index++) {
            int alpha = (int) (getProbability(index) * maxAlpha + 0.5f);
            pixels[index] = alpha << 24 | color & 0xFFFFFF;
        }
        return Bitmaps.createSquare(pixels, size);
    }

    /** Keeps the components that share a pixel with the foreground of {@code reference}. */
    Region keepOverlapping(Region reference) {
        return keepComponents(createOverlapTest(reference));
    }

    /** Keeps the components that {@link #keepOverlapping} removes. */
    Region removeOverlapping(Region reference) {
        return keepComponents(createOverlapTest(reference).negate());
    }

    /** Keeps the chosen components and their soft edges, and sets all other pixels to 0. */
    Region keepComponents(Predicate<Component> isChosen) {
        List<Component> chosenComponents = new ArrayList<>(getComponents());
        chosenComponents.removeIf(isChosen.negate());
        boolean[] isKept = new boolean[logits.length];
        for (Component component : chosenComponents) {
            for (int index : component.pixelIndices) {
                isKept[index] = true;
            }
        }
        boolean[] isRemoved = new boolean[logits.length];
        for (int index = 0; index < logits.length; index++) {
            isRemoved[index] = isForeground(index) && !isKept[index];
        }
        boolean[] isNearKept = dilateMask(isKept, SOFT_EDGE_WIDTH);
        boolean[] isNearRemoved = dilateMask(isRemoved, REMOVED_EDGE_WIDTH);
        int[] output = new int[logits.length];
        for (int index = 0; index < output.length; index++) {
            if (isKept[index] || isNearKept[index] && !isNearRemoved[index]) {
                output[index] = logits[index];
            }
        }
        Region region = new Region(box, size, output);
        region.components = chosenComponents;
        return region;
    }

    /** Returns {@link #box}, extended within {@code bounds} where the foreground may continue. */
    Rect growBox(Rect bounds) {
        int step = Math.max(1, Boxes.computeLength(box, BOX_GROWTH));
        Rect grownBox = new Rect(box);
        for (int depth = 0; depth < BORDER_WIDTH; depth++) {
            int oppositeDepth = size - 1 - depth;
            for (int i = 0; i < size; i++) {
                grownBox.union(
                        box.left - (isForeground(i * size + depth) ? step : 0),
                        box.top - (isForeground(depth * size + i) ? step : 0),
                        box.right + (isForeground(i * size + oppositeDepth) ? step : 0),
                        box.bottom + (isForeground(oppositeDepth * size + i) ? step : 0));
            }
        }
        return Boxes.clipBox(grownBox, bounds);
    }

    private Predicate<Component> createOverlapTest(Region reference) {
        Region aligned = reference.resample(box);
        return component -> Arrays.stream(component.pixelIndices).anyMatch(aligned::isForeground);
    }

    private boolean[] dilateMask(boolean[] mask, int radius) {
        return dilateAndTranspose(dilateAndTranspose(mask, radius), radius);
    }

    private boolean[] dilateAndTranspose(boolean[] mask, int radius) {
        boolean[] output = new boolean[mask.length];
        for (int y = 0; y < size; y++) {
            int nextX = 0;
            for (int x = 0; x < size; x++) {
                if (mask[y * size + x]) {
                    int endX = Math.min(size, x + radius + 1);
                    for (nextX = Math.max(nextX, x - radius); nextX < endX; nextX++) {
                        output[nextX * size + y] = true;
                    }
                }
            }
        }
        return output;
    }
}
