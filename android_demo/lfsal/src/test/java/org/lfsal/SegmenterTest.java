package org.lfsal;

import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;
import static org.lfsal.testing.TestInterpreter.describeTensor;
import static org.robolectric.RuntimeEnvironment.getApplication;

import android.graphics.Bitmap;
import android.graphics.Color;
import android.graphics.ImageFormat;
import android.graphics.Rect;
import android.media.FakeImage;
import android.net.Uri;
import java.io.File;
import java.io.FileNotFoundException;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.IntBinaryOperator;
import org.junit.Before;
import org.junit.Test;
import org.junit.function.ThrowingRunnable;
import org.junit.runner.RunWith;
import org.lfsal.testing.FakeRefiner;
import org.lfsal.testing.FakeStudent;
import org.lfsal.testing.ShadowModel;
import org.robolectric.RobolectricTestRunner;
import org.robolectric.annotation.Config;
import org.robolectric.annotation.GraphicsMode;
import org.tensorflow.lite.DataType;

/** Tests the public API, with {@link FakeStudent} as the model. */
@RunWith(RobolectricTestRunner.class)
@Config(sdk = 36, shadows = ShadowModel.class)
@GraphicsMode(GraphicsMode.Mode.NATIVE)
public class SegmenterTest {
    private static final int WIDTH = 128;
    private static final int HEIGHT = 64;

    private final Rect subjectBox = new Rect(16, 8, 48, 40);
    private final FakeRefiner refiner = new FakeRefiner();
    private FakeStudent student = new FakeStudent();
    private Segmenter segmenter;

    @Before
    public void setUp() throws IOException {
        ShadowModel.factory = refiner.combineWith((file, useGpu, threadCount) -> student);
        segmenter = Segmenter.open(getApplication());
    }

    @Test
    public void resultHasSecondPassAndOutlivesSegmenter() {
        Segmentation result = segmenter.segmentImage(createBitmap(this::getScenePixel));
        segmenter.close();

        assertEquals(subjectBox, result.findBox());
        assertEquals(subjectBox.width(), result.renderCrop().getWidth());
        assertEquals(Color.RED, result.renderCutout().getPixel(30, 20));
        assertEquals(Color.TRANSPARENT, result.renderCutout().getPixel(100, 20));
        assertEquals(Color.WHITE, result.renderMatte().getPixel(30, 20));
        assertEquals(Color.BLACK, result.renderMatte().getPixel(100, 20));
        assertEquals(0x80FF0000, result.renderPreviewMask(0x80FF0000).getPixel(15, 20));
        assertEquals(2, student.runCount);
        assertEquals(1, refiner.runCount);
        assertEquals(1, refiner.closeCount);
    }

    @Test
    public void cutoutMixesInForegroundColorByItsWeight() {
        refiner.foregroundWeight = 0.25f;
        Bitmap cutout = segmenter.segmentImage(createBitmap(this::getScenePixel)).renderCutout();
        assertEquals(255, Color.alpha(cutout.getPixel(30, 20)));
        assertEquals(191, Color.red(cutout.getPixel(30, 20)), 1);
        assertEquals(64, Color.blue(cutout.getPixel(30, 20)), 1);
        assertEquals(Color.TRANSPARENT, cutout.getPixel(subjectBox.right + 1, 20));
    }

    @Test
    public void maskOutputsDoNotRunRefiner() {
        Segmentation result =
                segmenter.createStream().segmentFrame(createBitmap(this::getScenePixel));
        assertEquals(Color.WHITE, result.renderMask().getPixel(30, 20));
        assertEquals(Color.GREEN, result.renderOverlay().getPixel(100, 20));
        assertEquals(Color.RED, result.renderPreviewMask(Color.RED).getPixel(15, 20));
        assertEquals(0, refiner.runCount);
    }

    @Test
    public void subjectsAreMeasuredAndSelectable() {
        Rect smallBox = new Rect(80, 20, 100, 30);
        Bitmap image =
                createBitmap((x, y) -> smallBox.contains(x, y) ? Color.RED : getScenePixel(x, y));
        Segmentation result = segmenter.segmentImage(image);
        List<Subject> subjects = result.getSubjects();
        assertEquals(
                List.of(subjectBox, smallBox), subjects.stream().map(Subject::getBox).toList());

        Subject subject = subjects.get(1);
        assertEquals(200, subject.getArea());
        assertEquals(1, subject.getConfidence(), 0.001);
        assertEquals(Color.WHITE, subject.renderMask().getPixel(90, 25));
        assertEquals(Color.BLACK, subject.renderMask().getPixel(30, 20));

        Segmentation selected = result.select(Selection.ofSubject(subject));
        assertEquals(smallBox, selected.findBox());
        assertEquals(Color.RED, selected.renderCutout().getPixel(90, 25));
        assertEquals(Color.TRANSPARENT, selected.renderCutout().getPixel(30, 20));
        assertRejected("another result",
                () -> segmenter.segmentImage(image).select(Selection.ofSubject(subject)));
    }

    @Test
    public void everyOutputAcceptsImagesOfOneRowOrColumn() {
        for (int[] size : new int[][] {{1, 1}, {1, 900}, {900, 1}, {3, 2}}) {
            Bitmap image = Bitmap.createBitmap(size[0], size[1], Bitmap.Config.ARGB_8888);
            image.eraseColor(Color.RED);
            Segmentation result = segmenter.segmentImage(image);
            assertEquals(new Rect(0, 0, size[0], size[1]), result.findBox());
            for (Bitmap output : List.of(
                    result.select(Selection.ofPoint(0, 0)).renderCutout(),
                    result.renderBlur(0.004), result.renderBlur(0.1),
                    result.renderCrop(20, 2), result.renderCrop(0.05, 0))) {
                assertEquals(Color.RED, output.getPixel(output.getWidth() - 1, 0));
            }
        }
    }

    @Test
    public void modelInputIsAntialiased() {
        // Each input pixel averages 170 of these, and a single bilinear step would average 4.
        int[] noise = new Random(0).ints(1000 * 700, 0, 2)
                .map(bit -> bit == 0 ? Color.BLACK : Color.WHITE)
                .toArray();
        Bitmap image = Bitmap.createBitmap(noise, 1000, 700, Bitmap.Config.ARGB_8888);
        int[] pixels = Bitmaps.createModelInput(image, Bitmaps.getBounds(image), 64);
        double variance = Arrays.stream(pixels)
                .mapToDouble(pixel -> Math.pow(Color.blue(pixel) - 127.5, 2))
                .sum() / pixels.length;
        assertEquals(127.5 / Math.sqrt(170), Math.sqrt(variance), 2);
    }

    @Test
    public void tensorBufferQuantizesAndClampsInt8Values() {
        TensorBuffer tensor =
                new TensorBuffer(describeTensor("image", DataType.INT8, 0.5f, -128, 1, 1, 1, 3));
        tensor.writePixels(new int[] {0x000AFF});
        assertArrayEquals(new float[] {0, 10, 127.5f}, tensor.readValues(), 0);
    }

    @Test
    public void secondPassThatLosesSubjectIsDiscarded() throws IOException {
        student = new FakeStudent(rgb -> student.runCount == 1 && rgb == 0xFF0000 ? 1 : 0);
        Segmentation result =
                Segmenter.open(getApplication()).segmentImage(createBitmap(this::getScenePixel));
        assertEquals(2, student.runCount);
        assertEquals(Color.RED, result.renderCutout().getPixel(30, 20));
    }

    @Test
    public void blurSmoothsBackgroundWithoutHalo() {
        Bitmap image = createBitmap((x, y) -> subjectBox.contains(x, y) ? Color.RED
                : x / 2 % 2 == 0 ? Color.GREEN : Color.BLACK);
        Bitmap blur = segmenter.segmentImage(image).renderBlur(0.05);
        assertEquals(Color.RED, blur.getPixel(30, 20));
        assertEquals(Color.green(blur.getPixel(100, 20)), Color.green(blur.getPixel(102, 20)), 2);
        assertTrue(Color.red(blur.getPixel(subjectBox.right + 2, 20)) < 10);
    }

    @Test
    public void imageWithoutSubjectGivesEmptyOutputs() throws IOException {
        student = new FakeStudent(rgb -> 0.49);
        Segmentation result = Segmenter.open(getApplication())
                .segmentImage(createBitmap(this::getScenePixel));
        assertFalse(result.hasForeground());
        assertNull(result.findBox());
        assertEquals(Color.TRANSPARENT, result.renderCutout().getPixel(30, 20));
        assertEquals(Color.TRANSPARENT, result.renderPreviewMask(Color.RED).getPixel(30, 20));
        assertEquals(Color.BLACK, result.renderMask().getPixel(30, 20));
        assertEquals(WIDTH, result.renderCrop().getWidth());
        assertEquals(HEIGHT, result.renderCrop(1, 0.1).getWidth());
    }

    @Test
    public void transparentPixelsAreNeverForeground() throws IOException {
        student = new FakeStudent(rgb -> 1);
        Bitmap image = createBitmap((x, y) -> subjectBox.contains(x, y) ? Color.RED : 0);
        Segmentation result = Segmenter.open(getApplication()).segmentImage(image);
        assertEquals(subjectBox, result.findBox());
        assertEquals(Color.BLACK, result.renderMatte().getPixel(100, 20));
        assertEquals(Color.TRANSPARENT, result.renderBlur().getPixel(100, 20));
    }

    @Test
    public void segmentImageAcceptsOtherBitmapConfigurations() {
        Bitmap image = createBitmap(this::getScenePixel);
        Bitmap.Config[] configs = {
            Bitmap.Config.RGB_565, Bitmap.Config.RGBA_F16, Bitmap.Config.HARDWARE
        };
        for (Bitmap.Config config : configs) {
            assertEquals(subjectBox, segmenter.segmentImage(image.copy(config, false)).findBox());
        }
    }

    @Test
    public void frameResultIsUprightAndOutlivesFrameAndLaterFrames() {
        FrameStream stream = segmenter.createStream();
        FakeImage frame = new FakeImage(WIDTH, HEIGHT, this::getScenePixel);
        Segmentation result = stream.segmentFrame(frame, 90);
        frame.close();
        stream.segmentFrame(frame, 90);

        Bitmap cutout = result.renderCutout();
        assertEquals(HEIGHT, cutout.getWidth());
        assertEquals(255, Color.red(cutout.getPixel(40, 30)), 2);
        assertEquals(Color.TRANSPARENT, cutout.getPixel(10, 30));
    }

    @Test
    public void segmentFrameAppliesCropRect() {
        FakeImage frame = new FakeImage(WIDTH, HEIGHT, this::getScenePixel);
        frame.cropRect.set(subjectBox);
        Rect box = segmenter.createStream().segmentFrame(frame, 0).findBox();
        assertEquals(new Rect(0, 0, subjectBox.width(), subjectBox.height()), box);
    }

    @Test
    public void streamSmoothsUntilReset() throws IOException {
        student = new FakeStudent(rgb -> rgb == 0 ? 0.8 : 0.6);
        FrameStream stream = Segmenter.open(getApplication()).createStream();
        Bitmap secondFrame = createBitmap((x, y) -> 0xFF000001);
        stream.segmentFrame(createBitmap((x, y) -> Color.BLACK));
        assertEquals(0.775, stream.segmentFrame(secondFrame).getProbabilities()[0], 0.01);
        stream.reset();
        assertEquals(0.6, stream.segmentFrame(secondFrame).getProbabilities()[0], 0.01);
    }

    @Test
    public void invalidArgumentsAreRejectedByName() {
        FrameStream stream = segmenter.createStream();
        FakeImage frame = new FakeImage(WIDTH, HEIGHT, this::getScenePixel);
        Segmentation result = stream.segmentFrame(frame, 0);
        assertRejected("rotationDegrees", () -> stream.segmentFrame(frame, 45));
        frame.format = ImageFormat.JPEG;
        assertRejected("YUV_420_888", () -> stream.segmentFrame(frame, 0));
        assertRejected("radius", () -> result.renderBlur(12));
        assertRejected("aspect", () -> result.renderCrop(Double.NaN, 0));
        assertRejected("margin", () -> result.renderCrop(1, -1));
        assertRejected("point must be inside the 128x64 image",
                () -> result.select(Selection.ofPoint(WIDTH, 0)));
        for (Rect box : List.of(new Rect(-1, 0, 9, 9), new Rect(5, 5, 5, 9))) {
            assertRejected("box must be", () -> result.select(Selection.ofBox(box)));
        }
        assertRejected("[1, 3, 8, 8]",
                () -> new TensorBuffer(describeTensor("image", DataType.UINT8, 0, 0, 1, 3, 8, 8)));
        assertRejected("not a saliency model", () -> Segmenter.open(
                getApplication(), new Segmenter.Options().setModelAsset("refiner-frame.tflite")));
        assertRejected("threadCount", () -> new Segmenter.Options().setThreadCount(0));
        assertRejected("25 megapixels", () -> segmenter.segmentImage(
                Bitmap.createBitmap(5001, 5000, Bitmap.Config.ALPHA_8)));
    }

    @Test
    public void openReportsMissingModel() {
        Segmenter.Options options = new Segmenter.Options().setModelAsset("missing.tflite");
        assertThrows(FileNotFoundException.class, () -> Segmenter.open(getApplication(), options));
    }

    @Test
    public void closeIsIdempotentAndInvalidatesStreams() {
        FrameStream stream = segmenter.createStream();
        Bitmap image = createBitmap(this::getScenePixel);
        segmenter.close();
        segmenter.close();
        assertEquals(1, student.closeCount);
        assertThrows(IllegalStateException.class, () -> segmenter.segmentImage(image));
        assertThrows(IllegalStateException.class, () -> stream.segmentFrame(image));
    }

    @Test
    public void onlyGpuSegmenterIsBoundToItsThread() throws IOException {
        Segmenter gpuSegmenter =
                Segmenter.open(getApplication(), new Segmenter.Options().setUseGpu(true));
        CompletableFuture.runAsync(segmenter::warmUp).join();
        CompletionException error = assertThrows(
                CompletionException.class, CompletableFuture.runAsync(gpuSegmenter::warmUp)::join);
        assertTrue(error.getCause().getMessage().contains("the thread that opened it"));
        assertEquals(1, student.runCount);
    }

    @Test
    public void loadBitmapSubsamplesOnlyAboveLimit() throws IOException {
        assertEquals(4000, encodeAndLoadBitmap(4000, 3000).getWidth());
        assertEquals(2551, encodeAndLoadBitmap(5102, 5000).getWidth());
    }

    private static Bitmap encodeAndLoadBitmap(int width, int height) throws IOException {
        File file = new File(getApplication().getCacheDir(), "image.jpg");
        try (OutputStream stream = new FileOutputStream(file)) {
            Bitmap.createBitmap(width, height, Bitmap.Config.RGB_565)
                    .compress(Bitmap.CompressFormat.JPEG, 50, stream);
        }
        return BitmapLoader.loadBitmap(getApplication().getContentResolver(), Uri.fromFile(file));
    }

    private static void assertRejected(String expectedText, ThrowingRunnable call) {
        String message = assertThrows(IllegalArgumentException.class, call).getMessage();
        assertTrue(message, message.contains(expectedText));
    }

    private int getScenePixel(int x, int y) {
        return subjectBox.contains(x, y) ? Color.RED : Color.GREEN;
    }

    private static Bitmap createBitmap(IntBinaryOperator getPixel) {
        int[] pixels = new int[WIDTH * HEIGHT];
        for (int i = 0; i < pixels.length; i++) {
            pixels[i] = getPixel.applyAsInt(i % WIDTH, i / WIDTH);
        }
        return Bitmap.createBitmap(pixels, WIDTH, HEIGHT, Bitmap.Config.ARGB_8888);
    }
}
