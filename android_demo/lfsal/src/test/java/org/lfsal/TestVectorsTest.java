package org.lfsal;

import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import android.graphics.Bitmap;
import android.graphics.BitmapFactory;
import android.graphics.Rect;
import java.io.File;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.List;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.lfsal.core.Box;
import org.lfsal.core.TemporalSmoother;
import org.lfsal.testing.FakeModelRunner;
import org.lfsal.testing.ShadowLiteRtRunner;
import org.robolectric.RobolectricTestRunner;
import org.robolectric.RuntimeEnvironment;
import org.robolectric.annotation.Config;
import org.robolectric.annotation.GraphicsMode;

/** Compares the library with the Python runtime, on the files in {@code tests/vectors}. */
@RunWith(RobolectricTestRunner.class)
@Config(sdk = 36, shadows = ShadowLiteRtRunner.class)
@GraphicsMode(GraphicsMode.Mode.NATIVE)
public class TestVectorsTest {
    private static final File VECTOR_DIRECTORY =
            new File(System.getProperty("lfsal.repository", "."), "tests/vectors");

    @Test
    public void photoOutputsMatchPython() throws Exception {
        ShadowLiteRtRunner.factory = (model, useGpu, threadCount) -> new FakeModelRunner(
                256, rgb -> 1 / (1 + Math.exp(((rgb & 0xFF) - (rgb >> 16)) / 16.0)));
        try (Segmenter segmenter = Segmenter.open(RuntimeEnvironment.getApplication())) {
            for (JSONObject vector : listObjects(readJson("matte/index.json"), "synthetic")) {
                Bitmap image = readBitmap(vector.getString("image"));
                Segmentation result = segmenter.segmentImage(image);
                assertSimilarImage(vector.getString("cutout"), result.renderCutout(), 0.05);
                assertSimilarImage(vector.getString("blur"), result.renderBlur(), 0.5);
                assertEquals(parseRect(vector), result.findBox());
                for (JSONObject crop : listObjects(vector, "crops")) {
                    double aspect = crop.optDouble("aspect", Segmentation.ANY_ASPECT);
                    Bitmap actual = result.renderCrop(aspect, crop.getDouble("margin"));
                    Rect box = parseRect(crop);
                    Bitmap expected = Bitmap.createBitmap(
                            image, box.left, box.top, box.width(), box.height());
                    assertEquals(box.width(), actual.getWidth());
                    assertArrayEquals(crop.toString(), getPixels(expected), getPixels(actual));
                }
            }
        }
    }

    @Test
    public void temporalSmoothingMatchesPython() throws Exception {
        JSONObject vectors = readJson("temporal_smoothing.json");
        TemporalSmoother smoother = new TemporalSmoother();
        for (JSONObject frame : listObjects(vectors, "frames")) {
            if (frame.getBoolean("reset")) {
                smoother.reset();
            }
            float[] probabilities = parseFloats(frame, "probabilities");
            float[] rgb = parseFloats(frame, "rgb");
            float[] frameSize = parseFloats(frame, "frame_size");
            int[] pixels = new int[probabilities.length];
            for (int i = 0; i < rgb.length; i++) {
                pixels[i / 3] = (pixels[i / 3] << 8) | (int) rgb[i];
            }

            smoother.smoothProbabilities(
                    probabilities, pixels, new Box(0, 0, (int) frameSize[0], (int) frameSize[1]));

            assertArrayEquals(frame.getString("name"), parseFloats(frame, "expected"),
                    probabilities, (float) vectors.getDouble("tolerance"));
        }
    }

    /** Compares premultiplied channels, because a bitmap stores nothing more precise. */
    private static void assertSimilarImage(String fileName, Bitmap actual, double maxMeanError) {
        int[] expectedPixels = getPixels(readBitmap(fileName));
        int[] actualPixels = getPixels(actual);
        assertEquals(expectedPixels.length, actualPixels.length);
        double errorSum = 0;
        double maxError = 0;
        for (int i = 0; i < expectedPixels.length; i++) {
            for (int shift = 0; shift < 32; shift += 8) {
                double error = Math.abs(getPremultipliedChannel(expectedPixels[i], shift)
                        - getPremultipliedChannel(actualPixels[i], shift));
                errorSum += error;
                maxError = Math.max(maxError, error);
            }
        }
        double meanError = errorSum / (4 * expectedPixels.length);
        String message = fileName + ": mean error " + meanError + ", maximum " + maxError;
        assertTrue(message, meanError <= maxMeanError && maxError <= 8);
    }

    private static double getPremultipliedChannel(int pixel, int shift) {
        int alpha = pixel >>> 24;
        return shift == 24 ? alpha : ((pixel >> shift) & 0xFF) * alpha / 255.0;
    }

    private static int[] getPixels(Bitmap bitmap) {
        int width = bitmap.getWidth();
        int[] pixels = new int[width * bitmap.getHeight()];
        bitmap.getPixels(pixels, 0, width, 0, 0, width, bitmap.getHeight());
        return pixels;
    }

    private static Bitmap readBitmap(String fileName) {
        return BitmapFactory.decodeFile(new File(VECTOR_DIRECTORY, "matte/" + fileName).getPath());
    }

    private static JSONObject readJson(String fileName) throws IOException, JSONException {
        byte[] bytes = Files.readAllBytes(new File(VECTOR_DIRECTORY, fileName).toPath());
        return new JSONObject(new String(bytes, StandardCharsets.UTF_8));
    }

    private static List<JSONObject> listObjects(JSONObject parent, String key)
            throws JSONException {
        JSONArray array = parent.getJSONArray(key);
        assertTrue(array.length() > 0);
        List<JSONObject> objects = new ArrayList<>();
        for (int i = 0; i < array.length(); i++) {
            objects.add(array.getJSONObject(i));
        }
        return objects;
    }

    private static float[] parseFloats(JSONObject parent, String key) throws JSONException {
        JSONArray array = parent.getJSONArray(key);
        float[] values = new float[array.length()];
        for (int i = 0; i < values.length; i++) {
            values[i] = (float) array.getDouble(i);
        }
        return values;
    }

    private static Rect parseRect(JSONObject parent) throws JSONException {
        JSONArray box = parent.getJSONArray("box");
        return new Rect(box.getInt(0), box.getInt(1), box.getInt(2), box.getInt(3));
    }
}
