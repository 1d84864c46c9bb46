/** The test vectors that the Python, Java and TypeScript implementations share. */

import { readFile } from "node:fs/promises";
import path from "node:path";
import { REPOSITORY_DIRECTORY } from "../../scripts/paths.ts";
import type { Box, StreamSelection } from "../../src/segmenter/index.ts";
import type { BoxTuple, Scene } from "../app/fakes.ts";

type SelectionVector = { points: number[][] } | { box: BoxTuple } | { largest: true };

interface MapVector {
  size: number[];
  foreground: BoxTuple[];
}

interface Vectors {
  box_tolerance: number;
  boxes: (MapVector & { name: string; expected: BoxTuple[] })[];
  crops: (MapVector & {
    subject_box: BoxTuple | null;
    aspect: number | null;
    margin: number;
    expected: BoxTuple;
  })[];
  photos: {
    name: string;
    scene: Scene;
    selection: SelectionVector | null;
    subjects: BoxTuple[];
    regions: BoxTuple[];
  }[];
  streams: {
    name: string;
    selection: SelectionVector | null;
    frames: { scene: Scene; subjects: BoxTuple[]; inference_count: number }[];
  }[];
  smoothing: { current: number; previous: number; distance: number; expected: number }[];
  blur: {
    scene: Scene;
    radius: number;
    samples: { point: number[]; color: number[] }[];
    tolerance: number;
  };
  mattes: { image: string; matte: string; max_mean_error: number }[];
}

export const vectors: Vectors = JSON.parse(
  await readFile(path.join(REPOSITORY_DIRECTORY, "tests/vectors/pipeline.json"), "utf8"),
);

export function toBox([left, top, right, bottom]: BoxTuple): Box {
  return { left, top, right, bottom };
}

export function toSelection(vector: SelectionVector | null): StreamSelection | undefined {
  if (vector && "points" in vector) {
    return { point: vector.points.map(([x, y]) => ({ x, y })) };
  }
  return vector && "box" in vector ? { box: toBox(vector.box) } : (vector ?? undefined);
}
