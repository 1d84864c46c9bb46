/** Subject cutouts in the browser: the entry point of the `lfsal` npm package. */

export type { AbortOptions } from "./abort.ts";
export type { Box, Point } from "./boxes.ts";
export type { CropOptions } from "./crop.ts";
export type { DownloadProgress } from "./download.ts";
export {
  type Canvas,
  encodePng,
  type ImageSource,
  MAX_PIXELS,
  type RgbaImage,
  toImageData,
  validateImageSize,
} from "./image.ts";
export type { Backend, BackendInfo, Models, SegmenterOptions } from "./models.ts";
export type { Segmentation } from "./segmentation.ts";
export { Segmenter } from "./segmenter.ts";
export type { Selection, StreamSelection, Subject } from "./selection.ts";
export type { SegmentationStream } from "./stream.ts";
