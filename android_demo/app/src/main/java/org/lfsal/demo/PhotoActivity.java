package org.lfsal.demo;

import android.content.ContentResolver;
import android.content.Intent;
import android.graphics.Bitmap;
import android.graphics.Color;
import android.graphics.PointF;
import android.graphics.RectF;
import android.net.Uri;
import android.os.Bundle;
import android.os.Parcelable;
import android.util.Log;
import android.view.View;
import android.widget.AdapterView;
import android.widget.ArrayAdapter;
import android.widget.Button;
import android.widget.CompoundButton;
import android.widget.ImageView;
import android.widget.RadioGroup;
import android.widget.Spinner;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.util.List;
import org.lfsal.BitmapLoader;
import org.lfsal.Segmentation;
import org.lfsal.Segmenter;
import org.lfsal.Selection;

/**
 * The launcher activity. Segments one image and displays its overlay, mask, cutout or blur. A tap
 * selects a subject, and a second tap returns to all subjects.
 */
public final class PhotoActivity extends BaseActivity
        implements AdapterView.OnItemSelectedListener {
    private static final int REQUEST_PICK_IMAGE = 1;
    private static final int REQUEST_SAVE_OUTPUT = 2;
    private static final String STATE_IMAGE_URI = "image_uri";
    private static final String STATE_TAP = "tap";

    /** The limit on a displayed bitmap's sides, which keeps it within a GPU's texture size. */
    private static final int MAX_DISPLAY_DIMENSION = 2048;

    private List<String> modelNames;
    private RadioGroup outputModeGroup;
    private Spinner modelSpinner;
    private CompoundButton gpuSwitch;
    private ImageView resultView;
    private Uri imageUri;

    /** The selecting tap, as fractions of the image's sides, or null for all subjects. */
    private volatile PointF selectedPoint;

    /** The selection last submitted for imageUri, or null if there is none. */
    private ModelSelection submittedSelection;

    // Accessed only on the worker thread. Both results are null if segmentation failed.
    private Bitmap image;
    private String imageStatus;
    private Segmentation automaticResult;
    private Segmentation result;

    @Override
    protected void onCreate(Bundle savedInstanceState) {
        super.onCreate(savedInstanceState);
        setContentView(R.layout.photo);
        outputModeGroup = findViewById(R.id.output_mode);
        gpuSwitch = findViewById(R.id.gpu);
        resultView = findViewById(R.id.result_image);
        TapListener.attach(resultView, this::handleTap);
        initializeModelSpinner();
        setClickAction(R.id.pick_image, this::requestImage);
        setClickAction(R.id.save, this::requestOutputUri);
        setClickAction(R.id.share, this::shareOutput);
        setClickAction(R.id.camera, () -> startActivityWithModel(CameraActivity.class));
        setClickAction(R.id.benchmark, () -> startActivityWithModel(BenchmarkActivity.class));
        if (savedInstanceState != null) {
            imageUri = savedInstanceState.getParcelable(STATE_IMAGE_URI);
            selectedPoint = savedInstanceState.getParcelable(STATE_TAP);
        } else if (Intent.ACTION_SEND.equals(getIntent().getAction())) {
            imageUri = getSharedImageUri(getIntent());
            if (imageUri == null) {
                showStatus(getString(R.string.unsupported_share));
            }
        }
    }

    @Override
    protected void onPostCreate(Bundle savedInstanceState) {
        super.onPostCreate(savedInstanceState);
        // The views' saved state is restored by now, so restoring it cannot trigger the listeners.
        outputModeGroup.setOnCheckedChangeListener((group, checkedId) -> displayResult());
        gpuSwitch.setOnCheckedChangeListener((button, useGpu) -> {
            // Swap one default model for the other, and keep any other selection.
            if (ModelSelection.getDefaultModelName(!useGpu).equals(getSelection().modelName())) {
                String modelName = ModelSelection.getDefaultModelName(useGpu);
                modelSpinner.setSelection(modelNames.indexOf(modelName));
            }
            updateSegmentation();
        });
        updateSegmentation();
    }

    @Override
    protected void onSaveInstanceState(Bundle outState) {
        super.onSaveInstanceState(outState);
        outState.putParcelable(STATE_IMAGE_URI, imageUri);
        outState.putParcelable(STATE_TAP, selectedPoint);
    }

    @Override
    public void onItemSelected(AdapterView<?> spinner, View view, int position, long id) {
        updateSegmentation();
    }

    @Override
    public void onNothingSelected(AdapterView<?> spinner) {}

    @Override
    protected void onActivityResult(int requestCode, int resultCode, Intent data) {
        if (resultCode != RESULT_OK || data == null) {
            return;
        }
        if (requestCode == REQUEST_SAVE_OUTPUT) {
            saveOutput(data.getData());
        } else {
            imageUri = data.getData();
            selectedPoint = null;
            submittedSelection = null;
            updateSegmentation();
        }
    }

    private void setClickAction(int viewId, Runnable action) {
        findViewById(viewId).setOnClickListener(view -> action.run());
    }

    private void initializeModelSpinner() {
        try {
            modelNames = ModelSelection.listModelNames(this);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        modelSpinner = findViewById(R.id.model);
        modelSpinner.setAdapter(new ArrayAdapter<>(
                this, android.R.layout.simple_spinner_dropdown_item, modelNames));
        modelSpinner.setOnItemSelectedListener(this);
    }

    private ModelSelection getSelection() {
        return new ModelSelection((String) modelSpinner.getSelectedItem(), gpuSwitch.isChecked());
    }

    private void startActivityWithModel(Class<? extends BaseActivity> activityClass) {
        startActivity(getSelection().putExtras(new Intent(this, activityClass)));
    }

    private void requestImage() {
        Intent intent = createOpenableIntent(Intent.ACTION_GET_CONTENT, "image/*");
        startActivityForResult(intent, REQUEST_PICK_IMAGE);
    }

    private void requestOutputUri() {
        Intent intent =
                createOpenableIntent(Intent.ACTION_CREATE_DOCUMENT, CutoutProvider.MIME_TYPE);
        intent.putExtra(Intent.EXTRA_TITLE, CutoutProvider.DISPLAY_NAME);
        startActivityForResult(intent, REQUEST_SAVE_OUTPUT);
    }

    /** Segments and displays the image, unless the image and the selection are unchanged. */
    private void updateSegmentation() {
        Uri uri = imageUri;
        ModelSelection selection = getSelection();
        if (uri == null || selection.equals(submittedSelection)) {
            return;
        }
        submittedSelection = selection;
        displayBitmap(null);
        showStatus(getString(R.string.processing));
        submitTask(() -> segmentImage(uri, selection), this::showStatus);
        displayResult();
    }

    /** Replaces {@link #result} and returns the status text. Call it on the worker thread. */
    private String segmentImage(Uri uri, ModelSelection selection) throws IOException {
        automaticResult = null;
        result = null;
        image = BitmapLoader.loadBitmap(getContentResolver(), uri);
        Segmenter segmenter = worker.getSegmenter(selection);
        long startNanos = System.nanoTime();
        automaticResult = segmenter.segmentImage(image);
        double latencyMillis = LatencyStatistics.elapsedMillis(startNanos);
        int statusId = automaticResult.hasForeground()
                ? R.string.image_status : R.string.no_subject_status;
        imageStatus = getString(statusId, image.getWidth(), image.getHeight(), latencyMillis);
        return selectSubject(selectedPoint);
    }

    private void handleTap(float x, float y) {
        if (resultView.getDrawable() == null) {
            return;
        }
        RectF imageBounds = new RectF(resultView.getDrawable().getBounds());
        resultView.getImageMatrix().mapRect(imageBounds);
        if (imageBounds.contains(x, y)) {
            PointF tap = TapListener.normalizePoint(x, y, imageBounds);
            submitTask(() -> selectSubject(selectedPoint == null ? tap : null), this::showStatus);
            displayResult();
        }
    }

    /** Replaces {@link #result} and returns the status text. Call it on the worker thread. */
    private String selectSubject(PointF tap) {
        selectedPoint = null;
        result = automaticResult;
        if (tap == null || result == null) {
            return imageStatus;
        }
        Segmentation selectedResult = result.select(Selection.ofPoint(
                (int) (tap.x * image.getWidth()), (int) (tap.y * image.getHeight())));
        if (!selectedResult.hasForeground()) {
            return getString(R.string.nothing_selected_status);
        }
        selectedPoint = tap;
        result = selectedResult;
        return getString(R.string.selected_status);
    }

    /** Renders the result in the selected output mode on the worker thread, then displays it. */
    private void displayResult() {
        int outputModeId = outputModeGroup.getCheckedRadioButtonId();
        submitTask(
                () -> result == null ? null : scaleForDisplay(renderOutput(outputModeId)),
                this::displayBitmap);
    }

    private Bitmap renderOutput(int outputModeId) {
        if (outputModeId == R.id.mask) {
            return result.renderMask();
        } else if (outputModeId == R.id.cutout) {
            return result.renderCutout();
        } else if (outputModeId == R.id.blur) {
            return result.renderBlur();
        }
        return result.renderOverlay();
    }

    private static Bitmap scaleForDisplay(Bitmap bitmap) {
        int width = bitmap.getWidth();
        int height = bitmap.getHeight();
        float scale = Math.min(1, (float) MAX_DISPLAY_DIMENSION / Math.max(width, height));
        int displayWidth = Math.max(1, Math.round(width * scale));
        int displayHeight = Math.max(1, Math.round(height * scale));
        return Bitmap.createScaledBitmap(bitmap, displayWidth, displayHeight, /* filter= */ true);
    }

    /** Displays {@code bitmap}. Null clears the view and disables the save and share buttons. */
    private void displayBitmap(Bitmap bitmap) {
        resultView.setImageBitmap(bitmap);
        // A dark subject's outline is not visible on the window's dark background.
        boolean isCutout = outputModeGroup.getCheckedRadioButtonId() == R.id.cutout;
        resultView.setBackgroundColor(isCutout ? Color.GRAY : Color.TRANSPARENT);
        Button saveButton = findViewById(R.id.save);
        Button shareButton = findViewById(R.id.share);
        saveButton.setEnabled(bitmap != null);
        shareButton.setEnabled(bitmap != null);
        boolean isBlur = getExportModeId() == R.id.blur;
        saveButton.setText(isBlur ? R.string.save_blur : R.string.save_cutout);
        shareButton.setText(isBlur ? R.string.share_blur : R.string.share_cutout);
    }

    /** Returns the output mode that is saved and shared: the blur if selected, else the cutout. */
    private int getExportModeId() {
        return outputModeGroup.getCheckedRadioButtonId() == R.id.blur ? R.id.blur : R.id.cutout;
    }

    private void saveOutput(Uri outputUri) {
        int outputModeId = getExportModeId();
        submitTask(
                () -> writeOutput(outputModeId, outputUri),
                uri -> showStatus(getString(R.string.saved)));
    }

    /** Replaces the previously shared file in the cache, then opens the system share sheet. */
    private void shareOutput() {
        int outputModeId = getExportModeId();
        submitTask(
                () -> {
                    CutoutProvider.deleteCachedCutouts(this);
                    return writeOutput(outputModeId, CutoutProvider.createUri());
                },
                this::openShareSheet);
    }

    private void openShareSheet(Uri uri) {
        Intent sendIntent = new Intent(Intent.ACTION_SEND)
                .setType(CutoutProvider.MIME_TYPE)
                .putExtra(Intent.EXTRA_STREAM, uri)
                .addFlags(Intent.FLAG_GRANT_READ_URI_PERMISSION);
        startActivity(Intent.createChooser(sendIntent, null));
    }

    /** Writes a full-resolution PNG file and returns its URI. Call it on the worker thread. */
    private Uri writeOutput(int outputModeId, Uri outputUri) throws IOException {
        if (result == null) {
            throw new IOException("cannot write " + outputUri + ": no image is segmented");
        }
        Bitmap output = renderOutput(outputModeId);
        try (OutputStream stream = getContentResolver().openOutputStream(outputUri, "wt")) {
            if (!output.compress(Bitmap.CompressFormat.PNG, 100, stream)) {
                throw new IOException("cannot write a PNG file to " + outputUri);
            }
        }
        return outputUri;
    }

    /**
     * Returns the intent's {@code EXTRA_STREAM} if it is a content URI, otherwise null. Accepting a
     * file URI would let another app make this app read its own private files.
     */
    private static Uri getSharedImageUri(Intent intent) {
        try {
            Parcelable stream = intent.getParcelableExtra(Intent.EXTRA_STREAM);
            if (stream instanceof Uri uri
                    && ContentResolver.SCHEME_CONTENT.equals(uri.getScheme())) {
                return uri;
            }
        } catch (RuntimeException error) {
            // Unparceling fails if an extra is an instance of one of the sender's own classes.
            Log.w(LOG_TAG, error);
        }
        return null;
    }

    private static Intent createOpenableIntent(String action, String mimeType) {
        return new Intent(action).setType(mimeType).addCategory(Intent.CATEGORY_OPENABLE);
    }
}
