package org.lfsal.demo;

import android.os.Process;
import android.util.Log;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.UUID;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/**
 * What LiteRT logged while it loaded one model. Its Java API does not report how many ops a
 * delegate took, and a delegate that takes none is not an error there.
 *
 * @param text the log messages, one per line
 */
record DelegateLog(String text) {
    /**
     * The share of a model that a delegate runs.
     *
     * @param delegatedOpCount the number of ops that the delegate runs
     * @param opCount the number of ops in the model
     */
    record OpCounts(int delegatedOpCount, int opCount) {}

    private static final String LITERT_LOG_TAG = "tflite";
    private static final Pattern GPU_KERNELS_PATTERN =
            Pattern.compile("Created [1-9]\\d* GPU delegate kernels");

    /**
     * Marks the current position in the log, so that earlier models' messages are ignored.
     *
     * @return the argument for {@link #readSince}
     */
    static String writeMarker() {
        String marker = "loading model " + UUID.randomUUID();
        Log.i(BaseActivity.LOG_TAG, marker);
        return marker;
    }

    /**
     * Reads this process's log, which requires no permission.
     *
     * @param marker the result of {@link #writeMarker}
     * @return the messages after {@code marker}; empty if the device does not provide them
     */
    static DelegateLog readSince(String marker) {
        String log = runLogcat();
        int markerIndex = log.indexOf(marker);
        return new DelegateLog(markerIndex < 0 ? "" : log.substring(markerIndex));
    }

    /**
     * Finds the op counts of a delegate.
     *
     * @param gpu whether to look for the GPU delegate instead of XNNPACK
     * @return the counts, or null if the log does not have them
     */
    OpCounts findOpCounts(boolean gpu) {
        String delegateName = gpu ? "TfLiteGpuDelegate" : "TfLiteXNNPackDelegate";
        Matcher matcher = Pattern
                .compile("Replacing (\\d+) out of (\\d+) node\\(s\\) with delegate \\("
                        + delegateName)
                .matcher(text);
        if (!matcher.find()) {
            return null;
        }
        return new OpCounts(Integer.parseInt(matcher.group(1)), Integer.parseInt(matcher.group(2)));
    }

    /**
     * Checks for evidence of GPU execution.
     *
     * @return whether the log shows that the GPU delegate runs at least one op
     */
    boolean confirmsGpuExecution() {
        OpCounts counts = findOpCounts(/* gpu= */ true);
        if (counts != null) {
            return counts.delegatedOpCount() > 0;
        }
        return GPU_KERNELS_PATTERN.matcher(text).find();
    }

    private static String runLogcat() {
        ProcessBuilder command = new ProcessBuilder(
                "logcat", "-d", "--pid=" + Process.myPid(), "-s", LITERT_LOG_TAG,
                BaseActivity.LOG_TAG);
        try (BufferedReader reader = new BufferedReader(
                new InputStreamReader(command.start().getInputStream(), StandardCharsets.UTF_8))) {
            return reader.lines().collect(Collectors.joining("\n"));
        } catch (IOException error) {
            Log.w(BaseActivity.LOG_TAG, "cannot run logcat: " + error);
            return "";
        }
    }
}
