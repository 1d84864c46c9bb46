/**
 * The background of the portrait blur, computed on a thumbnail.
 *
 * Foreground pixels get no weight, so their color does not spread into a halo. Colors are averaged
 * as squares, which approximates linear light and keeps highlights bright, as a lens does.
 */

import { createBox, type Size } from "./boxes.ts";
import { createContext, readAlpha, readPixels, resizeImage, toCanvas } from "./image.ts";
import { drawLayers, type Layer } from "./layers.ts";

export const DEFAULT_BLUR_RADIUS = 0.012;
const MIN_BLUR_RADIUS = 0.004;
const MAX_BLUR_RADIUS = 0.1;
/** The Gaussian's standard deviation in thumbnail pixels. The radius sets the thumbnail's size. */
const BLUR_SIGMA = 2;
const KERNEL_RADIUS = 3 * BLUR_SIGMA;
const KERNEL = Float32Array.from({ length: 2 * KERNEL_RADIUS + 1 }, (_, index) =>
  Math.exp(-0.5 * ((index - KERNEL_RADIUS) / BLUR_SIGMA) ** 2),
);

/** Returns a small opaque canvas to stretch over `image`. */
export function renderBlurredBackground(image: ImageBitmap, layers: Layer[], radius: number) {
  if (!(radius >= MIN_BLUR_RADIUS && radius <= MAX_BLUR_RADIUS)) {
    throw new RangeError(
      `radius must be from ${MIN_BLUR_RADIUS} to ${MAX_BLUR_RADIUS}, got ${radius}`,
    );
  }
  const scale = BLUR_SIGMA / (radius * Math.max(image.width, image.height));
  const width = Math.max(1, Math.round(image.width * scale));
  const height = Math.max(1, Math.round(image.height * scale));
  const thumbnail = readPixels(resizeImage(image, createBox(image), { width, height }));
  const { data } = thumbnail;
  const cutout = createContext(thumbnail);
  drawLayers(cutout, image, layers);
  const coverage = readAlpha(cutout).map((alpha, index) =>
    Math.max(alpha, 255 - data[index * 4 + 3]),
  );

  const weights = computeBackgroundWeights(coverage, thumbnail);
  const weightSums = blurPlane(weights, thumbnail);
  for (let channel = 0; channel < 3; channel++) {
    const squares = weights.map((weight, index) => weight * data[index * 4 + channel] ** 2);
    blurPlane(squares, thumbnail).forEach((sum, index) => {
      data[index * 4 + channel] = Math.sqrt(sum / weightSums[index]);
      data[index * 4 + 3] = 255;
    });
  }
  return toCanvas(thumbnail);
}

/** Dilates by one pixel, as the pixels next to the foreground contain some of its color. */
function computeBackgroundWeights(coverage: Uint8ClampedArray, { width }: Size): Float32Array {
  const rowMaxima = new Float32Array(coverage).map((value, index) => {
    const x = index % width;
    return Math.max(
      value,
      x > 0 ? coverage[index - 1] : 0,
      x < width - 1 ? coverage[index + 1] : 0,
    );
  });
  return rowMaxima.map((value, index) => {
    const dilated = Math.max(value, rowMaxima[index - width] ?? 0, rowMaxima[index + width] ?? 0);
    return (1 - dilated / 255) ** 4 + 1e-6;
  });
}

/** Applies `KERNEL` along both axes, with zeros outside. Safari has no canvas filters. */
function blurPlane(plane: Float32Array, { width, height }: Size): Float32Array {
  return blurAndTranspose(blurAndTranspose(plane, width, height), height, width);
}

function blurAndTranspose(plane: Float32Array, width: number, height: number): Float32Array {
  const output = new Float32Array(plane.length);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      let sum = 0;
      const lastColumn = Math.min(x + KERNEL_RADIUS, width - 1);
      for (let column = Math.max(x - KERNEL_RADIUS, 0); column <= lastColumn; column++) {
        sum += KERNEL[column - x + KERNEL_RADIUS] * plane[y * width + column];
      }
      output[x * height + y] = sum;
    }
  }
  return output;
}
