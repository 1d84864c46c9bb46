package org.lfsal.demo;

import static android.hardware.camera2.CameraCharacteristics.LENS_FACING_BACK;
import static android.hardware.camera2.CameraCharacteristics.LENS_FACING_FRONT;
import static android.media.ExifInterface.ORIENTATION_NORMAL;
import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertNotEquals;
import static org.junit.Assert.assertNotNull;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;
import static org.lfsal.demo.Activities.IMAGE_URI;
import static org.lfsal.demo.Activities.addCamera;
import static org.lfsal.demo.Activities.clickView;
import static org.lfsal.demo.Activities.createSendIntent;
import static org.lfsal.demo.Activities.deliverFrame;
import static org.lfsal.demo.Activities.launchActivity;
import static org.lfsal.demo.Activities.launchCameraActivity;
import static org.lfsal.demo.Activities.renderView;
import static org.lfsal.demo.Activities.shareImage;
import static org.lfsal.demo.Activities.waitUntilIdle;
import static org.robolectric.Shadows.shadowOf;

import android.Manifest;
import android.app.Activity;
import android.app.Application;
import android.content.Intent;
import android.content.pm.PackageManager;
import android.graphics.Bitmap;
import android.graphics.BitmapFactory;
import android.graphics.Canvas;
import android.graphics.Color;
import android.graphics.Paint;
import android.graphics.Rect;
import android.graphics.drawable.BitmapDrawable;
import android.media.ExifInterface;
import android.media.FakeImage;
import android.media.Image;
import android.net.Uri;
import android.os.Bundle;
import android.os.Looper;
import android.util.Log;
import android.util.Size;
import android.view.MotionEvent;
import android.view.View;
import android.widget.ImageView;
import android.widget.Spinner;
import android.widget.TextView;
import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.FileNotFoundException;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.file.Files;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.json.JSONObject;
import org.junit.Before;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.lfsal.testing.FakeRefiner;
import org.lfsal.testing.FakeStudent;
import org.lfsal.testing.ShadowModel;
import org.robolectric.Robolectric;
import org.robolectric.RobolectricTestRunner;
import org.robolectric.RuntimeEnvironment;
import org.robolectric.android.controller.ActivityController;
import org.robolectric.annotation.Config;
import org.robolectric.annotation.GraphicsMode;
import org.robolectric.annotation.Implementation;
import org.robolectric.annotation.Implements;
import org.robolectric.shadows.ShadowLog;
import org.robolectric.shadows.ShadowToast;

/** Tests the activities under Robolectric, with {@link FakeStudent} as the model. */
@RunWith(RobolectricTestRunner.class)
@Config(
        sdk = 36,
        qualifiers = "w360dp-h720dp-xhdpi",
        shadows = {ShadowModel.class, ActivitiesTest.ShadowDelegateLog.class})
@GraphicsMode(GraphicsMode.Mode.NATIVE)
public class ActivitiesTest {
    /** "TFL3", which is at byte offset 4 of every TFLite file. */
    private static final int TFLITE_FILE_IDENTIFIER = 0x54464C33;

    private static final int THREAD_JOIN_TIMEOUT_MILLIS = 10_000;

    // Quadrant indices, in row-major order.
    private static final int TOP_LEFT = 0;
    private static final int TOP_RIGHT = 1;
    private static final int BOTTOM_LEFT = 2;
    private static final int BOTTOM_RIGHT = 3;

    private final List<FakeStudent> createdStudents = new CopyOnWriteArrayList<>();
    private Application application;

    /** What LiteRT logs when it loads a model. */
    private String delegateMessage = "";

    /** What LiteRT throws for the GPU delegate, or null if the delegate works. */
    private String gpuErrorMessage = ErrorMessagesTest.GPU_FAILURE_MESSAGE;

    /** Replaces the logcat process with Robolectric's log. */
    @Implements(className = "org.lfsal.demo.DelegateLog", isInAndroidSdk = false)
    public static class ShadowDelegateLog {
        @Implementation
        protected static String runLogcat() {
            return ShadowLog.getLogs().stream()
                    .map(item -> item.msg)
                    .collect(Collectors.joining("\n"));
        }
    }

    @Before
    public void setUp() {
        application = RuntimeEnvironment.getApplication();
        Robolectric.setupContentProvider(CutoutProvider.class, CutoutProvider.AUTHORITY);
        ShadowModel.factory = new FakeRefiner().combineWith((modelBuffer, useGpu, threadCount) -> {
            assertEquals(TFLITE_FILE_IDENTIFIER, modelBuffer.getInt(4));
            assertFalse(Looper.getMainLooper().isCurrentThread());
            if (useGpu && gpuErrorMessage != null) {
                throw new IllegalArgumentException(gpuErrorMessage);
            }
            Log.i("tflite", delegateMessage);
            FakeStudent student = new FakeStudent();
            createdStudents.add(student);
            return student;
        });
    }

    @Test
    public void photoActivityAppliesEveryExifOrientation() throws Exception {
        // The expected foreground quadrant for EXIF orientations 1 to 8.
        int[] foregroundQuadrants = {
            TOP_LEFT, TOP_RIGHT, BOTTOM_RIGHT, BOTTOM_LEFT,
            TOP_LEFT, TOP_RIGHT, BOTTOM_RIGHT, BOTTOM_LEFT
        };
        for (int orientation = 1; orientation <= 8; orientation++) {
            ActivityController<PhotoActivity> controller =
                    shareImage(createJpeg(120, 80, orientation));
            clickView(controller, R.id.mask);
            Bitmap mask = getDisplayedBitmap(controller);
            int expectedWidth = orientation <= 4 ? 120 : 80;
            assertEquals(expectedWidth, mask.getWidth());
            for (int quadrant = 0; quadrant < 4; quadrant++) {
                boolean isForeground = quadrant == foregroundQuadrants[orientation - 1];
                int expectedColor = isForeground ? Color.WHITE : Color.BLACK;
                assertEquals(expectedColor, getQuadrantColor(mask, quadrant));
            }
            controller.close();
        }
    }

    @Test
    public void photoActivityRestoresImageAndClosesModelOnRecreation() throws Exception {
        ActivityController<PhotoActivity> controller =
                shareImage(createJpeg(3000, 200, ORIENTATION_NORMAL));
        clickView(controller, R.id.cutout);
        RuntimeEnvironment.setQualifiers("+land");
        Thread originalWorkerThread = controller.get().worker.handler.getLooper().getThread();

        waitUntilIdle(controller.recreate());
        originalWorkerThread.join(THREAD_JOIN_TIMEOUT_MILLIS);

        assertEquals(1, createdStudents.get(0).closeCount);
        Bitmap cutout = getDisplayedBitmap(controller);
        assertEquals(2048, cutout.getWidth());
        assertEquals(255, Color.alpha(getQuadrantColor(cutout, TOP_LEFT)));
        assertEquals(Color.TRANSPARENT, getQuadrantColor(cutout, BOTTOM_RIGHT));
    }

    @Test
    public void tapSelectsSubjectOfPhotoAndSecondTapRestoresAll() throws Exception {
        ByteArrayOutputStream png = new ByteArrayOutputStream();
        int[] pixels = IntStream.range(0, 640 * 480)
                .map(index -> getTwoSubjectPixel(index % 640, index / 640))
                .toArray();
        Bitmap.createBitmap(pixels, 640, 480, Bitmap.Config.ARGB_8888)
                .compress(Bitmap.CompressFormat.PNG, 100, png);
        ActivityController<PhotoActivity> controller = shareImage(png.toByteArray());
        clickView(controller, R.id.cutout);

        tapView(controller, R.id.result_image, 0.75f, 0.4f);
        assertEquals(
                application.getString(R.string.nothing_selected_status), getStatusText(controller));
        assertVisibleQuadrants(getDisplayedBitmap(controller), TOP_LEFT, BOTTOM_RIGHT);

        tapView(controller, R.id.result_image, 0.75f, 0.6f);
        assertVisibleQuadrants(getDisplayedBitmap(controller), BOTTOM_RIGHT);
        waitUntilIdle(controller.recreate());
        assertVisibleQuadrants(getDisplayedBitmap(controller), BOTTOM_RIGHT);

        tapView(controller, R.id.result_image, 0.5f, 0.5f);
        assertVisibleQuadrants(getDisplayedBitmap(controller), TOP_LEFT, BOTTOM_RIGHT);
    }

    @Test
    public void tapSelectsSubjectOfMirroredPreviewAndSecondTapRestoresAll() {
        addCamera(LENS_FACING_FRONT, 270);
        ActivityController<CameraActivity> controller = launchCameraActivity();
        Image frame = new FakeImage(640, 480, ActivitiesTest::getTwoSubjectPixel);

        tapView(controller, R.id.mask_overlay, 0.25f, 0.3f);
        assertVisibleQuadrants(renderOverlay(controller, frame), TOP_LEFT);
        tapView(controller, R.id.mask_overlay, 0.5f, 0.5f);
        assertVisibleQuadrants(renderOverlay(controller, frame), TOP_LEFT, BOTTOM_RIGHT);
    }

    @Test
    public void photoActivityReportsUndecodableImage() {
        ActivityController<PhotoActivity> controller = shareImage("<html>".getBytes());
        assertTrue(getStatusText(controller).contains("cannot decode " + IMAGE_URI));
        assertFalse(controller.get().findViewById(R.id.save).isEnabled());
    }

    @Test
    public void photoActivityExplainsShareWithoutContentUri() {
        Intent[] intents = {
            createSendIntent(Uri.parse("file:///a.jpg")),
            new Intent(Intent.ACTION_SEND).putExtra(Intent.EXTRA_STREAM, "content://images/1"),
            new Intent(Intent.ACTION_SEND).putExtra(Intent.EXTRA_STREAM, new Bundle()),
            new Intent(Intent.ACTION_SEND)
        };
        for (Intent intent : intents) {
            String status = getStatusText(launchActivity(PhotoActivity.class, intent));
            assertEquals(application.getString(R.string.unsupported_share), status);
        }
    }

    @Test
    public void gpuSwitchSelectsBundledFloatModel() throws Exception {
        gpuErrorMessage = null;
        ActivityController<PhotoActivity> controller = launchPhotoActivity();
        Spinner modelSpinner = controller.get().findViewById(R.id.model);

        clickView(controller, R.id.gpu);
        assertEquals("mobile-fp16-float-input.tflite", modelSpinner.getSelectedItem());
        assertNull(ShadowToast.getLatestToast());
        assertNotNull(getDisplayedBitmap(controller));

        clickView(controller, R.id.gpu);
        assertEquals("mobile-int8.tflite", modelSpinner.getSelectedItem());
    }

    @Test
    public void blurModeSharesOpaqueImageAtFullResolution() throws Exception {
        ActivityController<PhotoActivity> controller =
                shareImage(createJpeg(2400, 200, ORIENTATION_NORMAL));
        clickView(controller, R.id.blur);
        Uri uri = shareCutout(controller);
        try (InputStream stream = application.getContentResolver().openInputStream(uri)) {
            Bitmap blur = BitmapFactory.decodeStream(stream);
            assertEquals(2400, blur.getWidth());
            assertTrue(Color.red(getQuadrantColor(blur, TOP_LEFT)) > 240);
            assertTrue(Color.green(getQuadrantColor(blur, BOTTOM_RIGHT)) > 240);
        }
    }

    @Test
    public void photoActivityFallsBackToCpuWhenGpuDelegateFails() throws Exception {
        ActivityController<PhotoActivity> controller = launchPhotoActivity();
        clickView(controller, R.id.gpu);
        assertTrue(ShadowToast.getTextOfLatestToast().contains("Init: No EGL display"));

        // The image contains no blue, so any blue comes from the overlay color.
        Bitmap overlay = getDisplayedBitmap(controller);
        assertTrue(Color.blue(getQuadrantColor(overlay, TOP_LEFT)) > 30);
        assertTrue(Color.blue(getQuadrantColor(overlay, BOTTOM_RIGHT)) < 10);
    }

    @Test
    public void photoActivityResultViewFillsMostOfWindow() throws Exception {
        Activity activity = shareImage(createJpeg(400, 500, ORIENTATION_NORMAL)).get();
        Bitmap screenshot = renderView(activity.getWindow().getDecorView());
        int width = screenshot.getWidth();
        int height = screenshot.getHeight();
        assertTrue(activity.findViewById(R.id.result_image).getHeight() > height / 2);
        assertTrue(Color.green(screenshot.getPixel(width * 3 / 4, height / 2)) > 240);
    }

    @Test
    public void saveWritesCutoutToSelectedUri() throws Exception {
        ActivityController<PhotoActivity> controller = launchPhotoActivity();
        Uri outputUri = CutoutProvider.createUri();

        clickView(controller, R.id.save);
        Intent requestIntent = shadowOf(application).getNextStartedActivity();
        Intent resultIntent = new Intent().setData(outputUri);
        shadowOf(controller.get()).receiveResult(requestIntent, Activity.RESULT_OK, resultIntent);
        waitUntilIdle(controller);

        assertEquals(application.getString(R.string.saved), getStatusText(controller));
        assertContainsCutout(outputUri);
    }

    @Test
    public void shareSendsReadableCutoutUri() throws Exception {
        assertContainsCutout(shareCutout(launchPhotoActivity()));
    }

    @Test
    public void shareDeletesPreviouslySharedCutout() throws Exception {
        ActivityController<PhotoActivity> controller = launchPhotoActivity();
        Uri firstUri = shareCutout(controller);
        Uri secondUri = shareCutout(controller);

        assertNotEquals(firstUri, secondUri);
        assertArrayEquals(
                new String[] {secondUri.getLastPathSegment() + ".png"},
                application.getCacheDir().list((directory, name) -> name.endsWith(".png")));
        assertThrows(FileNotFoundException.class, () -> assertContainsCutout(firstUri));
        assertContainsCutout(secondUri);
    }

    @Test
    public void shareDeletesCutoutsOfEarlierProcessesAndKeepsOtherCacheFiles() throws Exception {
        File staleCutoutFile = new File(application.getCacheDir(), UUID.randomUUID() + ".png");
        File unrelatedFile = new File(application.getCacheDir(), "thumbnail.png");
        assertTrue(staleCutoutFile.createNewFile());
        assertTrue(unrelatedFile.createNewFile());

        shareCutout(launchPhotoActivity());

        assertFalse(staleCutoutFile.exists());
        assertTrue(unrelatedFile.exists());
    }

    @Test
    public void cameraActivityReportsDeniedPermission() {
        ActivityController<CameraActivity> controller =
                launchActivity(CameraActivity.class, new Intent());
        CameraActivity activity = controller.get();
        String[] permissions = shadowOf(activity).getLastRequestedPermission().requestedPermissions;
        assertArrayEquals(new String[] {Manifest.permission.CAMERA}, permissions);

        int[] grantResults = {PackageManager.PERMISSION_DENIED};
        activity.onRequestPermissionsResult(0, permissions, grantResults);
        waitUntilIdle(controller);

        String expectedStatus = application.getString(R.string.camera_permission_denied);
        assertEquals(expectedStatus, getStatusText(controller));
        assertNull(activity.cameraSource);
    }

    @Test
    public void cameraActivityReportsMissingCamera() {
        ActivityController<CameraActivity> controller = launchCameraActivity();
        assertEquals(application.getString(R.string.camera_unavailable), getStatusText(controller));
        assertNull(controller.get().cameraSource);
    }

    @Test
    public void cameraActivityFallsBackToFrontCamera() {
        addCamera(LENS_FACING_FRONT, 270);
        assertTrue(launchCameraActivity().get().cameraSource.frontFacing);
    }

    @Test
    public void cameraActivityOrientsOverlayForBackAndFrontCameras() {
        addCamera(LENS_FACING_FRONT, 270);
        addCamera(LENS_FACING_BACK, 90);
        ActivityController<CameraActivity> controller = launchCameraActivity();
        CameraActivity activity = controller.get();
        assertEquals(new Size(640, 480), activity.cameraSource.frameSize);

        // The frame's foreground is at the top left. The back camera's frames are rotated by 90
        // degrees; the front camera's are rotated by 270 degrees and then mirrored.
        for (int expectedQuadrant : new int[] {TOP_RIGHT, BOTTOM_RIGHT}) {
            assertVisibleQuadrants(renderOverlay(controller, createVgaFrame()), expectedQuadrant);
            clickView(controller, R.id.switch_camera);
        }
    }

    @Test
    public void cameraActivityDrawsBlurredFrame() {
        addCamera(LENS_FACING_BACK, 90);
        ActivityController<CameraActivity> controller = launchCameraActivity();
        clickView(controller, R.id.blur);
        Bitmap overlay = renderOverlay(controller, createVgaFrame());
        assertTrue(Color.red(getQuadrantColor(overlay, TOP_RIGHT)) > 240);
        assertTrue(Color.green(getQuadrantColor(overlay, BOTTOM_LEFT)) > 240);
    }

    @Test
    public void computeFrameRotationReversesDirectionForFrontCamera() {
        addCamera(LENS_FACING_FRONT, 270);
        addCamera(LENS_FACING_BACK, 90);
        ActivityController<CameraActivity> controller = launchCameraActivity();
        for (int[] expectedDegrees : new int[][] {{90, 0, 270, 180}, {270, 0, 90, 180}}) {
            CameraSource source = controller.get().cameraSource;
            for (int index = 0; index < 4; index++) {
                assertEquals(expectedDegrees[index], source.computeFrameRotation(90 * index));
            }
            clickView(controller, R.id.switch_camera);
        }
    }

    @Test
    public void cameraActivityClosesCameraWhileStopped() {
        addCamera(LENS_FACING_BACK, 90);
        ActivityController<CameraActivity> controller = launchCameraActivity();
        CameraActivity activity = controller.get();
        assertNotNull(activity.cameraSource);

        controller.pause().stop();
        assertNull(activity.cameraSource);

        controller.restart();
        assertNotNull(activity.cameraSource);
    }

    @Test
    public void benchmarkActivityWritesMetricsAndClosesModel() throws Exception {
        JSONObject report = runBenchmark("cpu");
        assertEquals("7", report.getString("id"));
        assertTrue(report.getString("model").endsWith("/model.tflite"));
        assertEquals("cpu", report.getString("delegate"));
        assertEquals(1, report.getInt("threads"));
        assertEquals(5, report.getInt("runs"));
        String[] metricKeys = {"load_ms", "first_run_ms", "p50_ms", "p95_ms", "fps", "peak_mb"};
        for (String key : metricKeys) {
            assertTrue(key, report.getDouble(key) > 0);
        }
        assertEquals(1, createdStudents.get(0).closeCount);
    }

    @Test
    public void benchmarkActivityReportsGpuErrorWithoutFallback() throws Exception {
        assertEquals(
                "TfLiteGpuDelegate Init: No EGL display", runBenchmark("gpu").getString("error"));
        assertTrue(createdStudents.isEmpty());
    }

    @Test
    public void benchmarkActivityReportsOpCountsOfRequestedDelegate() throws Exception {
        gpuErrorMessage = null;
        delegateMessage = formatDelegation(120, 122, "TfLiteGpuDelegateV2")
                + formatDelegation(1, 3, "TfLiteXNNPackDelegate");
        JSONObject report = runBenchmark("gpu");
        assertEquals(120, report.getInt("delegated_op_count"));
        assertEquals(122, report.getInt("op_count"));

        delegateMessage = formatDelegation(121, 122, "TfLiteXNNPackDelegate");
        assertEquals(121, runBenchmark("cpu").getInt("delegated_op_count"));
    }

    @Test
    public void benchmarkActivityOmitsOpCountsThatWereNotLogged() throws Exception {
        gpuErrorMessage = null;
        delegateMessage = "Created 1 GPU delegate kernels.";
        JSONObject report = runBenchmark("gpu");
        assertTrue(report.has("p50_ms"));
        assertFalse(report.has("op_count"));
    }

    @Test
    public void benchmarkActivityRejectsGpuRunThatTheLogDoesNotConfirm() throws Exception {
        gpuErrorMessage = null;
        Log.i("tflite", formatDelegation(122, 122, "TfLiteGpuDelegateV2")); // An earlier model.
        String cpuDelegation = formatDelegation(122, 122, "TfLiteXNNPackDelegate");
        for (String message : List.of("", "Created 0 GPU delegate kernels.\n" + cpuDelegation)) {
            delegateMessage = message;
            JSONObject report = runBenchmark("gpu");
            assertTrue(report.getString("error").contains("may have run on the CPU"));
            assertFalse(report.has("p50_ms"));
        }
    }

    private static String formatDelegation(int delegatedOpCount, int opCount, String delegate) {
        return "Replacing " + delegatedOpCount + " out of " + opCount + " node(s) with delegate ("
                + delegate + ") node, yielding 2 partitions for the whole graph.\n";
    }

    /** Encodes a green image whose top-left quadrant, before EXIF orientation, is red. */
    private byte[] createJpeg(int width, int height, int exifOrientation) throws IOException {
        Bitmap bitmap = Bitmap.createBitmap(width, height, Bitmap.Config.RGB_565);
        bitmap.eraseColor(Color.GREEN);
        Paint redPaint = new Paint();
        redPaint.setColor(Color.RED);
        new Canvas(bitmap).drawRect(0, 0, width / 2f, height / 2f, redPaint);

        File file = new File(application.getCacheDir(), "image.jpg");
        try (OutputStream stream = new FileOutputStream(file)) {
            bitmap.compress(Bitmap.CompressFormat.JPEG, 90, stream);
        }
        ExifInterface exif = new ExifInterface(file.getPath());
        exif.setAttribute(ExifInterface.TAG_ORIENTATION, Integer.toString(exifOrientation));
        exif.saveAttributes();
        return Files.readAllBytes(file.toPath());
    }

    /** Creates a 640 x 480 frame whose top-left quadrant is the fake model's foreground. */
    private static Image createVgaFrame() {
        return new FakeImage(640, 480, (x, y) -> x < 320 && y < 240 ? Color.RED : Color.GREEN);
    }

    /** Returns a pixel of a 640 x 480 image with subjects at the top left and the bottom right. */
    private static int getTwoSubjectPixel(int x, int y) {
        return x < 280 && y < 200 || x >= 360 && y >= 280 ? Color.RED : Color.GREEN;
    }

    /** Taps the window at a position that is given as fractions of a view's sides. */
    private static void tapView(
            ActivityController<? extends BaseActivity> controller, int viewId, float x, float y) {
        View view = controller.get().findViewById(viewId);
        Rect bounds = new Rect();
        view.getGlobalVisibleRect(bounds);
        for (int action : new int[] {MotionEvent.ACTION_DOWN, MotionEvent.ACTION_UP}) {
            controller.get().dispatchTouchEvent(MotionEvent.obtain(0, 0, action,
                    bounds.left + x * bounds.width(), bounds.top + y * bounds.height(), 0));
        }
        shadowOf(Looper.getMainLooper()).idle();
        waitUntilIdle(controller);
    }

    private static void assertVisibleQuadrants(Bitmap bitmap, int... expectedQuadrants) {
        assertArrayEquals(expectedQuadrants, IntStream.range(0, 4)
                .filter(quadrant -> getQuadrantColor(bitmap, quadrant) != Color.TRANSPARENT)
                .toArray());
    }

    /** Delivers a frame and renders the views over the preview. */
    private static Bitmap renderOverlay(
            ActivityController<CameraActivity> controller, Image frame) {
        deliverFrame(controller, frame);
        return renderView((View) controller.get().findViewById(R.id.mask_overlay).getParent());
    }

    private ActivityController<PhotoActivity> launchPhotoActivity() throws IOException {
        return shareImage(createJpeg(120, 80, ORIENTATION_NORMAL));
    }

    /** Runs BenchmarkActivity with the documented intent extras and parses its report. */
    private JSONObject runBenchmark(String delegate) throws Exception {
        File modelFile = new File(application.getCacheDir(), "model.tflite");
        Files.write(modelFile.toPath(), "....TFL3".getBytes());
        Intent intent = new Intent()
                .putExtra("id", "7")
                .putExtra("model", modelFile.getPath())
                .putExtra("delegate", delegate)
                .putExtra("threads", 1)
                .putExtra("runs", 5);
        launchActivity(BenchmarkActivity.class, intent);
        File reportFile = new File(application.getExternalFilesDir(null), "benchmark.json");
        return new JSONObject(new String(Files.readAllBytes(reportFile.toPath())));
    }

    /** Clicks the share button and returns the URI that is sent to the share sheet. */
    private Uri shareCutout(ActivityController<PhotoActivity> controller) {
        clickView(controller, R.id.share);
        Intent chooserIntent = shadowOf(application).getNextStartedActivity();
        Intent sendIntent = chooserIntent.getParcelableExtra(Intent.EXTRA_INTENT);
        return sendIntent.getParcelableExtra(Intent.EXTRA_STREAM);
    }

    /** Asserts that {@code uri} contains the cutout of an image from {@link #createJpeg}. */
    private void assertContainsCutout(Uri uri) throws IOException {
        try (InputStream stream = application.getContentResolver().openInputStream(uri)) {
            Bitmap cutout = BitmapFactory.decodeStream(stream);
            assertTrue(Color.red(getQuadrantColor(cutout, TOP_LEFT)) > 240);
            assertEquals(Color.TRANSPARENT, getQuadrantColor(cutout, TOP_RIGHT));
        }
    }

    private static Bitmap getDisplayedBitmap(ActivityController<PhotoActivity> controller) {
        ImageView resultView = controller.get().findViewById(R.id.result_image);
        return ((BitmapDrawable) resultView.getDrawable()).getBitmap();
    }

    private static String getStatusText(ActivityController<? extends BaseActivity> controller) {
        TextView statusView = controller.get().findViewById(R.id.status);
        return statusView.getText().toString();
    }

    /** Returns the color at the center of {@code quadrant}. */
    private static int getQuadrantColor(Bitmap bitmap, int quadrant) {
        int column = quadrant % 2;
        int row = quadrant / 2;
        int x = bitmap.getWidth() * (2 * column + 1) / 4;
        int y = bitmap.getHeight() * (2 * row + 1) / 4;
        return bitmap.getPixel(x, y);
    }
}
