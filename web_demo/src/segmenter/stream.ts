/** Follows subjects through the frames of a camera or video. */

import type { AbortOptions } from "./abort.ts";
import { clamp, computeUnion, createBox, padBox, type Size } from "./boxes.ts";
import { createModelInput, decodeImage, type ImageSource } from "./image.ts";
import { ImagePredictor } from "./image-predictor.ts";
import type { Models } from "./models.ts";
import {
  combineRegions,
  computeProbability,
  containsForeground,
  encodeProbability,
  findComponents,
  keepComponents,
  keepOverlapping,
  type Region,
  resampleRegion,
} from "./region.ts";
import { predictUntilContained } from "./second-pass.ts";
import { createSegmentation, type Segmentation } from "./segmentation.ts";
import { type StreamSelection, selectBox, selectPoints, validateSelection } from "./selection.ts";

/** The context around the previous frame's subjects, as a fraction of their longer side. */
const FOLLOW_MARGIN = 0.2;
/** The number of frames between runs of the model on the whole frame. */
const DETECTION_INTERVAL = 8;
/** The number of consecutive such runs that must find a new object before it is followed. */
const DETECTION_COUNT = 3;

// The terms of the previous frame's weight in `smoothLogit`.
const UNCERTAINTY_GAIN = 2;
const RISE_GAIN = 0.5;
const COLOR_DISTANCE_GAIN = 0.005;
const MAX_WEIGHT = 0.9;

// A scene cut is a mean color distance above `gain * std(green channel) + offset`.
const SCENE_CUT_CONTRAST_GAIN = 1.8;
const SCENE_CUT_OFFSET = 12;

/** The state since the subjects were first found. */
interface Track {
  /** The latest region with foreground. */
  region: Region;
  /** Element `k` has the objects that the last `k + 1` runs on the whole frame found. */
  detections: Region[];
  frameCount: number;
}

/** Runs the model about once per frame. It restarts at a cut and when the frame size changes. */
export class SegmentationStream {
  readonly #models: Models;
  readonly #selection: StreamSelection | undefined;
  #previousFrame: (Size & { pixels: Uint8ClampedArray }) | undefined;
  #track: Track | undefined;

  constructor(models: Models, selection?: StreamSelection) {
    if (selection) {
      validateSelection(selection, ["point", "box", "largest"]);
    }
    this.#models = models;
    this.#selection = selection;
  }

  /** Segments the next frame. Await each call before the next. */
  async segment(frame: ImageSource, { signal }: AbortOptions = {}): Promise<Segmentation> {
    const image = await decodeImage(frame);
    const { width, height } = image;
    const predictor = new ImagePredictor(this.#models, image, true, signal);
    const pixels = createModelInput(image, createBox(image), this.#models.inputSizes.student).data;
    const previous = this.#previousFrame;
    const distances =
      previous?.width === width && previous.height === height
        ? computeColorDistances(pixels, previous.pixels)
        : undefined;
    this.#previousFrame = { width, height, pixels };

    let region: Region | undefined;
    if (this.#track && distances && !isSceneCut(distances, pixels)) {
      region = await this.#continueTrack(predictor, this.#track, distances);
    }
    region ??= await this.#startTrack(predictor);
    return createSegmentation(predictor, region, true);
  }

  /** Discards the earlier frames, for example after seeking or switching cameras. */
  reset(): void {
    this.#track = undefined;
  }

  async #startTrack(predictor: ImagePredictor): Promise<Region> {
    this.#track = undefined;
    const region = await findSubjects(predictor, this.#selection);
    if (containsForeground(region)) {
      this.#track = { region, detections: [], frameCount: 0 };
    }
    return region;
  }

  /** Returns undefined if the subjects are lost. A selected subject is awaited where it was. */
  async #continueTrack(predictor: ImagePredictor, track: Track, distances: Uint16Array) {
    const frameBox = createBox(predictor.image);
    let reference = track.region;
    if (!this.#selection && ++track.frameCount % DETECTION_INTERVAL === 0) {
      const detection = await predictor.predictRegion(frameBox);
      const confirmed = track.detections.map((earlier) => keepOverlapping(detection, earlier));
      track.detections = [detection, ...confirmed];
      reference = combineRegions([reference, ...track.detections.splice(DETECTION_COUNT - 1)]);
    }
    const current = await followRegion(predictor, reference);
    if (!containsForeground(current)) {
      return this.#selection && current;
    }
    const { box } = current;
    const previousLogits = resampleRegion(reference, box).logits;
    const distanceMap = { box: frameBox, logits: new Uint8ClampedArray(distances) };
    const boxDistances = resampleRegion(distanceMap, box).logits;
    const logits = current.logits.map((logit, index) =>
      smoothLogit(logit, previousLogits[index], boxDistances[index]),
    );
    if (containsForeground({ box, logits })) {
      track.region = { box, logits };
    }
    return { box, logits };
  }
}

/** Returns the region of a frame that has no predecessor. */
async function findSubjects(predictor: ImagePredictor, selection?: StreamSelection) {
  if (selection && "box" in selection) {
    return selectBox(predictor, selection.box);
  }
  let region = await predictor.predictRegion(createBox(predictor.image));
  if (selection) {
    region =
      "point" in selection
        ? await selectPoints(predictor, region, selection.point)
        : keepComponents(region, findComponents(region).slice(0, 1));
  }
  return containsForeground(region) ? followRegion(predictor, region) : region;
}

/** Runs the model around the subjects of `reference`, and keeps what overlaps them. */
async function followRegion(predictor: ImagePredictor, reference: Region): Promise<Region> {
  const boxes = findComponents(reference).map(({ box }) => box);
  const subjectBox = boxes.length > 0 ? computeUnion(boxes) : createBox(predictor.image);
  const [region] = await predictUntilContained(
    [padBox(subjectBox, FOLLOW_MARGIN)],
    predictor.image,
    async (box) => keepOverlapping(await predictor.predictRegion(box), reference),
  );
  return region;
}

/**
 * Blends two encoded logits. Flicker occurs where the model is uncertain, so `previous` has most
 * weight there. A color change indicates motion, where averaging would leave a trail.
 */
export function smoothLogit(current: number, previous: number, colorDistance: number): number {
  const probability = computeProbability(current);
  const rise = probability - computeProbability(previous);
  const uncertainty = Math.sqrt(probability * (1 - probability));
  const weight =
    UNCERTAINTY_GAIN * uncertainty + RISE_GAIN * rise - COLOR_DISTANCE_GAIN * colorDistance;
  return encodeProbability(probability - clamp(weight, 0, MAX_WEIGHT) * rise);
}

/** Returns each opaque RGBA pixel's sum of absolute channel differences, in [0, 765]. */
function computeColorDistances(first: Uint8ClampedArray, second: Uint8ClampedArray): Uint16Array {
  const distances = new Uint16Array(first.length / 4);
  for (let index = 0; index < first.length; index++) {
    distances[index >> 2] += Math.abs(first[index] - second[index]);
  }
  return distances;
}

function isSceneCut(distances: Uint16Array, pixels: Uint8ClampedArray): boolean {
  let distanceSum = 0;
  let greenSum = 0;
  let squaredGreenSum = 0;
  for (let index = 0; index < distances.length; index++) {
    const green = pixels[index * 4 + 1];
    distanceSum += distances[index];
    greenSum += green;
    squaredGreenSum += green * green;
  }
  const count = distances.length;
  const contrast = Math.sqrt(squaredGreenSum * count - greenSum * greenSum) / count;
  return distanceSum / count > SCENE_CUT_CONTRAST_GAIN * contrast + SCENE_CUT_OFFSET;
}
