package org.lfsal.demo;

import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Reduces LiteRT's multi-line error messages to the line that gives the cause. */
final class ErrorMessages {
    /** The GPU delegate's own failure, which follows its notices about OpenCL and OpenGL. */
    private static final Pattern GPU_FAILURE_PATTERN =
            Pattern.compile("TfLiteGpuDelegate (Init|Invoke): .+");

    /** The list of ops that stay on the CPU. It precedes every error, and is not a failure. */
    private static final Pattern UNSUPPORTED_OPS_PATTERN = Pattern.compile(
            "(?s).*Following operations are not supported.*?operations will run on the CPU\\.");

    private ErrorMessages() {}

    /**
     * Finds the cause of an error.
     *
     * @param error any error
     * @return one line of its message, or its class name if it has no message
     */
    static String findCause(Throwable error) {
        String message = error.getMessage();
        if (message == null || message.trim().isEmpty()) {
            return error.getClass().getSimpleName();
        }
        Matcher gpuFailure = GPU_FAILURE_PATTERN.matcher(message);
        if (gpuFailure.find()) {
            return gpuFailure.group().trim();
        }
        String remainder = UNSUPPORTED_OPS_PATTERN.matcher(message).replaceFirst("").trim();
        if (remainder.isEmpty()) {
            return message.trim().replace('\n', ' ');
        }
        return remainder.split("\n")[0];
    }
}
