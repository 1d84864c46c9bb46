package org.lfsal;

import android.graphics.Bitmap;
import android.graphics.Rect;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.Collectors;

/** Runs the saliency model on boxes of an image, one inference at a time. */
final class Predictor implements AutoCloseable {
    /** The context around a subject in the second pass, as a fraction of its longer side. */
    private static final double BOX_MARGIN = 0.1;

    /** The weight of the second pass's logits. The first pass's logits have the remainder. */
    private static final float SECOND_PASS_WEIGHT = 0.7f;

    /** A second pass that confirms less than this fraction of the foreground is discarded. */
    private static final double MIN_RECALL = 0.5;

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

    Region predictRegion(Bitmap image, Rect box) {
        return predictRegion(Bitmaps.createModelInput(image, box, size), box);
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

    /** Runs the model on the padded box of each subject, and returns disjoint regions. */
    List<Region> runSecondPass(Bitmap image, Region coarse) {
        Rect bounds = Bitmaps.getBounds(image);
        return predictUntilContained(selectBoxes(coarse, bounds), bounds, box -> {
            Region region = coarse.resample(box);
            if (!box.equals(coarse.box)) {
                region = blendPasses(region, predictRegion(image, box));
            }
            return region.keepOverlapping(coarse);
        });
    }

    /** Returns the padded box of each subject. */
    static List<Rect> selectBoxes(Region coarse, Rect bounds) {
        return coarse.getComponents().stream()
                .map(component -> Boxes.padBox(component.box, BOX_MARGIN, bounds))
                .collect(Collectors.toList());
    }

    /** Applies {@code predict} to the merged boxes, and grows them until none cuts a subject. */
    static List<Region> predictUntilContained(
            List<Rect> boxes, Rect bounds, Function<Rect, Region> predict) {
        Map<Rect, Region> cache = new HashMap<>();
        while (true) {
            List<Rect> mergedBoxes = Boxes.mergeBoxes(boxes, bounds);
            List<Region> regions = mergedBoxes.stream()
                    .map(box -> cache.computeIfAbsent(box, predict))
                    .collect(Collectors.toList());
            boxes = regions.stream().map(item -> item.growBox(bounds)).collect(Collectors.toList());
            if (boxes.equals(mergedBoxes)) {
                return regions;
            }
        }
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

    private static Region blendPasses(Region first, Region second) {
        int foregroundCount = 0;
        int confirmedCount = 0;
        int[] logits = first.logits.clone();
        for (int index = 0; index < logits.length; index++) {
            if (first.isForeground(index)) {
                foregroundCount++;
                confirmedCount += second.isForeground(index) ? 1 : 0;
            }
            logits[index] += Math.round(SECOND_PASS_WEIGHT * (second.logits[index] - logits[index]));
        }
        // Without its context, a subject can look like background to the model.
        boolean isConfirmed = confirmedCount >= MIN_RECALL * foregroundCount;
        return isConfirmed ? new Region(first.box, first.size, logits) : first;
    }
}
