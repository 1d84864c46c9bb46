/** The page's entry point: starts the worker and connects the controls to their actions. */

import type { Backend, SegmenterOptions } from "../segmenter/index.ts";
import { Controller } from "./controller.ts";
import { elements } from "./elements.ts";
import { listenForPhotos } from "./photo-sources.ts";
import * as view from "./view.ts";
import { WorkerClient } from "./worker-client.ts";

/** Reads the query parameters `backend` and `threads`, which the segmenter validates. */
function parseOptions(query: URLSearchParams): SegmenterOptions {
  return {
    ...(query.has("backend") && { backend: query.get("backend") as Backend }),
    ...(query.has("threads") && { threadCount: Number(query.get("threads")) }),
  };
}

function addAction(target: HTMLElement, eventType: string, action: () => Promise<void>): void {
  target.addEventListener(eventType, () => action().catch(view.showError));
}

const worker = new WorkerClient(parseOptions(new URLSearchParams(location.search)));
worker.backendInfo.then(
  (backendInfo) => {
    view.showBackend(backendInfo);
    view.showStatus("Ready");
  },
  (error) => {
    view.showError(error);
    view.showStatus("Reload the page to try again.");
  },
);

const controller = new Controller(worker);
listenForPhotos((file) => controller.openPhoto(file).catch(view.showError), view.showError);
addAction(elements.toggleCameraButton, "click", () => controller.toggleCamera());
addAction(elements.switchCameraButton, "click", () => controller.switchCamera());
addAction(elements.outputKinds, "change", () => controller.changeOutput());
addAction(elements.downloadButton, "click", () => controller.downloadOutput());
elements.divider.addEventListener("input", view.updateDividerPosition);
elements.divider.addEventListener("pointermove", view.moveDividerToPointer);
view.updateDividerPosition();
