/** Segmentation of photos and of video frames. */

import type { AbortOptions } from "./abort.ts";
import { decodeImage, type ImageSource } from "./image.ts";
import { ImagePredictor } from "./image-predictor.ts";
import {
  type BackendInfo,
  loadModels,
  type ModelSource,
  type Models,
  type SegmenterOptions,
} from "./models.ts";
import { createSegmentation, type Segmentation } from "./segmentation.ts";
import type { StreamSelection } from "./selection.ts";
import { SegmentationStream } from "./stream.ts";

/** Loaded models, which run in their own worker. Create it once and reuse it. Calls may overlap. */
export class Segmenter {
  readonly #models: Models;

  /** Use `load`, unless you run the models with another runtime. */
  constructor(models: Models) {
    this.#models = models;
  }

  /** Loads the bundled model. */
  static load(options?: SegmenterOptions): Promise<Segmenter>;
  /** Loads a `.tflite` file written by `lfsal export`, from a URL or from its bytes. */
  static load(model: ModelSource, options?: SegmenterOptions): Promise<Segmenter>;
  static async load(first?: ModelSource | SegmenterOptions, options?: SegmenterOptions) {
    const isModel =
      typeof first === "string" || first instanceof URL || first instanceof Uint8Array;
    return new Segmenter(
      await (isModel ? loadModels(options, first) : loadModels(first ?? options)),
    );
  }

  get backendInfo(): BackendInfo {
    return this.#models.backendInfo;
  }

  /** Segments a photo. Rejects if it cannot be decoded or exceeds `MAX_PIXELS`. */
  async segment(photo: ImageSource, { signal }: AbortOptions = {}): Promise<Segmentation> {
    const image = await decodeImage(photo);
    const predictor = new ImagePredictor(this.#models, image, false, signal);
    return createSegmentation(predictor, await predictor.predictRegion(predictor.imageBox), false);
  }

  /** Starts following all subjects of one camera or video, or those selected on its first frame. */
  createStream(selection?: StreamSelection): SegmentationStream {
    return new SegmentationStream(this.#models, selection);
  }

  /** Frees the models. Existing results can still be rendered. */
  async release(): Promise<void> {
    this.#models.release();
  }
}
