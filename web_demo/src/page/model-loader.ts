/** Loads the segmenter, with progress, stall detection and retries. */

import { type DownloadProgress, Segmenter, type SegmenterOptions } from "lfsal";
import type { ModelState } from "./state.ts";

/** A download that receives nothing for this long continues, but is reported as stalled. */
const STALL_TIMEOUT_MS = 10_000;

export class ModelLoader {
  readonly #options: SegmenterOptions;
  readonly #onChange: (state: ModelState) => void;
  readonly #segmenter = Promise.withResolvers<Segmenter>();
  #attempt = new AbortController();

  constructor(options: SegmenterOptions, onChange: (state: ModelState) => void) {
    this.#options = options;
    this.#onChange = onChange;
  }

  /** Resolves when an attempt has succeeded, so a request outlasts the failed ones. */
  get segmenter(): Promise<Segmenter> {
    return this.#segmenter.promise;
  }

  /** Starts an attempt, and aborts the previous one. */
  async loadSegmenter(): Promise<void> {
    this.#attempt.abort();
    this.#attempt = new AbortController();
    const { signal } = this.#attempt;
    let stallTimer: number | undefined;
    const onProgress = (progress?: DownloadProgress) => {
      this.#onChange({ phase: "loading", progress });
      clearTimeout(stallTimer);
      stallTimer = window.setTimeout(
        () => this.#onChange({ phase: "loading", progress, isStalled: true }),
        STALL_TIMEOUT_MS,
      );
    };
    onProgress();
    try {
      const segmenter = await Segmenter.load({ ...this.#options, onProgress, signal });
      this.#onChange({ phase: "ready", backendInfo: segmenter.backendInfo });
      this.#segmenter.resolve(segmenter);
    } catch (error) {
      if (!signal.aborted) {
        this.#onChange({ phase: "failed", message: (error as Error).message });
      }
    } finally {
      clearTimeout(stallTimer);
    }
  }
}
