/** Checks that reject a file before its pixels are decoded. */

import { validateImageSize } from "lfsal";

const HEIF_SIGNATURE = /^.{4}ftyp(hei[cxms]|hev[cx]|m[is]f1)/s;
const TIFF_SIGNATURES = ["II*\0", "MM\0*"];

/** Throws an error that names the cause if `file` is not an image of a supported size. */
export async function validatePhoto(file: Blob): Promise<void> {
  const header = await readHeader(file);
  if (header === "") {
    throw new Error("the file is empty");
  }
  // The `load` event provides the dimensions. The pixels are decoded only if they are drawn.
  const image = new Image();
  const isLoaded = await new Promise<boolean>((resolve) => {
    image.onload = () => resolve(true);
    image.onerror = () => resolve(false);
    image.src = URL.createObjectURL(file);
  });
  URL.revokeObjectURL(image.src);
  if (!isLoaded) {
    throw new Error(describeUnsupportedFile(header));
  }
  if (file.type === "image/svg+xml") {
    throw new Error("SVG is not supported; convert it to PNG");
  }
  validateImageSize(image.naturalWidth, image.naturalHeight);
}

async function readHeader(file: Blob): Promise<string> {
  try {
    return String.fromCharCode(...new Uint8Array(await file.slice(0, 12).arrayBuffer()));
  } catch (cause) {
    throw new Error("it is a directory, or it cannot be read", { cause });
  }
}

function describeUnsupportedFile(header: string): string {
  if (HEIF_SIGNATURE.test(header)) {
    return "this browser cannot decode HEIC; convert it to JPEG, or use Safari";
  }
  if (TIFF_SIGNATURES.includes(header.slice(0, 4))) {
    return "this browser cannot decode TIFF or camera raw; convert it to JPEG";
  }
  return "the file is corrupt, or is not an image that this browser can decode";
}
