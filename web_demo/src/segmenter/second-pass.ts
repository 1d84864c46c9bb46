/** A second inference on each subject, which resolves it with all of the model's input pixels. */

import {
  type Box,
  boxesOverlap,
  clipBox,
  computeArea,
  computeUnion,
  getBoxSize,
  padBox,
  type Size,
  scaleBox,
} from "./boxes.ts";
import { findComponents } from "./components.ts";
import { createLinearFilter, Resampler } from "./filters.ts";
import type { RgbaImage } from "./image.ts";
import { computeLogit, getSideLength } from "./math.ts";
import { type Region, TRANSPARENT_LOGIT } from "./matte.ts";
import type { Model } from "./model.ts";
import { resizeToSquare } from "./resize.ts";

/** The context around a subject, as a fraction of its box's longer side. */
const BOX_MARGIN = 0.1;
/** More boxes than this are replaced by their union, which bounds the number of inferences. */
const MAX_BOX_COUNT = 4;
/** There is no second pass if the boxes cover more than this fraction of the image. */
const MAX_AREA_FRACTION = 0.8;
/** The weight of the second pass's logits. The first pass's logits have the remainder. */
const SECOND_PASS_WEIGHT = 0.7;
/** A second pass that confirms less than this fraction of the first's foreground is discarded. */
const MIN_RECALL = 0.5;
/** The width, as a fraction of a box's side, over which logits fade to background at its border. */
const FADE_FRACTION = 0.04;

/** Returns at most `MAX_BOX_COUNT` disjoint boxes in image pixels, which contain every subject. */
export function selectBoxes(probabilities: Float32Array, imageSize: Size): Box[] {
  const size = getSideLength(probabilities);
  const boxes: Box[] = [];
  for (const component of findComponents(probabilities)) {
    const subjectBox = scaleBox(component.box, { width: size, height: size }, imageSize);
    let box = clipBox(padBox(subjectBox, BOX_MARGIN), imageSize);
    const findOverlap = () => boxes.findIndex((other) => boxesOverlap(box, other));
    for (let index = findOverlap(); index >= 0; index = findOverlap()) {
      box = computeUnion([box, ...boxes.splice(index, 1)]);
    }
    boxes.push(box);
  }
  return boxes.length <= MAX_BOX_COUNT ? boxes : [computeUnion(boxes)];
}

/**
 * Runs the model on each of `boxes` of the opaque `image`, and blends the logits with those of
 * `firstPass`. Returns `firstPass` alone if the boxes cover most of the image.
 */
export async function refineRegions(
  model: Model,
  image: RgbaImage,
  firstPass: Region,
  boxes: Box[],
): Promise<Region[]> {
  const boxArea = boxes.reduce((sum, box) => sum + computeArea(getBoxSize(box)), 0);
  if (boxArea > MAX_AREA_FRACTION * computeArea(image)) {
    return [firstPass];
  }
  return Promise.all(boxes.map((box) => predictRegion(model, image, firstPass.logits, box)));
}

async function predictRegion(
  model: Model,
  image: RgbaImage,
  imageLogits: Float32Array,
  box: Box,
): Promise<Region> {
  const size = model.inputSize;
  const scaleX = size / image.width;
  const scaleY = size / image.height;
  const firstLogits = new Resampler(
    imageLogits,
    createLinearFilter(size, size, [box.left * scaleX, box.right * scaleX]),
    createLinearFilter(size, size, [box.top * scaleY, box.bottom * scaleY]),
  ).toArray();
  const pixels = resizeToSquare(image, size, box);
  const secondLogits = (await model.run(pixels)).probabilities.map(computeLogit);

  // Without its context, a subject can look like background to the model.
  const subjectLogits = secondLogits.filter((_, index) => firstLogits[index] > 0);
  const recalledCount = subjectLogits.filter((logit) => logit > 0).length;
  const weight = recalledCount >= MIN_RECALL * subjectLogits.length ? SECOND_PASS_WEIGHT : 0;

  const columnFade = computeFade(size, box.left > 0, box.right < image.width);
  const rowFade = computeFade(size, box.top > 0, box.bottom < image.height);
  const logits = firstLogits.map((firstLogit, index) => {
    const logit = firstLogit + weight * (secondLogits[index] - firstLogit);
    const fade = rowFade[Math.floor(index / size)] * columnFade[index % size];
    return (logit - TRANSPARENT_LOGIT) * fade + TRANSPARENT_LOGIT;
  });
  return { box, pixels, logits };
}

/** Returns `size` weights that are 1, except for a linear ramp from 0 at the selected ends. */
function computeFade(size: number, fadesAtStart: boolean, fadesAtEnd: boolean): Float32Array {
  const computeRamp = (distance: number) => Math.min(distance / (FADE_FRACTION * size), 1);
  return new Float32Array(size).map(
    (_, index) =>
      (fadesAtStart ? computeRamp(index) : 1) * (fadesAtEnd ? computeRamp(size - 1 - index) : 1),
  );
}
