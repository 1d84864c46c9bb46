package org.lfsal;

import android.graphics.Bitmap;
import android.graphics.ImageFormat;
import android.graphics.Matrix;
import android.graphics.Rect;
import android.media.Image;
import android.media.MediaFormat;
import android.os.Build;
import java.nio.ByteBuffer;

/** Converts {@code YUV_420_888} frames of one color standard and range to bitmaps. */
final class YuvConverter {
    // The bit fields of android.hardware.DataSpace.
    private static final int STANDARD_SHIFT = 16;
    private static final int STANDARD_MASK = 63;
    private static final int RANGE_SHIFT = 27;
    private static final int RANGE_MASK = 7;
    private static final int DATA_SPACE_API_LEVEL = 33;

    private static final int FRACTION_BITS = 16;

    // The conversion's coefficients, in fixed point.
    private final int lumaOffset;
    private final int lumaGain;
    private final int vToRed;
    private final int uToGreen;
    private final int vToGreen;
    private final int uToBlue;

    /**
     * Takes {@link MediaFormat}'s {@code COLOR_STANDARD} and {@code COLOR_RANGE} values, which are
     * also those of a data space's fields. Other values mean BT.601 and full range.
     */
    private YuvConverter(int standard, int range) {
        double redWeight = 0.299;
        double blueWeight = 0.114;
        if (standard == MediaFormat.COLOR_STANDARD_BT709) {
            redWeight = 0.2126;
            blueWeight = 0.0722;
        } else if (standard == MediaFormat.COLOR_STANDARD_BT2020) {
            redWeight = 0.2627;
            blueWeight = 0.0593;
        }
        double greenWeight = 1 - redWeight - blueWeight;
        boolean isLimited = range == MediaFormat.COLOR_RANGE_LIMITED;
        double chromaGain = (isLimited ? 255.0 / 224 : 1) * (1 << FRACTION_BITS);
        lumaOffset = isLimited ? 16 : 0;
        lumaGain = (int) ((isLimited ? 255.0 / 219 : 1) * (1 << FRACTION_BITS));
        vToRed = (int) (2 * (1 - redWeight) * chromaGain);
        uToBlue = (int) (2 * (1 - blueWeight) * chromaGain);
        vToGreen = (int) (vToRed * redWeight / greenWeight);
        uToGreen = (int) (uToBlue * blueWeight / greenWeight);
    }

    /** Reads the frame's data space. Without one, the encoding is a camera's: full-range BT.601. */
    static YuvConverter fromDataSpace(Image frame) {
        int dataSpace = 0;
        if (Build.VERSION.SDK_INT >= DATA_SPACE_API_LEVEL) {
            try {
                // Reflection lets the library compile against API 26, its minimum.
                dataSpace = (int) Image.class.getMethod("getDataSpace").invoke(frame);
            } catch (ReflectiveOperationException error) {
                throw new IllegalStateException("cannot read the frame's data space", error);
            }
        }
        return new YuvConverter(
                dataSpace >> STANDARD_SHIFT & STANDARD_MASK, dataSpace >> RANGE_SHIFT & RANGE_MASK);
    }

    /** Reads a decoder's output format. Without color keys, it is limited-range BT.601. */
    static YuvConverter fromMediaFormat(MediaFormat format) {
        String standardKey = MediaFormat.KEY_COLOR_STANDARD;
        String rangeKey = MediaFormat.KEY_COLOR_RANGE;
        return new YuvConverter(
                format.containsKey(standardKey)
                        ? format.getInteger(standardKey) : MediaFormat.COLOR_STANDARD_BT601_NTSC,
                format.containsKey(rangeKey)
                        ? format.getInteger(rangeKey) : MediaFormat.COLOR_RANGE_LIMITED);
    }

    /** Returns the frame's crop rectangle as an opaque bitmap, rotated clockwise. */
    Bitmap convertFrame(Image frame, int rotationDegrees) {
        if (frame.getFormat() != ImageFormat.YUV_420_888) {
            throw new IllegalArgumentException("the frame's format must be YUV_420_888, got "
                    + frame.getFormat() + "; pass other formats as a Bitmap");
        }
        if (rotationDegrees < 0 || rotationDegrees > 270 || rotationDegrees % 90 != 0) {
            throw new IllegalArgumentException(
                    "rotationDegrees must be 0, 90, 180 or 270, got " + rotationDegrees);
        }
        Rect crop = frame.getCropRect();
        int width = crop.width();
        int height = crop.height();
        Bitmaps.validateSize(width, height);

        Image.Plane[] planes = frame.getPlanes();
        int[] pixels = new int[width];
        int[] uRow = new int[width];
        int[] vRow = new int[width];
        Bitmap bitmap = Bitmaps.createBitmap(width, height);
        for (int y = crop.top; y < crop.bottom; y++) {
            readRow(planes[0], 0, crop.left, y, pixels);
            if (y == crop.top || y % 2 == 0) {
                readRow(planes[1], 1, crop.left, y, uRow);
                readRow(planes[2], 1, crop.left, y, vRow);
            }
            convertRow(pixels, uRow, vRow);
            bitmap.setPixels(pixels, 0, width, 0, y - crop.top, width, 1);
        }
        bitmap.setHasAlpha(false);
        Matrix rotation = new Matrix();
        rotation.setRotate(rotationDegrees);
        return Bitmaps.transformBitmap(bitmap, rotation);
    }

    /** Reads a sample for each pixel from ({@code left}, {@code y}), in a subsampled plane. */
    private static void readRow(Image.Plane plane, int shift, int left, int y, int[] samples) {
        int pixelStride = plane.getPixelStride();
        byte[] bytes = new byte[(left + samples.length - 1 >> shift) * pixelStride + 1];
        ByteBuffer buffer = plane.getBuffer().duplicate();
        buffer.position((y >> shift) * plane.getRowStride());
        buffer.get(bytes);
        for (int x = 0; x < samples.length; x++) {
            samples[x] = bytes[(left + x >> shift) * pixelStride] & 0xFF;
        }
    }

    /** Replaces the luma samples in {@code row} with ARGB pixels. Compilers vectorize this loop. */
    private void convertRow(int[] row, int[] uRow, int[] vRow) {
        for (int x = 0; x < row.length; x++) {
            int luma = (row[x] - lumaOffset) * lumaGain + (1 << FRACTION_BITS - 1);
            int u = uRow[x] - 128;
            int v = vRow[x] - 128;
            row[x] = 0xFF000000
                    | toByte(luma + vToRed * v) << 16
                    | toByte(luma - uToGreen * u - vToGreen * v) << 8
                    | toByte(luma + uToBlue * u);
        }
    }

    private static int toByte(int fixedPointValue) {
        return Math.max(0, Math.min(255, fixedPointValue >> FRACTION_BITS));
    }
}
