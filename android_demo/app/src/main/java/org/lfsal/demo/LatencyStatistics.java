package org.lfsal.demo;

import java.util.Arrays;

/** Latency percentiles over a sliding window of samples. Its buffers are preallocated. */
public final class LatencyStatistics {
    /** A ring buffer of the most recent samples, in milliseconds. */
    private final double[] samples;

    private final double[] sortedSamples;
    private long totalSampleCount;

    /**
     * Creates an empty window.
     *
     * @param windowSize the number of most recent samples to retain; must be positive
     */
    public LatencyStatistics(int windowSize) {
        samples = new double[windowSize];
        sortedSamples = new double[windowSize];
    }

    /**
     * Measures the time since {@code startNanos}.
     *
     * @param startNanos an earlier value of {@link System#nanoTime}
     * @return the elapsed time, in milliseconds
     */
    public static double elapsedMillis(long startNanos) {
        return (System.nanoTime() - startNanos) / 1e6;
    }

    /**
     * Adds a sample, evicting the oldest one if the window is full.
     *
     * @param latencyMillis the latency, in milliseconds
     */
    public void addSample(double latencyMillis) {
        int index = (int) (totalSampleCount % samples.length);
        samples[index] = latencyMillis;
        totalSampleCount++;
    }

    /**
     * Computes a percentile with linear interpolation, as {@code lfsal bench} does.
     *
     * @param percentile the percentile, in [0, 100]
     * @return the latency in milliseconds, or NaN if there are no samples
     */
    public double computePercentile(double percentile) {
        int sampleCount = (int) Math.min(totalSampleCount, samples.length);
        if (sampleCount == 0) {
            return Double.NaN;
        }
        System.arraycopy(samples, 0, sortedSamples, 0, sampleCount);
        Arrays.sort(sortedSamples, 0, sampleCount);
        double rank = percentile / 100 * (sampleCount - 1);
        double lowerValue = sortedSamples[(int) rank];
        double upperValue = sortedSamples[(int) Math.ceil(rank)];
        double fraction = rank % 1;
        return lowerValue + (upperValue - lowerValue) * fraction;
    }
}
