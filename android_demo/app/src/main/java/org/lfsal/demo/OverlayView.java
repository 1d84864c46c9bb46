package org.lfsal.demo;

import android.content.Context;
import android.graphics.Bitmap;
import android.graphics.Canvas;
import android.graphics.Paint;
import android.graphics.RectF;
import android.util.AttributeSet;
import android.view.View;

/** Draws the most recent output, a translucent mask or a blurred frame, over the camera preview. */
public final class OverlayView extends View {
    private final Paint paint = new Paint(Paint.FILTER_BITMAP_FLAG);
    private final RectF previewBounds = new RectF();
    private volatile Bitmap bitmap;

    /**
     * Creates the view. The layout inflater calls this constructor.
     *
     * @param context the activity's context
     * @param attributes the attributes of the XML element
     */
    public OverlayView(Context context, AttributeSet attributes) {
        super(context, attributes);
    }

    /**
     * Replaces the output and schedules a redraw. May be called from any thread.
     *
     * @param bitmap the upright output, or null to clear the view
     */
    void setBitmap(Bitmap bitmap) {
        this.bitmap = bitmap;
        postInvalidateOnAnimation();
    }

    /**
     * Sets the rectangle to which the output is scaled. Call it on the UI thread.
     *
     * @param bounds the preview's bounds, in this view's coordinates
     * @param mirrored whether to flip the view horizontally, for a front-facing camera
     */
    void setPreviewBounds(RectF bounds, boolean mirrored) {
        previewBounds.set(bounds);
        setScaleX(mirrored ? -1 : 1);
    }

    @Override
    protected void onDraw(Canvas canvas) {
        Bitmap currentBitmap = bitmap;
        if (currentBitmap != null) {
            canvas.drawBitmap(currentBitmap, null, previewBounds, paint);
        }
    }
}
