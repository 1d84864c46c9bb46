package org.lfsal.demo;

import android.Manifest;
import android.content.pm.PackageManager;
import android.graphics.Matrix;
import android.graphics.PointF;
import android.graphics.RectF;
import android.graphics.SurfaceTexture;
import android.hardware.camera2.CameraAccessException;
import android.hardware.camera2.CameraManager;
import android.media.Image;
import android.os.Bundle;
import android.util.Size;
import android.view.TextureView;
import android.widget.CompoundButton;
import java.io.IOException;
import org.lfsal.FrameStream;
import org.lfsal.Segmentation;
import org.lfsal.Segmenter;
import org.lfsal.Selection;

/**
 * Shows the camera preview with a mask overlay or a blurred background. The camera is open from
 * onStart to onStop. A tap selects the subject to follow, and a second tap returns to all subjects.
 */
public final class CameraActivity extends BaseActivity
        implements CameraSource.FrameListener, TextureView.SurfaceTextureListener {
    private static final String STATE_PREFER_FRONT_FACING = "prefer_front_facing";
    private static final int REQUEST_CAMERA_PERMISSION = 0;
    private static final int LATENCY_WINDOW_SIZE = 30;
    private static final int STATUS_INTERVAL_MILLIS = 1000;
    private static final int OVERLAY_COLOR = 0x80FF285A;

    /** The open camera, or null. Package-private for tests. */
    CameraSource cameraSource;

    private final Matrix previewTransform = new Matrix();
    private final RectF viewBounds = new RectF();
    private final RectF previewBounds = new RectF();
    private TextureView previewView;
    private OverlayView overlayView;
    private boolean preferFrontFacing;
    private boolean started;
    private volatile int displayDegrees;
    private volatile boolean blurEnabled;

    /** The selecting tap, as fractions of the frame's sides, or null for all subjects. */
    private volatile PointF selectedPoint;

    // Accessed only on the worker thread.
    private final LatencyStatistics latencies = new LatencyStatistics(LATENCY_WINDOW_SIZE);
    private FrameStream stream;
    private CameraSource streamSource;
    private PointF streamPoint;
    private long intervalStartNanos;
    private int intervalFrameCount;

    @Override
    protected void onCreate(Bundle savedInstanceState) {
        super.onCreate(savedInstanceState);
        setContentView(R.layout.camera);
        previewView = findViewById(R.id.preview);
        overlayView = findViewById(R.id.mask_overlay);
        previewView.setSurfaceTextureListener(this);
        // A mirrored view mirrors its taps too, so they are in the frame's orientation.
        TapListener.attach(overlayView, (x, y) -> {
            if (previewBounds.contains(x, y)) {
                PointF tap = TapListener.normalizePoint(x, y, previewBounds);
                selectedPoint = selectedPoint == null ? tap : null;
            }
        });
        findViewById(R.id.switch_camera).setOnClickListener(button -> {
            preferFrontFacing = !preferFrontFacing;
            updateCameraState();
        });
        CompoundButton blurSwitch = findViewById(R.id.blur);
        blurSwitch.setOnCheckedChangeListener((button, isChecked) -> blurEnabled = isChecked);
        if (savedInstanceState != null) {
            preferFrontFacing = savedInstanceState.getBoolean(STATE_PREFER_FRONT_FACING);
        } else if (!hasCameraPermission()) {
            String[] permissions = {Manifest.permission.CAMERA};
            requestPermissions(permissions, REQUEST_CAMERA_PERMISSION);
        }
    }

    @Override
    protected void onSaveInstanceState(Bundle outState) {
        super.onSaveInstanceState(outState);
        outState.putBoolean(STATE_PREFER_FRONT_FACING, preferFrontFacing);
    }

    @Override
    protected void onStart() {
        super.onStart();
        started = true;
        updateCameraState();
    }

    @Override
    protected void onStop() {
        started = false;
        updateCameraState();
        super.onStop();
    }

    @Override
    public void onRequestPermissionsResult(
            int requestCode, String[] permissions, int[] grantResults) {
        updateCameraState();
    }

    @Override
    public void onFrame(CameraSource source, Image frame) {
        try {
            int rotationDegrees = source.computeFrameRotation(displayDegrees);
            PointF point = selectedPoint;
            // A new stream keeps another camera's masks out of the temporal smoothing.
            if (source != streamSource || point != streamPoint) {
                stream = createStream(point, frame, rotationDegrees);
                streamSource = source;
                streamPoint = point;
                intervalFrameCount = 0;
                intervalStartNanos = System.nanoTime();
            }
            long startNanos = System.nanoTime();
            Segmentation result = stream.segmentFrame(frame, rotationDegrees);
            overlayView.setBitmap(
                    blurEnabled ? result.renderBlur() : result.renderPreviewMask(OVERLAY_COLOR));
            latencies.addSample(LatencyStatistics.elapsedMillis(startNanos));
        } catch (IOException | RuntimeException | LinkageError error) {
            reportError(error);
            return;
        }
        updateFrameRate();
    }

    @Override
    public void onCameraUnavailable() {
        showStatus(getString(R.string.camera_unavailable));
    }

    @Override
    public void onSurfaceTextureAvailable(SurfaceTexture texture, int width, int height) {
        updateCameraState();
    }

    @Override
    public void onSurfaceTextureSizeChanged(SurfaceTexture texture, int width, int height) {
        // TextureView resets the buffer size on a resize, so restore the camera's frame size.
        if (cameraSource != null) {
            Size frameSize = cameraSource.frameSize;
            texture.setDefaultBufferSize(frameSize.getWidth(), frameSize.getHeight());
        }
        updatePreviewTransform();
    }

    @Override
    public void onSurfaceTextureUpdated(SurfaceTexture texture) {
        // A 180-degree rotation does not recreate the activity, so poll for it on each frame.
        if (displayDegrees != queryDisplayDegrees()) {
            updatePreviewTransform();
        }
    }

    @Override
    public boolean onSurfaceTextureDestroyed(SurfaceTexture texture) {
        return true;
    }

    private FrameStream createStream(PointF point, Image frame, int rotationDegrees)
            throws IOException {
        Segmenter segmenter = worker.getSegmenter(ModelSelection.fromIntent(getIntent()));
        if (point == null) {
            return segmenter.createStream();
        }
        boolean swapsDimensions = rotationDegrees % 180 != 0;
        int width = swapsDimensions ? frame.getHeight() : frame.getWidth();
        int height = swapsDimensions ? frame.getWidth() : frame.getHeight();
        return segmenter.createStream(
                Selection.ofPoint((int) (point.x * width), (int) (point.y * height)));
    }

    private boolean hasCameraPermission() {
        return checkSelfPermission(Manifest.permission.CAMERA) == PackageManager.PERMISSION_GRANTED;
    }

    private int queryDisplayDegrees() {
        return 90 * getWindowManager().getDefaultDisplay().getRotation();
    }

    /**
     * Closes the current camera, then opens the preferred one if the activity is started, the
     * permission is granted and the preview texture is available.
     */
    private void updateCameraState() {
        if (cameraSource != null) {
            cameraSource.close();
            cameraSource = null;
            selectedPoint = null;
            overlayView.setBitmap(null);
        }
        if (!hasCameraPermission()) {
            showStatus(getString(R.string.camera_permission_denied));
            return;
        }
        showStatus(getString(R.string.processing));
        if (!started || !previewView.isAvailable()) {
            return;
        }
        try {
            CameraManager manager = getSystemService(CameraManager.class);
            SurfaceTexture texture = previewView.getSurfaceTexture();
            cameraSource =
                    new CameraSource(manager, preferFrontFacing, texture, worker.handler, this);
            updatePreviewTransform();
        } catch (CameraAccessException | SecurityException error) {
            onCameraUnavailable();
        }
    }

    /**
     * Letterboxes the preview and the overlay to the same bounds. Android has already rotated the
     * preview to the device's natural orientation, mirrored it for a front-facing camera, and
     * stretched it to fill the view.
     */
    private void updatePreviewTransform() {
        if (cameraSource == null) {
            return;
        }
        displayDegrees = queryDisplayDegrees();
        Size frameSize = cameraSource.frameSize;
        boolean swapsDimensions = cameraSource.computeFrameRotation(displayDegrees) % 180 != 0;
        int rotatedWidth = swapsDimensions ? frameSize.getHeight() : frameSize.getWidth();
        int rotatedHeight = swapsDimensions ? frameSize.getWidth() : frameSize.getHeight();

        // Center the rotated frame in the view, preserving its aspect ratio.
        previewBounds.set(0, 0, rotatedWidth, rotatedHeight);
        viewBounds.set(0, 0, previewView.getWidth(), previewView.getHeight());
        previewTransform.setRectToRect(previewBounds, viewBounds, Matrix.ScaleToFit.CENTER);
        previewTransform.mapRect(previewBounds);
        overlayView.setPreviewBounds(previewBounds, cameraSource.frontFacing);

        // Map the view to the unit square, undo the display rotation, and map it to previewBounds.
        previewTransform.setScale(1 / viewBounds.width(), 1 / viewBounds.height());
        previewTransform.postRotate(-displayDegrees, 0.5f, 0.5f);
        previewTransform.postScale(previewBounds.width(), previewBounds.height());
        previewTransform.postTranslate(previewBounds.left, previewBounds.top);
        previewView.setTransform(previewTransform);
    }

    /** Counts one frame, and displays the latency and frame rate once per status interval. */
    private void updateFrameRate() {
        intervalFrameCount++;
        double intervalMillis = LatencyStatistics.elapsedMillis(intervalStartNanos);
        if (intervalMillis >= STATUS_INTERVAL_MILLIS) {
            double medianMillis = latencies.computePercentile(50);
            double framesPerSecond = 1000 * intervalFrameCount / intervalMillis;
            showStatus(getString(R.string.camera_status, medianMillis, framesPerSecond));
            intervalFrameCount = 0;
            intervalStartNanos = System.nanoTime();
        }
    }
}
