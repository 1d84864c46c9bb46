package org.lfsal.demo;

import android.content.Intent;
import android.os.Bundle;
import java.io.File;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.nio.file.StandardCopyOption;
import org.json.JSONException;
import org.json.JSONObject;
import org.lfsal.Segmenter;

/**
 * Measures one model's latency for {@code lfsal bench-android}. The class name, the intent extras
 * and the JSON keys are a public interface, specified in docs/benchmarks.md.
 */
public final class BenchmarkActivity extends BaseActivity {
    private static final String EXTRA_ID = "id";
    private static final String EXTRA_THREADS = "threads";
    private static final String EXTRA_RUNS = "runs";
    private static final int DEFAULT_RUN_COUNT = 100;
    private static final int WARMUP_RUN_COUNT = 10;

    @Override
    protected void onCreate(Bundle savedInstanceState) {
        super.onCreate(savedInstanceState);
        setContentView(R.layout.benchmark);
        submitTask(
                () -> {
                    String reportJson = runBenchmark(getIntent()).toString(2);
                    writeReport(reportJson);
                    return reportJson;
                },
                this::showStatus);
    }

    /**
     * Returns the benchmark's parameters with either its metrics or an {@code error} entry. A GPU
     * run is an error unless the log confirms it, so that CPU latencies are never labeled GPU.
     */
    private JSONObject runBenchmark(Intent intent) throws JSONException {
        ModelSelection selection = ModelSelection.fromIntent(intent);
        int threadCount = intent.getIntExtra(EXTRA_THREADS, Segmenter.DEFAULT_THREAD_COUNT);
        int runCount = Math.max(1, intent.getIntExtra(EXTRA_RUNS, DEFAULT_RUN_COUNT));
        JSONObject report = new JSONObject()
                .put("id", intent.getStringExtra(EXTRA_ID))
                .put("model", selection.modelName())
                .put("delegate", selection.getDelegateName())
                .put("threads", threadCount)
                .put("runs", runCount);

        String logMarker = DelegateLog.writeMarker();
        long loadStartNanos = System.nanoTime();
        try (Segmenter segmenter =
                Segmenter.open(this, selection.toOptions().setThreadCount(threadCount))) {
            double loadMillis = LatencyStatistics.elapsedMillis(loadStartNanos);
            double firstRunMillis = measureRunMillis(segmenter);
            DelegateLog log = DelegateLog.readSince(logMarker);
            if (selection.useGpu() && !log.confirmsGpuExecution()) {
                return report.put("error", "the log does not show that the GPU delegate took any"
                        + " op, so the model may have run on the CPU; see `adb logcat -s tflite`");
            }

            // The window holds runCount samples, so the warm-up samples are evicted.
            LatencyStatistics latencies = new LatencyStatistics(runCount);
            for (int i = 0; i < WARMUP_RUN_COUNT + runCount; i++) {
                latencies.addSample(measureRunMillis(segmenter));
            }
            double medianMillis = latencies.computePercentile(50);
            report.put("peak_mb", readPeakMemoryMegabytes())
                    .put("load_ms", loadMillis)
                    .put("first_run_ms", firstRunMillis)
                    .put("p50_ms", medianMillis)
                    .put("p95_ms", latencies.computePercentile(95))
                    .put("fps", 1000 / medianMillis);
            DelegateLog.OpCounts counts = log.findOpCounts(selection.useGpu());
            if (counts != null) {
                report.put("delegated_op_count", counts.delegatedOpCount())
                        .put("op_count", counts.opCount());
            }
        } catch (IOException | RuntimeException | LinkageError error) {
            report.put("error", ErrorMessages.findCause(error));
        }
        return report;
    }

    /** Writes benchmark.json atomically, so that a polling client never reads a partial file. */
    private void writeReport(String reportJson) throws IOException {
        File outputDirectory = getExternalFilesDir(null);
        Path temporaryPath = new File(outputDirectory, "benchmark.part").toPath();
        Path reportPath = new File(outputDirectory, "benchmark.json").toPath();
        Files.write(temporaryPath, reportJson.getBytes(StandardCharsets.UTF_8));
        Files.move(temporaryPath, reportPath, StandardCopyOption.ATOMIC_MOVE);
    }

    private static double measureRunMillis(Segmenter segmenter) {
        long startNanos = System.nanoTime();
        segmenter.warmUp();
        return LatencyStatistics.elapsedMillis(startNanos);
    }

    /** Returns the process's peak resident set size, or null if the kernel does not report it. */
    private static Double readPeakMemoryMegabytes() throws IOException {
        for (String line : Files.readAllLines(Paths.get("/proc/self/status"))) {
            if (line.startsWith("VmHWM:")) {
                long kibibytes = Long.parseLong(line.replaceAll("\\D", ""));
                return kibibytes * 1024 / 1e6;
            }
        }
        return null;
    }
}
