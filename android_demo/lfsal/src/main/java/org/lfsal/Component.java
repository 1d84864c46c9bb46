package org.lfsal;

import android.graphics.Rect;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;

/** An 8-connected set of foreground pixels of a {@link Region}. */
final class Component {
    /** A component with less than this fraction of the largest one's area is not a subject. */
    private static final double MIN_RELATIVE_AREA = 0.01;

    /** The bounding box, in image pixels. */
    final Rect box;

    /** The row-major indices in the region's map. */
    final int[] pixelIndices;

    /** Collects the component at {@code seedIndex} by breadth-first search. */
    private Component(Region region, int seedIndex, boolean[] visited, int[] queue) {
        int size = region.size;
        int left = size;
        int right = 0;
        int bottom = 0;
        int pixelCount = 0;
        queue[pixelCount++] = seedIndex;
        visited[seedIndex] = true;
        for (int head = 0; head < pixelCount; head++) {
            int x = queue[head] % size;
            int y = queue[head] / size;
            left = Math.min(left, x);
            right = Math.max(right, x + 1);
            bottom = Math.max(bottom, y + 1);
            for (int row = Math.max(0, y - 1); row < Math.min(size, y + 2); row++) {
                for (int column = Math.max(0, x - 1); column < Math.min(size, x + 2); column++) {
                    int index = row * size + column;
                    if (!visited[index] && region.isForeground(index)) {
                        visited[index] = true;
                        queue[pixelCount++] = index;
                    }
                }
            }
        }
        int width = region.box.width();
        int height = region.box.height();
        box = new Rect(left * width / size, seedIndex / size * height / size,
                (right * width + size - 1) / size, (bottom * height + size - 1) / size);
        box.offset(region.box.left, region.box.top);
        pixelIndices = Arrays.copyOf(queue, pixelCount);
    }

    /** Returns the components that are large enough to be subjects, by decreasing area. */
    static List<Component> findComponents(Region region) {
        List<Component> components = new ArrayList<>();
        boolean[] visited = new boolean[region.logits.length];
        int[] queue = new int[visited.length];
        for (int index = 0; index < visited.length; index++) {
            if (!visited[index] && region.isForeground(index)) {
                components.add(new Component(region, index, visited, queue));
            }
        }
        components.sort(Comparator.comparingInt(component -> -component.pixelIndices.length));
        if (!components.isEmpty()) {
            double minArea = MIN_RELATIVE_AREA * components.get(0).pixelIndices.length;
            components.removeIf(component -> component.pixelIndices.length < minArea);
        }
        return components;
    }
}
