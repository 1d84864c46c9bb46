package org.lfsal;

import android.content.ContentResolver;
import android.graphics.Bitmap;
import android.graphics.BitmapFactory;
import android.graphics.Matrix;
import android.media.ExifInterface;
import android.net.Uri;
import java.io.IOException;
import java.io.InputStream;

/** Decodes images for {@link Segmenter#segmentImage}. Its method may be called from any thread. */
public final class BitmapLoader {
    // Indexed by EXIF orientation: a clockwise rotation, then an optional horizontal flip.
    private static final int[] ROTATION_DEGREES = {0, 0, 0, 180, 180, 90, 90, 270, 270};
    private static final boolean[] IS_MIRRORED = {
        false, false, true, false, true, true, false, true, false
    };

    private BitmapLoader() {}

    /**
     * Decodes an image and applies its EXIF orientation. An image above {@link
     * Segmenter#MAX_PIXEL_COUNT} or {@link Segmenter#MAX_DIMENSION} is subsampled by the smallest
     * power of two that fits, and is never in memory at full resolution.
     *
     * @param resolver the resolver that opens {@code uri}
     * @param uri the image's URI
     * @return the image, with its EXIF orientation applied
     * @throws IOException if {@code uri} cannot be read or decoded
     */
    public static Bitmap loadBitmap(ContentResolver resolver, Uri uri) throws IOException {
        BitmapFactory.Options options = new BitmapFactory.Options();
        options.inJustDecodeBounds = true;
        decodeBitmap(resolver, uri, options);

        options.inJustDecodeBounds = false;
        options.inSampleSize = selectSampleSize(options.outWidth, options.outHeight);
        Bitmap bitmap = decodeBitmap(resolver, uri, options);
        if (bitmap == null) {
            throw new IOException("cannot decode " + uri + ": unsupported or corrupt image");
        }

        return Bitmaps.transformBitmap(bitmap, readOrientationTransform(resolver, uri));
    }

    private static int selectSampleSize(int width, int height) {
        int sampleSize = 1;
        // Decoders round the subsampled dimensions up.
        while (!Bitmaps.isSupportedSize(
                (width + sampleSize - 1) / sampleSize, (height + sampleSize - 1) / sampleSize)) {
            sampleSize *= 2;
        }
        return sampleSize;
    }

    private static Bitmap decodeBitmap(
            ContentResolver resolver, Uri uri, BitmapFactory.Options options) throws IOException {
        try (InputStream stream = resolver.openInputStream(uri)) {
            return BitmapFactory.decodeStream(stream, null, options);
        }
    }

    private static Matrix readOrientationTransform(ContentResolver resolver, Uri uri)
            throws IOException {
        Matrix transform = new Matrix();
        try (InputStream stream = resolver.openInputStream(uri)) {
            ExifInterface exif = new ExifInterface(stream);
            int orientation = exif.getAttributeInt(
                    ExifInterface.TAG_ORIENTATION, ExifInterface.ORIENTATION_NORMAL);
            if (orientation > 0 && orientation < ROTATION_DEGREES.length) {
                transform.setRotate(ROTATION_DEGREES[orientation]);
                transform.postScale(IS_MIRRORED[orientation] ? -1 : 1, 1);
            }
        }
        return transform;
    }
}
