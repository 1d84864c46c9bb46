/** Follows subjects through the frames of a camera or video. */

import type { AbortOptions } from "./abort.ts";
import { boxesEqual, boxesOverlap, computeUnion, padBox } from "./boxes.ts";
import { decodeImage, type ImageSource } from "./image.ts";
import { ImagePredictor } from "./image-predictor.ts";
import type { Models } from "./models.ts";
import {
  combineRegions,
  containsForeground,
  findComponents,
  keepComponents,
  keepOverlapping,
  type Region,
  removeOverlapping,
} from "./region.ts";
import { predictUntilContained } from "./second-pass.ts";
import { createSegmentation, type Segmentation } from "./segmentation.ts";
import { type StreamSelection, selectBox, selectPoints, validateSelection } from "./selection.ts";
import { compareFrames, smoothRegion } from "./smoothing.ts";

/** The context around the previous frame's subjects, as a fraction of their longer side. */
const FOLLOW_MARGIN = 0.2;
/** The number of frames between runs of the model on the whole frame. */
const DETECTION_INTERVAL = 8;
/** The number of consecutive such runs that must find a new object before it is followed. */
const DETECTION_COUNT = 3;
/** How far from its last box a lost selection is searched, as a fraction of the longer side. */
const SEARCH_MARGIN = 1;

/** The state since the subjects were first found. */
interface Scene {
  /** The latest region with foreground. */
  subjects: Region;
  /** Element `k` has the objects that the last `k + 1` runs on the whole frame all found. */
  detections: Region[];
  /** The objects besides a selected one, which must not replace it. */
  otherObjects: Region;
  frameCount: number;
  previousFrame: ImagePredictor;
}

/**
 * Runs the model about once per frame. It restarts when the frame size changes and, without a
 * selection, at a scene cut.
 */
export class SegmentationStream {
  readonly #models: Models;
  readonly #selection: StreamSelection | undefined;
  #scene: Scene | undefined;

  constructor(models: Models, selection?: StreamSelection) {
    if (selection) {
      validateSelection(selection, ["point", "box", "largest"]);
    }
    this.#models = models;
    this.#selection = selection;
  }

  /** Segments the next frame. Await each call before the next. */
  async segment(frame: ImageSource, { signal }: AbortOptions = {}): Promise<Segmentation> {
    const predictor = new ImagePredictor(this.#models, await decodeImage(frame), true, signal);
    const region =
      (this.#scene && (await this.#continueScene(predictor, this.#scene))) ??
      (await this.#startScene(predictor));
    if (this.#scene && containsForeground(region)) {
      this.#scene.subjects = region;
    }
    return createSegmentation(predictor, region, true);
  }

  /** Discards the earlier frames, for example after seeking or switching cameras. */
  reset(): void {
    this.#scene = undefined;
  }

  async #startScene(predictor: ImagePredictor): Promise<Region> {
    const detection = await predictor.predictRegion(predictor.imageBox);
    const subjects = await findSubjects(predictor, detection, this.#selection);
    const otherObjects = removeOverlapping(detection, subjects);
    this.#scene = containsForeground(subjects)
      ? { subjects, detections: [detection], otherObjects, frameCount: 0, previousFrame: predictor }
      : undefined;
    return subjects;
  }

  /** Returns undefined if the stream has to start again. */
  async #continueScene(predictor: ImagePredictor, scene: Scene): Promise<Region | undefined> {
    const { imageBox, modelInput } = predictor;
    const { distances, isSceneCut } = compareFrames(modelInput, scene.previousFrame.modelInput);
    if (!boxesEqual(imageBox, scene.previousFrame.imageBox) || (isSceneCut && !this.#selection)) {
      return undefined;
    }
    scene.previousFrame = predictor;
    const isDetectionFrame = ++scene.frameCount % DETECTION_INTERVAL === 0;
    const reference =
      isDetectionFrame && !this.#selection
        ? await updateSubjects(predictor, scene)
        : scene.subjects;
    const region = await followRegion(predictor, reference);
    if (!containsForeground(region)) {
      return this.#selection && searchSelection(predictor, scene);
    }
    if (isDetectionFrame && this.#selection) {
      scene.otherObjects = removeOverlapping(await predictor.predictRegion(imageBox), region);
    }
    return smoothRegion(region, reference, { box: imageBox, logits: distances });
  }
}

/** Returns the subjects of a scene's first frame. */
async function findSubjects(
  predictor: ImagePredictor,
  detection: Region,
  selection?: StreamSelection,
) {
  if (selection && "box" in selection) {
    return selectBox(predictor, selection.box);
  }
  let region = detection;
  if (selection) {
    region =
      "point" in selection
        ? await selectPoints(predictor, detection, selection.point)
        : keepComponents(detection, findComponents(detection).slice(0, 1));
  }
  return containsForeground(region) ? followRegion(predictor, region) : region;
}

/** Adds the objects that persist in the whole frame, and removes those that stay absent. */
async function updateSubjects(predictor: ImagePredictor, scene: Scene): Promise<Region> {
  const detection = await predictor.predictRegion(predictor.imageBox);
  const subjects = containsForeground(detection)
    ? keepOverlapping(scene.subjects, combineRegions([detection, scene.detections[0]]))
    : scene.subjects;
  const confirmed = scene.detections.map((earlier) => keepOverlapping(detection, earlier));
  scene.detections = [detection, ...confirmed];
  return combineRegions([subjects, ...scene.detections.splice(DETECTION_COUNT - 1)]);
}

/** Returns the largest new object near the selection's last position, or an empty region. */
async function searchSelection(predictor: ImagePredictor, scene: Scene): Promise<Region> {
  const detection = await predictor.predictRegion(predictor.imageBox);
  const candidates = removeOverlapping(detection, scene.otherObjects);
  const searchBox = padBox(scene.subjects.box, SEARCH_MARGIN);
  const nearby = findComponents(candidates).filter(({ box }) => boxesOverlap(box, searchBox));
  const region = keepComponents(candidates, nearby.slice(0, 1));
  scene.otherObjects = removeOverlapping(detection, region);
  return region;
}

/** Runs the model around the subjects of `reference`, and keeps what overlaps them. */
async function followRegion(predictor: ImagePredictor, reference: Region): Promise<Region> {
  const boxes = findComponents(reference).map(({ box }) => box);
  const subjectBox = boxes.length > 0 ? computeUnion(boxes) : predictor.imageBox;
  const [region] = await predictUntilContained(
    [padBox(subjectBox, FOLLOW_MARGIN)],
    predictor.image,
    async (box) => keepOverlapping(await predictor.predictRegion(box), reference),
  );
  return region;
}
