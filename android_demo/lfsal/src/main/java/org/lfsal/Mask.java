package org.lfsal;

import android.graphics.Bitmap;
import android.graphics.Canvas;
import android.graphics.Color;
import android.graphics.PorterDuff;
import android.graphics.Rect;

/** A region's probabilities at the image's resolution, multiplied by the image's alpha. */
final class Mask {
    /** The bounding box and the number of the pixels above 127. */
    static final class Extent {
        final Rect box = new Rect();
        int area;
    }

    private final Bitmap image;
    private final Rect regionBox;
    private final Bitmap probabilities;

    Mask(Bitmap image, Region region) {
        this.image = image;
        regionBox = region.box;
        probabilities = region.renderProbabilities(Color.WHITE);
    }

    /** Returns the mask as an opaque gray image. */
    Bitmap renderGray() {
        Bitmap output = Bitmaps.createBitmap(image.getWidth(), image.getHeight());
        Canvas canvas = new Canvas(output);
        drawAlpha(canvas);
        canvas.drawColor(Color.BLACK, PorterDuff.Mode.DST_OVER);
        return output;
    }

    /** Measures the part of the mask inside {@code box}. */
    Extent measureExtent(Rect box) {
        Extent extent = new Extent();
        int width = box.width();
        for (int top = box.top; top < box.bottom; top += Bitmaps.STRIP_HEIGHT) {
            int bottom = Math.min(top + Bitmaps.STRIP_HEIGHT, box.bottom);
            Bitmap strip = Bitmaps.createBitmap(width, bottom - top);
            drawAlpha(Bitmaps.createCanvas(strip, new Rect(box.left, top, box.right, bottom)));
            int[] pixels = Bitmaps.takePixels(strip);
            for (int y = top; y < bottom; y++) {
                int left = box.right;
                int right = box.left;
                for (int x = box.left, index = (y - top) * width; x < box.right; x++, index++) {
                    if (pixels[index] >>> 24 > 127) {
                        left = Math.min(left, x);
                        right = x + 1;
                        extent.area++;
                    }
                }
                extent.box.union(left, y, right, y + 1);
            }
        }
        return extent;
    }

    private void drawAlpha(Canvas canvas) {
        Bitmaps.drawBitmap(canvas, probabilities, regionBox, PorterDuff.Mode.SRC_OVER);
        Bitmaps.multiplyByAlpha(canvas, image);
    }
}
