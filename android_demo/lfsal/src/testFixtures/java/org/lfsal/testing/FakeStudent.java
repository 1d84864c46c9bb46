package org.lfsal.testing;

import android.graphics.Color;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.function.Function;
import java.util.function.IntToDoubleFunction;
import org.tensorflow.lite.DataType;

/** A fake saliency model, whose probabilities are a function of its input's colors. */
public final class FakeStudent extends TestInterpreter {
    private static final int RED_EXCESS_THRESHOLD = 100;

    private final Function<int[], double[]> computeProbabilities;

    /** Creates a model for which a pixel is foreground if red exceeds green by more than 100. */
    public FakeStudent() {
        this(rgb -> Color.red(rgb) - Color.green(rgb) > RED_EXCESS_THRESHOLD ? 1 : 0);
    }

    /** Creates a 64 x 64 model that maps each {@code 0xRRGGBB} pixel to a probability. */
    public FakeStudent(IntToDoubleFunction computeProbability) {
        this(64, pixels -> Arrays.stream(pixels).mapToDouble(computeProbability).toArray());
    }

    /** Creates a model that maps all {@code 0xRRGGBB} pixels to their probabilities. */
    public FakeStudent(int size, Function<int[], double[]> computeProbabilities) {
        this.computeProbabilities = computeProbabilities;
        inputTensors.add(describeTensor("image", DataType.UINT8, 0, 0, 1, size, size, 3));
        outputTensors.add(describeTensor("mask", DataType.FLOAT32, 0, 0, 1, size, size, 1));
    }

    @Override
    void runInference(List<ByteBuffer> inputs, List<ByteBuffer> outputs) {
        for (double probability : computeProbabilities.apply(readPixels(inputs.get(0)))) {
            outputs.get(0).putFloat((float) probability);
        }
    }

    static int[] readPixels(ByteBuffer input) {
        int[] pixels = new int[input.capacity() / 3];
        for (int i = 0; i < input.capacity(); i++) {
            pixels[i / 3] = pixels[i / 3] << 8 | input.get(i) & 0xFF;
        }
        return pixels;
    }
}
