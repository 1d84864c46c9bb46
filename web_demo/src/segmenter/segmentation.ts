/** The result for one image, and the outputs derived from it. */

import type { AbortOptions } from "./abort.ts";
import { DEFAULT_BLUR_RADIUS, renderBlurredBackground } from "./blur.ts";
import { type Box, computeArea, computeUnion, createBox, getBoxSize } from "./boxes.ts";
import { type CropOptions, selectCrop } from "./crop.ts";
import {
  type Canvas,
  type Context,
  createAlphaCanvas,
  createContext,
  drawStretched,
  fillCanvas,
  type RgbaImage,
  readAlpha,
  readPixels,
  resizeImage,
} from "./image.ts";
import type { ImagePredictor } from "./image-predictor.ts";
import { drawLayers, type Layer } from "./layers.ts";
import {
  type Component,
  computeProbability,
  containsForeground,
  findComponents,
  getMapSize,
  keepComponents,
  type Region,
} from "./region.ts";
import { runSecondPass } from "./second-pass.ts";
import {
  type Selection,
  type Subject,
  selectBox,
  selectPoints,
  validateSelection,
} from "./selection.ts";

/** Refines the second pass on the subjects of `coarse`, or `coarse` itself if it `isFinal`. */
export async function createSegmentation(
  predictor: ImagePredictor,
  coarse: Region,
  isFinal: boolean,
): Promise<Segmentation> {
  const regions = isFinal ? [coarse] : await runSecondPass(predictor, coarse);
  const layers: Layer[] = [];
  for (const region of regions.filter(containsForeground)) {
    layers.push(await predictor.refineRegion(region));
  }
  return new Segmentation(predictor, coarse, isFinal, layers);
}

/**
 * `create` methods return new pixels at the resolution of the upright input. `draw` methods replace
 * the content of a canvas of any size. Transparent input pixels are never foreground.
 */
export class Segmentation {
  /** The upright input. */
  readonly image: ImageBitmap;
  /** The duration of one run of the saliency model. */
  readonly modelMs: number;
  readonly #predictor: ImagePredictor;
  readonly #coarse: Region;
  readonly #isFinal: boolean;
  readonly #layers: Layer[];
  #componentsBySubject: Map<Subject, Component> | undefined;

  constructor(predictor: ImagePredictor, coarse: Region, isFinal: boolean, layers: Layer[]) {
    this.image = predictor.image;
    this.modelMs = predictor.modelMs;
    this.#predictor = predictor;
    this.#isFinal = isFinal;
    this.#coarse = coarse;
    this.#layers = layers;
  }

  /** Whether there is a subject. */
  get hasForeground(): boolean {
    return this.subjects.length > 0;
  }

  /** The separate subjects, largest first, except those below 1% of the largest one's area. */
  get subjects(): Subject[] {
    return [...this.#findSubjects().keys()];
  }

  /** The boxes that the refiner ran on. The cutout is transparent outside them. */
  get refinedBoxes(): Box[] {
    return this.#layers.map(({ box }) => box);
  }

  /**
   * Returns the result for the selected subjects alone, which is empty if none is found. Rejects if
   * a point or box is outside the image.
   */
  async select(selection: Selection, { signal }: AbortOptions = {}): Promise<Segmentation> {
    validateSelection(selection, ["point", "box", "subject", "largest"]);
    const predictor = this.#predictor.withSignal(signal);
    if ("point" in selection) {
      const region = await selectPoints(predictor, this.#coarse, selection.point);
      return createSegmentation(predictor, region, false);
    }
    if ("box" in selection) {
      return createSegmentation(predictor, await selectBox(predictor, selection.box), true);
    }
    const subjects = "subject" in selection ? [selection.subject] : this.subjects.slice(0, 1);
    const components = subjects.flatMap((subject) => this.#findSubjects().get(subject) ?? []);
    if (components.length < subjects.length) {
      throw new RangeError("subject must be an element of this result's subjects");
    }
    return createSegmentation(predictor, keepComponents(this.#coarse, components), this.#isFinal);
  }

  /** Draws the foreground, with the matte as alpha. */
  drawCutout(canvas: Canvas): void {
    this.#draw(canvas, (context) => drawLayers(context, this.image, this.#layers));
  }

  /** Draws the cutout's alpha as opaque gray. */
  drawMatte(canvas: Canvas): void {
    this.#draw(canvas, (context) => {
      drawLayers(context, this.image, this.#layers);
      convertAlphaToGray(context);
    });
  }

  /**
   * Draws the input with a blurred background.
   *
   * @param radius The Gaussian's standard deviation, as a fraction of the input's longer side, from
   *   0.004 to 0.1.
   */
  drawBlur(canvas: Canvas, radius = DEFAULT_BLUR_RADIUS): void {
    const background = renderBlurredBackground(this.image, this.#layers, radius);
    const imageBox = createBox(this.image);
    this.#draw(canvas, (context) => {
      drawLayers(context, this.image, this.#layers);
      context.globalCompositeOperation = "destination-over";
      drawStretched(context, background, imageBox, imageBox);
      this.#applyInputAlpha(context);
    });
  }

  /** Returns what `drawCutout` draws, with straight alpha. It is black where alpha is 0. */
  createCutout(): RgbaImage {
    return this.#createImage((canvas) => this.drawCutout(canvas));
  }

  /** Returns what `drawMatte` draws. */
  createMatte(): RgbaImage {
    return this.#createImage((canvas) => this.drawMatte(canvas));
  }

  /** Returns what `drawBlur` draws. */
  createBlur(radius?: number): RgbaImage {
    return this.#createImage((canvas) => this.drawBlur(canvas, radius));
  }

  /** Returns 255 times the probability of each pixel before refinement, in row-major order. */
  createMask(): Uint8ClampedArray {
    return readAlpha(this.#renderMask(this.#coarse));
  }

  /** Returns the mask as an opaque gray image. */
  createMaskImage(): RgbaImage {
    const context = this.#renderMask(this.#coarse);
    convertAlphaToGray(context);
    return readPixels(context);
  }

  /** Returns the subjects' bounding box, or null if there is no foreground. */
  findBox(): Box | null {
    return this.hasForeground ? computeUnion(this.subjects.map(({ box }) => box)) : null;
  }

  /** Returns the box that `createCrop` extracts. Without options, that is the bounding box. */
  findCropBox(options: CropOptions = {}): Box {
    return selectCrop(this.findBox(), this.#coarse, this.image, options);
  }

  /** Returns the input cropped around the foreground. */
  createCrop(options: CropOptions = {}): RgbaImage {
    const box = this.findCropBox(options);
    return readPixels(resizeImage(this.image, box, getBoxSize(box)));
  }

  #findSubjects(): Map<Subject, Component> {
    if (!this.#componentsBySubject) {
      const { box, logits } = this.#coarse;
      const size = getMapSize(this.#coarse);
      const alpha = readAlpha(resizeImage(this.image, box, { width: size, height: size }));
      const visibleLogits = logits.map((logit, index) => (alpha[index] >= 128 ? logit : 0));
      const components = findComponents({ box, logits: visibleLogits });
      this.#componentsBySubject = new Map(
        components.map((component) => [this.#createSubject(component), component]),
      );
    }
    return this.#componentsBySubject;
  }

  #createSubject(component: Component): Subject {
    const { box, logits } = this.#coarse;
    const { pixelIndices } = component;
    const sum = pixelIndices.reduce((total, index) => total + computeProbability(logits[index]), 0);
    return {
      box: component.box,
      area: Math.round((pixelIndices.length * computeArea(box)) / logits.length),
      confidence: sum / pixelIndices.length,
      createMask: () => readAlpha(this.#renderMask(keepComponents(this.#coarse, [component]))),
    };
  }

  #renderMask(region: Region): Context {
    const context = createContext(this.image);
    if (this.hasForeground) {
      const mask = createAlphaCanvas(new Float32Array(region.logits).map(computeProbability), 255);
      drawStretched(context, mask, region.box, createBox(this.image));
      this.#applyInputAlpha(context);
    }
    return context;
  }

  #applyInputAlpha(context: Context): void {
    context.globalCompositeOperation = "destination-in";
    drawStretched(context, this.image, createBox(this.image), createBox(this.image));
  }

  #createImage(drawOutput: (canvas: Canvas) => void): RgbaImage {
    const context = createContext(this.image);
    drawOutput(context.canvas);
    return readPixels(context);
  }

  #draw(canvas: Canvas, drawContent: (context: Context) => void): void {
    const context = canvas.getContext("2d") as Context;
    context.reset();
    context.save();
    drawContent(context);
    context.restore();
  }
}

function convertAlphaToGray(context: Context): void {
  fillCanvas(context, "white", "source-atop");
  fillCanvas(context, "black", "destination-over");
}
