package org.lfsal;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;
import static org.lfsal.testing.FakeRefiner.REPOSITORY;
import static org.robolectric.RuntimeEnvironment.getApplication;

import android.graphics.Bitmap;
import android.graphics.BitmapFactory;
import android.graphics.Canvas;
import android.graphics.Color;
import android.graphics.Paint;
import android.graphics.Point;
import android.graphics.Rect;
import java.io.File;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;
import org.junit.Before;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.lfsal.testing.DesktopInterpreter;
import org.lfsal.testing.FakeRefiner;
import org.lfsal.testing.FakeStudent;
import org.lfsal.testing.ShadowModel;
import org.robolectric.RobolectricTestRunner;
import org.robolectric.annotation.Config;
import org.robolectric.annotation.GraphicsMode;

/** Compares the library with the Python runtime, on {@code tests/vectors/pipeline.json}. */
@RunWith(RobolectricTestRunner.class)
@Config(sdk = 36, shadows = ShadowModel.class)
@GraphicsMode(GraphicsMode.Mode.NATIVE)
public class TestVectorsTest {
    private static final int SIZE = 256;

    private final FakeStudent student =
            new FakeStudent(SIZE, TestVectorsTest::computeProbabilities);
    private JSONObject vectors;
    private Segmenter segmenter;

    @Before
    public void setUp() throws Exception {
        File file = new File(REPOSITORY, "tests/vectors/pipeline.json");
        vectors = new JSONObject(new String(Files.readAllBytes(file.toPath())));
        ShadowModel.factory = new FakeRefiner().combineWith((model, useGpu, threads) -> student);
        segmenter = Segmenter.open(getApplication());
    }

    @Test
    public void boxesMatchPython() throws JSONException {
        for (JSONObject vector : listObjects(vectors, "boxes")) {
            List<Rect> actual =
                    RegionPredictor.selectBoxes(parseRegion(vector), parseBounds(vector));
            assertEquals(vector.getString("name"), parseBoxes(vector, "expected"),
                    Boxes.mergeBoxes(actual, parseBounds(vector)));
        }
    }

    @Test
    public void cropsMatchPython() throws JSONException {
        for (JSONObject vector : listObjects(vectors, "crops")) {
            JSONArray subjectBox = vector.optJSONArray("subject_box");
            Rect actual = CropSelector.selectCrop(
                    parseRegion(vector),
                    subjectBox == null ? new Rect() : parseBox(subjectBox),
                    vector.optDouble("aspect", Segmentation.ANY_ASPECT),
                    vector.getDouble("margin"));
            assertEquals(vector.toString(), parseBox(vector.getJSONArray("expected")), actual);
        }
    }

    @Test
    public void photosMatchPython() throws JSONException {
        for (JSONObject vector : listObjects(vectors, "photos")) {
            Segmentation result = segmenter.segmentImage(renderScene(vector));
            if (!vector.isNull("selection")) {
                result = result.select(parseSelection(vector));
            }
            assertSubjects(vector.getString("name"), vector, result);
            assertSimilarBoxes(vector.getString("name"), parseBoxes(vector, "regions"),
                    result.regions.stream().map(region -> region.box).toList());
        }
    }

    @Test
    public void streamsMatchPython() throws JSONException {
        for (JSONObject vector : listObjects(vectors, "streams")) {
            FrameStream stream = vector.isNull("selection")
                    ? segmenter.createStream() : segmenter.createStream(parseSelection(vector));
            List<JSONObject> frames = listObjects(vector, "frames");
            for (int index = 0; index < frames.size(); index++) {
                JSONObject frame = frames.get(index);
                String name = vector.getString("name") + ", frame " + index;
                student.runCount = 0;
                assertSubjects(name, frame, stream.segmentFrame(renderScene(frame)));
                assertEquals(name, frame.getInt("inference_count"), student.runCount);
            }
        }
    }

    @Test
    public void smoothingMatchesPython() throws JSONException {
        Rect box = new Rect(0, 0, 1, 1);
        for (JSONObject vector : listObjects(vectors, "smoothing")) {
            int[] pixels = {vector.getInt("distance")};
            Region actual = new TemporalSmoother(pixels, new int[1], box).smoothRegion(
                    new Region(box, 1, new int[] {vector.getInt("current")}),
                    new Region(box, 1, new int[] {vector.getInt("previous")}));
            assertEquals(vector.toString(), vector.getInt("expected"), actual.logits[0], 1);
        }
    }

    @Test
    public void blurMatchesPython() throws JSONException {
        JSONObject vector = vectors.getJSONObject("blur");
        Bitmap blur =
                segmenter.segmentImage(renderScene(vector)).renderBlur(vector.getDouble("radius"));
        for (JSONObject sample : listObjects(vector, "samples")) {
            JSONArray point = sample.getJSONArray("point");
            int expected = parseColor(sample, "color");
            int actual = blur.getPixel(point.getInt(0), point.getInt(1));
            for (int shift = 0; shift < 32; shift += 8) {
                assertEquals(sample.toString(), expected >> shift & 0xFF, actual >> shift & 0xFF,
                        vector.getInt("tolerance"));
            }
        }
    }

    @Test
    public void mattesOfRealModelsMatchPython() throws Exception {
        DesktopInterpreter.install();
        for (String modelName : List.of("mobile-int8", "mobile-fp16-float-input")) {
            File modelFile = new File(REPOSITORY, "weights/" + modelName + ".tflite");
            Segmenter.Options options = new Segmenter.Options().setModelFile(modelFile);
            try (Segmenter realSegmenter = Segmenter.open(getApplication(), options)) {
                for (JSONObject vector : listObjects(vectors, "mattes")) {
                    Bitmap cutout =
                            realSegmenter.segmentImage(readBitmap(vector, "image")).renderCutout();
                    double error = computeMeanAlphaError(readBitmap(vector, "matte"), cutout);
                    assertEquals(modelName + " " + vector, 0, error,
                            vector.getDouble("max_mean_error"));
                }
            }
        }
    }

    /** The vectors' student finds red objects, and blue ones only if they fill 10% of its input. */
    private static double[] computeProbabilities(int[] pixels) {
        long blueCount = Arrays.stream(pixels).filter(pixel -> (pixel & 0xFF) >= 128).count();
        int blueMask = blueCount >= 0.1 * pixels.length ? 0xFF : 0;
        return Arrays.stream(pixels)
                .map(pixel -> Math.max(pixel >> 16, pixel & blueMask))
                .mapToDouble(value -> 1 / (1 + Math.exp((127.5 - value) / 16)))
                .toArray();
    }

    private static double computeMeanAlphaError(Bitmap matte, Bitmap cutout) {
        int[] expected = Bitmaps.takePixels(matte);
        int[] actual = Bitmaps.takePixels(cutout);
        assertEquals(expected.length, actual.length);
        double errorSum = 0;
        for (int index = 0; index < expected.length; index++) {
            errorSum += Math.abs((expected[index] & 0xFF) - (actual[index] >>> 24));
        }
        return errorSum / 255 / expected.length;
    }

    private void assertSubjects(String name, JSONObject vector, Segmentation result)
            throws JSONException {
        List<Rect> actual = result.getSubjects().stream().map(Subject::getBox).toList();
        assertSimilarBoxes(name, parseBoxes(vector, "subjects"), actual);
    }

    private void assertSimilarBoxes(String name, List<Rect> expected, List<Rect> actual)
            throws JSONException {
        String message = name + ": expected " + expected + ", got " + actual;
        int tolerance = vectors.getInt("box_tolerance");
        assertEquals(message, expected.size(), actual.size());
        for (int index = 0; index < expected.size(); index++) {
            assertEquals(message, expected.get(index).left, actual.get(index).left, tolerance);
            assertEquals(message, expected.get(index).top, actual.get(index).top, tolerance);
            assertEquals(message, expected.get(index).right, actual.get(index).right, tolerance);
            assertEquals(message, expected.get(index).bottom, actual.get(index).bottom, tolerance);
        }
    }

    private static Bitmap readBitmap(JSONObject vector, String key) throws JSONException {
        return BitmapFactory.decodeFile(new File(REPOSITORY, vector.getString(key)).getPath());
    }

    private static Bitmap renderScene(JSONObject vector) throws JSONException {
        JSONObject scene = vector.getJSONObject("scene");
        Rect bounds = parseBounds(scene);
        Bitmap bitmap = Bitmaps.createBitmap(bounds.right, bounds.bottom);
        bitmap.eraseColor(parseColor(scene, "background"));
        JSONArray rectangles = scene.getJSONArray("rectangles");
        for (int index = 0; index < rectangles.length(); index++) {
            JSONObject rectangle = rectangles.getJSONObject(index);
            Paint paint = new Paint();
            paint.setColor(parseColor(rectangle, "color"));
            new Canvas(bitmap).drawRect(parseBox(rectangle.getJSONArray("box")), paint);
        }
        return bitmap;
    }

    private static Selection parseSelection(JSONObject vector) throws JSONException {
        JSONObject selection = vector.getJSONObject("selection");
        if (selection.has("box")) {
            return Selection.ofBox(parseBox(selection.getJSONArray("box")));
        }
        if (selection.has("largest")) {
            return Selection.ofLargest();
        }
        JSONArray array = selection.getJSONArray("points");
        Point[] points = new Point[array.length()];
        for (int index = 0; index < points.length; index++) {
            JSONArray point = array.getJSONArray(index);
            points[index] = new Point(point.getInt(0), point.getInt(1));
        }
        return Selection.ofPoints(points);
    }

    private static Region parseRegion(JSONObject vector) throws JSONException {
        int[] logits = new int[SIZE * SIZE];
        for (Rect box : parseBoxes(vector, "foreground")) {
            for (int y = box.top; y < box.bottom; y++) {
                Arrays.fill(logits, y * SIZE + box.left, y * SIZE + box.right, 255);
            }
        }
        return new Region(parseBounds(vector), SIZE, logits);
    }

    private static List<JSONObject> listObjects(JSONObject parent, String key)
            throws JSONException {
        JSONArray array = parent.getJSONArray(key);
        assertTrue(array.length() > 0);
        List<JSONObject> objects = new ArrayList<>();
        for (int index = 0; index < array.length(); index++) {
            objects.add(array.getJSONObject(index));
        }
        return objects;
    }

    private static int parseColor(JSONObject parent, String key) throws JSONException {
        JSONArray color = parent.getJSONArray(key);
        return Color.rgb(color.getInt(0), color.getInt(1), color.getInt(2));
    }

    private static Rect parseBounds(JSONObject parent) throws JSONException {
        JSONArray size = parent.getJSONArray("size");
        return new Rect(0, 0, size.getInt(0), size.getInt(1));
    }

    private static List<Rect> parseBoxes(JSONObject parent, String key) throws JSONException {
        JSONArray array = parent.getJSONArray(key);
        List<Rect> boxes = new ArrayList<>();
        for (int index = 0; index < array.length(); index++) {
            boxes.add(parseBox(array.getJSONArray(index)));
        }
        return boxes;
    }

    private static Rect parseBox(JSONArray box) throws JSONException {
        return new Rect(box.getInt(0), box.getInt(1), box.getInt(2), box.getInt(3));
    }
}
