package org.lfsal;

import android.graphics.Bitmap;
import android.graphics.Canvas;
import android.graphics.Color;
import android.graphics.Matrix;
import android.graphics.Paint;
import android.graphics.PorterDuff;
import android.graphics.PorterDuffXfermode;
import android.graphics.Rect;
import android.graphics.RectF;

/** Creates, scales and composites bitmaps with the platform's canvas. */
final class Bitmaps {
    /** The number of rows that a temporary bitmap of an image's width holds. */
    static final int STRIP_HEIGHT = 64;

    private Bitmaps() {}

    static boolean isSupportedSize(int width, int height) {
        return Math.max(width, height) <= Segmenter.MAX_DIMENSION
                && width * height <= Segmenter.MAX_PIXEL_COUNT;
    }

    static void validateSize(int width, int height) {
        if (!isSupportedSize(width, height)) {
            throw new IllegalArgumentException("the image is " + width + "x" + height
                    + ", above the limit of " + Segmenter.MAX_PIXEL_COUNT / 1_000_000
                    + " megapixels and " + Segmenter.MAX_DIMENSION
                    + " pixels per side; scale it down first");
        }
    }

    /** Validates an input's size, and returns a bitmap that a software canvas can draw. */
    static Bitmap prepareInput(Bitmap bitmap) {
        validateSize(bitmap.getWidth(), bitmap.getHeight());
        boolean isHardware = bitmap.getConfig() == Bitmap.Config.HARDWARE;
        return isHardware ? bitmap.copy(Bitmap.Config.ARGB_8888, false) : bitmap;
    }

    static Rect getBounds(Bitmap bitmap) {
        return new Rect(0, 0, bitmap.getWidth(), bitmap.getHeight());
    }

    /** Returns a transparent sRGB bitmap. */
    static Bitmap createBitmap(int width, int height) {
        return Bitmap.createBitmap(width, height, Bitmap.Config.ARGB_8888);
    }

    /** Returns a mutable bitmap of {@code size} x {@code size} ARGB pixels. */
    static Bitmap createSquare(int[] pixels, int size) {
        Bitmap bitmap = createBitmap(size, size);
        bitmap.setPixels(pixels, 0, size, 0, 0, size, size);
        return bitmap;
    }

    /** Returns the ARGB pixels of {@code bitmap}, and recycles it. */
    static int[] takePixels(Bitmap bitmap) {
        int width = bitmap.getWidth();
        int[] pixels = new int[width * bitmap.getHeight()];
        bitmap.getPixels(pixels, 0, width, 0, 0, width, bitmap.getHeight());
        bitmap.recycle();
        return pixels;
    }

    /** Rotates or mirrors {@code bitmap}, and recycles it unless it is the result. */
    static Bitmap transformBitmap(Bitmap bitmap, Matrix transform) {
        Bitmap output = Bitmap.createBitmap(
                bitmap, 0, 0, bitmap.getWidth(), bitmap.getHeight(), transform, false);
        if (output != bitmap) {
            bitmap.recycle();
        }
        return output;
    }

    /** Returns a paint with bilinear filtering and the given blend mode. */
    static Paint createPaint(PorterDuff.Mode mode) {
        Paint paint = new Paint(Paint.FILTER_BITMAP_FLAG);
        paint.setXfermode(new PorterDuffXfermode(mode));
        return paint;
    }

    /** Stretches {@code bitmap} over {@code box}. */
    static void drawBitmap(Canvas canvas, Bitmap bitmap, Rect box, PorterDuff.Mode mode) {
        canvas.drawBitmap(bitmap, null, box, createPaint(mode));
    }

    /**
     * Has the result of {@link #drawBitmap}, and is faster for a large box. The canvas scales three
     * times as fast in the mode {@code SRC_OVER} as in others, so this scales into a layer first.
     */
    static void drawInStrips(Canvas canvas, Bitmap bitmap, Rect box, PorterDuff.Mode mode) {
        Paint paint = createPaint(mode);
        for (int top = box.top; top < box.bottom; top += STRIP_HEIGHT) {
            int saveCount = canvas.save();
            canvas.clipRect(box.left, top, box.right, Math.min(top + STRIP_HEIGHT, box.bottom));
            canvas.saveLayer(null, paint);
            drawBitmap(canvas, bitmap, box, PorterDuff.Mode.SRC_OVER);
            canvas.restoreToCount(saveCount);
        }
    }

    /** Multiplies the canvas by the alpha channel of {@code image}. */
    static void multiplyByAlpha(Canvas canvas, Bitmap image) {
        if (image.hasAlpha()) {
            drawBitmap(canvas, image, getBounds(image), PorterDuff.Mode.DST_IN);
        }
    }

    /** Returns a canvas on which {@code box} of an image covers all of {@code bitmap}. */
    static Canvas createCanvas(Bitmap bitmap, Rect box) {
        Matrix transform = new Matrix();
        transform.setRectToRect(
                new RectF(box), new RectF(getBounds(bitmap)), Matrix.ScaleToFit.FILL);
        Canvas canvas = new Canvas(bitmap);
        canvas.concat(transform);
        return canvas;
    }

    /**
     * Scales {@code box} of {@code image} to a new bitmap. Bilinear filtering skips pixels when it
     * reduces by more than 2, so a larger reduction is made in steps, of which the last ones halve.
     */
    static Bitmap scaleBitmap(Bitmap image, Rect box, int width, int height) {
        int stepWidth = box.width() > 2 * width ? 2 * width : width;
        int stepHeight = box.height() > 2 * height ? 2 * height : height;
        Bitmap source = image;
        if (stepWidth > width || stepHeight > height) {
            source = scaleBitmap(image, box, stepWidth, stepHeight);
            box = getBounds(source);
        }
        Bitmap output = createBitmap(width, height);
        Paint paint = createPaint(PorterDuff.Mode.SRC_OVER);
        new Canvas(output).drawBitmap(source, box, getBounds(output), paint);
        output.setHasAlpha(image.hasAlpha());
        if (source != image) {
            source.recycle();
        }
        return output;
    }

    /** Returns {@code box} of {@code image}, on white, as {@code size} x {@code size} pixels. */
    static int[] createModelInput(Bitmap image, Rect box, int size) {
        Bitmap input = scaleBitmap(image, box, size, size);
        if (input.hasAlpha()) {
            new Canvas(input).drawColor(Color.WHITE, PorterDuff.Mode.DST_OVER);
        }
        return takePixels(input);
    }
}
