/** The result for one image, and the outputs derived from it. */

import { DEFAULT_BLUR_RADIUS, renderBlur } from "./blur.ts";
import type { Box } from "./boxes.ts";
import { removeSmallComponents } from "./components.ts";
import { type CropOptions, cropImage, selectCrop } from "./crop.ts";
import { createRgbaImage, type RgbaImage } from "./image.ts";
import { containsForeground, findMaskBox, upsampleMask } from "./mask.ts";
import { type Region, renderCutout } from "./matte.ts";

/** The input and the output of the model's run on the whole image. */
export interface FirstPass {
  image: RgbaImage;
  modelInput: Uint8Array;
  probabilities: Float32Array;
  durationMs: number;
}

/**
 * Outputs have the resolution of the upright input, and each call computes a new one. Transparent
 * input pixels are never foreground.
 */
export class Segmentation {
  /** The decoded input. */
  readonly image: RgbaImage;
  /** The model's S x S output in [0, 1], where S is its input size. */
  readonly probabilities: Float32Array;
  /** The duration of the model's run on the whole image, without the second pass. */
  readonly modelMs: number;
  readonly #modelInput: Uint8Array;
  readonly #regions: Region[];

  constructor(firstPass: FirstPass, regions: Region[]) {
    this.image = firstPass.image;
    this.probabilities = firstPass.probabilities;
    this.modelMs = firstPass.durationMs;
    this.#modelInput = firstPass.modelInput;
    this.#regions = regions;
  }

  /** Whether any probability reaches 0.5. If not, the mask and the cutout are empty. */
  get hasForeground(): boolean {
    return containsForeground(this.probabilities);
  }

  /** Returns 255 times the probability of each pixel, in row-major order. */
  createMask(): Uint8ClampedArray {
    return upsampleMask(this.probabilities, this.image);
  }

  /** Returns the mask as an opaque gray image. */
  createMaskImage(): RgbaImage {
    const mask = this.createMask();
    const output = createRgbaImage(this.image.width, this.image.height);
    output.data.fill(255);
    for (let index = 0; index < mask.length; index++) {
      output.data[index * 4] = mask[index];
      output.data[index * 4 + 1] = mask[index];
      output.data[index * 4 + 2] = mask[index];
    }
    return output;
  }

  /** Returns the foreground's bounding box, or null if there is no foreground. */
  findBox(): Box | null {
    return findMaskBox(this.createMask(), this.image.width);
  }

  /** Returns the foreground with the matte as straight alpha. It is black where alpha is 0. */
  createCutout(): RgbaImage {
    return renderCutout(this.image, this.#regions);
  }

  /**
   * Returns the input with a blurred background.
   *
   * @param radius The Gaussian's standard deviation, as a fraction of the input's longer side, from
   *   0.004 to 0.1.
   */
  createBlur(radius = DEFAULT_BLUR_RADIUS): RgbaImage {
    return renderBlur(this.image, this.#modelInput, this.#regions, radius);
  }

  /** Returns the box that `createCrop` extracts. Without options, that is the bounding box. */
  findCropBox(options: CropOptions = {}): Box {
    const isFramed = options.aspect !== undefined || options.margin !== undefined;
    const probabilities = isFramed ? removeSmallComponents(this.probabilities) : this.probabilities;
    const subjectBox = findMaskBox(upsampleMask(probabilities, this.image), this.image.width);
    return selectCrop(subjectBox, this.probabilities, this.image, options);
  }

  /** Returns the input cropped around the foreground. */
  createCrop(options: CropOptions = {}): RgbaImage {
    return cropImage(this.image, this.findCropBox(options));
  }
}
