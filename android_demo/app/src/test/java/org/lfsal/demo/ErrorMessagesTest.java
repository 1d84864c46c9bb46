package org.lfsal.demo;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import org.junit.Test;

/** Tests the selection of the line that gives an error's cause. */
public class ErrorMessagesTest {
    private static final String CAST_NOTICE = """
            Internal error: Failed to apply delegate: Following operations are not supported by \
            GPU delegate:
            CAST: Not supported cast case
            121 operations will run on the GPU, and the remaining 1 operations will run on the CPU.
            """;

    static final String GPU_FAILURE_MESSAGE = CAST_NOTICE + """
            Can not open OpenCL library on this device
            Falling back to OpenGL
            TfLiteGpuDelegate Init: No EGL display
            TfLiteGpuDelegate Prepare: delegate is not initialized
            Node number 122 (TfLiteGpuDelegateV2) failed to prepare.
            """;

    @Test
    public void findCausePrefersDelegateFailure() {
        assertEquals("TfLiteGpuDelegate Init: No EGL display", findCause(GPU_FAILURE_MESSAGE));
    }

    @Test
    public void findCauseSkipsUnsupportedOpsNotice() {
        assertEquals("Out of memory", findCause(CAST_NOTICE + "Out of memory\nRestored plan"));
    }

    @Test
    public void findCauseKeepsNoticeIfThereIsNothingElse() {
        assertTrue(findCause(CAST_NOTICE).contains("GPU delegate: CAST: Not supported"));
    }

    @Test
    public void findCauseUsesFirstLineOrClassName() {
        assertEquals("Not a model", findCause("Not a model\nDetails"));
        assertEquals("IllegalStateException", findCause(null));
    }

    private static String findCause(String message) {
        return ErrorMessages.findCause(new IllegalStateException(message));
    }
}
