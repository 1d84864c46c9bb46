/**
 * The portrait blur. The background is blurred at the model's resolution.
 *
 * Foreground pixels get no weight, so their color does not spread into a halo. Colors are averaged
 * as squares, which approximates linear light and keeps highlights bright, as a lens does.
 */

import { getBoxSize, type Size, scaleBox } from "./boxes.ts";
import {
  computeWeightedMeans,
  createGaussianFilter,
  createTriangleFilter,
  Resampler,
} from "./filters.ts";
import { isOpaque, type RgbaImage } from "./image.ts";
import { computeSigmoid } from "./math.ts";
import { type Region, renderCutout } from "./matte.ts";

export const DEFAULT_BLUR_RADIUS = 0.012;
/** One pixel of a 256-pixel model input, which cannot represent a weaker blur. */
const MIN_BLUR_RADIUS = 0.004;
const MAX_BLUR_RADIUS = 0.1;

/**
 * Composites the foreground in `regions` on the blurred background of `image`.
 *
 * `modelInput` is `image` resized to S x S x 3. `radius` is the Gaussian's standard deviation, as a
 * fraction of the image's longer side.
 */
export function renderBlur(
  image: RgbaImage,
  modelInput: Uint8Array,
  regions: Region[],
  radius: number,
): RgbaImage {
  if (!(radius >= MIN_BLUR_RADIUS && radius <= MAX_BLUR_RADIUS)) {
    throw new RangeError(
      `radius must be from ${MIN_BLUR_RADIUS} to ${MAX_BLUR_RADIUS}, got ${radius}`,
    );
  }
  const { width, height } = image;
  const size = Math.round(Math.sqrt(modelInput.length / 3));
  const coverage = computeCoverage(regions, image, size);
  coverTransparentPixels(coverage, image, size);
  const sigma = radius * Math.max(width, height);
  const squaredMeans = computeWeightedMeans(
    new Float32Array(modelInput).map((value) => value * value),
    computeBackgroundWeights(coverage, size),
    createGaussianFilter(size, size, sigma / width),
    createGaussianFilter(size, size, sigma / height),
  );
  const horizontal = createTriangleFilter(size, width);
  const vertical = createTriangleFilter(size, height);
  const background = squaredMeans.map(
    (means) => new Resampler(means.map(Math.sqrt), horizontal, vertical),
  );
  const output = renderCutout(image, regions);
  compositeOnBackground(output, background, image);
  return output;
}

/** Combines `regions` into `size` x `size` foreground probabilities for the whole image. */
function computeCoverage(regions: Region[], imageSize: Size, size: number): Float32Array {
  const coverage = new Float32Array(size * size);
  for (const region of regions) {
    const box = scaleBox(region.box, imageSize, { width: size, height: size });
    const { width, height } = getBoxSize(box);
    const probabilities = new Resampler(
      region.logits.map(computeSigmoid),
      createTriangleFilter(size, width),
      createTriangleFilter(size, height),
    );
    for (let y = 0; y < height; y++) {
      coverage.set(probabilities.getRow(y), (box.top + y) * size + box.left);
    }
  }
  return coverage;
}

/** Excludes transparent pixels from the background, as they are white in the model input. */
function coverTransparentPixels(coverage: Float32Array, image: RgbaImage, size: number): void {
  if (isOpaque(image)) {
    return;
  }
  const alpha = new Float32Array(image.width * image.height).map(
    (_, index) => image.data[index * 4 + 3],
  );
  const resizedAlpha = new Resampler(
    alpha,
    createTriangleFilter(image.width, size),
    createTriangleFilter(image.height, size),
  ).toArray();
  coverage.set(coverage.map((value, index) => Math.max(value, 1 - resizedAlpha[index] / 255)));
}

/** Dilates by one pixel, as the pixels next to the foreground contain some of its color. */
function computeBackgroundWeights(coverage: Float32Array, size: number): Float32Array {
  const rowMaxima = coverage.map((value, index) => {
    const x = index % size;
    return Math.max(value, x > 0 ? coverage[index - 1] : 0, x < size - 1 ? coverage[index + 1] : 0);
  });
  return rowMaxima.map((value, index) => {
    const dilated = Math.max(value, rowMaxima[index - size] ?? 0, rowMaxima[index + size] ?? 0);
    return (1 - dilated) ** 4 + 1e-6;
  });
}

/** Composites `cutout` on the RGB `background` in place, and gives it the alpha of `image`. */
function compositeOnBackground(cutout: RgbaImage, background: Resampler[], image: RgbaImage): void {
  const { width, height, data } = cutout;
  for (let y = 0, index = 0; y < height; y++) {
    const [red, green, blue] = background.map((channel) => channel.getRow(y));
    for (let x = 0; x < width; x++, index += 4) {
      const weight = 1 - data[index + 3] / 255;
      if (weight > 0) {
        data[index] += weight * (red[x] - data[index]);
        data[index + 1] += weight * (green[x] - data[index + 1]);
        data[index + 2] += weight * (blue[x] - data[index + 2]);
      }
      data[index + 3] = image.data[index + 3];
    }
  }
}
