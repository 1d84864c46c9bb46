package org.lfsal;

import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.Map;
import org.tensorflow.lite.Interpreter;
import org.tensorflow.lite.InterpreterApi;
import org.tensorflow.lite.gpu.GpuDelegate;

/** A LiteRT interpreter with a buffer for each input and output. It is not thread-safe. */
final class Model implements AutoCloseable {
    /** The inputs, in the file's order. */
    final TensorBuffer[] inputs;

    /** The outputs, in the file's order. */
    final TensorBuffer[] outputs;

    private GpuDelegate gpuDelegate;
    private InterpreterApi interpreter;

    /**
     * Loads {@code file}, the memory-mapped contents of a {@code .tflite} file.
     *
     * @throws IllegalArgumentException if the file is invalid, a tensor is unsupported, or the GPU
     *     delegate cannot be applied
     */
    Model(ByteBuffer file, boolean useGpu, int threadCount) {
        try {
            interpreter = createInterpreter(file, useGpu, threadCount);
            inputs = new TensorBuffer[interpreter.getInputTensorCount()];
            outputs = new TensorBuffer[interpreter.getOutputTensorCount()];
            for (int index = 0; index < inputs.length; index++) {
                inputs[index] = new TensorBuffer(interpreter.getInputTensor(index));
            }
            for (int index = 0; index < outputs.length; index++) {
                outputs[index] = new TensorBuffer(interpreter.getOutputTensor(index));
            }
        } catch (RuntimeException error) {
            close();
            throw error;
        }
    }

    /** Runs inference on {@link #inputs} and overwrites {@link #outputs}. */
    void run() {
        Object[] inputBuffers = new Object[inputs.length];
        Map<Integer, Object> outputBuffers = new HashMap<>();
        for (int index = 0; index < inputs.length; index++) {
            inputBuffers[index] = inputs[index].buffer.rewind();
        }
        for (int index = 0; index < outputs.length; index++) {
            outputBuffers.put(index, outputs[index].buffer.rewind());
        }
        interpreter.runForMultipleInputsOutputs(inputBuffers, outputBuffers);
    }

    @Override
    public void close() {
        if (interpreter != null) {
            interpreter.close();
        }
        if (gpuDelegate != null) {
            gpuDelegate.close();
        }
    }

    /** The tests replace this method, because LiteRT's native code requires Android. */
    private InterpreterApi createInterpreter(ByteBuffer file, boolean useGpu, int threadCount) {
        Interpreter.Options options = new Interpreter.Options();
        options.setNumThreads(threadCount);
        if (useGpu) {
            gpuDelegate = new GpuDelegate();
            options.addDelegate(gpuDelegate);
        }
        return new Interpreter(file, options);
    }
}
