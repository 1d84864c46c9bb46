/** Image types, and conversion from and to the browser's representations. */

import { extractWebpOrientation, IDENTITY_MATRIX, type Matrix } from "./webp-orientation.ts";

/** The largest accepted width times height. */
export const MAX_PIXELS = 64_000_000;

/** 8-bit sRGB pixels with straight alpha, in row-major order. `ImageData` is an instance. */
export interface RgbaImage {
  readonly width: number;
  readonly height: number;
  readonly data: Uint8ClampedArray<ArrayBuffer>;
}

/** An encoded file, decoded pixels, or an element, bitmap or video frame. */
export type ImageSource = RgbaImage | ImageBitmapSource;

/** Throws a `RangeError` if the size is zero or exceeds `MAX_PIXELS`. */
export function validateImageSize(width: number, height: number): void {
  if (!(width > 0 && height > 0 && width * height <= MAX_PIXELS)) {
    throw new RangeError(
      `image size ${width}x${height} is outside the supported range of ` +
        `1 pixel to ${MAX_PIXELS / 1e6} megapixels`,
    );
  }
}

export function createRgbaImage(width: number, height: number): RgbaImage {
  return { width, height, data: new Uint8ClampedArray(width * height * 4) };
}

export function isOpaque({ data }: RgbaImage): boolean {
  for (let index = 3; index < data.length; index += 4) {
    if (data[index] !== 255) {
      return false;
    }
  }
  return true;
}

/** Decodes `source` to sRGB, with its EXIF orientation applied. An `RgbaImage` is not copied. */
export async function decodeImage(source: ImageSource): Promise<RgbaImage> {
  if ("data" in source) {
    const { width, height, data } = source;
    validateImageSize(width, height);
    if (data.length !== width * height * 4) {
      throw new RangeError(`expected ${width}x${height}x4 RGBA values, got ${data.length}`);
    }
    return { width, height, data };
  }
  const [bitmapSource, matrix] =
    source instanceof Blob ? await extractWebpOrientation(source) : [source, IDENTITY_MATRIX];
  const bitmap = await createImageBitmap(bitmapSource).catch((cause) => {
    throw new Error("the image is truncated, corrupt or in an unsupported format", { cause });
  });
  try {
    validateImageSize(bitmap.width, bitmap.height);
    return readPixels(bitmap, matrix);
  } finally {
    bitmap.close();
  }
}

/** Wraps `image` for `putImageData` or `createImageBitmap`, without copying it. */
export function toImageData(image: RgbaImage): ImageData {
  return new ImageData(image.data, image.width, image.height);
}

/** Encodes `image` as a PNG file without metadata. */
export function encodePng(image: RgbaImage): Promise<Blob> {
  const context = createCanvasContext(image.width, image.height);
  context.putImageData(toImageData(image), 0, 0);
  return context.canvas.convertToBlob();
}

function readPixels(bitmap: ImageBitmap, matrix: Matrix): RgbaImage {
  const swapsAxes = matrix[0] === 0;
  const [width, height] = swapsAxes ? [bitmap.height, bitmap.width] : [bitmap.width, bitmap.height];
  const context = createCanvasContext(width, height);
  context.setTransform(...matrix, width / 2, height / 2);
  context.drawImage(bitmap, -bitmap.width / 2, -bitmap.height / 2);
  return { width, height, data: context.getImageData(0, 0, width, height).data };
}

function createCanvasContext(width: number, height: number): OffscreenCanvasRenderingContext2D {
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  if (context) {
    // A canvas that exceeds the browser's limits ignores drawing instead of throwing an error.
    context.fillRect(0, 0, 1, 1);
    if (context.getImageData(0, 0, 1, 1).data[3] === 255) {
      context.clearRect(0, 0, 1, 1);
      return context;
    }
  }
  throw new RangeError(`image size ${width}x${height} exceeds this browser's canvas limit`);
}
