/** Coarse model outputs for a box of an image, and their connected components. */

import { type Box, boxesEqual, clamp, computeUnion, getBoxSize, type Point } from "./boxes.ts";
import { createAlphaCanvas, createContext, drawStretched, readAlpha } from "./image.ts";

/** The smallest encoded logit of a foreground pixel. */
export const FOREGROUND_THRESHOLD = 128;
/** A component with less than this fraction of the largest component's area is dropped. */
const MIN_RELATIVE_AREA = 0.01;
/** The distance, in map pixels, up to which a kept component keeps its background logits. */
const SOFT_EDGE_WIDTH = 12;
/** The distance up to which a removed component takes its background logits with it. */
const REMOVED_EDGE_WIDTH = 3;

/** A square map of logits, stretched over `box`. Everything outside the box is background. */
export interface Region {
  readonly box: Box;
  /** One byte each, in row-major order, so that a canvas can resize them; see `decodeLogit`. */
  readonly logits: Uint8ClampedArray;
}

/** An 8-connected set of foreground pixels of a region. */
export interface Component {
  /** The bounding box in image pixels. */
  box: Box;
  pixelIndices: number[];
}

export function encodeProbability(probability: number): number {
  const clamped = clamp(probability, 0, 1);
  return Math.floor(FOREGROUND_THRESHOLD + 16 * Math.log(clamped / (1 - clamped)));
}

export function decodeLogit(encodedLogit: number): number {
  return (encodedLogit - 127.5) / 16;
}

export function computeProbability(encodedLogit: number): number {
  return 1 / (1 + Math.exp(-decodeLogit(encodedLogit)));
}

export function getMapSize({ logits }: Region): number {
  return Math.sqrt(logits.length);
}

export function containsForeground({ logits }: Region): boolean {
  return logits.some((logit) => logit >= FOREGROUND_THRESHOLD);
}

/** Returns the `size` x `size` map of `region` for another box. */
export function resampleRegion(region: Region, box: Box, size = getMapSize(region)): Region {
  if (boxesEqual(box, region.box) && size === getMapSize(region)) {
    return region;
  }
  const context = createContext({ width: size, height: size });
  drawStretched(context, createAlphaCanvas(region.logits), region.box, box);
  return { box, logits: readAlpha(context) };
}

/** Returns the pixelwise maximum of `regions`, of which there is at least one. */
export function combineRegions(regions: Region[]): Region {
  const box = computeUnion(regions.map((region) => region.box));
  const logits = regions
    .map((region) => resampleRegion(region, box).logits)
    .reduce((maxima, values) => maxima.map((value, index) => Math.max(value, values[index])));
  return { box, logits };
}

/** Returns the components that reach `MIN_RELATIVE_AREA`, by decreasing area. */
export function findComponents(region: Region): Component[] {
  const isUnvisited = region.logits.map((logit) => Number(logit >= FOREGROUND_THRESHOLD));
  const components: Component[] = [];
  for (let index = isUnvisited.indexOf(1); index >= 0; index = isUnvisited.indexOf(1, index)) {
    components.push(fillComponent(region, isUnvisited, index));
  }
  components.sort((a, b) => b.pixelIndices.length - a.pixelIndices.length);
  const minArea = MIN_RELATIVE_AREA * (components.at(0)?.pixelIndices.length ?? 0);
  return components.filter(({ pixelIndices }) => pixelIndices.length >= minArea);
}

/** Returns the component that contains the image pixel at `point`, if there is one. */
export function findComponentAt(region: Region, { x, y }: Point): Component | undefined {
  const size = getMapSize(region);
  const { width, height } = getBoxSize(region.box);
  const column = Math.floor(((x + 0.5 - region.box.left) * size) / width);
  const row = Math.floor(((y + 0.5 - region.box.top) * size) / height);
  return column >= 0 && column < size
    ? findComponents(region).find(({ pixelIndices }) => pixelIndices.includes(row * size + column))
    : undefined;
}

/** Returns `region` with only `components` and their soft edges. */
export function keepComponents(region: Region, components: Component[]): Region {
  const isKept = new Uint8ClampedArray(region.logits.length);
  for (const { pixelIndices } of components) {
    for (const index of pixelIndices) {
      isKept[index] = 1;
    }
  }
  const isRemoved = region.logits.map((logit, index) =>
    Number(logit >= FOREGROUND_THRESHOLD && !isKept[index]),
  );
  const isNearKept = dilateMask(isKept, SOFT_EDGE_WIDTH);
  const isNearRemoved = dilateMask(isRemoved, REMOVED_EDGE_WIDTH);
  const logits = region.logits.map((logit, index) =>
    isKept[index] || (isNearKept[index] && !isNearRemoved[index]) ? logit : 0,
  );
  return { box: region.box, logits };
}

/** Returns `region` with only the components that overlap the foreground of `reference`. */
export function keepOverlapping(region: Region, reference: Region): Region {
  return filterComponents(region, reference, true);
}

/** Returns `region` without the components that overlap the foreground of `reference`. */
export function removeOverlapping(region: Region, reference: Region): Region {
  return filterComponents(region, reference, false);
}

function filterComponents(region: Region, reference: Region, keepsOverlapping: boolean): Region {
  const { logits } = resampleRegion(reference, region.box);
  const isReference = (index: number) => logits[index] >= FOREGROUND_THRESHOLD;
  const components = findComponents(region).filter(
    ({ pixelIndices }) => pixelIndices.some(isReference) === keepsOverlapping,
  );
  return keepComponents(region, components);
}

/** Dilates a square binary mask along its rows and then its columns. */
function dilateMask(mask: Uint8ClampedArray, radius: number): Uint8ClampedArray {
  const size = Math.sqrt(mask.length);
  const dilateAndTranspose = (input: Uint8ClampedArray) => {
    const output = new Uint8ClampedArray(input.length);
    for (let y = 0; y < size; y++) {
      for (let x = -radius, lastSetX = Number.NEGATIVE_INFINITY; x < size; x++) {
        if (x + radius < size && input[y * size + x + radius]) {
          lastSetX = x + radius;
        }
        if (x >= 0 && lastSetX >= x - radius) {
          output[x * size + y] = 1;
        }
      }
    }
    return output;
  };
  return dilateAndTranspose(dilateAndTranspose(mask));
}

/** Runs a breadth-first search from `seedIndex`, and clears the pixels that it visits. */
function fillComponent(
  region: Region,
  isUnvisited: Uint8ClampedArray,
  seedIndex: number,
): Component {
  const size = getMapSize(region);
  let [minX, minY, maxX, maxY] = [size, size, 0, 0];
  const pixelIndices = [seedIndex];
  isUnvisited[seedIndex] = 0;
  for (const index of pixelIndices) {
    const x = index % size;
    const y = (index - x) / size;
    minX = Math.min(minX, x);
    minY = Math.min(minY, y);
    maxX = Math.max(maxX, x);
    maxY = Math.max(maxY, y);
    for (let row = Math.max(y - 1, 0); row <= Math.min(y + 1, size - 1); row++) {
      for (let column = Math.max(x - 1, 0); column <= Math.min(x + 1, size - 1); column++) {
        const neighborIndex = row * size + column;
        if (isUnvisited[neighborIndex]) {
          isUnvisited[neighborIndex] = 0;
          pixelIndices.push(neighborIndex);
        }
      }
    }
  }
  const { width, height } = getBoxSize(region.box);
  const box = {
    left: region.box.left + Math.floor((minX * width) / size),
    top: region.box.top + Math.floor((minY * height) / size),
    right: region.box.left + Math.ceil(((maxX + 1) * width) / size),
    bottom: region.box.top + Math.ceil(((maxY + 1) * height) / size),
  };
  return { box, pixelIndices };
}
