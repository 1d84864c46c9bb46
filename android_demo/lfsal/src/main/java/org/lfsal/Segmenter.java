package org.lfsal;

import android.content.Context;
import android.content.res.AssetFileDescriptor;
import android.graphics.Bitmap;
import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.channels.FileChannel.MapMode;

/**
 * A loaded model that finds the subject of photos and camera frames. Open it once and reuse it.
 *
 * <pre>{@code
 * try (Segmenter segmenter = Segmenter.open(context)) {
 *     Bitmap photo = BitmapLoader.loadBitmap(context.getContentResolver(), uri);
 *     Bitmap cutout = segmenter.segmentImage(photo).renderCutout();
 * }
 * }</pre>
 *
 * <p><b>Threads.</b> The methods block, so do not call them on the UI thread. A CPU segmenter is
 * thread-safe, and runs one inference at a time. A GPU segmenter must be used and closed on the
 * thread that opened it, and throws {@link IllegalStateException} on any other.
 */
public final class Segmenter implements AutoCloseable {
    /** The asset name of the model in the library. */
    public static final String DEFAULT_MODEL_ASSET = "mobile-int8.tflite";

    /** The default number of CPU threads for inference. */
    public static final int DEFAULT_THREAD_COUNT = 2;

    /** The limit on an image's width times its height: 25 megapixels. */
    public static final int MAX_PIXEL_COUNT = 25_000_000;

    /** The limit on an image's width and on its height, in pixels. */
    public static final int MAX_DIMENSION = 16_384;

    /** The model and the processor of a segmenter. Each setter returns this object. */
    public static final class Options {
        private String modelAsset = DEFAULT_MODEL_ASSET;
        private File modelFile;
        private int threadCount = DEFAULT_THREAD_COUNT;
        private boolean useGpu;

        /** Selects the library's model, on the CPU. */
        public Options() {}

        /**
         * Selects a model in the app's assets.
         *
         * @param assetName a {@code .tflite} file from {@code lfsal export}
         * @return this object
         */
        public Options setModelAsset(String assetName) {
            modelAsset = assetName;
            modelFile = null;
            return this;
        }

        /**
         * Selects a model in the file system.
         *
         * @param file a {@code .tflite} file from {@code lfsal export}
         * @return this object
         */
        public Options setModelFile(File file) {
            modelFile = file;
            return this;
        }

        /**
         * Sets the number of CPU threads for inference.
         *
         * @param threadCount at least 1
         * @return this object
         * @throws IllegalArgumentException if {@code threadCount} is less than 1
         */
        public Options setThreadCount(int threadCount) {
            if (threadCount < 1) {
                throw new IllegalArgumentException(
                        "threadCount must be at least 1, got " + threadCount);
            }
            this.threadCount = threadCount;
            return this;
        }

        /**
         * Selects LiteRT's GPU delegate. It takes a model whole only if the model was exported with
         * {@code --input-type float32}, and leaves the ops that it does not support on the CPU.
         * The refiner always runs on the CPU.
         *
         * @param useGpu whether to use the delegate
         * @return this object
         */
        public Options setUseGpu(boolean useGpu) {
            this.useGpu = useGpu;
            return this;
        }
    }

    final Predictor predictor;

    /** The refiner for large boxes of photos. */
    final Refiner photoRefiner;

    /** The refiner for frames and small boxes. */
    final Refiner frameRefiner;

    private Segmenter(Context context, Options options) throws IOException {
        photoRefiner = new Refiner(mapAsset(context, "refiner-photo.tflite"), options.threadCount);
        frameRefiner = new Refiner(mapAsset(context, "refiner-frame.tflite"), options.threadCount);
        ByteBuffer file = options.modelFile == null
                ? mapAsset(context, options.modelAsset) : mapFile(options.modelFile);
        Model model = new Model(file, options.useGpu, options.threadCount);
        predictor = new Predictor(model, options.useGpu ? Thread.currentThread() : null);
    }

    /**
     * Loads the library's model on the CPU.
     *
     * @param context any context; it is not retained
     * @return a segmenter that the caller must close
     * @throws IOException if the model cannot be read
     */
    public static Segmenter open(Context context) throws IOException {
        return open(context, new Options());
    }

    /**
     * Loads a model.
     *
     * @param context any context; it is not retained
     * @param options the model and the processor
     * @return a segmenter that the caller must close
     * @throws IOException if the model is missing or unreadable, or is a compressed asset
     * @throws IllegalArgumentException if the file is not a supported model, or the GPU delegate
     *     fails to initialize; there is no fallback to the CPU
     */
    public static Segmenter open(Context context, Options options) throws IOException {
        return new Segmenter(context, options);
    }

    /**
     * Finds the subjects of a photo. It runs the model on the photo, and again around each
     * subject.
     *
     * @param photo an upright bitmap of any configuration; the result reads it, so do not modify or
     *     recycle it while the result is in use
     * @return the result, which remains valid after {@link #close}
     * @throws IllegalArgumentException if {@code photo} exceeds {@link #MAX_PIXEL_COUNT} or {@link
     *     #MAX_DIMENSION}
     * @throws IllegalStateException if this segmenter is closed
     */
    public Segmentation segmentImage(Bitmap photo) {
        Bitmap image = Bitmaps.prepareInput(photo);
        RegionPredictor regionPredictor = new RegionPredictor(predictor, image);
        Region coarse = regionPredictor.predictRegion(regionPredictor.bounds);
        return new Segmentation(
                this, image, coarse, regionPredictor.runSecondPass(coarse), /* isFrame= */ false);
    }

    /**
     * Starts a sequence of camera or video frames. Any number of streams can share a segmenter.
     *
     * @return a stream with no previous frame, which is valid until {@link #close}
     */
    public FrameStream createStream() {
        return new FrameStream(this, null);
    }

    /**
     * Starts a sequence of frames in which only the selected subject is followed.
     *
     * @param selection a point, a box or the largest subject of the first frame
     * @return a stream with no previous frame, which is valid until {@link #close}
     */
    public FrameStream createStream(Selection selection) {
        return new FrameStream(this, selection);
    }

    /**
     * Runs one inference without pre- or postprocessing. The first inference is slower than later
     * ones, so call this while the app is idle. It can also be timed as a benchmark.
     *
     * @throws IllegalStateException if this segmenter is closed
     */
    public void warmUp() {
        predictor.warmUp();
    }

    /** Releases the models' native memory. Further calls have no effect. */
    @Override
    public void close() {
        predictor.close();
        photoRefiner.close();
        frameRefiner.close();
    }

    private static ByteBuffer mapFile(File file) throws IOException {
        try (FileInputStream stream = new FileInputStream(file)) {
            return stream.getChannel().map(MapMode.READ_ONLY, 0, file.length());
        }
    }

    private static ByteBuffer mapAsset(Context context, String assetName) throws IOException {
        try (AssetFileDescriptor asset = context.getAssets().openFd(assetName);
                FileInputStream apkStream = new FileInputStream(asset.getFileDescriptor())) {
            FileChannel channel = apkStream.getChannel();
            return channel.map(MapMode.READ_ONLY, asset.getStartOffset(), asset.getLength());
        }
    }
}
