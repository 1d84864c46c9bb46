package org.lfsal.benchmark;

import android.graphics.Bitmap;
import android.graphics.BitmapFactory;
import android.media.FakeImage;
import java.io.ByteArrayOutputStream;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Map;
import java.util.function.Supplier;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.lfsal.FrameStream;
import org.lfsal.Segmenter;
import org.lfsal.testing.DesktopInterpreter;
import org.lfsal.testing.ShadowModel;
import org.robolectric.RobolectricTestRunner;
import org.robolectric.RuntimeEnvironment;
import org.robolectric.annotation.Config;
import org.robolectric.annotation.GraphicsMode;

/**
 * Measures the CPU time of the library's public API on one thread, interleaved with a baseline: one
 * inference of the default model for a frame, and decoding its JPEG file for a photo. It uses JUnit
 * only to start Robolectric.
 */
@RunWith(RobolectricTestRunner.class)
@Config(sdk = 36, shadows = ShadowModel.class)
@GraphicsMode(GraphicsMode.Mode.NATIVE)
public class FrameBenchmark {
    private static final String IMAGE_PATH = "export/lfsal_export/images/parity/budgie.jpg";
    private static final int FRAME_RUN_COUNT = 64;
    private static final int PHOTO_RUN_COUNT = 6;

    private final JSONArray rows = new JSONArray();
    private long inferenceNanos;

    @Test
    public void writeLatencies() throws Exception {
        Bitmap image = BitmapFactory.decodeFile(IMAGE_PATH);
        Bitmap upright = Bitmap.createScaledBitmap(image, 480, 640, true);
        FakeImage frame = new FakeImage(640, 480, (x, y) -> upright.getPixel(479 - y, x));
        ByteArrayOutputStream jpegStream = new ByteArrayOutputStream();
        Bitmap.createScaledBitmap(image, 4000, 3000, true)
                .compress(Bitmap.CompressFormat.JPEG, 95, jpegStream);
        byte[] jpeg = jpegStream.toByteArray();
        Bitmap photo = BitmapFactory.decodeByteArray(jpeg, 0, jpeg.length);
        Runnable decode = () -> BitmapFactory.decodeByteArray(jpeg, 0, jpeg.length).recycle();

        ShadowModel.factory = (file, useGpu, threadCount) -> new DesktopInterpreter(file) {
            @Override
            public void runForMultipleInputsOutputs(Object[] inputs, Map<Integer, Object> outputs) {
                inferenceNanos +=
                        measureNanos(() -> super.runForMultipleInputsOutputs(inputs, outputs));
            }
        };
        try (Segmenter segmenter = Segmenter.open(RuntimeEnvironment.getApplication())) {
            FrameStream stream = segmenter.createStream();
            measureTask("640x480 frame, mask", FRAME_RUN_COUNT, "one inference", segmenter::warmUp,
                    () -> stream.segmentFrame(frame, 90).renderPreviewMask(0x80FF285A));
            measureTask("640x480 frame, blur", FRAME_RUN_COUNT, "one inference", segmenter::warmUp,
                    () -> stream.segmentFrame(frame, 90).renderBlur());
            measureTask("12 MP cutout", PHOTO_RUN_COUNT, "JPEG decode", decode,
                    () -> segmenter.segmentImage(photo).renderCutout());
            measureTask("12 MP blur", PHOTO_RUN_COUNT, "JPEG decode", decode,
                    () -> segmenter.segmentImage(photo).renderBlur());
        }
        Files.writeString(Path.of(System.getProperty("output")), rows.toString(1) + "\n");
    }

    private void measureTask(String name, int runCount, String baselineName, Runnable baseline,
            Supplier<Bitmap> task) throws JSONException {
        long[] baselineNanos = new long[runCount];
        long[] totalNanos = new long[runCount];
        long[] modelNanos = new long[runCount];
        for (int run = 0; run < runCount; run++) {
            baselineNanos[run] = measureNanos(baseline);
            inferenceNanos = 0;
            totalNanos[run] = measureNanos(() -> task.get().recycle());
            modelNanos[run] = inferenceNanos;
        }
        double ratio = computeMedianMillis(totalNanos) / computeMedianMillis(baselineNanos);
        rows.put(new JSONObject()
                .put("task", name)
                .put("total_ms", computeMedianMillis(totalNanos))
                .put("model_ms", computeMedianMillis(modelNanos))
                .put("baseline", baselineName)
                .put("baseline_ms", computeMedianMillis(baselineNanos))
                .put("ratio", Math.round(100 * ratio) / 100.0));
    }

    private static long measureNanos(Runnable task) {
        long startNanos = ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
        task.run();
        return ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() - startNanos;
    }

    /** Returns the median of the second half of the runs, when the JIT compiler has finished. */
    private static double computeMedianMillis(long[] nanos) {
        long[] samples = Arrays.stream(nanos).skip(nanos.length / 2).sorted().toArray();
        return samples[samples.length / 2] / 1000 / 1000.0;
    }
}
