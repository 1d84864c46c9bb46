package android.media;

import android.graphics.Color;
import android.graphics.ImageFormat;
import android.graphics.Rect;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.function.IntBinaryOperator;

/**
 * A camera frame with padding after each row but the last. It is in this package because the
 * SDK hides the constructors of {@link Image} and {@link Image.Plane}.
 */
public final class FakeImage extends Image {
    private static final int ROW_PADDING = 16;

    /** The value of {@link #getFormat}. */
    public int format = ImageFormat.YUV_420_888;

    /** The value of {@link #getDataSpace}. */
    public int dataSpace;

    /** The value of {@link #getCropRect}. */
    public final Rect cropRect;

    private final int width;
    private final int height;
    private final FakePlane[] planes;

    /** Encodes the RGB pixels that {@code getPixel} returns for each x and y. */
    public FakeImage(int width, int height, IntBinaryOperator getPixel) {
        this(width, height, 2, (x, y) -> convertToYuv(getPixel.applyAsInt(x, y)));
    }

    /** Stores the {@code 0xYYUUVV} samples that {@code getSamples} returns for each x and y. */
    public FakeImage(int width, int height, int chromaStride, IntBinaryOperator getSamples) {
        this.width = width;
        this.height = height;
        cropRect = new Rect(0, 0, width, height);
        planes = new FakePlane[] {
            new FakePlane(1, 1), new FakePlane(2, chromaStride), new FakePlane(2, chromaStride)
        };
        for (int y = 0; y < height; y++) {
            for (int x = 0; x < width; x++) {
                int samples = getSamples.applyAsInt(x, y);
                planes[0].setSample(x, y, samples >> 16);
                planes[1].setSample(x / 2, y / 2, samples >> 8);
                planes[2].setSample(x / 2, y / 2, samples);
            }
        }
    }

    /** Converts with full-range BT.601, as a camera does. */
    private static int convertToYuv(int pixel) {
        int red = Color.red(pixel);
        int blue = Color.blue(pixel);
        double luma = 0.299 * red + 0.587 * Color.green(pixel) + 0.114 * blue;
        return (int) (luma + 0.5) << 16
                | (int) (128.5 + 0.56 * (blue - luma)) << 8
                | (int) (128.5 + 0.71 * (red - luma));
    }

    /** Overrides a method of Android 13. */
    public int getDataSpace() {
        return dataSpace;
    }

    @Override
    public int getFormat() {
        return format;
    }

    @Override
    public int getWidth() {
        return width;
    }

    @Override
    public int getHeight() {
        return height;
    }

    @Override
    public Rect getCropRect() {
        return cropRect;
    }

    @Override
    public long getTimestamp() {
        return 0;
    }

    /** Implements a method that the SDK hides. */
    public int getTransform() {
        return 0;
    }

    /** Implements a method that the SDK hides. */
    public int getScalingMode() {
        return 0;
    }

    @Override
    public Plane[] getPlanes() {
        return planes;
    }

    /** Overwrites the planes, as a camera does when it reuses the buffer. */
    @Override
    public void close() {
        for (FakePlane plane : planes) {
            Arrays.fill(plane.buffer.array(), (byte) 0);
        }
    }

    private final class FakePlane extends Plane {
        private final int pixelStride;
        private final ByteBuffer buffer;

        private FakePlane(int subsampling, int pixelStride) {
            this.pixelStride = pixelStride;
            int lastRowOffset = (height - 1) / subsampling * getRowStride();
            int lastRowLength = (width - 1) / subsampling * pixelStride + 1;
            buffer = ByteBuffer.allocate(lastRowOffset + lastRowLength);
        }

        private void setSample(int x, int y, int value) {
            buffer.put(y * getRowStride() + x * pixelStride, (byte) value);
        }

        @Override
        public int getRowStride() {
            return width + ROW_PADDING;
        }

        @Override
        public int getPixelStride() {
            return pixelStride;
        }

        @Override
        public ByteBuffer getBuffer() {
            return buffer;
        }
    }
}
