/** Sample photos, and image decoding and comparison outside the browser. */

import assert from "node:assert/strict";
import path from "node:path";
import sharp from "sharp";
import { REPOSITORY_DIRECTORY } from "../../scripts/paths.ts";

const SAMPLE_DIRECTORY = path.join(REPOSITORY_DIRECTORY, "export/lfsal_export/images");

/** 512 x 341 pixels. */
export const COFFEE_PATH = path.join(SAMPLE_DIRECTORY, "parity/coffee.jpg");
/** 437 x 512 pixels. */
export const PORTRAIT_PATH = path.join(SAMPLE_DIRECTORY, "calibration/portrait.jpg");

export async function readRgba(file: string | Buffer) {
  const { data, info } = await sharp(file)
    .toColorspace("srgb")
    .ensureAlpha()
    .raw()
    .toBuffer({ resolveWithObject: true });
  return { width: info.width, height: info.height, data: new Uint8ClampedArray(data) };
}

export function extractChannel(image: { data: Uint8ClampedArray }, channelIndex: number) {
  return image.data.filter((_, index) => index % 4 === channelIndex);
}

/** Returns the intersection over union of two 8-bit masks, thresholded at 128. */
export function computeIou(actual: ArrayLike<number>, expected: ArrayLike<number>): number {
  let intersection = 0;
  let union = 0;
  for (let index = 0; index < expected.length; index++) {
    intersection += Number(actual[index] >= 128 && expected[index] >= 128);
    union += Number(actual[index] >= 128 || expected[index] >= 128);
  }
  return actual.length === expected.length ? intersection / union : 0;
}

/** Use this for large arrays: when `assert.deepEqual` fails, its diff takes minutes to compute. */
export function computeDifference(actual: ArrayLike<number>, expected: ArrayLike<number>) {
  assert.equal(actual.length, expected.length);
  let max = 0;
  let sum = 0;
  for (let index = 0; index < expected.length; index++) {
    const difference = Math.abs(actual[index] - expected[index]);
    max = Math.max(max, difference);
    sum += difference;
  }
  return { max, mean: sum / expected.length };
}
