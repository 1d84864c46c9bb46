/** Segmentation of photos and of video frames. */

import { createBox } from "./boxes.ts";
import { decodeImage, type ImageSource, type RgbaImage } from "./image.ts";
import { containsForeground } from "./mask.ts";
import { computeLogit } from "./math.ts";
import type { Region } from "./matte.ts";
import { type BackendInfo, loadModel, type Model, type SegmenterOptions } from "./model.ts";
import { compositeOnWhite, resizeToSquare } from "./resize.ts";
import { refineRegions, selectBoxes } from "./second-pass.ts";
import { type FirstPass, Segmentation } from "./segmentation.ts";
import { TemporalSmoother } from "./temporal-smoother.ts";

/**
 * A loaded model. Create it once and reuse it. Calls may overlap. They compute on the calling
 * thread, so use a worker to keep a page responsive.
 */
export class Segmenter {
  readonly #model: Model;

  /** Use `load`, unless you run the model with another runtime. */
  constructor(model: Model) {
    this.#model = model;
  }

  /** Loads an `.onnx` file written by `lfsal export`, from a URL or from its bytes. */
  static async load(
    source: string | URL | Uint8Array,
    options: SegmenterOptions = {},
  ): Promise<Segmenter> {
    return new Segmenter(await loadModel(source, options));
  }

  get backendInfo(): BackendInfo {
    return this.#model.backendInfo;
  }

  /**
   * Segments a photo, with a second pass on each subject. The result refers to the pixels of an
   * `RgbaImage` without copying them. Rejects if `photo` cannot be decoded or exceeds `MAX_PIXELS`.
   */
  async segment(photo: ImageSource): Promise<Segmentation> {
    const image = await decodeImage(photo);
    const opaqueImage = compositeOnWhite(image);
    const firstPass = await runFirstPass(this.#model, image, opaqueImage);
    const boxes = selectBoxes(firstPass.probabilities, image);
    const regions = await refineRegions(
      this.#model,
      opaqueImage,
      createImageRegion(firstPass),
      boxes,
    );
    return new Segmentation(firstPass, regions);
  }

  /** Starts segmenting the frames of one camera or video. */
  createStream(): SegmentationStream {
    return new SegmentationStream(this.#model);
  }

  /** Frees the model. Existing results remain valid. */
  release(): Promise<void> {
    return this.#model.release();
  }
}

/** Smooths masks over time. It restarts at a scene cut and when the frame size changes. */
export class SegmentationStream {
  readonly #model: Model;
  readonly #smoother = new TemporalSmoother();

  constructor(model: Model) {
    this.#model = model;
  }

  /** Segments the next frame, without a second pass. Await each call before the next. */
  async segment(frame: ImageSource): Promise<Segmentation> {
    const image = await decodeImage(frame);
    const firstPass = await runFirstPass(this.#model, image, compositeOnWhite(image));
    const probabilities = this.#smoother.smoothProbabilities(
      firstPass.probabilities,
      firstPass.modelInput,
      image,
    );
    const smoothedPass = { ...firstPass, probabilities };
    const regions = containsForeground(probabilities) ? [createImageRegion(smoothedPass)] : [];
    return new Segmentation(smoothedPass, regions);
  }

  /** Discards the earlier frames, for example after seeking or switching cameras. */
  reset(): void {
    this.#smoother.reset();
  }
}

async function runFirstPass(
  model: Model,
  image: RgbaImage,
  opaqueImage: RgbaImage,
): Promise<FirstPass> {
  const modelInput = resizeToSquare(opaqueImage, model.inputSize, createBox(image));
  return { image, modelInput, ...(await model.run(modelInput)) };
}

function createImageRegion({ image, modelInput, probabilities }: FirstPass): Region {
  return { box: createBox(image), pixels: modelInput, logits: probabilities.map(computeLogit) };
}
