/** Runs the models on boxes of one image. */

import { rejectOnAbort } from "./abort.ts";
import { type Box, boxesEqual, computeArea, createBox } from "./boxes.ts";
import { createModelInput } from "./image.ts";
import { createLayer, type Layer } from "./layers.ts";
import type { Models } from "./models.ts";
import { decodeLogit, encodeProbability, type Region, resampleRegion } from "./region.ts";

/** A box with at most this many pixels uses the smaller refiner, as video frames do. */
const MAX_SMALL_BOX_AREA = 640 * 640;

/** Serves one call of the public API, and rejects as soon as that call's signal is aborted. */
export class ImagePredictor {
  readonly image: ImageBitmap;
  readonly imageBox: Box;
  /** The whole image as the saliency model sees it. */
  readonly modelInput: ImageData;
  /** The duration of the latest run of the saliency model. */
  modelMs = 0;
  readonly #models: Models;
  readonly #isFrame: boolean;
  readonly #signal: AbortSignal | undefined;
  readonly #regionsByBox = new Map<string, Region>();

  constructor(models: Models, image: ImageBitmap, isFrame: boolean, signal?: AbortSignal) {
    this.image = image;
    this.imageBox = createBox(image);
    this.modelInput = createModelInput(image, this.imageBox, models.inputSizes.student);
    this.#models = models;
    this.#isFrame = isFrame;
    this.#signal = signal;
  }

  /** Returns a predictor for a later call on the same image. */
  withSignal(signal: AbortSignal | undefined): ImagePredictor {
    const predictor = new ImagePredictor(this.#models, this.image, this.#isFrame, signal);
    predictor.modelMs = this.modelMs;
    return predictor;
  }

  /** Runs the saliency model on `box`, unless it has already run on it. */
  async predictRegion(box: Box): Promise<Region> {
    const key = `${box.left},${box.top},${box.right},${box.bottom}`;
    let region = this.#regionsByBox.get(key);
    if (!region) {
      const pixels = boxesEqual(box, this.imageBox)
        ? this.modelInput
        : createModelInput(this.image, box, this.modelInput.width);
      const { probabilities, durationMs } = await rejectOnAbort(this.#signal, () =>
        this.#models.runStudent(pixels),
      );
      region = { box, logits: new Uint8ClampedArray(probabilities.map(encodeProbability)) };
      this.#regionsByBox.set(key, region);
      this.modelMs = durationMs;
    }
    return region;
  }

  async refineRegion(region: Region): Promise<Layer> {
    const kind = this.#isFrame || computeArea(region.box) <= MAX_SMALL_BOX_AREA ? "frame" : "photo";
    const size = this.#models.inputSizes[kind];
    const output = await rejectOnAbort(this.#signal, () => {
      const pixels = createModelInput(this.image, region.box, size);
      const { logits } = resampleRegion(region, region.box, size / 4);
      return this.#models.runRefiner(kind, pixels, new Float32Array(logits).map(decodeLogit));
    });
    return createLayer(region.box, output);
  }
}
