package org.lfsal;

import android.graphics.Bitmap;
import android.graphics.Rect;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.Collectors;

/** Runs the model on boxes of one image, at most once on each. It is not thread-safe. */
final class RegionPredictor {
    /** The context around a subject in the second pass, as a fraction of its longer side. */
    private static final double BOX_MARGIN = 0.1;

    /** The weight of the second pass's logits. The first pass's logits have the remainder. */
    private static final float SECOND_PASS_WEIGHT = 0.7f;

    /** A second pass that confirms less than this fraction of the foreground is discarded. */
    private static final double MIN_RECALL = 0.5;

    /** The box of the whole image. */
    final Rect bounds;

    private final Predictor predictor;
    private final Bitmap image;
    private final Map<Rect, int[]> modelInputs = new HashMap<>();
    private final Map<Rect, Region> regions = new HashMap<>();

    RegionPredictor(Predictor predictor, Bitmap image) {
        this.predictor = predictor;
        this.image = image;
        bounds = Bitmaps.getBounds(image);
    }

    int[] getModelInput(Rect box) {
        return modelInputs.computeIfAbsent(
                box, key -> Bitmaps.createModelInput(image, box, predictor.size));
    }

    Region predictRegion(Rect box) {
        return regions.computeIfAbsent(
                box, key -> predictor.predictRegion(getModelInput(box), box));
    }

    /** Runs the model on the padded box of each subject, and returns disjoint regions. */
    List<Region> runSecondPass(Region coarse) {
        return predictUntilContained(selectBoxes(coarse, bounds), box -> {
            Region region = coarse.resample(box);
            if (!box.equals(coarse.box)) {
                region = blendPasses(region, predictRegion(box));
            }
            return region.keepOverlapping(coarse);
        });
    }

    /** Applies {@code predict} to the merged boxes, and grows them until none cuts a subject. */
    List<Region> predictUntilContained(List<Rect> boxes, Function<Rect, Region> predict) {
        while (true) {
            List<Rect> mergedBoxes = Boxes.mergeBoxes(boxes, bounds);
            List<Region> outputs = mergedBoxes.stream().map(predict).collect(Collectors.toList());
            boxes = outputs.stream().map(item -> item.growBox(bounds)).collect(Collectors.toList());
            if (boxes.equals(mergedBoxes)) {
                return outputs;
            }
        }
    }

    /** Returns the padded box of each subject. */
    static List<Rect> selectBoxes(Region coarse, Rect bounds) {
        return coarse.getComponents().stream()
                .map(component -> Boxes.padBox(component.box, BOX_MARGIN, bounds))
                .collect(Collectors.toList());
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
            int difference = second.logits[index] - logits[index];
            logits[index] += Math.round(SECOND_PASS_WEIGHT * difference);
        }
        // Without its context, a subject can look like background to the model.
        boolean isConfirmed = confirmedCount >= MIN_RECALL * foregroundCount;
        return isConfirmed ? new Region(first.box, first.size, logits) : first;
    }
}
