/** The page's actions: open a photo, run the camera, change the output and download it. */

import { transfer } from "comlink";
import type { Preview } from "../worker/pipeline.ts";
import { countCameras, type FacingMode, openCamera, waitForFrame } from "./camera.ts";
import { elements } from "./elements.ts";
import { validatePhoto } from "./photo-validation.ts";
import * as view from "./view.ts";
import type { WorkerClient } from "./worker-client.ts";

/** The origin of the worker's current result. */
interface Source {
  name: string;
  isMirrored: boolean;
}

/** Its methods reject with an error whose message is meant for the user. */
export class Controller {
  readonly #worker: WorkerClient;
  #source: Source = { name: "", isMirrored: false };
  #sourceStatus = "";
  #facingMode: FacingMode = "user";
  /** Stops the camera. Defined while the camera is starting or running. */
  #cameraAbortController: AbortController | undefined;

  constructor(worker: WorkerClient) {
    this.#worker = worker;
  }

  /** Segments `file`. If that fails, the previous result remains. */
  async openPhoto(file: File): Promise<void> {
    this.#stopCamera();
    await this.#worker.runTask(async (pipeline) => {
      const startTime = performance.now();
      view.clearError();
      view.showStatus(`Processing ${file.name}…`);
      try {
        await validatePhoto(file);
        const preview = await pipeline.processPhoto(file, view.getOutputKind());
        this.#showResult(preview, { name: file.name, isMirrored: false }, startTime);
      } catch (cause) {
        view.showStatus(this.#sourceStatus);
        throw new Error(`Cannot open ${file.name}: ${(cause as Error).message}.`, { cause });
      }
    });
  }

  /** Stops the camera, or starts it and resolves when it has stopped. */
  async toggleCamera(): Promise<void> {
    if (this.#cameraAbortController) {
      this.#stopCamera();
    } else {
      await this.#runCamera();
    }
  }

  /** Restarts with the opposite camera, and resolves when it has stopped. */
  async switchCamera(): Promise<void> {
    this.#cameraAbortController?.abort();
    this.#facingMode = this.#facingMode === "user" ? "environment" : "user";
    await this.#runCamera();
  }

  /** Renders the current result as the selected output, without running the model again. */
  async changeOutput(): Promise<void> {
    await this.#worker.runTask(async (pipeline) => {
      if (this.#source.name) {
        const preview = await pipeline.renderPreview(view.getOutputKind());
        view.showPreview(preview, this.#source.isMirrored);
      }
    });
  }

  async downloadOutput(): Promise<void> {
    const outputKind = view.getOutputKind();
    await this.#worker.runTask(async (pipeline) => {
      view.showStatus("Encoding the PNG file…");
      try {
        const stem = this.#source.name.replace(/\.\w+$/, "");
        view.saveFile(await pipeline.encodeOutput(outputKind), `${stem}-${outputKind}.png`);
      } finally {
        view.showStatus(this.#sourceStatus);
      }
    });
  }

  async #runCamera(): Promise<void> {
    this.#cameraAbortController = new AbortController();
    const { signal } = this.#cameraAbortController;
    view.clearError();
    view.showCameraState(true, !elements.switchCameraButton.hidden);
    try {
      await this.#processCameraFrames(signal);
    } catch (error) {
      if (!signal.aborted) {
        this.#stopCamera();
        throw error;
      }
    }
  }

  /** Processes one frame at a time, which drops the frames that arrive in the meantime. */
  async #processCameraFrames(signal: AbortSignal): Promise<void> {
    const track = await openCamera(elements.video, this.#facingMode, signal);
    track.addEventListener("ended", () => {
      this.#stopCamera();
      view.showError("The camera was disconnected, or its permission was revoked.");
    });
    const cameraCount = await countCameras();
    signal.throwIfAborted();
    view.showCameraState(true, cameraCount > 1);
    const source = { name: "camera", isMirrored: track.getSettings().facingMode !== "environment" };

    await this.#worker.runTask((pipeline) => pipeline.resetStream());
    while (!signal.aborted) {
      const nextFrame = waitForFrame(elements.video, signal);
      await this.#worker.runTask(async (pipeline) => {
        const startTime = performance.now();
        const frame = await createImageBitmap(elements.video);
        const preview = await pipeline.processFrame(transfer(frame, [frame]), view.getOutputKind());
        this.#showResult(preview, source, startTime);
      });
      await nextFrame;
    }
  }

  #stopCamera(): void {
    this.#cameraAbortController?.abort();
    this.#cameraAbortController = undefined;
    view.showCameraState(false);
  }

  #showResult(preview: Preview, source: Source, startTime: number): void {
    this.#source = source;
    this.#sourceStatus = preview.hasForeground
      ? `Showing ${source.name}`
      : `No salient object found in ${source.name}`;
    view.showPreview(preview, source.isMirrored);
    view.showLatency(preview.modelMs, performance.now() - startTime);
    view.showStatus(this.#sourceStatus);
    // Read by the benchmark, and visible in the browser's performance panel.
    performance.measure("segmentation", { start: startTime, detail: { modelMs: preview.modelMs } });
    performance.clearMeasures();
  }
}
