package org.lfsal;

import android.graphics.Bitmap;
import android.graphics.Canvas;
import android.graphics.Color;
import android.graphics.PorterDuff;
import android.graphics.Rect;
import java.nio.ByteBuffer;
import java.util.Arrays;

/**
 * Computes the alpha and the foreground color of a region, on the CPU. It is thread-safe. The model
 * is loaded on first use, and after {@link #close} for each call, so that results stay valid.
 */
final class Refiner implements AutoCloseable {
    /** The refiner's output for one region. Both bitmaps are stretched over the box. */
    static final class Layer {
        final Rect box;

        /** The opacity, in the alpha channel. */
        final Bitmap alpha;

        /** The subject's own color, with the weight of that color in the alpha channel. */
        final Bitmap foreground;

        private Layer(Rect box, Bitmap alpha, Bitmap foreground) {
            this.box = box;
            this.alpha = alpha;
            this.foreground = foreground;
        }
    }

    private final ByteBuffer file;
    private final int threadCount;
    private Model model;
    private boolean isClosed;

    Refiner(ByteBuffer file, int threadCount) {
        this.file = file;
        this.threadCount = threadCount;
    }

    synchronized Layer refineRegion(Bitmap image, Region region) {
        if (model == null) {
            model = new Model(file, /* useGpu= */ false, threadCount);
        }
        try {
            writeInputs(image, region);
            model.run();
            return readLayer(region.box);
        } finally {
            if (isClosed) {
                close();
            }
        }
    }

    @Override
    public synchronized void close() {
        isClosed = true;
        if (model != null) {
            model.close();
            model = null;
        }
    }

    private void writeInputs(Bitmap image, Region region) {
        TensorBuffer imageInput = findTensor(model.inputs, "image");
        imageInput.writePixels(Bitmaps.createModelInput(image, region.box, imageInput.size));

        TensorBuffer logitsInput = findTensor(model.inputs, "logits");
        int[] values = region.resample(region.box, logitsInput.size).logits;
        float[] logits = new float[values.length];
        for (int index = 0; index < logits.length; index++) {
            logits[index] = Region.decodeLogit(values[index]);
        }
        logitsInput.writeValues(logits);
    }

    private Layer readLayer(Rect box) {
        Bitmap foreground = readAlpha(findTensor(model.outputs, "foreground_weight"));
        Bitmap colors = readColors(findTensor(model.outputs, "foreground"));
        Rect bounds = Bitmaps.getBounds(foreground);
        Bitmaps.drawInStrips(new Canvas(foreground), colors, bounds, PorterDuff.Mode.SRC_IN);
        return new Layer(box, readAlpha(findTensor(model.outputs, "alpha")), foreground);
    }

    private static TensorBuffer findTensor(TensorBuffer[] tensors, String name) {
        return Arrays.stream(tensors)
                .filter(tensor -> tensor.name.equals(name))
                .findFirst()
                .get();
    }

    /** Returns white pixels whose alpha is the tensor's value. */
    private static Bitmap readAlpha(TensorBuffer tensor) {
        float[] values = tensor.readValues();
        int[] pixels = new int[values.length];
        for (int index = 0; index < pixels.length; index++) {
            pixels[index] = (int) (values[index] * 255 + 0.5f) << 24 | 0xFFFFFF;
        }
        return Bitmaps.createSquare(pixels, tensor.size);
    }

    private static Bitmap readColors(TensorBuffer tensor) {
        float[] values = tensor.readValues();
        int[] pixels = new int[values.length / 3];
        for (int index = 0; index < pixels.length; index++) {
            pixels[index] = Color.BLACK | Math.round(values[3 * index]) << 16
                    | Math.round(values[3 * index + 1]) << 8 | Math.round(values[3 * index + 2]);
        }
        return Bitmaps.createSquare(pixels, tensor.size);
    }
}
