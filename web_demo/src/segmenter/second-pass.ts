/** A second inference on each subject, which resolves it with all of the model's input pixels. */

import {
  type Box,
  boxesEqual,
  boxesOverlap,
  clipBox,
  computeArea,
  computeUnion,
  createBox,
  getLongerSide,
  padBox,
  type Size,
} from "./boxes.ts";
import type { ImagePredictor } from "./image-predictor.ts";
import {
  FOREGROUND_THRESHOLD,
  findComponents,
  getMapSize,
  keepOverlapping,
  type Region,
  resampleRegion,
} from "./region.ts";

/** The context around a subject, as a fraction of its box's longer side. */
export const BOX_MARGIN = 0.1;
/** More boxes than this are replaced by their union, which bounds the number of inferences. */
const MAX_BOX_COUNT = 4;
/** Boxes that cover more than this fraction of the image are replaced by the whole image. */
const MAX_AREA_FRACTION = 0.8;
/** The weight of the second pass's logits. The first pass's logits have the remainder. */
const SECOND_PASS_WEIGHT = 0.7;
/** A second pass that confirms less than this fraction of the first's foreground is discarded. */
const MIN_RECALL = 0.5;
/** Foreground within this many map pixels of a side of its box may continue beyond that side. */
const BORDER_WIDTH = 4;
/** The distance by which such a side moves, as a fraction of the box's longer side. */
const BOX_GROWTH = 0.3;

/** Returns disjoint regions that contain the subjects of `coarse`. */
export function runSecondPass(predictor: ImagePredictor, coarse: Region): Promise<Region[]> {
  const boxes = findComponents(coarse).map(({ box }) => padBox(box, BOX_MARGIN));
  return predictUntilContained(boxes, predictor.image, async (box) => {
    const prior = resampleRegion(coarse, box);
    const region = boxesEqual(box, coarse.box)
      ? prior
      : blendRegions(prior, await predictor.predictRegion(box));
    return keepOverlapping(region, coarse);
  });
}

/** Calls `predictRegion` on `boxes`, and enlarges them until no subject crosses a border. */
export async function predictUntilContained(
  boxes: Box[],
  imageSize: Size,
  predictRegion: (box: Box) => Promise<Region>,
): Promise<Region[]> {
  const regions: Region[] = [];
  for (const box of mergeBoxes(boxes, imageSize)) {
    regions.push(await predictRegion(box));
  }
  const grownBoxes = regions.map((region) => clipBox(growBox(region), imageSize));
  return grownBoxes.every((box, index) => boxesEqual(box, regions[index].box))
    ? regions
    : predictUntilContained(grownBoxes, imageSize, predictRegion);
}

/** Returns at most `MAX_BOX_COUNT` disjoint boxes inside the image that cover `boxes`. */
export function mergeBoxes(boxes: Box[], imageSize: Size): Box[] {
  const disjointBoxes: Box[] = [];
  for (let box of boxes.map((unclippedBox) => clipBox(unclippedBox, imageSize))) {
    const findOverlap = () => disjointBoxes.findIndex((other) => boxesOverlap(box, other));
    for (let index = findOverlap(); index >= 0; index = findOverlap()) {
      box = computeUnion([box, ...disjointBoxes.splice(index, 1)]);
    }
    disjointBoxes.push(box);
  }
  const mergedBoxes =
    disjointBoxes.length <= MAX_BOX_COUNT ? disjointBoxes : [computeUnion(disjointBoxes)];
  const area = mergedBoxes.reduce((sum, box) => sum + computeArea(box), 0);
  const imageBox = createBox(imageSize);
  return area > MAX_AREA_FRACTION * computeArea(imageBox) ? [imageBox] : mergedBoxes;
}

/** Returns `first` if `second` misses the subject, which can look like background in a crop. */
function blendRegions(first: Region, second: Region): Region {
  const subjectLogits = second.logits.filter(
    (_, index) => first.logits[index] >= FOREGROUND_THRESHOLD,
  );
  const recalledCount = subjectLogits.filter((logit) => logit >= FOREGROUND_THRESHOLD).length;
  const weight = recalledCount >= MIN_RECALL * subjectLogits.length ? SECOND_PASS_WEIGHT : 0;
  const logits = first.logits.map(
    (logit, index) => logit + weight * (second.logits[index] - logit),
  );
  return { box: first.box, logits };
}

function growBox(region: Region): Box {
  const { box, logits } = region;
  const size = getMapSize(region);
  const growth = Math.max(1, Math.round(BOX_GROWTH * getLongerSide(box)));
  const grownBox = { ...box };
  logits.forEach((logit, index) => {
    if (logit >= FOREGROUND_THRESHOLD) {
      const x = index % size;
      const y = (index - x) / size;
      if (x < BORDER_WIDTH) grownBox.left = box.left - growth;
      if (y < BORDER_WIDTH) grownBox.top = box.top - growth;
      if (x >= size - BORDER_WIDTH) grownBox.right = box.right + growth;
      if (y >= size - BORDER_WIDTH) grownBox.bottom = box.bottom + growth;
    }
  });
  return grownBox;
}
