/** Image types, decoding, and resizing with the canvas. */

import { type Box, createBox, getBoxSize, type Size } from "./boxes.ts";
import { extractWebpOrientation } from "./webp-orientation.ts";

/** The largest accepted width times height. */
export const MAX_PIXELS = 128_000_000;

/** 8-bit sRGB pixels with straight alpha, in row-major order. `ImageData` is an instance. */
export interface RgbaImage extends Size {
  readonly data: Uint8ClampedArray<ArrayBuffer>;
}

/** An encoded file, decoded pixels, or an element, bitmap or video frame. */
export type ImageSource = RgbaImage | ImageBitmapSource;
export type Canvas = OffscreenCanvas | HTMLCanvasElement;
export type Context = OffscreenCanvasRenderingContext2D;

/** Throws a `RangeError` if the size is zero or exceeds `MAX_PIXELS`. */
export function validateImageSize(width: number, height: number): void {
  if (!(width > 0 && height > 0 && width * height <= MAX_PIXELS)) {
    throw new RangeError(
      `image size ${width}x${height} is outside the supported range of ` +
        `1 pixel to ${MAX_PIXELS / 1e6} megapixels`,
    );
  }
}

/** Returns a copy of `source` with its EXIF orientation applied. */
export async function decodeImage(source: ImageSource): Promise<ImageBitmap> {
  const [input, matrix] =
    source instanceof Blob
      ? await extractWebpOrientation(source)
      : ["data" in source ? toImageData(source) : source];
  const bitmap = await createImageBitmap(input).catch((cause) => {
    throw new Error("the image is truncated, corrupt or in an unsupported format", { cause });
  });
  const { width, height } = bitmap;
  validateImageSize(width, height);
  if (!matrix) {
    return bitmap;
  }
  const context = createContext(matrix[0] === 0 ? { width: height, height: width } : bitmap);
  context.setTransform(...matrix, context.canvas.width / 2, context.canvas.height / 2);
  context.drawImage(bitmap, -width / 2, -height / 2);
  return context.canvas.transferToImageBitmap();
}

/** Wraps `image` for `putImageData` or `createImageBitmap`, without copying it. */
export function toImageData(image: RgbaImage): ImageData {
  return new ImageData(image.data, image.width, image.height);
}

/** Encodes `image` as a PNG file without metadata. */
export function encodePng(image: RgbaImage): Promise<Blob> {
  return toCanvas(toImageData(image)).convertToBlob();
}

/** Creates a transparent canvas in main memory. */
export function createContext({ width, height }: Size): Context {
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  // A canvas that exceeds the browser's limits ignores drawing instead of throwing an error.
  // Browsers that add noise against fingerprinting change the alpha by a few levels.
  context?.fillRect(0, 0, 1, 1);
  if (!context || context.getImageData(0, 0, 1, 1).data[3] < 128) {
    throw new RangeError(`image size ${width}x${height} exceeds this browser's canvas limit`);
  }
  context.clearRect(0, 0, 1, 1);
  return context;
}

export function toCanvas(pixels: ImageData): OffscreenCanvas {
  const context = createContext(pixels);
  context.putImageData(pixels, 0, 0);
  return context.canvas;
}

/** Returns a black canvas whose alpha is `offset + scale * values`, for a square array. */
export function createAlphaCanvas(values: ArrayLike<number>, scale = 1, offset = 0) {
  const size = Math.sqrt(values.length);
  const pixels = new ImageData(size, size);
  const { data } = pixels;
  for (let index = 0; index < values.length; index++) {
    data[index * 4 + 3] = offset + scale * values[index];
  }
  return toCanvas(pixels);
}

/** Stretches `source`, which covers `sourceBox`, onto a canvas that covers `canvasBox`. */
export function drawStretched(
  context: Context,
  source: CanvasImageSource,
  sourceBox: Box,
  canvasBox: Box,
): void {
  const { width, height } = getBoxSize(sourceBox);
  const scaleX = context.canvas.width / getBoxSize(canvasBox).width;
  const scaleY = context.canvas.height / getBoxSize(canvasBox).height;
  const left = (sourceBox.left - canvasBox.left) * scaleX;
  const top = (sourceBox.top - canvasBox.top) * scaleY;
  context.imageSmoothingQuality = "medium"; // Bilinear, and antialiased with mipmaps.
  context.drawImage(source, left, top, width * scaleX, height * scaleY);
}

/** Returns a new canvas with `box` of `image`, stretched to `size`. */
export function resizeImage(image: ImageBitmap, box: Box, size: Size): Context {
  const context = createContext(size);
  drawStretched(context, image, createBox(image), box);
  return context;
}

/** Returns `box` of `image` as a model sees it: `size` x `size` pixels, composited on white. */
export function createModelInput(image: ImageBitmap, box: Box, size: number): ImageData {
  const context = resizeImage(image, box, { width: size, height: size });
  fillCanvas(context, "white", "destination-over");
  return readPixels(context);
}

export function fillCanvas(context: Context, color: string, operation: GlobalCompositeOperation) {
  context.globalCompositeOperation = operation;
  context.fillStyle = color;
  context.fillRect(0, 0, context.canvas.width, context.canvas.height);
}

export function readPixels(context: Context): ImageData {
  return context.getImageData(0, 0, context.canvas.width, context.canvas.height);
}

export function readAlpha(context: Context): Uint8ClampedArray {
  const { data } = readPixels(context);
  const alpha = new Uint8ClampedArray(data.length / 4);
  for (let index = 0; index < alpha.length; index++) {
    alpha[index] = data[index * 4 + 3];
  }
  return alpha;
}
