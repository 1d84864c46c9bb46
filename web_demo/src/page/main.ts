/** The page's entry point: loads the model and connects the controls to their actions. */

import type { Backend } from "lfsal";
import { listenForGestures } from "./comparison.ts";
import { Controller } from "./controller.ts";
import { elements } from "./elements.ts";
import { ModelLoader } from "./model-loader.ts";
import { listenForPhotos } from "./photo-sources.ts";
import type { OutputKind } from "./state.ts";

// The segmenter validates the query parameters `backend` and `threads`.
const query = new URLSearchParams(location.search);
const options = {
  backend: (query.get("backend") ?? undefined) as Backend | undefined,
  threadCount: query.has("threads") ? Number(query.get("threads")) : undefined,
};
const modelLoader = new ModelLoader(options, (model) => controller.updateState({ model }));
const controller: Controller = new Controller(modelLoader.segmenter);
void modelLoader.loadSegmenter();

listenForPhotos(controller);
listenForGestures((point) => controller.toggleSelection(point));
elements.retryButton.addEventListener("click", () => modelLoader.loadSegmenter());
elements.toggleCameraButton.addEventListener("click", () => controller.toggleCamera());
elements.switchCameraButton.addEventListener("click", () => controller.switchCamera());
elements.zoomButton.addEventListener("click", () => controller.toggleZoom());
elements.closeErrorButton.addEventListener("click", () => controller.updateState({ error: null }));
elements.outputKinds.addEventListener("change", ({ target }) =>
  controller.updateState({ outputKind: (target as HTMLInputElement).value as OutputKind }),
);
elements.downloadButton.addEventListener("click", ({ detail: clickCount }) => {
  if (clickCount <= 1) {
    void controller.downloadOutput();
  }
});
