package org.lfsal;

import android.graphics.Bitmap;
import android.graphics.ImageFormat;
import android.graphics.Rect;
import android.media.Image;
import java.util.Arrays;
import org.lfsal.core.Box;
import org.lfsal.core.TemporalSmoother;
import org.lfsal.core.YuvFrame;

/**
 * Segments the consecutive frames of one camera or video, with one inference per frame. Each mask
 * is blended with earlier ones to reduce flicker. The smoothing restarts at a scene cut and when
 * the frame size changes.
 *
 * <p>A stream follows the thread rules of its {@link Segmenter}.
 */
public final class FrameStream {
    private final Segmenter segmenter;
    private final TemporalSmoother smoother = new TemporalSmoother();

    FrameStream(Segmenter segmenter) {
        this.segmenter = segmenter;
    }

    /**
     * Segments the next camera frame. With CameraX, pass {@code imageProxy.getImage()} and {@code
     * imageProxy.getImageInfo().getRotationDegrees()}.
     *
     * @param frame a {@link ImageFormat#YUV_420_888} image; it is copied, so the caller may close
     *     it when this method returns
     * @param rotationDegrees the clockwise rotation that makes the frame upright: 0, 90, 180 or 270
     * @return the result for the upright frame
     * @throws IllegalArgumentException if the format, the size or the rotation is not supported
     * @throws IllegalStateException if the segmenter is closed
     */
    public synchronized Segmentation segmentFrame(Image frame, int rotationDegrees) {
        if (frame.getFormat() != ImageFormat.YUV_420_888) {
            throw new IllegalArgumentException("the frame's format must be YUV_420_888, got "
                    + frame.getFormat() + "; pass other formats as a Bitmap");
        }
        YuvFrame.Plane[] planes = Arrays.stream(frame.getPlanes())
                .map(plane -> new YuvFrame.Plane(
                        plane.getBuffer(), plane.getRowStride(), plane.getPixelStride()))
                .toArray(YuvFrame.Plane[]::new);
        Rect crop = frame.getCropRect();
        Box cropBox = new Box(crop.left, crop.top, crop.right, crop.bottom);
        return segmenter.segmentFrame(new YuvFrame(planes, cropBox, rotationDegrees), smoother);
    }

    /**
     * Segments the next frame.
     *
     * @param frame an upright bitmap; the result reads it, so do not modify or recycle it while the
     *     result is in use
     * @return the result
     * @throws IllegalArgumentException if {@code frame} exceeds {@link Segmenter#MAX_PIXEL_COUNT}
     *     or {@link Segmenter#MAX_DIMENSION}
     * @throws IllegalStateException if the segmenter is closed
     */
    public synchronized Segmentation segmentFrame(Bitmap frame) {
        return segmenter.segmentFrame(new BitmapSource(frame), smoother);
    }

    /** Discards the earlier frames, for example after seeking or switching cameras. */
    public synchronized void reset() {
        smoother.reset();
    }
}
