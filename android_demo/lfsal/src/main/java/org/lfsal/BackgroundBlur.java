package org.lfsal;

import android.graphics.Bitmap;
import android.graphics.Canvas;
import android.graphics.Color;
import android.graphics.PorterDuff;
import android.graphics.Rect;
import java.util.List;

/**
 * The background of a portrait blur, computed on a thumbnail.
 *
 * <p>Foreground pixels get no weight, so their color does not spread into a halo. Colors are
 * averaged as squares, which approximates linear light and keeps highlights bright.
 */
final class BackgroundBlur {
    private static final double MIN_RADIUS = 0.004;
    private static final double MAX_RADIUS = 0.1;

    /** The Gaussian's standard deviation, in thumbnail pixels. */
    private static final int BLUR_SIGMA = 2;

    private static final int KERNEL_RADIUS = 3 * BLUR_SIGMA;

    private BackgroundBlur() {}

    static void validateRadius(double radius) {
        if (!(radius >= MIN_RADIUS && radius <= MAX_RADIUS)) {
            throw new IllegalArgumentException("radius must be a fraction from " + MIN_RADIUS
                    + " to " + MAX_RADIUS + ", got " + radius);
        }
    }

    /** Returns an opaque thumbnail, to be stretched over {@code image}. */
    static Bitmap renderBackground(Bitmap image, List<Refiner.Layer> layers, double radius) {
        Rect bounds = Bitmaps.getBounds(image);
        double scale = BLUR_SIGMA / (radius * Math.max(bounds.right, bounds.bottom));
        int width = Math.max(1, (int) Math.round(scale * bounds.right));
        int height = Math.max(1, (int) Math.round(scale * bounds.bottom));
        Bitmap thumbnail = Bitmaps.scaleBitmap(image, bounds, width, height);

        // The alpha of this bitmap is the fraction of each pixel that is visible background.
        Bitmap background = thumbnail.copy(Bitmap.Config.ARGB_8888, true);
        background.setHasAlpha(true);
        Canvas canvas = Bitmaps.createCanvas(background, bounds);
        for (Refiner.Layer layer : layers) {
            Bitmaps.drawBitmap(canvas, layer.alpha, layer.box, PorterDuff.Mode.DST_OUT);
        }
        float[] weights = computeWeights(Bitmaps.takePixels(background), width, height);
        float[] weightSums = blurPlane(weights, width, height);

        int[] pixels = Bitmaps.takePixels(thumbnail);
        int[] output = new int[pixels.length];
        float[] squares = new float[pixels.length];
        for (int shift = 0; shift < 24; shift += 8) {
            for (int index = 0; index < pixels.length; index++) {
                int value = pixels[index] >> shift & 0xFF;
                squares[index] = weights[index] * value * value;
            }
            float[] sums = blurPlane(squares, width, height);
            for (int index = 0; index < pixels.length; index++) {
                int value = (int) (Math.sqrt(sums[index] / weightSums[index]) + 0.5);
                output[index] |= Color.BLACK | value << shift;
            }
        }
        return Bitmap.createBitmap(output, width, height, Bitmap.Config.ARGB_8888);
    }

    /** Erodes by one pixel, as the pixels next to the foreground contain some of its color. */
    private static float[] computeWeights(int[] pixels, int width, int height) {
        float[] weights = new float[pixels.length];
        for (int y = 0; y < height; y++) {
            for (int x = 0; x < width; x++) {
                int minAlpha = 255;
                int endColumn = Math.min(width, x + 2);
                for (int row = Math.max(0, y - 1); row < Math.min(height, y + 2); row++) {
                    for (int column = Math.max(0, x - 1); column < endColumn; column++) {
                        minAlpha = Math.min(minAlpha, pixels[row * width + column] >>> 24);
                    }
                }
                float fraction = minAlpha / 255f;
                weights[y * width + x] = fraction * fraction * fraction * fraction + 1e-6f;
            }
        }
        return weights;
    }

    /** Convolves with an unnormalized Gaussian. Values outside the plane are 0. */
    private static float[] blurPlane(float[] plane, int width, int height) {
        return blurAndTranspose(blurAndTranspose(plane, width, height), height, width);
    }

    private static float[] blurAndTranspose(float[] plane, int width, int height) {
        float[] kernel = new float[2 * KERNEL_RADIUS + 1];
        for (int tap = 0; tap < kernel.length; tap++) {
            double distance = (double) (tap - KERNEL_RADIUS) / BLUR_SIGMA;
            kernel[tap] = (float) Math.exp(-distance * distance / 2);
        }
        float[] output = new float[plane.length];
        float[] paddedRow = new float[width + 2 * KERNEL_RADIUS];
        for (int y = 0; y < height; y++) {
            System.arraycopy(plane, y * width, paddedRow, KERNEL_RADIUS, width);
            for (int x = 0; x < width; x++) {
                float sum = 0;
                for (int tap = 0; tap <= 2 * KERNEL_RADIUS; tap++) {
                    sum += kernel[tap] * paddedRow[x + tap];
                }
                output[x * height + y] = sum;
            }
        }
        return output;
    }
}
