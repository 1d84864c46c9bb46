/** The page's actions. Each request aborts the one before it, so the latest one wins. */

import type { Point, Segmenter } from "lfsal";
import { captureFrame, countCameras, openCamera, waitForFrame } from "./camera.ts";
import { elements } from "./elements.ts";
import { validatePhoto } from "./photo-validation.ts";
import { drawOutput, type FacingMode, INITIAL_STATE, type State } from "./state.ts";
import { renderState, saveFile, waitForPaint } from "./view.ts";

/** Changes the state for a request, or throws if that request has been aborted. */
type UpdateState = (changes: Partial<State>) => void;

export class Controller {
  readonly #segmenter: Promise<Segmenter>;
  #state = INITIAL_STATE;
  #request = new AbortController();
  /** The camera that last delivered a frame. */
  #facingMode: FacingMode = "user";

  constructor(segmenter: Promise<Segmenter>) {
    this.#segmenter = segmenter;
  }

  updateState(changes: Partial<State>): void {
    this.#state = { ...this.#state, ...changes };
    renderState(this.#state);
  }

  /** Segments a photo. If that fails, the previous picture remains. */
  openPhoto(name: string, readFile: (signal: AbortSignal) => Blob | Promise<Blob>): void {
    this.#startRequest(`Processing ${name}…`, async (signal, updateState) => {
      try {
        const file = await readFile(signal);
        await validatePhoto(file);
        const segmenter = await this.#segmenter;
        signal.throwIfAborted();
        const startTime = performance.now();
        const result = await segmenter.segment(file, { signal });
        const totalMs = performance.now() - startTime;
        const source = { name, isCamera: false };
        updateState({
          picture: { source, baseResult: result, result, isSelected: false, totalMs },
          isZoomed: false,
        });
      } catch (cause) {
        throw new Error(`Cannot open ${name}: ${(cause as Error).message}.`, { cause });
      }
    });
  }

  /** Selects the subject at `point`, or returns to all subjects if one is selected. */
  toggleSelection(point: Point): void {
    const { picture, camera, activity } = this.#state;
    if (!picture || activity) {
      return;
    }
    if (camera) {
      this.updateState({ camera: { ...camera, point: camera.point ? null : point } });
      return;
    }
    this.#startRequest("Selecting…", async (signal, updateState) => {
      const segmenter = await this.#segmenter;
      const baseResult =
        picture.baseResult ?? (await segmenter.segment(picture.result.image, { signal }));
      const isSelected = !picture.isSelected;
      const result = isSelected ? await baseResult.select({ point }, { signal }) : baseResult;
      updateState({ picture: { ...picture, baseResult, result, isSelected } });
    });
  }

  toggleCamera(): void {
    if (this.#state.camera) {
      this.#request.abort();
      this.updateState({ camera: null, activity: null });
    } else {
      this.#startCamera(this.#facingMode);
    }
  }

  switchCamera(): void {
    this.#startCamera(this.#state.camera?.facingMode === "user" ? "environment" : "user");
  }

  toggleZoom(): void {
    this.updateState({ isZoomed: !this.#state.isZoomed });
  }

  /** Saves the current output at the input's resolution. A later request does not cancel it. */
  async downloadOutput(): Promise<void> {
    const { picture, outputKind, isEncoding } = this.#state;
    if (!picture || isEncoding) {
      return;
    }
    this.updateState({ isEncoding: true });
    try {
      await waitForPaint();
      const canvas = new OffscreenCanvas(picture.result.image.width, picture.result.image.height);
      drawOutput(picture.result, outputKind, canvas);
      const stem = picture.source.name.replace(/\.\w+$/, "");
      saveFile(await canvas.convertToBlob(), `${stem}-${outputKind}.png`);
    } catch (error) {
      this.updateState({ error: `Cannot save the PNG file: ${(error as Error).message}` });
    }
    this.updateState({ isEncoding: false });
  }

  /** Processes one frame at a time, which drops the frames that arrive in the meantime. */
  #startCamera(facingMode: FacingMode): void {
    this.#startRequest("Starting the camera…", async (signal, updateState) => {
      updateState({ camera: { facingMode, canSwitch: false, point: null }, isZoomed: false });
      const track = await openCamera(elements.video, facingMode, signal);
      track.addEventListener("ended", () => {
        this.toggleCamera();
        this.updateState({ error: "The camera was disconnected, or its permission was revoked." });
      });
      const camera = { facingMode, canSwitch: (await countCameras()) > 1, point: null };
      updateState({ camera });
      // When the device is rotated, a tap's position no longer applies.
      elements.video.addEventListener("resize", () => updateState({ camera }), { signal });
      this.#facingMode = facingMode;

      const segmenter = await this.#segmenter;
      const source = { name: "camera", isCamera: true };
      const isMirrored = track.getSettings().facingMode !== "environment";
      while (!signal.aborted) {
        const point = this.#state.camera?.point;
        const stream = segmenter.createStream(point ? { point } : undefined);
        while (!signal.aborted && this.#state.camera?.point === point) {
          const nextFrame = waitForFrame(elements.video, signal);
          const startTime = performance.now();
          const result = await stream.segment(captureFrame(elements.video, isMirrored), { signal });
          const totalMs = performance.now() - startTime;
          const picture = { source, baseResult: null, result, isSelected: !!point, totalMs };
          updateState({ picture, activity: null });
          await nextFrame;
        }
      }
    });
  }

  #startRequest(
    activity: string,
    runRequest: (signal: AbortSignal, updateState: UpdateState) => Promise<void>,
  ): void {
    this.#request.abort();
    const request = new AbortController();
    this.#request = request;
    const finishRequest = (error?: Error) => {
      if (!request.signal.aborted) {
        request.abort(); // Releases the camera.
        this.updateState({ activity: null, camera: null, error: error?.message ?? null });
      }
    };
    this.updateState({ activity, camera: null, error: null });
    runRequest(request.signal, (changes) => {
      request.signal.throwIfAborted();
      this.updateState(changes);
    }).then(() => finishRequest(), finishRequest);
  }
}
