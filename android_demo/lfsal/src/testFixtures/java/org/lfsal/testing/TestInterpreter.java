package org.lfsal.testing;

import java.lang.reflect.Proxy;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.tensorflow.lite.DataType;
import org.tensorflow.lite.InterpreterApi;
import org.tensorflow.lite.Tensor;

/** The part of LiteRT's interpreter that the library calls. */
public abstract class TestInterpreter implements InterpreterApi {
    /** The number of inferences. */
    public volatile int runCount;

    /** The number of calls to {@link #close}. */
    public volatile int closeCount;

    final List<Tensor> inputTensors = new ArrayList<>();
    final List<Tensor> outputTensors = new ArrayList<>();

    /** Returns a tensor's description, without data. */
    public static Tensor describeTensor(
            String name, DataType dataType, float scale, int zeroPoint, int... shape) {
        Map<String, Object> properties = Map.of(
                "name", name,
                "dataType", dataType,
                "shape", shape,
                "numBytes", Arrays.stream(shape).reduce(dataType.byteSize(), Math::multiplyExact),
                "quantizationParams", new Tensor.QuantizationParams(scale, zeroPoint));
        return (Tensor) Proxy.newProxyInstance(
                Tensor.class.getClassLoader(),
                new Class<?>[] {Tensor.class},
                (proxy, method, arguments) -> properties.get(method.getName()));
    }

    abstract void runInference(List<ByteBuffer> inputs, List<ByteBuffer> outputs);

    @Override
    public void runForMultipleInputsOutputs(Object[] inputs, Map<Integer, Object> outputs) {
        runCount++;
        runInference(
                Arrays.stream(inputs).map(ByteBuffer.class::cast).toList(),
                IntStream.range(0, outputs.size())
                        .mapToObj(index -> (ByteBuffer) outputs.get(index))
                        .toList());
    }

    @Override
    public int getInputTensorCount() {
        return inputTensors.size();
    }

    @Override
    public Tensor getInputTensor(int index) {
        return inputTensors.get(index);
    }

    @Override
    public int getOutputTensorCount() {
        return outputTensors.size();
    }

    @Override
    public Tensor getOutputTensor(int index) {
        return outputTensors.get(index);
    }

    @Override
    public void close() {
        closeCount++;
    }

    @Override
    public void run(Object input, Object output) {
        throw new UnsupportedOperationException();
    }

    @Override
    public void allocateTensors() {
        throw new UnsupportedOperationException();
    }

    @Override
    public void resizeInput(int index, int[] shape) {
        throw new UnsupportedOperationException();
    }

    @Override
    public void resizeInput(int index, int[] shape, boolean strict) {
        throw new UnsupportedOperationException();
    }

    @Override
    public int getInputIndex(String name) {
        throw new UnsupportedOperationException();
    }

    @Override
    public int getOutputIndex(String name) {
        throw new UnsupportedOperationException();
    }

    @Override
    public Long getLastNativeInferenceDurationNanoseconds() {
        throw new UnsupportedOperationException();
    }
}
