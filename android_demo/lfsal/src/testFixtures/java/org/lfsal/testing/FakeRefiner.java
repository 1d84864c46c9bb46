package org.lfsal.testing;

import android.graphics.Color;
import java.io.File;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.stream.Stream;
import org.tensorflow.lite.DataType;

/** A fake refiner, whose alpha is 1 where the input's red or blue is at least 128. */
public final class FakeRefiner extends TestInterpreter {
    /** The repository's root. */
    public static final File REPOSITORY = new File(System.getProperty("lfsal.repository", "."));

    private static final int SIZE = 256;

    /** The output {@code foreground_weight}. The foreground color is blue. */
    public float foregroundWeight;

    public FakeRefiner() {
        int quarterSize = SIZE / 4;
        DataType type = DataType.FLOAT32;
        inputTensors.add(describeTensor("logits", type, 0, 0, 1, quarterSize, quarterSize, 1));
        inputTensors.add(describeTensor("image", DataType.UINT8, 0, 0, 1, SIZE, SIZE, 3));
        outputTensors.add(describeTensor("foreground_weight", type, 0, 0, 1, SIZE, SIZE, 1));
        outputTensors.add(describeTensor("foreground", type, 0, 0, 1, quarterSize, quarterSize, 3));
        outputTensors.add(describeTensor("alpha", type, 0, 0, 1, SIZE, SIZE, 1));
    }

    /** Returns this model for the library's refiner files, and delegates all others. */
    public ShadowModel.Factory combineWith(ShadowModel.Factory studentFactory) {
        return (file, useGpu, threadCount) -> {
            boolean isRefiner = Stream.of("photo", "frame").anyMatch(name -> file.capacity()
                    == new File(REPOSITORY, "weights/refiner-" + name + ".tflite").length());
            return isRefiner ? this : studentFactory.createInterpreter(file, useGpu, threadCount);
        };
    }

    @Override
    void runInference(List<ByteBuffer> inputs, List<ByteBuffer> outputs) {
        for (int pixel : FakeStudent.readPixels(inputs.get(1))) {
            outputs.get(0).putFloat(foregroundWeight);
            outputs.get(2).putFloat(Math.max(Color.red(pixel), Color.blue(pixel)) >= 128 ? 1 : 0);
        }
        while (outputs.get(1).hasRemaining()) {
            outputs.get(1).putFloat(0).putFloat(0).putFloat(255);
        }
    }
}
