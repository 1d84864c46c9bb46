package org.lfsal;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;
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
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.IntBinaryOperator;
import org.junit.Before;
import org.junit.Test;
import org.junit.function.ThrowingRunnable;
import org.junit.runner.RunWith;
import org.lfsal.testing.FakeModelRunner;
import org.lfsal.testing.ShadowLiteRtRunner;
import org.robolectric.RobolectricTestRunner;
import org.robolectric.annotation.Config;
import org.robolectric.annotation.GraphicsMode;

/** Tests the public API, with {@link FakeModelRunner} as the model. */
@RunWith(RobolectricTestRunner.class)
@Config(sdk = 36, shadows = ShadowLiteRtRunner.class)
@GraphicsMode(GraphicsMode.Mode.NATIVE)
public class SegmenterTest {
    private static final int WIDTH = 128;
    private static final int HEIGHT = 64;

    private final Rect subjectBox = new Rect(16, 8, 48, 40);
    private FakeModelRunner runner = new FakeModelRunner();
    private Segmenter segmenter;

    @Before
    public void setUp() throws IOException {
        ShadowLiteRtRunner.factory = (model, useGpu, threadCount) -> runner;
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
        assertEquals(2, runner.runCount);
    }

    @Test
    public void secondPassThatLosesSubjectIsDiscarded() throws IOException {
        runner = new FakeModelRunner(
                FakeModelRunner.SIZE, rgb -> runner.runCount == 1 && rgb == 0xFF0000 ? 1 : 0);
        Segmentation result =
                Segmenter.open(getApplication()).segmentImage(createBitmap(this::getScenePixel));
        assertEquals(2, runner.runCount);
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
        runner = new FakeModelRunner(FakeModelRunner.SIZE, rgb -> 0.49);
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
        runner = new FakeModelRunner(FakeModelRunner.SIZE, rgb -> 1);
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
        assertEquals(2, runner.runCount);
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
        runner = new FakeModelRunner(FakeModelRunner.SIZE, rgb -> rgb == 0 ? 0.4 : 0.6);
        FrameStream stream = Segmenter.open(getApplication()).createStream();
        Bitmap secondFrame = createBitmap((x, y) -> 0xFF000001);
        stream.segmentFrame(createBitmap((x, y) -> Color.BLACK));
        assertEquals(0.42, stream.segmentFrame(secondFrame).getProbabilities()[0], 1e-4);
        stream.reset();
        assertEquals(0.6, stream.segmentFrame(secondFrame).getProbabilities()[0], 1e-4);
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
        assertEquals(1, runner.closeCount);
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
        assertEquals(1, runner.runCount);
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
