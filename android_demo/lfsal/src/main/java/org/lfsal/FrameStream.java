package org.lfsal;

import android.graphics.Bitmap;
import android.media.Image;
import android.media.MediaFormat;
import java.util.Collections;

/**
 * Segments the consecutive frames of one camera or video, with about one inference per frame. The
 * model runs on the box that the subjects had in the previous frame, and each mask is blended with
 * earlier ones to reduce flicker. A new object joins after it has persisted. The stream restarts
 * when the frame size changes and, without a selection, at a scene cut.
 *
 * <p>A stream follows the thread rules of its {@link Segmenter}. Each {@code segmentFrame} method
 * throws {@link IllegalStateException} if the segmenter is closed, and {@link
 * IllegalArgumentException} if the frame's format, size or rotation is not supported, or the
 * stream's {@link Selection} is outside the frame.
 */
public final class FrameStream {
    private final Segmenter segmenter;
    private final Tracker tracker;

    FrameStream(Segmenter segmenter, Selection selection) {
        this.segmenter = segmenter;
        tracker = new Tracker(selection);
    }

    /**
     * Segments the next camera frame. With CameraX, pass {@code imageProxy.getImage()} and {@code
     * imageProxy.getImageInfo().getRotationDegrees()}. The color standard and range are those of
     * the frame's data space. Without one, as before Android 13, they are full-range BT.601.
     *
     * @param frame a {@code YUV_420_888} image, which the caller may close when this method returns
     * @param rotationDegrees the clockwise rotation that makes the frame upright: 0, 90, 180 or 270
     * @return the result for the upright frame
     */
    public Segmentation segmentFrame(Image frame, int rotationDegrees) {
        return segmentFrame(YuvConverter.fromDataSpace(frame).convertFrame(frame, rotationDegrees));
    }

    /**
     * Segments the next frame of a video decoder, whose images may have no data space.
     *
     * @param frame a {@code YUV_420_888} image, which the caller may close when this method returns
     * @param rotationDegrees the clockwise rotation that makes the frame upright: 0, 90, 180 or 270
     * @param format the decoder's output format, which has the color standard and range
     * @return the result for the upright frame
     */
    public Segmentation segmentFrame(Image frame, int rotationDegrees, MediaFormat format) {
        YuvConverter converter = YuvConverter.fromMediaFormat(format);
        return segmentFrame(converter.convertFrame(frame, rotationDegrees));
    }

    /**
     * Segments the next frame.
     *
     * @param frame an upright bitmap; the result reads it, so do not modify or recycle it while the
     *     result is in use
     * @return the result
     */
    public synchronized Segmentation segmentFrame(Bitmap frame) {
        Bitmap image = Bitmaps.prepareInput(frame);
        Region region = tracker.predictFrame(new RegionPredictor(segmenter.predictor, image));
        return new Segmentation(
                segmenter, image, region, Collections.singletonList(region), /* isFrame= */ true);
    }

    /** Discards the earlier frames, for example after seeking or switching cameras. */
    public synchronized void reset() {
        tracker.reset();
    }
}
