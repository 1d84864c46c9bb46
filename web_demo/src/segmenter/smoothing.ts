/** Compares consecutive frames, and smooths the model's output over them to reduce flicker. */

import { clamp } from "./boxes.ts";
import { computeProbability, encodeProbability, type Region, resampleRegion } from "./region.ts";

// The terms of the previous frame's weight in `smoothLogit`.
const UNCERTAINTY_GAIN = 2;
const RISE_GAIN = 0.5;
const COLOR_DISTANCE_GAIN = 0.005;
const MAX_WEIGHT = 0.9;

// A scene cut is a mean color distance above `gain * std(green channel) + offset`.
const SCENE_CUT_CONTRAST_GAIN = 1.8;
const SCENE_CUT_OFFSET = 12;

/** Returns each opaque pixel's sum of absolute channel differences, limited to 255. */
export function compareFrames({ data }: ImageData, { data: previousData }: ImageData) {
  const distances = new Uint8ClampedArray(data.length / 4);
  let distanceSum = 0;
  let greenSum = 0;
  let squaredGreenSum = 0;
  for (let index = 0; index < data.length; index += 4) {
    const green = data[index + 1];
    const distance =
      Math.abs(data[index] - previousData[index]) +
      Math.abs(green - previousData[index + 1]) +
      Math.abs(data[index + 2] - previousData[index + 2]);
    distances[index / 4] = distance;
    distanceSum += distance;
    greenSum += green;
    squaredGreenSum += green * green;
  }
  const count = distances.length;
  const contrast = Math.sqrt(squaredGreenSum * count - greenSum * greenSum) / count;
  const isSceneCut = distanceSum / count > SCENE_CUT_CONTRAST_GAIN * contrast + SCENE_CUT_OFFSET;
  return { distances, isSceneCut };
}

/** `colorDistances` has the distances from `compareFrames` in place of logits. */
export function smoothRegion(current: Region, previous: Region, colorDistances: Region): Region {
  const previousLogits = resampleRegion(previous, current.box).logits;
  const distances = resampleRegion(colorDistances, current.box).logits;
  const logits = current.logits.map((logit, index) =>
    smoothLogit(logit, previousLogits[index], distances[index]),
  );
  return { box: current.box, logits };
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
