package org.lfsal;

import android.graphics.Rect;

/**
 * The color change between two frames, which detects scene cuts and weights the exponential moving
 * average that reduces flicker.
 */
final class TemporalSmoother {
    private static final float UNCERTAINTY_GAIN = 2;
    private static final float RISE_GAIN = 0.5f;
    private static final float COLOR_DISTANCE_GAIN = 0.005f;
    private static final float MAX_WEIGHT = 0.9f;
    private static final double SCENE_CUT_CONTRAST_GAIN = 1.8;
    private static final double SCENE_CUT_OFFSET = 12;

    /** Whether the mean color distance is large, relative to the frame's contrast. */
    final boolean isSceneCut;

    /** Each pixel's color distance, up to 255. It is a region so that it can be resampled. */
    private final Region distances;

    /** Compares the square model inputs of two frames, whose box is {@code bounds}. */
    TemporalSmoother(int[] pixels, int[] previousPixels, Rect bounds) {
        int[] values = new int[pixels.length];
        long distanceSum = 0;
        long greenSum = 0;
        long squaredGreenSum = 0;
        for (int index = 0; index < pixels.length; index++) {
            int pixel = pixels[index];
            int previousPixel = previousPixels[index];
            int green = pixel >> 8 & 0xFF;
            int distance = Math.abs((pixel >> 16 & 0xFF) - (previousPixel >> 16 & 0xFF))
                    + Math.abs(green - (previousPixel >> 8 & 0xFF))
                    + Math.abs((pixel & 0xFF) - (previousPixel & 0xFF));
            values[index] = Math.min(distance, 255);
            distanceSum += distance;
            greenSum += green;
            squaredGreenSum += green * green;
        }
        double pixelCount = pixels.length;
        double greenMean = greenSum / pixelCount;
        double contrast = Math.sqrt(Math.abs(squaredGreenSum / pixelCount - greenMean * greenMean));
        double meanDistance = distanceSum / pixelCount;
        isSceneCut = meanDistance > SCENE_CUT_CONTRAST_GAIN * contrast + SCENE_CUT_OFFSET;
        distances = new Region(bounds, (int) Math.sqrt(values.length), values);
    }

    /**
     * Blends {@code region} with the previous frame's, which has most weight where the model is
     * uncertain, and least where the color has changed.
     */
    Region smoothRegion(Region region, Region previousRegion) {
        Region previous = previousRegion.resample(region.box);
        int[] alignedDistances = distances.resample(region.box).logits;
        int[] logits = region.logits.clone();
        for (int index = 0; index < logits.length; index++) {
            if (logits[index] == previous.logits[index]) {
                continue;
            }
            float probability = region.getProbability(index);
            float rise = probability - previous.getProbability(index);
            float weight = UNCERTAINTY_GAIN * (float) Math.sqrt(probability * (1 - probability))
                    + RISE_GAIN * rise
                    - COLOR_DISTANCE_GAIN * alignedDistances[index];
            if (weight > 0) {
                logits[index] =
                        Region.encodeProbability(probability - Math.min(MAX_WEIGHT, weight) * rise);
            }
        }
        return new Region(region.box, region.size, logits);
    }
}
