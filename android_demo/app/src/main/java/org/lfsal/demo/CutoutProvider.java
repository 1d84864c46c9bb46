package org.lfsal.demo;

import android.content.ContentProvider;
import android.content.ContentValues;
import android.content.Context;
import android.database.Cursor;
import android.database.MatrixCursor;
import android.net.Uri;
import android.os.ParcelFileDescriptor;
import android.provider.OpenableColumns;
import android.util.Log;
import java.io.File;
import java.io.FileNotFoundException;
import java.util.UUID;
import java.util.regex.Pattern;

/**
 * Serves shared cutouts and blurred images to other apps from the cache directory. An app that uses
 * AndroidX can use {@code FileProvider} instead.
 */
public final class CutoutProvider extends ContentProvider {
    /** The provider's authority. It must match AndroidManifest.xml. */
    static final String AUTHORITY = "org.lfsal.demo.cutouts";

    /** The file name that other apps display for a cutout. */
    static final String DISPLAY_NAME = "lfsal.png";

    /** The MIME type of a cutout. */
    static final String MIME_TYPE = "image/png";

    private static final String[] DEFAULT_PROJECTION = {
        OpenableColumns.DISPLAY_NAME, OpenableColumns.SIZE
    };

    /** Matches the names that {@link #getCacheFile} produces: a UUID followed by ".png". */
    private static final Pattern CACHE_FILE_NAME_PATTERN =
            Pattern.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\\.png");

    /**
     * Creates a unique URI, so that permission to read one cutout does not extend to later ones.
     *
     * @return a content URI whose file is created when it is first opened for writing
     */
    static Uri createUri() {
        return Uri.parse("content://" + AUTHORITY + "/" + UUID.randomUUID());
    }

    /**
     * Deletes all cached cutouts, including those of earlier processes. Their URIs can no longer be
     * opened, but file descriptors that are already open remain valid. Failures are only logged.
     *
     * @param context the context that provides the cache directory
     */
    static void deleteCachedCutouts(Context context) {
        File[] cacheFiles = context.getCacheDir().listFiles();
        if (cacheFiles == null) {
            return;
        }
        for (File file : cacheFiles) {
            boolean isCutout = CACHE_FILE_NAME_PATTERN.matcher(file.getName()).matches();
            if (isCutout && !file.delete()) {
                Log.w(BaseActivity.LOG_TAG, "cannot delete cached cutout " + file);
            }
        }
    }

    @Override
    public boolean onCreate() {
        return true;
    }

    @Override
    public String getType(Uri uri) {
        return MIME_TYPE;
    }

    @Override
    public ParcelFileDescriptor openFile(Uri uri, String mode) throws FileNotFoundException {
        return ParcelFileDescriptor.open(getCacheFile(uri), ParcelFileDescriptor.parseMode(mode));
    }

    @Override
    public Cursor query(
            Uri uri,
            String[] projection,
            String selection,
            String[] selectionArgs,
            String sortOrder) {
        String[] columnNames = projection == null ? DEFAULT_PROJECTION : projection;
        MatrixCursor cursor = new MatrixCursor(columnNames);
        cursor.newRow()
                .add(OpenableColumns.DISPLAY_NAME, DISPLAY_NAME)
                .add(OpenableColumns.SIZE, getCacheFile(uri).length());
        return cursor;
    }

    @Override
    public Uri insert(Uri uri, ContentValues values) {
        throw new UnsupportedOperationException("CutoutProvider does not support insert");
    }

    @Override
    public int update(Uri uri, ContentValues values, String selection, String[] selectionArgs) {
        throw new UnsupportedOperationException("CutoutProvider does not support update");
    }

    @Override
    public int delete(Uri uri, String selection, String[] selectionArgs) {
        throw new UnsupportedOperationException("CutoutProvider does not support delete");
    }

    private File getCacheFile(Uri uri) {
        // Parsing the segment as a UUID prevents path traversal.
        UUID cutoutId = UUID.fromString(uri.getLastPathSegment());
        return new File(getContext().getCacheDir(), cutoutId + ".png");
    }
}
