package org.lfsal.testing;

import static org.bytedeco.tensorflowlite.global.tensorflowlite.TfLiteTypeGetName;

import java.nio.ByteBuffer;
import java.util.List;
import org.bytedeco.javacpp.BytePointer;
import org.bytedeco.javacpp.Pointer;
import org.bytedeco.tensorflowlite.BuiltinOpResolverWithXNNPACK;
import org.bytedeco.tensorflowlite.FlatBufferModel;
import org.bytedeco.tensorflowlite.Interpreter;
import org.bytedeco.tensorflowlite.InterpreterBuilder;
import org.bytedeco.tensorflowlite.TfLiteTensor;
import org.tensorflow.lite.DataType;
import org.tensorflow.lite.Tensor;

/** Runs a real model file with a desktop build of TFLite, on one thread. */
public class DesktopInterpreter extends TestInterpreter {
    // The interpreter reads these three, so they must not be collected before it is closed.
    private final BytePointer fileData;
    private final FlatBufferModel model;
    private final BuiltinOpResolverWithXNNPACK opResolver = new BuiltinOpResolverWithXNNPACK();

    private final Interpreter interpreter = new Interpreter((Pointer) null);

    /** Makes every later model a real one. */
    public static void install() {
        ShadowModel.factory = (file, useGpu, threadCount) -> new DesktopInterpreter(file);
    }

    protected DesktopInterpreter(ByteBuffer file) {
        fileData = new BytePointer(file);
        model = FlatBufferModel.BuildFromBuffer(fileData, file.capacity());
        checkStatus(new InterpreterBuilder(model, opResolver).apply(interpreter, 1));
        checkStatus(interpreter.AllocateTensors());
        for (int index = 0; index < interpreter.inputs().limit(); index++) {
            inputTensors.add(describeTensor(interpreter.input_tensor(index)));
        }
        for (int index = 0; index < interpreter.outputs().limit(); index++) {
            outputTensors.add(describeTensor(interpreter.output_tensor(index)));
        }
    }

    @Override
    void runInference(List<ByteBuffer> inputs, List<ByteBuffer> outputs) {
        for (int index = 0; index < inputs.size(); index++) {
            TfLiteTensor tensor = interpreter.input_tensor(index);
            Pointer.memcpy(tensor.data().raw(), new BytePointer(inputs.get(index)), tensor.bytes());
        }
        checkStatus(interpreter.Invoke());
        for (int index = 0; index < outputs.size(); index++) {
            TfLiteTensor tensor = interpreter.output_tensor(index);
            BytePointer output = new BytePointer(outputs.get(index));
            Pointer.memcpy(output, tensor.data().raw(), tensor.bytes());
        }
    }

    @Override
    public void close() {
        interpreter.close();
        model.close();
    }

    private static Tensor describeTensor(TfLiteTensor tensor) {
        int[] shape = new int[tensor.dims().size()];
        tensor.dims().data().get(shape);
        return describeTensor(
                tensor.name().getString(),
                DataType.valueOf(TfLiteTypeGetName(tensor.type()).getString()),
                tensor.params().scale(),
                tensor.params().zero_point(),
                shape);
    }

    private static void checkStatus(int status) {
        if (status != 0) {
            throw new IllegalStateException("TFLite returned the status " + status);
        }
    }
}
