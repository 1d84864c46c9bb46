/** The refiner's outputs as canvases, and their composition with the photo. */

import { type Box, createBox } from "./boxes.ts";
import { type Context, createAlphaCanvas, drawStretched, toCanvas } from "./image.ts";
import type { RefinerOutput } from "./models.ts";

/** Its canvases have the refiner's resolution, and are stretched over `box`. */
export interface Layer {
  box: Box;
  /** Its alpha is 1 minus the matte. */
  background: OffscreenCanvas;
  /** The subject's own color, with its weight against the photo's color as alpha. */
  foreground: OffscreenCanvas;
}

export function createLayer(box: Box, output: RefinerOutput): Layer {
  const colorSize = Math.sqrt(output.foreground.length / 3);
  const colors = new ImageData(colorSize, colorSize);
  colors.data.fill(255);
  for (let index = 0; index < output.foreground.length; index++) {
    colors.data[index + Math.floor(index / 3)] = output.foreground[index];
  }
  const foreground = createAlphaCanvas(output.foregroundWeight, 255);
  const context = foreground.getContext("2d") as Context;
  context.globalCompositeOperation = "source-atop";
  drawStretched(context, toCanvas(colors), box, box);
  return { box, background: createAlphaCanvas(output.alpha, -255, 255), foreground };
}

/**
 * Draws the cutout of `image` on an empty canvas of any size.
 *
 * `source-in` and `destination-in` would need an intermediate surface of the canvas's size.
 */
export function drawLayers(context: Context, image: ImageBitmap, layers: Layer[]): void {
  const imageBox = createBox(image);
  const scaleX = (x: number) => (x * context.canvas.width) / image.width;
  const scaleY = (y: number) => (y * context.canvas.height) / image.height;
  for (const { box, background, foreground } of layers) {
    // Rounded inwards, because `background` does not erase a pixel that it covers only partly.
    const left = Math.ceil(scaleX(box.left));
    const top = Math.ceil(scaleY(box.top));
    const width = Math.max(0, Math.floor(scaleX(box.right)) - left);
    const height = Math.max(0, Math.floor(scaleY(box.bottom)) - top);
    context.save();
    context.beginPath();
    context.rect(left, top, width, height);
    context.clip();
    drawStretched(context, image, imageBox, imageBox);
    context.globalCompositeOperation = "source-atop";
    drawStretched(context, foreground, box, imageBox);
    context.globalCompositeOperation = "destination-out";
    drawStretched(context, background, box, imageBox);
    context.restore();
  }
}
