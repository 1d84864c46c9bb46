/** The choice of subjects by a point, a box or a size. */

import { type Box, clipBox, createBox, type Point, padBox, type Size } from "./boxes.ts";
import type { ImagePredictor } from "./image-predictor.ts";
import {
  combineRegions,
  containsForeground,
  findComponentAt,
  findComponents,
  keepComponents,
  type Region,
  resampleRegion,
} from "./region.ts";

/** The sides of the crops around a point, as fractions of the image's longer side. */
const POINT_CROP_FRACTIONS = [0.5, 0.25, 0.125];
/** The context around a selected box, as a fraction of its longer side. */
const SELECTION_MARGIN = 0.1;

/** A connected part of the foreground. Objects that touch are one subject. */
export interface Subject {
  readonly box: Box;
  /** The approximate number of image pixels. */
  readonly area: number;
  /** The mean probability of those pixels. */
  readonly confidence: number;
  /** Returns the mask of this subject alone, as `Segmentation.createMask` does for all. */
  createMask(): Uint8ClampedArray;
}

/** Coordinates are pixels of the upright image. */
export type StreamSelection = { point: Point | Point[] } | { box: Box } | { largest: true };
export type Selection = StreamSelection | { subject: Subject };

/** Throws a `TypeError` unless `selection` has exactly one of `names`. */
export function validateSelection(selection: Selection, names: string[]): void {
  const keys = Object.keys(selection);
  if (keys.length !== 1 || !names.includes(keys[0]) || !Object.values(selection)[0]) {
    throw new TypeError(
      `expected exactly one of ${names.join(", ")}, got ${JSON.stringify(selection)}`,
    );
  }
}

/** Returns the subjects of `coarse` under `points`, or those that the model finds there. */
export async function selectPoints(
  predictor: ImagePredictor,
  coarse: Region,
  points: Point | Point[],
) {
  const pixels = [points].flat().map((point) => snapPoint(point, predictor.image));
  const regions = await Promise.all(pixels.map((point) => selectPoint(predictor, coarse, point)));
  const foundRegions = regions.filter(containsForeground);
  return foundRegions.length > 0 ? combineRegions(foundRegions) : keepComponents(coarse, []);
}

/** Runs the model around `box`, and keeps what is inside it. */
export async function selectBox(predictor: ImagePredictor, box: Box): Promise<Region> {
  const pixelBox = snapBox(box, predictor.image);
  const paddedBox = clipBox(padBox(pixelBox, SELECTION_MARGIN), predictor.image);
  const region = resampleRegion(await predictor.predictRegion(paddedBox), pixelBox);
  return keepComponents(region, findComponents(region));
}

/** Tries tighter crops around `point`, until one has a subject under it. */
async function selectPoint(predictor: ImagePredictor, coarse: Region, point: Point) {
  const { image } = predictor;
  let region = coarse;
  let component = findComponentAt(region, point);
  for (const fraction of POINT_CROP_FRACTIONS) {
    if (!component) {
      const radius = Math.max(1, Math.round((fraction * Math.max(image.width, image.height)) / 2));
      const size = { width: 2 * radius, height: 2 * radius };
      const crop = createBox(size, point.x - radius, point.y - radius);
      region = await predictor.predictRegion(clipBox(crop, image));
      component = findComponentAt(region, point);
    }
  }
  return keepComponents(region, component ? [component] : []);
}

/** Returns the pixel that contains `point`. */
function snapPoint(point: Point, { width, height }: Size): Point {
  const { x, y } = point;
  if (!(x >= 0 && x < width && y >= 0 && y < height)) {
    throw new RangeError(
      `point must be { x, y } inside the ${width}x${height} image, got ${JSON.stringify(point)}`,
    );
  }
  return { x: Math.floor(x), y: Math.floor(y) };
}

/** Returns `box` rounded outwards to whole pixels. */
function snapBox(box: Box, { width, height }: Size): Box {
  const { left, top, right, bottom } = box;
  if (
    !(left >= 0 && left < right && right <= width && top >= 0 && top < bottom && bottom <= height)
  ) {
    throw new RangeError(
      `box must be a non-empty { left, top, right, bottom } inside the ${width}x${height} image, ` +
        `got ${JSON.stringify(box)}`,
    );
  }
  const { floor, ceil } = Math;
  return { left: floor(left), top: floor(top), right: ceil(right), bottom: ceil(bottom) };
}
