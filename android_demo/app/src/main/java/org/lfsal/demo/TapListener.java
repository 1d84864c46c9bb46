package org.lfsal.demo;

import android.graphics.PointF;
import android.graphics.RectF;
import android.view.View;

/** Receives the position of each tap on a view. */
interface TapListener {
    /** Handles a tap, in the view's coordinates. */
    void onTap(float x, float y);

    /** Makes {@code view} clickable, and passes the position of each click to {@code listener}. */
    static void attach(View view, TapListener listener) {
        PointF position = new PointF();
        view.setOnTouchListener((touchedView, event) -> {
            position.set(event.getX(), event.getY());
            return false;
        });
        view.setOnClickListener(clickedView -> listener.onTap(position.x, position.y));
    }

    /** Converts a point inside {@code bounds} to fractions of its sides. */
    static PointF normalizePoint(float x, float y, RectF bounds) {
        return new PointF((x - bounds.left) / bounds.width(), (y - bounds.top) / bounds.height());
    }
}
