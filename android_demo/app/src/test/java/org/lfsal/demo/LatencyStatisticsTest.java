package org.lfsal.demo;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import org.junit.Test;

/** Tests the latency percentiles. */
public class LatencyStatisticsTest {
    @Test
    public void computePercentileReturnsNanWithoutSamples() {
        assertTrue(Double.isNaN(new LatencyStatistics(4).computePercentile(50)));
    }

    @Test
    public void computePercentileInterpolatesMostRecentSamples() {
        LatencyStatistics latencies = new LatencyStatistics(4);
        for (double latencyMillis : new double[] {99, 4, 1, 3, 2}) {
            latencies.addSample(latencyMillis);
        }
        assertEquals(2.5, latencies.computePercentile(50), 1e-9);
        assertEquals(3.85, latencies.computePercentile(95), 1e-9);
    }
}
