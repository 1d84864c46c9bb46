package org.lfsal.demo;

import android.graphics.ImageFormat;
import android.graphics.SurfaceTexture;
import android.hardware.camera2.CameraAccessException;
import android.hardware.camera2.CameraCaptureSession;
import android.hardware.camera2.CameraCharacteristics;
import android.hardware.camera2.CameraDevice;
import android.hardware.camera2.CameraManager;
import android.hardware.camera2.CaptureRequest;
import android.hardware.camera2.params.StreamConfigurationMap;
import android.media.Image;
import android.media.ImageReader;
import android.os.Handler;
import android.os.Looper;
import android.util.Size;
import android.view.Surface;
import java.util.Arrays;
import java.util.List;

/**
 * Streams one Camera2 device to a preview texture and a {@link FrameListener}. Frames are delivered
 * on a worker thread; everything else runs on the UI thread. If the listener is slower than the
 * camera, it receives the latest frame and older frames are dropped.
 */
final class CameraSource extends CameraDevice.StateCallback
        implements ImageReader.OnImageAvailableListener {
    /** Receives frames and errors from a {@link CameraSource}. */
    interface FrameListener {
        /**
         * Called on the worker thread for each frame that is not dropped.
         *
         * @param source the camera that captured the frame
         * @param frame the frame, in sensor orientation; closed after this call returns
         */
        void onFrame(CameraSource source, Image frame);

        /** Called on the UI thread if the camera disconnects or fails. */
        void onCameraUnavailable();
    }

    private static final int PREFERRED_WIDTH = 640;
    private static final int PREFERRED_HEIGHT = 480;
    private static final int MAX_IMAGE_COUNT = 3;

    /** Whether the selected camera is front-facing. */
    final boolean frontFacing;

    /** The resolution of the frames and the preview: the supported size closest to 640 x 480. */
    final Size frameSize;

    /** The selected camera's {@code SENSOR_ORIENTATION}. */
    private final int sensorDegrees;

    private final Handler uiHandler = new Handler(Looper.getMainLooper());
    private final Handler workerHandler;
    private final FrameListener listener;
    private final Surface previewSurface;
    private final ImageReader imageReader;
    private CameraDevice device;
    private volatile boolean closed;

    /**
     * Opens a camera asynchronously and starts streaming when it is ready.
     *
     * @param manager the system's camera service
     * @param preferFrontFacing whether to prefer a front-facing camera; if no camera matches the
     *     preference, the first camera is used
     * @param previewTexture the texture that receives the preview
     * @param workerHandler the handler on whose thread frames are delivered
     * @param listener the receiver of frames and errors
     * @throws CameraAccessException if there is no camera or it cannot be opened
     * @throws SecurityException if the app does not have the camera permission
     */
    CameraSource(
            CameraManager manager,
            boolean preferFrontFacing,
            SurfaceTexture previewTexture,
            Handler workerHandler,
            FrameListener listener)
            throws CameraAccessException {
        this.workerHandler = workerHandler;
        this.listener = listener;

        String cameraId = selectCameraId(manager, preferFrontFacing);
        CameraCharacteristics characteristics = manager.getCameraCharacteristics(cameraId);
        StreamConfigurationMap configurations =
                characteristics.get(CameraCharacteristics.SCALER_STREAM_CONFIGURATION_MAP);
        frontFacing = isFrontFacing(characteristics);
        sensorDegrees = characteristics.get(CameraCharacteristics.SENSOR_ORIENTATION);
        frameSize = selectFrameSize(configurations.getOutputSizes(ImageFormat.YUV_420_888));
        manager.openCamera(cameraId, this, uiHandler);

        int width = frameSize.getWidth();
        int height = frameSize.getHeight();
        previewTexture.setDefaultBufferSize(width, height);
        previewSurface = new Surface(previewTexture);
        imageReader =
                ImageReader.newInstance(width, height, ImageFormat.YUV_420_888, MAX_IMAGE_COUNT);
        imageReader.setOnImageAvailableListener(this, workerHandler);
    }

    /**
     * Computes the rotation that makes a frame upright on the display.
     *
     * @param displayDegrees the display's rotation from its natural orientation
     * @return the clockwise rotation: 0, 90, 180 or 270 degrees
     */
    int computeFrameRotation(int displayDegrees) {
        int displayCorrection = frontFacing ? displayDegrees : 360 - displayDegrees;
        return (sensorDegrees + displayCorrection) % 360;
    }

    /** Stops streaming and releases the camera. Call it on the UI thread. */
    void close() {
        closed = true;
        if (device != null) {
            device.close();
        }
        previewSurface.release();
        // Close the reader on the worker thread, which may still be reading one of its buffers.
        workerHandler.post(imageReader::close);
    }

    @Override
    public void onOpened(CameraDevice camera) {
        device = camera;
        if (closed) {
            device.close();
            return;
        }
        try {
            List<Surface> outputSurfaces = Arrays.asList(previewSurface, imageReader.getSurface());
            device.createCaptureSession(outputSurfaces, new SessionCallback(), uiHandler);
        } catch (CameraAccessException | IllegalArgumentException | IllegalStateException error) {
            onDisconnected(device);
        }
    }

    @Override
    public void onDisconnected(CameraDevice camera) {
        camera.close();
        if (!closed) {
            listener.onCameraUnavailable();
        }
    }

    @Override
    public void onError(CameraDevice camera, int errorCode) {
        onDisconnected(camera);
    }

    @Override
    public void onImageAvailable(ImageReader reader) {
        if (closed) {
            return;
        }
        try (Image image = imageReader.acquireLatestImage()) {
            if (image != null) {
                listener.onFrame(this, image);
            }
        }
    }

    private static String selectCameraId(CameraManager manager, boolean preferFrontFacing)
            throws CameraAccessException {
        String[] cameraIds = manager.getCameraIdList();
        if (cameraIds.length == 0) {
            throw new CameraAccessException(CameraAccessException.CAMERA_DISCONNECTED);
        }
        for (String cameraId : cameraIds) {
            if (isFrontFacing(manager.getCameraCharacteristics(cameraId)) == preferFrontFacing) {
                return cameraId;
            }
        }
        return cameraIds[0];
    }

    private static boolean isFrontFacing(CameraCharacteristics characteristics) {
        Integer lensFacing = characteristics.get(CameraCharacteristics.LENS_FACING);
        return lensFacing != null && lensFacing == CameraCharacteristics.LENS_FACING_FRONT;
    }

    private static Size selectFrameSize(Size[] supportedSizes) {
        Size closestSize = supportedSizes[0];
        for (Size size : supportedSizes) {
            if (computeSizeDistance(size) < computeSizeDistance(closestSize)) {
                closestSize = size;
            }
        }
        return closestSize;
    }

    /** Returns the Manhattan distance between {@code size} and the preferred resolution. */
    private static int computeSizeDistance(Size size) {
        return Math.abs(size.getWidth() - PREFERRED_WIDTH)
                + Math.abs(size.getHeight() - PREFERRED_HEIGHT);
    }

    /** Starts the repeating capture request when the session is configured. */
    private final class SessionCallback extends CameraCaptureSession.StateCallback {
        @Override
        public void onConfigured(CameraCaptureSession session) {
            try {
                CaptureRequest.Builder requestBuilder =
                        device.createCaptureRequest(CameraDevice.TEMPLATE_PREVIEW);
                requestBuilder.addTarget(previewSurface);
                requestBuilder.addTarget(imageReader.getSurface());
                session.setRepeatingRequest(requestBuilder.build(), null, uiHandler);
            } catch (CameraAccessException | IllegalStateException error) {
                onDisconnected(device);
            }
        }

        @Override
        public void onConfigureFailed(CameraCaptureSession session) {
            onDisconnected(device);
        }
    }
}
