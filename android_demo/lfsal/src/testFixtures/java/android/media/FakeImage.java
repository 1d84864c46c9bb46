package android.media;

import android.graphics.ImageFormat;
import android.graphics.Rect;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.function.IntBinaryOperator;

/**
 * A camera frame with row padding and a chroma pixel stride of 2. It is in this package because the
 * SDK hides the constructors of {@link Image} and {@link Image.Plane}.
 */
public final class FakeImage extends Image {
    private static final int ROW_PADDING = 16;

    /** The value of {@link #getFormat}. */
    public int format = ImageFormat.YUV_420_888;

    /** The value of {@link #getCropRect}. */
    public final Rect cropRect;

    private final int width;
    private final int height;
    private final FakePlane[] planes;

    /** Encodes the RGB pixels that {@code getPixel} returns for each x and y. */
    public FakeImage(int width, int height, IntBinaryOperator getPixel) {
        this.width = width;
        this.height = height;
        cropRect = new Rect(0, 0, width, height);
        planes = new FakePlane[] {new FakePlane(1), new FakePlane(2), new FakePlane(2)};
        for (int y = 0; y < height; y++) {
            for (int x = 0; x < width; x++) {
                int pixel = getPixel.applyAsInt(x, y);
                int red = (pixel >> 16) & 0xFF;
                int blue = pixel & 0xFF;
                double luma = 0.299 * red + 0.587 * ((pixel >> 8) & 0xFF) + 0.114 * blue;
                planes[0].setSample(x, y, luma);
                planes[1].setSample(x / 2, y / 2, 128 + 0.564 * (blue - luma));
                planes[2].setSample(x / 2, y / 2, 128 + 0.713 * (red - luma));
            }
        }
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
        private final ByteBuffer buffer = ByteBuffer.allocate(getRowStride() * height);

        private FakePlane(int pixelStride) {
            this.pixelStride = pixelStride;
        }

        private void setSample(int x, int y, double value) {
            buffer.put(y * getRowStride() + x * pixelStride, (byte) Math.min(255, value + 0.5));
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
