package org.lfsal;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import org.tensorflow.lite.DataType;
import org.tensorflow.lite.Tensor;

/** The data of a 1 x S x S x C tensor, with the type and quantization that the file specifies. */
final class TensorBuffer {
    /** The width and height S. */
    final int size;

    /** The number of channels C. */
    final int channelCount;

    /** The tensor's name in the file. */
    final String name;

    /** A direct buffer in native byte order. */
    final ByteBuffer buffer;

    private final DataType dataType;

    // A stored value q represents (q - zeroPoint) * scale.
    private final float scale;
    private final int zeroPoint;

    /** Allocates the buffer, or throws {@link IllegalArgumentException} for another shape. */
    TensorBuffer(Tensor tensor) {
        int[] shape = tensor.shape();
        dataType = tensor.dataType();
        boolean isSupportedType = dataType == DataType.FLOAT32 || dataType.byteSize() == 1;
        if (shape.length != 4 || shape[0] != 1 || shape[1] != shape[2] || !isSupportedType) {
            throw new IllegalArgumentException("expected a float32 or 8-bit tensor of shape"
                    + " [1, S, S, C], got " + dataType + " " + Arrays.toString(shape));
        }
        size = shape[1];
        channelCount = shape[3];
        name = tensor.name();
        buffer = ByteBuffer.allocateDirect(tensor.numBytes()).order(ByteOrder.nativeOrder());
        Tensor.QuantizationParams quantization = tensor.quantizationParams();
        scale = quantization.getScale() == 0 ? 1 : quantization.getScale();
        zeroPoint = quantization.getZeroPoint();
    }

    /** Writes the RGB channels of S x S ARGB pixels as values from 0 to 255. */
    void writePixels(int[] pixels) {
        buffer.rewind();
        if (dataType == DataType.FLOAT32) {
            for (int pixel : pixels) {
                buffer.putFloat(pixel >> 16 & 0xFF).putFloat(pixel >> 8 & 0xFF);
                buffer.putFloat(pixel & 0xFF);
            }
            return;
        }
        int minimum = dataType == DataType.INT8 ? -128 : 0;
        byte[] quantizedValues = new byte[256];
        for (int value = 0; value < 256; value++) {
            int quantizedValue = Math.max(minimum, Math.round(value / scale) + zeroPoint);
            quantizedValues[value] = (byte) Math.min(minimum + 255, quantizedValue);
        }
        byte[] bytes = new byte[3 * pixels.length];
        for (int i = 0; i < pixels.length; i++) {
            bytes[3 * i] = quantizedValues[pixels[i] >> 16 & 0xFF];
            bytes[3 * i + 1] = quantizedValues[pixels[i] >> 8 & 0xFF];
            bytes[3 * i + 2] = quantizedValues[pixels[i] & 0xFF];
        }
        buffer.put(bytes);
    }

    /** Writes the elements of a float32 tensor. */
    void writeValues(float[] values) {
        buffer.rewind();
        buffer.asFloatBuffer().put(values);
    }

    /** Returns the elements, dequantized if necessary. */
    float[] readValues() {
        float[] values = new float[size * size * channelCount];
        buffer.rewind();
        if (dataType == DataType.FLOAT32) {
            buffer.asFloatBuffer().get(values);
            return values;
        }
        for (int i = 0; i < values.length; i++) {
            int quantizedValue = dataType == DataType.INT8 ? buffer.get(i) : buffer.get(i) & 0xFF;
            values[i] = (quantizedValue - zeroPoint) * scale;
        }
        return values;
    }
}
