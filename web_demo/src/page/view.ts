/** Shows the state. File names and messages are only ever inserted as text. */

import { drawComparison } from "./comparison.ts";
import { elements } from "./elements.ts";
import type { ModelState, Picture, State } from "./state.ts";

let frameRequestId = 0;

export function renderState(state: State): void {
  const { model, picture, activity, camera, error, isEncoding } = state;
  const hasOutput = !!picture?.result.hasForeground && !activity;
  setText(elements.status, describeStatus(state));
  setText(elements.error, error ?? "");
  elements.closeErrorButton.hidden = !error;
  elements.placeholder.hidden = !!picture || !!activity || model.phase !== "ready";
  elements.stage.ariaBusy = String(!!activity);
  elements.downloadButton.disabled = !hasOutput;
  elements.downloadButton.ariaDisabled = String(!hasOutput || isEncoding); // It keeps the focus.
  elements.zoomButton.disabled = !picture;
  elements.zoomButton.ariaPressed = String(state.isZoomed);
  setText(elements.toggleCameraButton, camera ? "Stop camera" : "Start camera");
  elements.switchCameraButton.hidden = !camera?.canSwitch;
  renderOverlay(state);
  renderMeasurements(state);
  // Of several changes within one frame, only the last is drawn.
  cancelAnimationFrame(frameRequestId);
  frameRequestId = requestAnimationFrame(() => drawComparison(state));
}

/** Resolves when the browser has painted the current state. */
export function waitForPaint(): Promise<void> {
  return new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
}

export function saveFile(blob: Blob, fileName: string): void {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(blob);
  link.download = fileName;
  link.click();
  // Safari reads the URL only after the user confirms the download.
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function describeStatus({ model, picture, activity, camera, isEncoding }: State): string {
  if (model.phase === "failed") {
    return "The model could not be loaded";
  }
  if (activity || isEncoding) {
    return activity ?? "Encoding the PNG file…";
  }
  if (!picture) {
    return model.phase === "ready" ? "Ready" : "Loading the model…";
  }
  const name = picture.source.isCamera && !camera ? "the last camera frame" : picture.source.name;
  if (picture.isSelected) {
    return `Selection in ${name}. Tap again for all subjects.`;
  }
  return picture.result.hasForeground
    ? `Showing ${name}. Tap a subject to select it.`
    : `No subject found in ${name}`;
}

/** The message on the stage: the model's download, the request in progress, or an empty result. */
function renderOverlay({ model, picture, activity }: State): void {
  const text = describeModel(model) ?? activity ?? describeEmptyResult(picture);
  elements.overlay.hidden = !text;
  setText(elements.overlayText, text ?? "");
  elements.retryButton.hidden = !(
    model.phase === "failed" ||
    ("isStalled" in model && model.isStalled)
  );
  elements.progress.hidden = model.phase === "ready" ? !activity : model.phase === "failed";
  if (model.phase === "loading" && model.progress) {
    elements.progress.value = model.progress.loadedBytes / model.progress.totalBytes;
  } else {
    elements.progress.removeAttribute("value");
  }
}

function describeModel(model: ModelState): string | undefined {
  if (model.phase !== "loading") {
    return model.phase === "failed"
      ? `The model could not be loaded: ${model.message}.`
      : undefined;
  }
  if (!model.progress) {
    return model.isStalled ? "The server is not responding." : "Loading the model…";
  }
  const { loadedBytes, totalBytes } = model.progress;
  if (loadedBytes === totalBytes) {
    return "Preparing the model…";
  }
  const amount = `${(loadedBytes / 1e6).toFixed(1)} of ${(totalBytes / 1e6).toFixed(1)} MB`;
  return model.isStalled
    ? `The download has stalled at ${amount}.`
    : `Loading the model: ${amount}`;
}

function describeEmptyResult(picture: Picture | null): string | undefined {
  if (!picture || picture.result.hasForeground) {
    return undefined;
  }
  return picture.isSelected
    ? "Nothing found there. Tap again for all subjects."
    : "No subject found. Tap an object to select it.";
}

function renderMeasurements({ model, picture }: State): void {
  if (model.phase === "ready") {
    const { backend, threadCount } = model.backendInfo;
    const threads = threadCount === 1 ? "1 thread" : `${threadCount} threads`;
    setText(elements.backend, backend === "webgpu" ? "WebGPU" : `WASM, ${threads}`);
  }
  if (picture) {
    const { image, modelMs } = picture.result;
    setText(elements.imageSize, `${image.width} × ${image.height}`);
    setText(elements.modelLatency, `${modelMs.toFixed(1)} ms`);
    setText(elements.totalLatency, `${picture.totalMs.toFixed(0)} ms`);
  }
}

/** Assigning the same text again would make a screen reader repeat it for every camera frame. */
function setText(element: HTMLElement, text: string): void {
  if (element.textContent !== text) {
    element.textContent = text;
  }
}
