/** The calling thread's connection to the worker that runs the models. */

import { ASSETS } from "lfsal:assets";
import { proxy, wrap } from "comlink";
import { type AbortOptions, rejectOnAbort } from "./abort.ts";
import type { DownloadProgress } from "./download.ts";
import type { ModelRunner } from "./worker.ts";

const BACKENDS = ["webgpu", "wasm"] as const;

export type Backend = (typeof BACKENDS)[number];
export type ModelSource = string | URL | Uint8Array;
export type RefinerKind = "photo" | "frame";

export interface SegmenterOptions extends AbortOptions {
  /** By default, WebGPU in Chromium if a hardware adapter runs the model, and otherwise WASM. */
  backend?: Backend | undefined;
  /**
   * The number of WASM threads; by default, half of the logical cores and at most 4. Without
   * cross-origin isolation it is always 1.
   */
  threadCount?: number | undefined;
  /** Called as the runtime and the models are downloaded. */
  onProgress?: ((progress: DownloadProgress) => void) | undefined;
}

export interface BackendInfo {
  backend: Backend;
  threadCount: number;
}

/** Square maps in row-major order. `foreground` is RGB in [0, 255] at a quarter of the side. */
export interface RefinerOutput {
  alpha: Float32Array;
  foreground: Float32Array;
  foregroundWeight: Float32Array;
}

/** The saliency model (the student) and the two refiners. Their inputs are opaque and square. */
export interface Models {
  readonly inputSizes: Record<"student" | RefinerKind, number>;
  readonly backendInfo: BackendInfo;
  runStudent(pixels: ImageData): Promise<{ probabilities: Float32Array; durationMs: number }>;
  runRefiner(kind: RefinerKind, pixels: ImageData, logits: Float32Array): Promise<RefinerOutput>;
  release(): void;
}

/** Starts a worker and loads the models in it. `student` replaces the bundled saliency model. */
export async function loadModels(
  { backend, threadCount, onProgress, signal }: SegmenterOptions = {},
  student?: ModelSource,
): Promise<Models> {
  if (backend !== undefined && !BACKENDS.includes(backend)) {
    throw new RangeError(`backend must be ${BACKENDS.join(" or ")}, got ${backend}`);
  }
  if (threadCount !== undefined && !(Number.isInteger(threadCount) && threadCount >= 1)) {
    throw new RangeError(`threadCount must be a positive integer, got ${threadCount}`);
  }
  // LiteRT.js loads with `importScripts`, which a module worker does not have.
  const worker = new Worker(ASSETS["worker.js"].url);
  const runner = wrap<ModelRunner>(worker);
  const lifetime = new AbortController();
  const stopWorker = (message: string) => {
    worker.terminate();
    lifetime.abort(new Error(message));
  };
  worker.onerror = ({ message }) =>
    stopWorker(message ?? `could not download ${ASSETS["worker.js"].url}`);
  const release = () => stopWorker("the model has been released");
  const callWorker = <T>(call: () => Promise<T>) => rejectOnAbort(lifetime.signal, call);

  const baseUrl = globalThis.document?.baseURI ?? location.href;
  const studentFile =
    student === undefined || student instanceof Uint8Array
      ? student
      : { url: new URL(student, baseUrl).href };
  const reportProgress = proxy((progress: DownloadProgress) => {
    if (!lifetime.signal.aborted) {
      onProgress?.(progress);
    }
  });
  try {
    const options = { assets: ASSETS, studentFile, backend, threadCount };
    return {
      ...(await rejectOnAbort(signal, () =>
        callWorker(() => runner.load(options, reportProgress)),
      )),
      runStudent: (pixels) => callWorker(() => runner.runStudent(pixels)),
      runRefiner: (...args) => callWorker(() => runner.runRefiner(...args)),
      release,
    };
  } catch (error) {
    release();
    throw error;
  }
}
