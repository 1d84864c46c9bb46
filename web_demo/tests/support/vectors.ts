/** The test vectors that the Python, Java and TypeScript implementations share. */

import { readFile } from "node:fs/promises";
import path from "node:path";
import { REPOSITORY_DIRECTORY } from "./paths.ts";

export type BoxTuple = [left: number, top: number, right: number, bottom: number];

interface MatteVectors {
  photos: { image: string; onnx_matte: string }[];
  synthetic: {
    image: string;
    cutout: string;
    blur: string;
    box: BoxTuple;
    second_pass_boxes: BoxTuple[];
    subject_box: BoxTuple;
    crops: { aspect: number | null; margin: number; box: BoxTuple }[];
  }[];
}

interface SmoothingVectors {
  tolerance: number;
  frames: {
    name: string;
    frame_size: [width: number, height: number];
    reset: boolean;
    rgb: number[];
    probabilities: number[];
    expected: number[];
    restarts: boolean;
  }[];
}

export function getVectorPath(...segments: string[]): string {
  return path.join(REPOSITORY_DIRECTORY, "tests/vectors", ...segments);
}

async function readVectors<T>(fileName: string): Promise<T> {
  return JSON.parse(await readFile(getVectorPath(fileName), "utf8"));
}

export const matteVectors = await readVectors<MatteVectors>("matte/index.json");
export const smoothingVectors = await readVectors<SmoothingVectors>("temporal_smoothing.json");
