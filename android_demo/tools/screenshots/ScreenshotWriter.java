package org.lfsal.demo;

import static org.lfsal.demo.Activities.clickView;
import static org.lfsal.demo.Activities.launchActivity;

import android.content.Intent;
import android.graphics.Bitmap;
import android.graphics.BitmapFactory;
import android.hardware.camera2.CameraCharacteristics;
import android.media.FakeImage;
import android.media.ThumbnailUtils;
import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.Before;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.lfsal.testing.DesktopInterpreter;
import org.lfsal.testing.ShadowModel;
import org.robolectric.RobolectricTestRunner;
import org.robolectric.RuntimeEnvironment;
import org.robolectric.android.controller.ActivityController;
import org.robolectric.annotation.Config;
import org.robolectric.annotation.GraphicsMode;

/** Saves each screen as a PNG file. It uses JUnit only because that is how Robolectric starts. */
@RunWith(RobolectricTestRunner.class)
@Config(sdk = 36, qualifiers = "w360dp-h720dp-xhdpi", shadows = ShadowModel.class)
@GraphicsMode(GraphicsMode.Mode.NATIVE)
public class ScreenshotWriter {
    private static final String IMAGE_PATH = System.getProperty("image");

    @Before
    public void useRealModels() {
        DesktopInterpreter.install();
    }

    @Test
    public void writePhotoScreens() throws IOException {
        writeScreen("start", launchActivity(PhotoActivity.class, new Intent()));
        Intent emptyShare = new Intent(Intent.ACTION_SEND);
        writeScreen("share-error", launchActivity(PhotoActivity.class, emptyShare));
        var controller = Activities.shareImage(Files.readAllBytes(Path.of(IMAGE_PATH)));
        for (int modeId : new int[] {R.id.overlay, R.id.mask, R.id.cutout, R.id.blur}) {
            clickView(controller, modeId);
            writeScreen("photo-" + controller.get().getResources().getResourceEntryName(modeId),
                    controller);
        }
        RuntimeEnvironment.setQualifiers("+land");
        Activities.waitUntilIdle(controller.recreate());
        writeScreen("photo-landscape", controller);
    }

    /** Robolectric does not draw the camera's preview, so the mask has no image under it. */
    @Test
    public void writeCameraScreens() throws IOException {
        Bitmap upright =
                ThumbnailUtils.extractThumbnail(BitmapFactory.decodeFile(IMAGE_PATH), 480, 640);
        FakeImage frame = new FakeImage(640, 480, (x, y) -> upright.getPixel(479 - y, x));
        Activities.addCamera(CameraCharacteristics.LENS_FACING_BACK, 90);
        var controller = Activities.launchCameraActivity();
        Activities.deliverFrame(controller, frame);
        writeScreen("camera-mask", controller);
        clickView(controller, R.id.blur);
        Activities.deliverFrame(controller, frame);
        writeScreen("camera-blur", controller);
    }

    @Test
    public void writeBenchmarkScreen() throws IOException {
        Intent intent = new Intent().putExtra("runs", 1);
        writeScreen("benchmark", launchActivity(BenchmarkActivity.class, intent));
    }

    private static void writeScreen(
            String name, ActivityController<? extends BaseActivity> controller) throws IOException {
        controller.get().getWindow().getDecorView().jumpDrawablesToCurrentState();
        Bitmap screenshot = Activities.renderView(controller.get().getWindow().getDecorView());
        screenshot.setHasAlpha(false); // The missing camera preview is transparent.
        File file = new File(System.getProperty("output"), name + ".png");
        try (OutputStream stream = new FileOutputStream(file)) {
            screenshot.compress(Bitmap.CompressFormat.PNG, 100, stream);
        }
    }
}
