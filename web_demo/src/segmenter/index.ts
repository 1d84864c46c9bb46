/**
 * Salient object segmentation in the browser: a port of the `lfsal` Python runtime.
 *
 * This directory depends only on `onnxruntime-web`, and can be copied into another project.
 */

export type { Box } from "./boxes.ts";
export type { CropOptions } from "./crop.ts";
export { encodePng, type ImageSource, MAX_PIXELS, type RgbaImage, toImageData } from "./image.ts";
export type { Backend, BackendInfo, Model, SegmenterOptions } from "./model.ts";
export type { Segmentation } from "./segmentation.ts";
export { type SegmentationStream, Segmenter } from "./segmenter.ts";
