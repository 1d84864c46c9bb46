package org.lfsal.demo;

import android.app.Activity;
import android.os.Bundle;
import android.util.Log;
import android.widget.TextView;
import java.util.concurrent.Callable;
import java.util.function.Consumer;

/** An activity with an {@link InferenceWorker}. Its layout must contain {@code R.id.status}. */
abstract class BaseActivity extends Activity {
    /** The app's Logcat tag. */
    static final String LOG_TAG = "lfsal";

    /** The background thread and model, valid from {@code onCreate} until {@code onDestroy}. */
    InferenceWorker worker;

    @Override
    protected void onCreate(Bundle savedInstanceState) {
        super.onCreate(savedInstanceState);
        worker = new InferenceWorker(this);
    }

    @Override
    protected void onDestroy() {
        worker.close();
        super.onDestroy();
    }

    /**
     * Sets the text of the status view. May be called from any thread.
     *
     * @param message the text to display
     */
    void showStatus(String message) {
        runOnUiThread(() -> this.<TextView>findViewById(R.id.status).setText(message));
    }

    /**
     * Logs an error and displays its cause in the status view. May be called from any thread.
     *
     * @param error the error to report
     */
    void reportError(Throwable error) {
        Log.w(LOG_TAG, error);
        showStatus(getString(R.string.error_status, ErrorMessages.findCause(error)));
    }

    /**
     * Enqueues a task on the worker thread. Tasks run in submission order.
     *
     * @param <T> the type of the task's result
     * @param task the task; its exceptions are passed to {@link #reportError}
     * @param onSuccess receives the result on the UI thread, unless the activity is destroyed
     */
    <T> void submitTask(Callable<T> task, Consumer<T> onSuccess) {
        worker.handler.post(() -> {
            try {
                T value = task.call();
                runOnUiThread(() -> {
                    if (!isDestroyed()) {
                        onSuccess.accept(value);
                    }
                });
            } catch (Exception | OutOfMemoryError | LinkageError error) {
                reportError(error);
            }
        });
    }
}
