package org.lfsal.demo;

import android.content.Context;
import android.content.Intent;
import java.io.File;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.lfsal.Segmenter;

/**
 * A model and the processor that runs it.
 *
 * @param modelName an asset name or an absolute path
 * @param useGpu whether to use the GPU delegate
 */
record ModelSelection(String modelName, boolean useGpu) {
    /** The bundled model that the GPU delegate takes whole, because its input is float32. */
    static final String GPU_MODEL_NAME = "mobile-fp16-float-input.tflite";

    private static final String EXTRA_MODEL = "model";
    private static final String EXTRA_DELEGATE = "delegate";
    private static final String DELEGATE_CPU = "cpu";
    private static final String DELEGATE_GPU = "gpu";

    /**
     * Reads the {@code model} and {@code delegate} extras.
     *
     * @param intent the intent that started the activity
     * @return the selection; without extras, the default model on the CPU
     */
    static ModelSelection fromIntent(Intent intent) {
        boolean useGpu = DELEGATE_GPU.equals(intent.getStringExtra(EXTRA_DELEGATE));
        String modelName = intent.getStringExtra(EXTRA_MODEL);
        if (modelName == null) {
            modelName = getDefaultModelName(useGpu);
        }
        return new ModelSelection(modelName, useGpu);
    }

    /**
     * Returns the bundled model for a processor.
     *
     * @param useGpu whether the model is for the GPU delegate
     * @return an asset name
     */
    static String getDefaultModelName(boolean useGpu) {
        return useGpu ? GPU_MODEL_NAME : Segmenter.DEFAULT_MODEL_ASSET;
    }

    /**
     * Lists the bundled saliency models.
     *
     * @param context the context that provides the assets
     * @return the asset names, with the default model first
     * @throws IOException if the assets cannot be listed
     */
    static List<String> listModelNames(Context context) throws IOException {
        List<String> modelNames = new ArrayList<>();
        modelNames.add(Segmenter.DEFAULT_MODEL_ASSET);
        for (String assetName : context.getAssets().list("")) {
            boolean isModel = assetName.endsWith(".tflite") && !assetName.startsWith("refiner");
            if (isModel && !modelNames.contains(assetName)) {
                modelNames.add(assetName);
            }
        }
        return modelNames;
    }

    /**
     * Names the processor.
     *
     * @return the value of the {@code delegate} extra
     */
    String getDelegateName() {
        return useGpu ? DELEGATE_GPU : DELEGATE_CPU;
    }

    /**
     * Writes the extras that {@link #fromIntent} reads.
     *
     * @param intent the intent to modify
     * @return {@code intent}
     */
    Intent putExtras(Intent intent) {
        return intent.putExtra(EXTRA_MODEL, modelName).putExtra(EXTRA_DELEGATE, getDelegateName());
    }

    /**
     * Converts the selection to the library's options.
     *
     * @return new options with the default thread count
     */
    Segmenter.Options toOptions() {
        Segmenter.Options options = new Segmenter.Options().setUseGpu(useGpu);
        if (modelName.startsWith("/")) {
            return options.setModelFile(new File(modelName));
        }
        return options.setModelAsset(modelName);
    }
}
