/** Selection of a crop with a given aspect ratio around the foreground. */

import { type Box, clamp, clipBox, createBox, getBoxSize, padBox, type Size } from "./boxes.ts";
import { computeProbability, getMapSize, type Region, resampleRegion } from "./region.ts";

/** The largest accepted ratio of the longer side to the shorter side. */
const MAX_ASPECT = 20;
const MAX_MARGIN = 2;

export interface CropOptions {
  /**
   * The crop's width divided by its height. If the subjects do not fit, a wide crop keeps their
   * top, and a narrow crop keeps the columns with the most foreground.
   */
  aspect?: number | undefined;
  /**
   * The space around the subjects, as a fraction of their longer side. It is reduced where the
   * image is too small.
   */
  margin?: number | undefined;
}

/** Selects a crop inside the image. Without a `subjectBox`, it is the largest centered crop. */
export function selectCrop(
  subjectBox: Box | null,
  region: Region,
  imageSize: Size,
  { aspect, margin = 0 }: CropOptions,
): Box {
  if (aspect !== undefined && !(aspect >= 1 / MAX_ASPECT && aspect <= MAX_ASPECT)) {
    throw new RangeError(`aspect must be from 1/${MAX_ASPECT} to ${MAX_ASPECT}, got ${aspect}`);
  }
  if (!(margin >= 0 && margin <= MAX_MARGIN)) {
    throw new RangeError(`margin must be from 0 to ${MAX_MARGIN}, got ${margin}`);
  }
  const paddedBox = padBox(subjectBox ?? createBox(imageSize), margin);
  if (aspect === undefined) {
    return clipBox(paddedBox, imageSize);
  }
  const frame = centerBox(paddedBox, fitAspect(getBoxSize(paddedBox), aspect, Math.max));
  const frameSize = getBoxSize(frame);
  const maxSize = fitAspect(imageSize, aspect, Math.min);
  const width = Math.min(frameSize.width, maxSize.width);
  const height = Math.min(frameSize.height, maxSize.height);
  let { left, top } = centerBox(frame, { width, height });
  if (subjectBox && getBoxSize(subjectBox).width > width) {
    left = findDensestColumns(resampleRegion(region, createBox(imageSize)), width);
  }
  if (subjectBox && getBoxSize(subjectBox).height > height) {
    top = subjectBox.top - Math.floor(Math.min(margin, 0.1) * height);
  }
  return createBox(
    { width, height },
    clamp(left, 0, imageSize.width - width),
    clamp(top, 0, imageSize.height - height),
  );
}

/** Grows (`Math.max`) or shrinks (`Math.min`) one side of a size to reach `aspect`. */
function fitAspect({ width, height }: Size, aspect: number, selectLength: typeof Math.max): Size {
  return {
    width: selectLength(width, roundLength(height * aspect)),
    height: selectLength(height, roundLength(width / aspect)),
  };
}

/** Returns the box of `size` that has the center of `box`. */
function centerBox(box: Box, size: Size): Box {
  const left = Math.floor((box.left + box.right - size.width) / 2);
  const top = Math.floor((box.top + box.bottom - size.height) / 2);
  return createBox(size, left, top);
}

/** Returns the left edge of the `width` image columns that have the most foreground. */
function findDensestColumns(imageRegion: Region, width: number): number {
  const size = getMapSize(imageRegion);
  const imageWidth = imageRegion.box.right;
  const columnSums = new Float64Array(size);
  for (const [index, logit] of imageRegion.logits.entries()) {
    columnSums[index % size] += computeProbability(logit);
  }
  // The window is tapered, so that it is centered on a subject rather than split between two.
  const windowLength = roundLength((width * size) / imageWidth);
  const scores = Array.from({ length: size - windowLength + 1 }, (_, start) =>
    columnSums
      .subarray(start, start + windowLength)
      .reduce(
        (sum, value, index) => sum + value * Math.sin((Math.PI * (index + 0.5)) / windowLength),
        0,
      ),
  );
  return Math.floor((scores.indexOf(Math.max(...scores)) * imageWidth) / size);
}

function roundLength(length: number): number {
  return Math.max(1, Math.round(length));
}
