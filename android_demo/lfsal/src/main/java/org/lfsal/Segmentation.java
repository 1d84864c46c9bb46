package org.lfsal;

import android.graphics.Bitmap;
import android.graphics.Canvas;
import android.graphics.Color;
import android.graphics.PorterDuff;
import android.graphics.Rect;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.stream.Collectors;

/**
 * The subjects of one photo or frame. It is immutable and thread-safe. All methods except {@link
 * #select} work after the segmenter is closed.
 *
 * <p>Each {@code render} method returns a new sRGB {@code ARGB_8888} bitmap, at the input's
 * resolution unless it says otherwise. Methods that process the input's pixels block, so do not
 * call them on the UI thread. Transparent input pixels are never foreground.
 */
public final class Segmentation {
    /** The radius that {@link #renderBlur()} uses. */
    public static final double DEFAULT_BLUR_RADIUS = 0.012;

    /** The aspect ratio with which {@link #renderCrop(double, double)} only adds the margin. */
    public static final double ANY_ASPECT = 0;

    /** A photo's box with a larger area than this takes the larger refiner. */
    private static final int MAX_SMALL_BOX_AREA = 640 * 640;

    private static final int OVERLAY_COLOR = 0x80FF285A;

    private final Segmenter segmenter;
    private final Bitmap image;
    private final Rect bounds;
    private final boolean isFrame;

    /** The source of the mask, the box and the subjects. */
    private final Region coarse;

    /** The refiner's input: disjoint regions that contain the subjects. */
    final List<Region> regions;

    /** The refiner's output, or null until a method needs it. */
    private List<Refiner.Layer> layers;

    Segmentation(Segmenter segmenter, Bitmap image, Region coarse, List<Region> regions,
            boolean isFrame) {
        this.segmenter = segmenter;
        this.image = image;
        this.coarse = coarse;
        this.regions = regions;
        this.isFrame = isFrame;
        bounds = Bitmaps.getBounds(image);
    }

    /**
     * Checks whether anything stands out.
     *
     * @return whether any foreground probability reaches 0.5
     */
    public boolean hasForeground() {
        return image.hasAlpha() ? findBox() != null : coarse.hasForeground();
    }

    /**
     * Finds the foreground's bounding box.
     *
     * @return the box in pixels of the upright input, or null if there is no foreground
     */
    public Rect findBox() {
        Rect box = new Mask(image, coarse).measureExtent(coarse.box).box;
        return box.isEmpty() ? null : box;
    }

    /**
     * Splits the foreground into its connected parts.
     *
     * @return the subjects, largest first, except those below 1% of the largest one's area
     */
    public List<Subject> getSubjects() {
        return coarse.getComponents().stream()
                .map(component -> new Subject(image, coarse, component))
                .filter(subject -> subject.getArea() > 0)
                .sorted(Comparator.comparingInt(subject -> -subject.getArea()))
                .collect(Collectors.toList());
    }

    /**
     * Chooses a subject. This runs the model, so it follows the segmenter's thread rules.
     *
     * @param selection a point, a box or a subject
     * @return a result with only that subject, which has no foreground if nothing is found
     * @throws IllegalArgumentException if the point or the box is outside the image
     * @throws IllegalStateException if the segmenter is closed
     */
    public Segmentation select(Selection selection) {
        RegionPredictor predictor = new RegionPredictor(segmenter.predictor, image);
        Region region = selection.selector.selectRegion(predictor, coarse);
        // The coarse region of a box selection or a frame is final, and so is each of its subjects.
        boolean isFinal = selection.kind == Selection.Kind.BOX
                || selection.kind == Selection.Kind.SUBJECT && regions.contains(coarse);
        List<Region> finalRegions =
                isFinal ? Collections.singletonList(region) : predictor.runSecondPass(region);
        return new Segmentation(segmenter, image, region, finalRegions, isFrame);
    }

    /**
     * Returns the foreground probabilities of the whole input, at the model's resolution.
     *
     * @return a row-major square of probabilities in [0, 1]; 256 x 256 for the default model
     */
    public float[] getProbabilities() {
        Region region = coarse.resample(bounds);
        float[] probabilities = new float[region.logits.length];
        for (int index = 0; index < probabilities.length; index++) {
            probabilities[index] = region.getProbability(index);
        }
        return probabilities;
    }

    /**
     * Removes the background. The refiner recovers hair and fur, and removes the old background's
     * color from semitransparent pixels.
     *
     * @return the foreground on a transparent background
     */
    public Bitmap renderCutout() {
        Bitmap output = Bitmaps.createBitmap(bounds.right, bounds.bottom);
        for (Refiner.Layer layer : getLayers()) {
            Canvas canvas = new Canvas(output);
            canvas.clipRect(layer.box);
            Bitmaps.drawBitmap(canvas, layer.alpha, layer.box, PorterDuff.Mode.SRC_OVER);
            Bitmaps.drawBitmap(canvas, image, bounds, PorterDuff.Mode.SRC_IN);
            Bitmaps.drawInStrips(canvas, layer.foreground, layer.box, PorterDuff.Mode.SRC_ATOP);
        }
        return output;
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
        BackgroundBlur.validateRadius(radius);
        Bitmap background = BackgroundBlur.renderBackground(image, getLayers(), radius);
        Bitmap output = renderCutout();
        Canvas canvas = new Canvas(output);
        Bitmaps.drawInStrips(canvas, background, bounds, PorterDuff.Mode.DST_OVER);
        Bitmaps.multiplyByAlpha(canvas, image);
        return output;
    }

    /**
     * Crops the input to {@link #findBox}.
     *
     * @return the crop, or a copy of the input if there is no foreground
     */
    public Bitmap renderCrop() {
        Rect box = findBox();
        return renderBox(box == null ? bounds : box);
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
        Rect subjectBox = new Rect();
        getSubjects().forEach(subject -> subjectBox.union(subject.getBox()));
        return renderBox(
                CropSelector.selectCrop(coarse.resample(bounds), subjectBox, aspect, margin));
    }

    /**
     * Renders the alpha channel of {@link #renderCutout}.
     *
     * @return an opaque gray image, in which the foreground is white
     */
    public Bitmap renderMatte() {
        Bitmap output = Bitmaps.createBitmap(bounds.right, bounds.bottom);
        Canvas canvas = new Canvas(output);
        for (Refiner.Layer layer : getLayers()) {
            Bitmaps.drawBitmap(canvas, layer.alpha, layer.box, PorterDuff.Mode.SRC_OVER);
        }
        Bitmaps.multiplyByAlpha(canvas, image);
        canvas.drawColor(Color.BLACK, PorterDuff.Mode.DST_OVER);
        return output;
    }

    /**
     * Upsamples {@link #getProbabilities}. Its edges are softer than those of {@link #renderMatte}.
     *
     * @return an opaque gray image, which is black if there is no foreground
     */
    public Bitmap renderMask() {
        return new Mask(image, coarse).renderGray();
    }

    /**
     * Tints the foreground.
     *
     * @return the input with a red overlay on the subjects
     */
    public Bitmap renderOverlay() {
        Bitmap output = renderBox(bounds);
        Bitmap tint = coarse.renderProbabilities(OVERLAY_COLOR);
        Bitmaps.drawInStrips(new Canvas(output), tint, coarse.box, PorterDuff.Mode.SRC_ATOP);
        return output;
    }

    /**
     * Renders the mask at the model's resolution, to be stretched over a camera preview. This is
     * the fastest output.
     *
     * @param color an ARGB color, whose alpha is multiplied by each pixel's probability
     * @return a square bitmap, which is transparent if there is no foreground
     */
    public Bitmap renderPreviewMask(int color) {
        return coarse.resample(bounds).renderProbabilities(color);
    }

    private Bitmap renderBox(Rect box) {
        Bitmap output = Bitmaps.createBitmap(box.width(), box.height());
        Bitmaps.drawBitmap(Bitmaps.createCanvas(output, box), image, bounds, PorterDuff.Mode.SRC);
        return output;
    }

    private synchronized List<Refiner.Layer> getLayers() {
        if (layers == null) {
            layers = regions.stream()
                    .filter(Region::hasForeground)
                    .map(region -> selectRefiner(region).refineRegion(image, region))
                    .collect(Collectors.toList());
        }
        return layers;
    }

    private Refiner selectRefiner(Region region) {
        boolean isSmall = isFrame || Boxes.getArea(region.box) <= MAX_SMALL_BOX_AREA;
        return isSmall ? segmenter.frameRefiner : segmenter.photoRefiner;
    }
}
