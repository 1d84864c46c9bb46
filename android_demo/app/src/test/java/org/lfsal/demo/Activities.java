package org.lfsal.demo;

import static org.robolectric.RuntimeEnvironment.getApplication;
import static org.robolectric.Shadows.shadowOf;

import android.Manifest;
import android.content.Intent;
import android.graphics.Bitmap;
import android.graphics.Canvas;
import android.graphics.ImageFormat;
import android.graphics.SurfaceTexture;
import android.hardware.camera2.CameraCharacteristics;
import android.hardware.camera2.CameraManager;
import android.hardware.camera2.params.StreamConfigurationMap;
import android.media.Image;
import android.net.Uri;
import android.os.Looper;
import android.util.Size;
import android.view.TextureView;
import android.view.View;
import java.io.ByteArrayInputStream;
import org.robolectric.Robolectric;
import org.robolectric.android.controller.ActivityController;
import org.robolectric.annotation.Config;
import org.robolectric.shadows.ShadowCameraCharacteristics;
import org.robolectric.shadows.StreamConfigurationMapBuilder;

/** Drives the app's activities under Robolectric. */
final class Activities {
    /** The URI of the image that {@link #shareImage} shares. */
    static final Uri IMAGE_URI = Uri.parse("content://images/1");

    private Activities() {}

    static Intent createSendIntent(Uri uri) {
        return new Intent(Intent.ACTION_SEND).putExtra(Intent.EXTRA_STREAM, uri);
    }

    static <T extends BaseActivity> ActivityController<T> launchActivity(
            Class<T> activityClass, Intent intent) {
        ActivityController<T> controller = Robolectric.buildActivity(activityClass, intent).setup();
        waitUntilIdle(controller);
        return controller;
    }

    /** Launches PhotoActivity as if another app had shared {@code imageBytes} with it. */
    static ActivityController<PhotoActivity> shareImage(byte[] imageBytes) {
        shadowOf(getApplication().getContentResolver())
                .registerInputStreamSupplier(IMAGE_URI, () -> new ByteArrayInputStream(imageBytes));
        return launchActivity(PhotoActivity.class, createSendIntent(IMAGE_URI));
    }

    /** Launches CameraActivity with the permission granted and the preview texture available. */
    static ActivityController<CameraActivity> launchCameraActivity() {
        shadowOf(getApplication()).grantPermissions(Manifest.permission.CAMERA);
        ActivityController<CameraActivity> controller =
                launchActivity(CameraActivity.class, new Intent());
        SurfaceTexture texture = new SurfaceTexture(0);
        TextureView previewView = controller.get().findViewById(R.id.preview);
        previewView.setSurfaceTexture(texture);
        controller.get().onSurfaceTextureAvailable(texture, 0, 0);
        return controller;
    }

    static void addCamera(int lensFacing, int sensorDegrees) {
        StreamConfigurationMap configurations = StreamConfigurationMapBuilder.newBuilder()
                .addOutputSize(new Size(640, 480))
                .addOutputSize(ImageFormat.YUV_420_888, new Size(1920, 1080))
                .addOutputSize(ImageFormat.YUV_420_888, new Size(640, 480))
                .build();
        CameraCharacteristics characteristics =
                ShadowCameraCharacteristics.newCameraCharacteristics();
        ShadowCameraCharacteristics shadow = shadowOf(characteristics);
        shadow.set(CameraCharacteristics.LENS_FACING, lensFacing);
        shadow.set(CameraCharacteristics.SENSOR_ORIENTATION, sensorDegrees);
        shadow.set(CameraCharacteristics.SCALER_STREAM_CONFIGURATION_MAP, configurations);
        CameraManager manager = getApplication().getSystemService(CameraManager.class);
        shadowOf(manager).addCamera(Integer.toString(lensFacing), characteristics);
    }

    /** Runs the pending tasks of the worker thread, then those of the UI thread. */
    static void waitUntilIdle(ActivityController<? extends BaseActivity> controller) {
        shadowOf(controller.get().worker.handler.getLooper()).idle();
        shadowOf(Looper.getMainLooper()).idle();
    }

    static void clickView(
            ActivityController<? extends BaseActivity> controller, int viewId) {
        controller.get().findViewById(viewId).performClick();
        waitUntilIdle(controller);
    }

    static Bitmap renderView(View view) {
        Bitmap bitmap =
                Bitmap.createBitmap(view.getWidth(), view.getHeight(), Bitmap.Config.ARGB_8888);
        view.draw(new Canvas(bitmap));
        return bitmap;
    }

    /** Passes {@code frame} to the activity as its camera would. */
    static void deliverFrame(ActivityController<CameraActivity> controller, Image frame) {
        CameraActivity activity = controller.get();
        CameraSource source = activity.cameraSource;
        activity.worker.handler.post(() -> activity.onFrame(source, frame));
        waitUntilIdle(controller);
    }
}
