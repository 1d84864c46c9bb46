/** Operations on pixel boxes. */

export interface Point {
  readonly x: number;
  readonly y: number;
}

export interface Size {
  readonly width: number;
  readonly height: number;
}

/** Pixel coordinates. `right` and `bottom` are exclusive. */
export interface Box {
  readonly left: number;
  readonly top: number;
  readonly right: number;
  readonly bottom: number;
}

export function createBox({ width, height }: Size, left = 0, top = 0): Box {
  return { left, top, right: left + width, bottom: top + height };
}

export function getBoxSize({ left, top, right, bottom }: Box): Size {
  return { width: right - left, height: bottom - top };
}

export function computeArea({ left, top, right, bottom }: Box): number {
  return (right - left) * (bottom - top);
}

export function getLongerSide({ left, top, right, bottom }: Box): number {
  return Math.max(right - left, bottom - top);
}

export function boxesEqual(a: Box, b: Box): boolean {
  return a.left === b.left && a.top === b.top && a.right === b.right && a.bottom === b.bottom;
}

export function boxesOverlap(a: Box, b: Box): boolean {
  return a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
}

/** Returns the smallest box that contains all of `boxes`, of which there is at least one. */
export function computeUnion(boxes: Box[]): Box {
  return boxes.reduce((union, box) => ({
    left: Math.min(union.left, box.left),
    top: Math.min(union.top, box.top),
    right: Math.max(union.right, box.right),
    bottom: Math.max(union.bottom, box.bottom),
  }));
}

/** Returns `box` extended on each side by `margin` times its longer side. */
export function padBox(box: Box, margin: number): Box {
  const padding = Math.round(margin * getLongerSide(box));
  return {
    left: box.left - padding,
    top: box.top - padding,
    right: box.right + padding,
    bottom: box.bottom + padding,
  };
}

export function clipBox(box: Box, imageSize: Size): Box {
  return {
    left: Math.max(box.left, 0),
    top: Math.max(box.top, 0),
    right: Math.min(box.right, imageSize.width),
    bottom: Math.min(box.bottom, imageSize.height),
  };
}

export function clamp(value: number, min: number, max: number): number {
  return Math.min(Math.max(value, min), max);
}
