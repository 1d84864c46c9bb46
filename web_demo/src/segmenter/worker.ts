/** The worker's entry point: runs the models on LiteRT.js. */

import {
  type CompiledModel,
  type DType,
  loadAndCompile,
  loadLiteRt,
  supportsFeature,
  Tensor,
  type TypedArray,
} from "@litertjs/core";
import { expose, transfer } from "comlink";
import { type DownloadProgress, downloadFiles, type RemoteFile } from "./download.ts";
import type { Backend, Models, RefinerKind, RefinerOutput } from "./models.ts";

interface LoadOptions {
  assets: Record<string, RemoteFile>;
  studentFile: RemoteFile | Uint8Array | undefined;
  backend: Backend | undefined;
  threadCount: number | undefined;
}

export class ModelRunner {
  #models!: Record<"student" | RefinerKind, CompiledModel>;

  async load(
    options: LoadOptions,
    onProgress: (progress: DownloadProgress) => void,
  ): Promise<Pick<Models, "inputSizes" | "backendInfo">> {
    const { assets, studentFile = assets["mobile.tflite"] } = options;
    const { runtimeName, threadCount } = await selectRuntime(options.threadCount);
    const script = assets[`${runtimeName}.js`];
    const refinerFiles = [assets["refiner-photo.tflite"], assets["refiner-frame.tflite"]];
    const [studentBytes, photoBytes, frameBytes, wasmBinary] = await downloadFiles(
      [studentFile, ...refinerFiles, assets[`${runtimeName}.wasm`], script],
      onProgress,
    );
    // Emscripten's options. It loads the script again, from the HTTP cache, and in each thread.
    const printErr = (line: string) => line.startsWith("ERROR") && console.error(line);
    Object.assign(self, { Module: { wasmBinary, mainScriptUrlOrBlob: script.url, printErr } });
    await loadLiteRt(script.url);

    const useGpu = options.backend ? options.backend === "webgpu" : await prefersWebGpu();
    const compileModel = async (bytes: Uint8Array, outputName: string) => {
      const model = await compileOnBackend(bytes, useGpu, threadCount);
      const outputNames = model.getOutputDetails().map(({ name }) => name);
      if (!outputNames.includes(outputName)) {
        throw new Error(`expected a model with the output '${outputName}', got '${outputNames}'`);
      }
      return model;
    };
    const student = await compileModel(studentBytes, "probability");
    const backend = student.options.accelerator as Backend;
    if (options.backend && backend !== options.backend) {
      throw new Error("WebGPU is not available, or the model's input type is not float32");
    }
    const photo = await compileModel(photoBytes, "alpha");
    const frame = await compileModel(frameBytes, "alpha");
    this.#models = { student, photo, frame };
    return {
      inputSizes: {
        student: getInputSize(student),
        photo: getInputSize(photo),
        frame: getInputSize(frame),
      },
      backendInfo: { backend, threadCount },
    };
  }

  async runStudent(pixels: ImageData) {
    const startTime = performance.now();
    const { probability } = await runModel(this.#models.student, pixels);
    const durationMs = performance.now() - startTime;
    if (!probability.every(Number.isFinite)) {
      throw new Error("the model's output contains NaN or infinity");
    }
    return { probabilities: probability, durationMs };
  }

  async runRefiner(kind: RefinerKind, pixels: ImageData, logits: Float32Array) {
    const outputs = await runModel(this.#models[kind], pixels, logits);
    const { alpha, foreground, foreground_weight: foregroundWeight } = outputs;
    const buffers = Object.values(outputs).map(({ buffer }) => buffer);
    return transfer<RefinerOutput>({ alpha, foreground, foregroundWeight }, buffers);
  }
}

/** Chooses among LiteRT's builds. The fast ones need relaxed SIMD. */
async function selectRuntime(requestedThreadCount: number | undefined) {
  if (!(await supportsFeature("relaxedSimd"))) {
    return { runtimeName: "litert_wasm_compat_internal", threadCount: 1 };
  }
  const threadCount = requestedThreadCount ?? Math.min(4, navigator.hardwareConcurrency >> 1);
  if (threadCount > 1 && crossOriginIsolated) {
    // The build starts one thread for each logical core, and would wait forever for more.
    const availableCount = Math.min(threadCount, navigator.hardwareConcurrency);
    return { runtimeName: "litert_wasm_threaded_internal", threadCount: availableCount };
  }
  return { runtimeName: "litert_wasm_internal", threadCount: 1 };
}

/** Safari's WebGPU has crashed tabs during long runs, and an emulated GPU is slower than WASM. */
async function prefersWebGpu(): Promise<boolean> {
  const adapter =
    navigator.userAgent.includes("Chrome/") && (await navigator.gpu?.requestAdapter());
  return adapter ? !adapter.info?.isFallbackAdapter : false;
}

/** Compiles for WebGPU if `useGpu` is set and it can run the whole model, and otherwise for WASM. */
async function compileOnBackend(bytes: Uint8Array, useGpu: boolean, numThreads: number) {
  if (new TextDecoder().decode(bytes.subarray(4, 8)) !== "TFL3") {
    throw new Error("the model must be a .tflite file from `lfsal export --format tflite`");
  }
  if (useGpu) {
    try {
      const model = await loadAndCompile(bytes, { accelerator: "webgpu" });
      if (model.isFullyAccelerated) {
        // The first run compiles the shaders, and fails if the GPU cannot run them.
        await runModel(model, new ImageData(getInputSize(model), getInputSize(model)));
        return model;
      }
      model.delete();
    } catch (error) {
      console.warn("WebGPU cannot run the model.", error);
    }
  }
  return loadAndCompile(bytes, { accelerator: "wasm", cpuOptions: { numThreads } });
}

function getInputSize(model: CompiledModel): number {
  return Math.max(...model.getInputDetails().map(({ shape }) => shape[1]));
}

function convertToRgb({ data }: ImageData, dtype: DType): TypedArray {
  const rgb = new (dtype === "uint8" ? Uint8Array : Float32Array)((data.length / 4) * 3);
  for (let source = 0, target = 0; source < data.length; source += 4, target += 3) {
    rgb[target] = data[source];
    rgb[target + 1] = data[source + 1];
    rgb[target + 2] = data[source + 2];
  }
  return rgb;
}

/** Returns the outputs by name. */
async function runModel(model: CompiledModel, pixels: ImageData, logits?: Float32Array) {
  const inputs: Record<string, Tensor> = {};
  for (const { name, dtype, shape } of model.getInputDetails()) {
    const values =
      name === "logits" ? (logits ?? new Float32Array(shape[1] ** 2)) : convertToRgb(pixels, dtype);
    inputs[name] = new Tensor(values as TypedArray, shape);
  }
  const tensors = await model.run(inputs);
  const outputs: Record<string, Float32Array> = {};
  for (const [outputName, tensor] of Object.entries(tensors)) {
    const values = await tensor.data();
    // The uint8 output of an `int8-full` file has the scale 1/256.
    outputs[outputName] =
      values instanceof Float32Array ? values : Float32Array.from(values, (value) => value / 256);
  }
  for (const tensor of Object.values({ ...inputs, ...tensors })) {
    tensor.delete();
  }
  return outputs;
}

expose(new ModelRunner());
