/** Updates of the page's content. File names and messages are only ever inserted as text. */

import type { BackendInfo } from "../segmenter/index.ts";
import type { OutputKind, Preview } from "../worker/pipeline.ts";
import { elements } from "./elements.ts";

export function getOutputKind(): OutputKind {
  return elements.outputKinds.querySelector<HTMLInputElement>(":checked")?.value as OutputKind;
}

export function showStatus(message: string): void {
  // Assigning the same text again would make a screen reader repeat it for every camera frame.
  if (elements.status.textContent !== message) {
    elements.status.textContent = message;
  }
}

export function showError(error: unknown): void {
  elements.error.textContent = error instanceof Error ? error.message : String(error);
}

export function clearError(): void {
  elements.error.textContent = "";
}

export function showBackend({ backend, threadCount }: BackendInfo): void {
  const threads = threadCount === 1 ? "1 thread" : `${threadCount} threads`;
  elements.backend.textContent = backend === "webgpu" ? "WebGPU" : `WASM, ${threads}`;
}

/** Draws `preview` and takes ownership of its bitmaps. */
export function showPreview(preview: Preview, isMirrored: boolean): void {
  drawBitmap(elements.beforeCanvas, preview.input);
  drawBitmap(elements.afterCanvas, preview.output);
  elements.comparison.style.setProperty("--aspect-ratio", `${preview.width / preview.height}`);
  elements.comparison.classList.toggle("mirrored", isMirrored);
  elements.comparison.hidden = false;
  elements.placeholder.hidden = true;
  elements.downloadButton.disabled = false;
  elements.imageSize.textContent = `${preview.width} × ${preview.height}`;
}

export function showLatency(modelMs: number, totalMs: number): void {
  elements.modelLatency.textContent = `${modelMs.toFixed(1)} ms`;
  elements.totalLatency.textContent = `${totalMs.toFixed(0)} ms`;
}

export function showCameraState(isActive: boolean, canSwitch = false): void {
  elements.toggleCameraButton.textContent = isActive ? "Stop camera" : "Start camera";
  elements.switchCameraButton.hidden = !canSwitch;
}

export function updateDividerPosition(): void {
  elements.comparison.style.setProperty("--divider-position", `${elements.divider.value}%`);
}

/** Moves the divider to the pointer. On iOS, a range input follows only drags of its thumb. */
export function moveDividerToPointer(event: PointerEvent): void {
  if (event.buttons !== 0) {
    elements.divider.valueAsNumber = (100 * event.offsetX) / elements.divider.clientWidth;
    updateDividerPosition();
  }
}

export function saveFile(blob: Blob, fileName: string): void {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(blob);
  link.download = fileName;
  link.click();
  // Safari reads the URL only after the user confirms the download.
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function drawBitmap(canvas: HTMLCanvasElement, bitmap: ImageBitmap): void {
  canvas.width = bitmap.width;
  canvas.height = bitmap.height;
  canvas.getContext("bitmaprenderer")?.transferFromImageBitmap(bitmap);
}
