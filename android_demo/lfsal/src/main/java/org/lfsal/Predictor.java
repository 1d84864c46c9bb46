package org.lfsal;

import android.graphics.Rect;

/** The saliency model, which runs one inference at a time. */
final class Predictor implements AutoCloseable {
    /** The model's input size S. */
    final int size;

    /** The only thread that may use the GPU delegate, or null for the CPU. */
    private final Thread ownerThread;

    /** The model, or null after {@link #close}. */
    private Model model;

    /** Takes ownership of {@code model}, and closes it if it is not a saliency model. */
    Predictor(Model model, Thread ownerThread) {
        this.model = model;
        this.ownerThread = ownerThread;
        size = model.inputs[0].size;
        if (model.inputs.length != 1 || model.inputs[0].channelCount != 3
                || model.outputs[0].size != size || model.outputs[0].channelCount != 1) {
            model.close();
            throw new IllegalArgumentException("the file is not a saliency model: expected one"
                    + " input of shape [1, S, S, 3] and an output of shape [1, S, S, 1]");
        }
    }

    /** Runs the model on the S x S {@code pixels} of {@code box}. */
    synchronized Region predictRegion(int[] pixels, Rect box) {
        getModel().inputs[0].writePixels(pixels);
        model.run();
        float[] probabilities = model.outputs[0].readValues();
        int[] logits = new int[probabilities.length];
        for (int index = 0; index < logits.length; index++) {
            logits[index] = Region.encodeProbability(probabilities[index]);
        }
        return new Region(box, size, logits);
    }

    /** Runs the model on its current input, and discards the output. */
    synchronized void warmUp() {
        getModel().run();
    }

    @Override
    public synchronized void close() {
        if (model != null) {
            getModel().close();
            model = null;
        }
    }

    private Model getModel() {
        if (model == null) {
            throw new IllegalStateException("the segmenter is closed");
        }
        if (ownerThread != null && ownerThread != Thread.currentThread()) {
            throw new IllegalStateException("a GPU segmenter must be used on the thread that opened"
                    + " it, " + ownerThread.getName()
                    + ", not " + Thread.currentThread().getName());
        }
        return model;
    }
}
