/** The algorithms that need no canvas, against the shared vectors. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { createBox, padBox } from "../src/segmenter/boxes.ts";
import { selectCrop } from "../src/segmenter/crop.ts";
import { findComponents, type Region } from "../src/segmenter/region.ts";
import { BOX_MARGIN, mergeBoxes } from "../src/segmenter/second-pass.ts";
import { smoothLogit } from "../src/segmenter/smoothing.ts";
import type { BoxTuple } from "./app/fakes.ts";
import { toBox, vectors } from "./support/vectors.ts";

const MAP_SIZE = 256;

function createRegion([width, height]: number[], foreground: BoxTuple[]): Region {
  const logits = new Uint8ClampedArray(MAP_SIZE * MAP_SIZE);
  for (const [left, top, right, bottom] of foreground) {
    for (let y = top; y < bottom; y++) {
      logits.fill(255, y * MAP_SIZE + left, y * MAP_SIZE + right);
    }
  }
  return { box: createBox({ width, height }), logits };
}

test("the boxes of the second pass", () => {
  for (const { name, size, foreground, expected } of vectors.boxes) {
    const components = findComponents(createRegion(size, foreground));
    const boxes = components.map(({ box }) => padBox(box, BOX_MARGIN));
    const [width, height] = size;
    assert.deepEqual(mergeBoxes(boxes, { width, height }), expected.map(toBox), name);
  }
});

test("crops", () => {
  for (const { size, foreground, subject_box, aspect, margin, expected } of vectors.crops) {
    const [width, height] = size;
    const box = selectCrop(
      subject_box && toBox(subject_box),
      createRegion(size, foreground),
      { width, height },
      { aspect: aspect ?? undefined, margin },
    );
    assert.deepEqual(box, toBox(expected), `aspect ${aspect}, margin ${margin}`);
  }
});

test("temporal smoothing", () => {
  for (const { current, previous, distance, expected } of vectors.smoothing) {
    const actual = smoothLogit(current, previous, distance);
    assert.ok(Math.abs(actual - expected) <= 1, `expected ${expected}, got ${actual}`);
  }
});
