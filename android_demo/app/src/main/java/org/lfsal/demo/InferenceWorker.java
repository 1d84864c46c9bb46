package org.lfsal.demo;

import android.content.Context;
import android.os.Handler;
import android.os.HandlerThread;
import android.widget.Toast;
import java.io.IOException;
import org.lfsal.Segmenter;

/**
 * An activity's background thread and its cached {@link Segmenter}. All inference runs on this one
 * thread because the GPU delegate must be used on the thread that created it.
 */
final class InferenceWorker {
    /** Posts to the worker thread. */
    final Handler handler;

    private final Context context;
    private Segmenter segmenter;

    /** The argument of {@link #getSegmenter} that produced {@link #segmenter}. */
    private ModelSelection cachedSelection;

    /**
     * Starts the worker thread.
     *
     * @param context any context; only its application context is retained
     */
    InferenceWorker(Context context) {
        this.context = context.getApplicationContext();
        HandlerThread thread = new HandlerThread("lfsal");
        thread.start();
        handler = new Handler(thread.getLooper());
    }

    /**
     * Returns the cached segmenter, reloading it if the selection has changed. If the GPU delegate
     * fails to initialize, shows a toast and falls back to the CPU. Call it on the worker thread.
     *
     * @param selection the model and the preferred processor
     * @return a segmenter that this worker owns; the caller must not close it
     * @throws IOException if the model file cannot be read
     * @throws IllegalArgumentException if the file is not a supported model
     */
    Segmenter getSegmenter(ModelSelection selection) throws IOException {
        if (segmenter != null && selection.equals(cachedSelection)) {
            return segmenter;
        }
        closeSegmenter();
        if (selection.useGpu()) {
            try {
                segmenter = Segmenter.open(context, selection.toOptions());
            } catch (RuntimeException | LinkageError error) {
                String cause = ErrorMessages.findCause(error);
                String message = context.getString(R.string.gpu_fallback, cause);
                Toast.makeText(context, message, Toast.LENGTH_LONG).show();
            }
        }
        if (segmenter == null) {
            segmenter = Segmenter.open(context, selection.toOptions().setUseGpu(false));
        }
        cachedSelection = selection;
        return segmenter;
    }

    /** Closes the segmenter and stops the thread after the pending tasks. Does not block. */
    void close() {
        handler.post(() -> {
            closeSegmenter();
            handler.getLooper().quitSafely();
        });
    }

    private void closeSegmenter() {
        if (segmenter != null) {
            segmenter.close();
            segmenter = null;
        }
    }
}
