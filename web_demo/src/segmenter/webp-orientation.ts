/** The EXIF orientation of WebP files, which Chromium applies only to other formats. */

const RIFF_HEADER_SIZE = 12;
const CHUNK_HEADER_SIZE = 8;
const IFD_ENTRY_SIZE = 12;
const ORIENTATION_TAG = 0x0112;

/** The linear part of a canvas transform. */
type Matrix = readonly [a: number, b: number, c: number, d: number];

/** The transform from stored pixels to upright ones. */
const MATRICES_BY_ORIENTATION: Record<number, Matrix> = {
  2: [-1, 0, 0, 1],
  3: [-1, 0, 0, -1],
  4: [1, 0, 0, -1],
  5: [0, 1, 1, 0],
  6: [0, 1, -1, 0],
  7: [0, -1, -1, 0],
  8: [0, -1, 1, 0],
};

/**
 * Returns the transform for the orientation of a WebP file, and a copy with orientation 1, so that
 * no browser applies it twice. Other files are returned unchanged, without a transform.
 */
export async function extractWebpOrientation(file: Blob): Promise<[Blob, Matrix?]> {
  if (!/^RIFF.{4}WEBP$/s.test(decodeAscii(await file.slice(0, RIFF_HEADER_SIZE).arrayBuffer()))) {
    return [file];
  }
  const buffer = await file.arrayBuffer();
  let orientation = 1;
  try {
    orientation = resetOrientation(new DataView(buffer), findTiffHeader(buffer));
  } catch {
    // A read out of bounds means that the EXIF data is missing or corrupt. Both are ignored.
  }
  return [new Blob([buffer]), MATRICES_BY_ORIENTATION[orientation]];
}

function findTiffHeader(buffer: ArrayBuffer): number {
  const view = new DataView(buffer);
  const hasText = (start: number, text: string) =>
    decodeAscii(buffer.slice(start, start + text.length)) === text;
  let offset = RIFF_HEADER_SIZE;
  while (!hasText(offset, "EXIF")) {
    const chunkSize = view.getUint32(offset + 4, true);
    offset += CHUNK_HEADER_SIZE + chunkSize + (chunkSize % 2);
  }
  offset += CHUNK_HEADER_SIZE;
  const optionalPrefix = "Exif\0\0";
  return hasText(offset, optionalPrefix) ? offset + optionalPrefix.length : offset;
}

/** Sets the orientation to 1, and returns its previous value. */
function resetOrientation(view: DataView, tiffOffset: number): number {
  const isLittleEndian = view.getUint8(tiffOffset) === "I".charCodeAt(0);
  const ifdOffset = tiffOffset + view.getUint32(tiffOffset + 4, isLittleEndian);
  for (let index = 0; index < view.getUint16(ifdOffset, isLittleEndian); index++) {
    const entryOffset = ifdOffset + 2 + index * IFD_ENTRY_SIZE;
    if (view.getUint16(entryOffset, isLittleEndian) === ORIENTATION_TAG) {
      const orientation = view.getUint16(entryOffset + 8, isLittleEndian);
      view.setUint16(entryOffset + 8, 1, isLittleEndian);
      return orientation;
    }
  }
  return 1;
}

function decodeAscii(bytes: ArrayBuffer): string {
  return new TextDecoder("ascii").decode(bytes);
}
