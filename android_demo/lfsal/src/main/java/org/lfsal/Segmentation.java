package org.lfsal;

import android.graphics.Bitmap;
import android.graphics.Rect;
import java.util.function.Consumer;
import org.lfsal.core.Box;
import org.lfsal.core.PixelSink;
import org.lfsal.core.Prediction;

/**
 * The subjects of one photo or frame. It is immutable and thread-safe, and does not use the model.
 *
 * <p>Each {@code render} method returns a new sRGB {@code ARGB_8888} bitmap, at the input's
 * resolution unless it says otherwise. Methods that process the input's pixels block, so do not
 * call them on the UI thread. Transparent input pixels are never foreground.
 */
public final class Segmentation {
    /** The radius that {@link #renderBlur()} uses. */
    public static final double DEFAULT_BLUR_RADIUS = Prediction.DEFAULT_BLUR_RADIUS;

    /** The aspect ratio with which {@link #renderCrop(double, double)} only adds the margin. */
    public static final double ANY_ASPECT = Prediction.ANY_ASPECT;

    private final Prediction prediction;
    private final Box imageBounds;

    Segmentation(Prediction prediction) {
        this.prediction = prediction;
        imageBounds = Box.coverImage(prediction.getImage());
    }

    /**
     * Checks whether anything stands out.
     *
     * @return whether any foreground probability reaches 0.5
     */
    public boolean hasForeground() {
        return prediction.hasForeground();
    }

    /**
     * Finds the foreground's bounding box.
     *
     * @return the box in pixels of the upright input, or null if there is no foreground
     */
    public Rect findBox() {
        Box box = prediction.findBox();
        return box == null ? null : new Rect(box.left, box.top, box.right, box.bottom);
    }

    /**
     * Copies the model's output for the whole input.
     *
     * @return a row-major square of probabilities in [0, 1]; 256 x 256 for the default model
     */
    public float[] getProbabilities() {
        return prediction.getProbabilities();
    }

    /**
     * Removes the background. The edges follow the input's colors, and the old background's color
     * is removed from semitransparent pixels.
     *
     * @return the foreground on a transparent background
     */
    public Bitmap renderCutout() {
        return renderBitmap(imageBounds, prediction::renderCutout);
    }

    /**
     * Blurs the background with {@link #DEFAULT_BLUR_RADIUS}, as in a portrait mode.
     *
     * @return the image; without a foreground, all of it is blurred
     */
    public Bitmap renderBlur() {
        return renderBlur(DEFAULT_BLUR_RADIUS);
    }

    /**
     * Blurs the background, as in a portrait mode.
     *
     * @param radius the Gaussian's standard deviation, as a fraction of the input's longer side,
     *     from 0.004 to 0.1
     * @return the image; without a foreground, all of it is blurred
     * @throws IllegalArgumentException if {@code radius} is out of range
     */
    public Bitmap renderBlur(double radius) {
        return renderBitmap(imageBounds, sink -> prediction.renderBlur(radius, sink));
    }

    /**
     * Crops the input to {@link #findBox}.
     *
     * @return the crop, or a copy of the input if there is no foreground
     */
    public Bitmap renderCrop() {
        Box box = prediction.findBox();
        return renderBox(box == null ? imageBounds : box);
    }

    /**
     * Crops the input around the subjects. If they do not fit, a wide crop keeps their top, and a
     * narrow crop keeps the columns with the most foreground.
     *
     * @param aspect the crop's width divided by its height, from 1/20 to 20, or {@link #ANY_ASPECT}
     * @param margin the space around the subjects, as a fraction of their longer side, from 0 to 2;
     *     it is reduced where the input is too small
     * @return the crop; without a foreground, the largest centered one
     * @throws IllegalArgumentException if {@code aspect} or {@code margin} is out of range
     */
    public Bitmap renderCrop(double aspect, double margin) {
        return renderBox(prediction.selectCrop(aspect, margin));
    }

    /**
     * Renders the alpha channel of {@link #renderCutout}.
     *
     * @return an opaque gray image, in which the foreground is white
     */
    public Bitmap renderMatte() {
        return renderBitmap(imageBounds, prediction::renderMatte);
    }

    /**
     * Upsamples {@link #getProbabilities}. Its edges are softer than those of {@link #renderMatte}.
     *
     * @return an opaque gray image, which is black if there is no foreground
     */
    public Bitmap renderMask() {
        return renderBitmap(imageBounds, prediction::renderMask);
    }

    /**
     * Tints the foreground.
     *
     * @return the input with a red overlay on the subjects
     */
    public Bitmap renderOverlay() {
        return renderBitmap(imageBounds, prediction::renderOverlay);
    }

    /**
     * Renders the mask at the model's resolution, to be stretched over a camera preview. This is
     * the fastest output.
     *
     * @param color an ARGB color, whose alpha is multiplied by each pixel's probability
     * @return a square bitmap, which is transparent if there is no foreground
     */
    public Bitmap renderPreviewMask(int color) {
        int size = prediction.getModelSize();
        int[] pixels = prediction.renderPreviewMask(color);
        return Bitmap.createBitmap(pixels, size, size, Bitmap.Config.ARGB_8888);
    }

    private Bitmap renderBox(Box box) {
        return renderBitmap(box, sink -> prediction.renderCrop(box, sink));
    }

    private static Bitmap renderBitmap(Box bounds, Consumer<PixelSink> renderer) {
        int width = bounds.getWidth();
        Bitmap bitmap = Bitmap.createBitmap(width, bounds.getHeight(), Bitmap.Config.ARGB_8888);
        renderer.accept((y, pixels) -> bitmap.setPixels(pixels, 0, width, 0, y, width, 1));
        return bitmap;
    }
}
