package org.lfsal;

import android.graphics.Bitmap;
import android.graphics.Rect;
import java.util.Arrays;

/** One connected part of the foreground. Objects that touch are one subject. */
public final class Subject {
    final Component component;

    private final Bitmap image;
    private final Region coarse;
    private final Mask.Extent extent;

    Subject(Bitmap image, Region coarse, Component component) {
        this.image = image;
        this.coarse = coarse;
        this.component = component;
        extent = createMask().measureExtent(component.box);
    }

    /**
     * Locates the subject.
     *
     * @return the bounding box of the pixels where {@link #renderMask} exceeds 127
     */
    public Rect getBox() {
        return new Rect(extent.box);
    }

    /**
     * Measures the subject.
     *
     * @return the number of pixels where {@link #renderMask} exceeds 127
     */
    public int getArea() {
        return extent.area;
    }

    /**
     * Rates the subject. The value is not calibrated.
     *
     * @return the mean probability inside the subject, from 0.5 to 1
     */
    public double getConfidence() {
        return Arrays.stream(component.pixelIndices).mapToDouble(coarse::getProbability).sum()
                / component.pixelIndices.length;
    }

    /**
     * Renders {@link Segmentation#renderMask} with only this subject.
     *
     * @return an opaque gray image at the input's resolution
     */
    public Bitmap renderMask() {
        return createMask().renderGray();
    }

    private Mask createMask() {
        return new Mask(image, coarse.keepComponents(component::equals));
    }
}
