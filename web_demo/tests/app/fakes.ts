/** The fake models and the scenes of the shared test vectors. */

import { Segmenter } from "lfsal";

export type BoxTuple = [left: number, top: number, right: number, bottom: number];

export interface Scene {
  size: number[];
  background: number[];
  rectangles: { box: BoxTuple; color: number[] }[];
}

const STUDENT_SIZE = 256;

/** A color is RGB, or RGB and an alpha in [0, 1]. */
export function drawScene({ size: [width, height], background, rectangles }: Scene) {
  const canvas = new OffscreenCanvas(width, height);
  const context = canvas.getContext("2d", { willReadFrequently: true });
  const layers = [{ box: [0, 0, width, height], color: background }, ...rectangles];
  for (const { box, color } of layers) {
    const [left, top, right, bottom] = box;
    Object.assign(context ?? {}, { fillStyle: `rgba(${color})` });
    context?.clearRect(left, top, right - left, bottom - top);
    context?.fillRect(left, top, right - left, bottom - top);
  }
  return canvas;
}

/**
 * The student always finds red objects, and blue ones only if they fill a tenth of its input. The
 * refiner finds both. With a `foregroundWeight`, it gives them the color (0, 200, 0).
 */
export function createFakeSegmenter(foregroundWeight = 0) {
  const studentInputs: ImageData[] = [];
  const segmenter = new Segmenter({
    inputSizes: { student: STUDENT_SIZE, photo: 512, frame: 256 },
    backendInfo: { backend: "wasm", threadCount: 1 },
    async runStudent(pixels) {
      studentInputs.push(pixels);
      const blueCount = mapPixels(pixels, (_, blue) => Number(blue >= 128)).reduce((a, b) => a + b);
      const isZoomed = blueCount >= 0.1 * STUDENT_SIZE ** 2;
      const probabilities = mapPixels(pixels, (red, blue) => {
        const value = isZoomed ? Math.max(red, blue) : red;
        return 1 / (1 + Math.exp((127.5 - value) / 16));
      });
      return { probabilities, durationMs: 0 };
    },
    async runRefiner(_kind, pixels, logits) {
      const alpha = mapPixels(pixels, (red, blue) => Number(red >= 128 || blue >= 128));
      return {
        alpha,
        foreground: new Float32Array(logits.length * 3).map((_, index) =>
          index % 3 === 1 ? 200 : 0,
        ),
        foregroundWeight: new Float32Array(alpha.length).fill(foregroundWeight),
      };
    },
    release() {},
  });
  return { segmenter, studentInputs };
}

function mapPixels({ data }: ImageData, computeValue: (red: number, blue: number) => number) {
  const values = new Float32Array(data.length / 4);
  for (let index = 0; index < values.length; index++) {
    values[index] = computeValue(data[index * 4], data[index * 4 + 2]);
  }
  return values;
}

export function getPixel(image: { width: number; data: Uint8ClampedArray }, x: number, y: number) {
  const index = (y * image.width + x) * 4;
  return [...image.data.subarray(index, index + 4)];
}
