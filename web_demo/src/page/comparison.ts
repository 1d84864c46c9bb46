/** The before and after canvases, their divider, the 100% view, and taps on the picture. */

import type { Point, Segmentation } from "lfsal";
import { elements } from "./elements.ts";
import { drawOutput, INITIAL_STATE, type State } from "./state.ts";

/** The longest side of the canvases, except in the 100% view. */
const MAX_PREVIEW_SIZE = 1600;
/** A mouse that moves further than this, in CSS pixels, drags instead of clicking. */
const MAX_CLICK_DISTANCE = 5;

const { comparison, viewport, beforeCanvas, afterCanvas, divider, handle } = elements;
let drawnState = INITIAL_STATE;

/** Draws the picture of `state`, unless it is already shown. */
export function drawComparison(state: State): void {
  const { picture, outputKind, isZoomed } = state;
  const previous = drawnState;
  drawnState = state;
  const zoomChanged = isZoomed !== previous.isZoomed;
  if (
    !picture ||
    (picture === previous.picture && outputKind === previous.outputKind && !zoomChanged)
  ) {
    return;
  }
  const { result } = picture;
  const { width, height } = result.image;
  const scale = isZoomed ? 1 : Math.min(1, MAX_PREVIEW_SIZE / Math.max(width, height));
  for (const canvas of [beforeCanvas, afterCanvas]) {
    canvas.width = Math.ceil(width * scale);
    canvas.height = Math.ceil(height * scale);
  }
  const context = beforeCanvas.getContext("2d") as CanvasRenderingContext2D;
  context.imageSmoothingQuality = "medium";
  context.drawImage(result.image, 0, 0, beforeCanvas.width, beforeCanvas.height);
  drawOutput(result, outputKind, afterCanvas);

  comparison.hidden = false;
  comparison.classList.toggle("zoomed", isZoomed);
  comparison.classList.toggle("no-subject", !result.hasForeground);
  comparison.style.setProperty("--width", `${width}`);
  comparison.style.setProperty("--height", `${height}`);
  if (picture.source !== previous.picture?.source) {
    moveDivider(50);
  } else if (picture.isSelected && !previous.picture.isSelected) {
    moveDivider(0); // The selected subject may be on the divider's left.
  }
  if (isZoomed && zoomChanged) {
    scrollToSubject(result);
  }
}

/** Calls `onTap` with image coordinates. Only the handle moves the divider, so a swipe scrolls. */
export function listenForGestures(onTap: (point: Point) => void): void {
  divider.addEventListener("input", () => moveDivider(divider.valueAsNumber));
  handle.addEventListener("pointerdown", ({ pointerId }) => handle.setPointerCapture(pointerId));
  handle.addEventListener("pointermove", ({ pointerId, clientX }) => {
    if (handle.hasPointerCapture(pointerId)) {
      const { left, width } = comparison.getBoundingClientRect();
      moveDivider((100 * (clientX - left)) / width);
    }
  });

  let dragDistance = 0;
  viewport.addEventListener("scroll", () =>
    comparison.style.setProperty("--scroll-left", `${viewport.scrollLeft}px`),
  );
  viewport.addEventListener("pointerdown", () => {
    dragDistance = 0;
  });
  viewport.addEventListener("pointermove", ({ pointerType, buttons, movementX, movementY }) => {
    if (pointerType === "mouse" && buttons === 1) {
      dragDistance += Math.hypot(movementX, movementY);
      viewport.scrollBy(-movementX, -movementY);
    }
  });
  viewport.addEventListener("click", ({ clientX, clientY }) => {
    const image = drawnState.picture?.result.image;
    const { left, top, width, height } = afterCanvas.getBoundingClientRect();
    const x = (clientX - left) / width;
    const y = (clientY - top) / height;
    if (image && dragDistance <= MAX_CLICK_DISTANCE && x >= 0 && x < 1 && y >= 0 && y < 1) {
      onTap({ x: x * image.width, y: y * image.height });
    }
  });
}

function moveDivider(percentage: number): void {
  divider.valueAsNumber = percentage;
  comparison.style.setProperty("--divider", divider.value);
}

/** Centers the top of the largest subject, where a portrait has its hair. */
function scrollToSubject({ subjects }: Segmentation): void {
  const box = subjects.at(0)?.box;
  if (box) {
    const left = (box.left + box.right - viewport.clientWidth) / 2;
    viewport.scrollTo(left, box.top - viewport.clientHeight / 4);
  }
}
