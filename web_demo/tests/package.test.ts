/**
 * The tarball as an app uses it: installed in a fresh Vite project, and run in Chromium. With
 * `BACKEND=webgpu`, the mattes are computed on SwiftShader.
 */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFile } from "node:fs/promises";
import path from "node:path";
import { after, describe, test } from "node:test";
import type { Page } from "playwright-core";
import sharp from "sharp";
import { createServer } from "vite";
import { PROJECT_DIRECTORY, REPOSITORY_DIRECTORY, VERSION } from "../scripts/paths.ts";
import type { Backend, Box, Selection } from "../src/segmenter/index.ts";
import { ISOLATION_HEADERS } from "../vite.config.ts";
import type { BoxTuple, Scene } from "./app/fakes.ts";
import { buildApp, openApp } from "./support/app.ts";
import { launchBrowser, SOFTWARE_WEBGPU_ARGS, startServer } from "./support/browser.ts";
import { chooseFile } from "./support/demo-page.ts";
import {
  COFFEE_PATH,
  computeDifference,
  computeIou,
  extractChannel,
  readRgba,
} from "./support/images.ts";
import { toSelection, vectors } from "./support/vectors.ts";

const backend = process.env.BACKEND as Backend | undefined;
const directory = await buildApp();
const root = directory.path;
const plainServer = await startServer({ root });
const isolatedServer = await startServer({ root, preview: { headers: ISOLATION_HEADERS } });
const browser = await launchBrowser(SOFTWARE_WEBGPU_ARGS);
after(async () => {
  await Promise.all([browser.close(), plainServer.close(), isolatedServer.close()]);
  await directory.remove();
});
const context = await browser.newContext();
context.setDefaultTimeout(90_000);
const app = await openApp(context, isolatedServer.url);
const segmenter = await app.evaluateHandle(({ Segmenter }, options) => Segmenter.load(options), {
  backend,
  threadCount: 1,
});

const readRepositoryFile = (name: string) => readFile(path.resolve(REPOSITORY_DIRECTORY, name));
const createBlob = (content: Buffer) =>
  app.evaluateHandle(({ decodeBlob }, base64) => decodeBlob(base64), content.toString("base64"));
const readChannel = async (base64: string, channelIndex: number) =>
  extractChannel(await readRgba(Buffer.from(base64, "base64")), channelIndex);

async function computeMatte(content: Buffer, instance = segmenter) {
  const base64 = await app.evaluate(
    async ({ encodeBase64 }, args) =>
      encodeBase64((await args.instance.segment(args.photo)).createMatte()),
    { instance, photo: await createBlob(content) },
  );
  return readChannel(base64, 0);
}

const coffeeJpeg = await readFile(COFFEE_PATH);
const coffeeMatte = await computeMatte(coffeeJpeg);

describe("installation", () => {
  async function assertExampleShowsCutout(page: Page): Promise<void> {
    await chooseFile(page, "coffee.jpg", coffeeJpeg);
    await page.getByRole("img").waitFor();
    const base64 = await page.getByRole("img").evaluate(async ({ src }: HTMLImageElement) => {
      return (await (await fetch(src)).bytes()).toBase64();
    });
    assert.ok(computeDifference(await readChannel(base64, 3), coffeeMatte).max <= 1);
  }

  test("the package has the release's version, and its declarations check the app", async () => {
    const manifest = await readFile(path.join(root, "node_modules/lfsal/package.json"), "utf8");
    assert.equal(JSON.parse(manifest).version, VERSION);
    const options = "--noEmit --strict --allowImportingTsExtensions --target esnext main.ts";
    execFileSync(path.join(PROJECT_DIRECTORY, "node_modules/.bin/tsc"), options.split(" "), {
      cwd: root,
      stdio: "inherit",
    });
  });

  test("the example's production build shows the last photo, or the cause of a failure", async () => {
    await using page = await context.newPage();
    await page.goto(plainServer.url);
    await chooseFile(page, "first.png", await sharp(coffeeJpeg).resize(900).toBuffer());
    await assertExampleShowsCutout(page);
    await chooseFile(page, "invalid.jpg", Buffer.from("text"));
    await page.getByText("the image is truncated, corrupt").waitFor();
    assert.ok(await page.getByAltText("Cutout").isHidden());
  });

  test("the example works on the development server", async (t) => {
    const options = { host: "127.0.0.1", port: 0, watch: null };
    const server = await (await createServer({ root, logLevel: "warn", server: options })).listen();
    t.after(() => server.close());
    await using page = await context.newPage();
    await page.goto(`${server.resolvedUrls?.local[0]}`);
    await assertExampleShowsCutout(page);
  });

  test("two threads give the matte of one, and the download reports its progress", async () => {
    const loading = await app.evaluateHandle(async ({ Segmenter }) => {
      const fractions: number[] = [];
      const instance = await Segmenter.load({
        threadCount: 2,
        onProgress: ({ loadedBytes, totalBytes }) => fractions.push(loadedBytes / totalBytes),
      });
      return { instance, fractions };
    });
    const instance = await loading.evaluateHandle((result) => result.instance);
    assert.ok(computeDifference(await computeMatte(coffeeJpeg, instance), coffeeMatte).max <= 1);
    const backendInfo = await instance.evaluate((result) => result.backendInfo);
    assert.deepEqual(backendInfo, { backend: "wasm", threadCount: 2 });
    await instance.evaluate((result) => result.release());
    await assert.rejects(computeMatte(coffeeJpeg, instance), /the model has been released/);

    const fractions = await loading.evaluate((result) => result.fractions);
    assert.deepEqual(
      fractions,
      fractions.toSorted((a, b) => a - b),
    );
    assert.ok(fractions[0] < 0.5 && fractions.at(-1) === 1);
  });

  test("the package works in an app's own worker", async () => {
    const base64 = await app.evaluate(
      async ({ createWorker, encodeBase64 }, photo) => {
        const worker = createWorker();
        worker.postMessage(photo);
        const { data } = await new Promise<MessageEvent>((resolve) => {
          worker.onmessage = resolve;
        });
        worker.terminate();
        return encodeBase64(data);
      },
      await createBlob(coffeeJpeg),
    );
    assert.ok(computeDifference(await readChannel(base64, 3), coffeeMatte).max <= 1);
  });
});

describe("real models", () => {
  async function loadModel(name: string) {
    return app.evaluateHandle(
      async ({ Segmenter }, blob) => Segmenter.load(await blob.bytes()),
      await createBlob(await readRepositoryFile(name)),
    );
  }

  test("mattes match Python's, also when the calls overlap", async (t) => {
    const comparisons = vectors.mattes.map(async ({ image, matte, max_mean_error }) => {
      const expected = extractChannel(await readRgba(await readRepositoryFile(matte)), 0);
      const { mean } = computeDifference(
        await computeMatte(await readRepositoryFile(image)),
        expected,
      );
      t.diagnostic(`${image}: mean error ${(mean / 255).toFixed(4)} on ${backend ?? "wasm"}`);
      assert.ok(mean / 255 <= max_mean_error, image);
    });
    await Promise.all(comparisons);
  });

  test("another export with a uint8 input replaces the bundled model", async () => {
    const instance = await loadModel("weights/mobile-int8.tflite");
    const matte = await computeMatte(coffeeJpeg, instance);
    await instance.evaluate((result) => result.release());
    assert.ok(computeIou(matte, coffeeMatte) > 0.8);
    assert.ok(computeDifference(matte, coffeeMatte).max > 1);
  });

  test("another file type, a refiner and invalid options are rejected with the cause", async () => {
    await assert.rejects(loadModel(COFFEE_PATH), /must be a .tflite file/);
    await assert.rejects(loadModel("weights/refiner-frame.tflite"), /output 'probability', got/);
    const loadWithOptions = (options: object) =>
      app.evaluate(({ Segmenter }, value) => Segmenter.load(value), options);
    await assert.rejects(loadWithOptions({ backend: "cuda" }), /webgpu or wasm, got cuda/);
    await assert.rejects(loadWithOptions({ threadCount: 0 }), /positive integer, got 0/);
  });

  /** Loads the models in a worker that sees a hardware GPU, and that runs `workerPrologue` first. */
  async function loadInMockedBrowser(userAgent: string, workerPrologue: string) {
    await using mockedContext = await browser.newContext({ userAgent });
    let log = "";
    mockedContext.on("console", (message) => {
      log += `${message.text()}\n`;
    });
    mockedContext.on("request", (request) => {
      log += `${request.url()}\n`;
    });
    await mockedContext.route(/worker.*\.js/, async (route) => {
      const response = await route.fetch();
      const gpuMock =
        'Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", { value: false });';
      await route.fulfill({ response, body: gpuMock + workerPrologue + (await response.text()) });
    });
    const mockedApp = await openApp(mockedContext, plainServer.url);
    const backendInfo = await mockedApp.evaluate(
      async ({ Segmenter }) => (await Segmenter.load()).backendInfo,
    );
    return { backend: backendInfo.backend, log };
  }

  test("a WebGPU failure falls back to WASM", async () => {
    const deviceFailure = "GPUAdapter.prototype.requestDevice = () => Promise.reject(new Error());";
    const result = await loadInMockedBrowser("Chrome/156", deviceFailure);
    assert.equal(result.backend, "wasm");
    assert.match(result.log, /WebGPU cannot run the model/);
  });

  test("Safari gets WASM, and the build without relaxed SIMD", async () => {
    const featureFailure = `const { instantiate } = WebAssembly;
      WebAssembly.instantiate = (bytes, imports) => imports ? instantiate(bytes, imports) : Promise.reject();`;
    const result = await loadInMockedBrowser("iPhone Safari/605.1.15", featureFailure);
    assert.equal(result.backend, "wasm");
    assert.match(result.log, /litert_wasm_compat_internal.*\.wasm/);
  });

  test("an abort rejects a load or a segmentation with its reason", async () => {
    const reasons = await app.evaluate(async ({ Segmenter }, instance) => {
      const controller = new AbortController();
      const { signal } = controller;
      const onProgress = () => controller.abort("during the download");
      const results = [await Segmenter.load({ signal, onProgress }).catch(String)];
      const timeout = { signal: AbortSignal.timeout(1) };
      return [...results, await instance.segment(new ImageData(8, 8), timeout).catch(String)];
    }, segmenter);
    assert.deepEqual(reasons, ["during the download", "TimeoutError: signal timed out"]);
  });
});

describe("shared vectors", () => {
  function assertBoxesNear(actual: Box[], expected: BoxTuple[], name: string): void {
    const values = actual.flatMap(({ left, top, right, bottom }) => [left, top, right, bottom]);
    const message = `${name}: expected ${expected.join(" ")}, got ${values}`;
    assert.equal(actual.length, expected.length, message);
    assert.ok(computeDifference(values, expected.flat()).max <= vectors.box_tolerance, message);
  }

  test("photos and selections", async () => {
    for (const { name, scene, selection, subjects, regions } of vectors.photos) {
      const actual = await app.evaluate(
        async ({ createFakeSegmenter, drawScene }, args) => {
          const automatic = await createFakeSegmenter().segmenter.segment(drawScene(args.scene));
          const result = args.selection ? await automatic.select(args.selection) : automatic;
          return { subjects: result.subjects.map(({ box }) => box), regions: result.refinedBoxes };
        },
        { scene, selection: toSelection(selection) },
      );
      assertBoxesNear(actual.subjects, subjects, `${name} subjects`);
      assertBoxesNear(actual.regions, regions, `${name} regions`);
    }
  });

  test("streams", async () => {
    for (const { name, selection, frames } of vectors.streams) {
      const actual = await app.evaluate(
        async ({ createFakeSegmenter, drawScene }, args) => {
          const fake = createFakeSegmenter();
          const stream = fake.segmenter.createStream(args.selection);
          const results = [];
          for (const { scene } of args.frames) {
            const boxes = (await stream.segment(drawScene(scene))).subjects.map(({ box }) => box);
            results.push({ boxes, inferenceCount: fake.studentInputs.splice(0).length });
          }
          return results;
        },
        { frames, selection: toSelection(selection) },
      );
      for (const [index, { subjects, inference_count }] of frames.entries()) {
        assertBoxesNear(actual[index].boxes, subjects, `${name} frame ${index}`);
        assert.equal(actual[index].inferenceCount, inference_count, `${name} frame ${index}`);
      }
    }
  });

  test("blur", async () => {
    const colors = await app.evaluate(
      async ({ createFakeSegmenter, drawScene, getPixel }, blur) => {
        const result = await createFakeSegmenter().segmenter.segment(drawScene(blur.scene));
        const image = result.createBlur(blur.radius);
        return blur.samples.flatMap(({ point: [x, y] }) => getPixel(image, x, y));
      },
      vectors.blur,
    );
    const expected = vectors.blur.samples.flatMap(({ color }) => [...color, 255]);
    assert.ok(computeDifference(colors, expected).max <= vectors.blur.tolerance, `${colors}`);
  });
});

describe("outputs, with fake models", () => {
  const RED = [250, 0, 0];
  const TWO_OBJECTS: Scene = {
    size: [512, 256],
    background: [20, 60, 20],
    rectangles: [
      { box: [40, 40, 200, 200], color: RED },
      { box: [340, 100, 440, 200], color: RED },
    ],
  };

  const segmentScene = (scene: Scene, foregroundWeight = 0) =>
    app.evaluateHandle(
      ({ createFakeSegmenter, drawScene }, args) =>
        createFakeSegmenter(args.foregroundWeight).segmenter.segment(drawScene(args.scene)),
      { scene, foregroundWeight },
    );

  /** Returns the pixel at (`x`, `y`) of each output. */
  const readOutputs = (result: Awaited<ReturnType<typeof segmentScene>>, x: number, y: number) =>
    app.evaluate(
      ({ getPixel }, [segmentation, ...point]) => ({
        cutout: getPixel(segmentation.createCutout(), ...point),
        matte: getPixel(segmentation.createMatte(), ...point),
        blur: getPixel(segmentation.createBlur(), ...point),
        maskImage: getPixel(segmentation.createMaskImage(), ...point),
        mask: segmentation.createMask()[point[1] * segmentation.image.width + point[0]],
      }),
      [result, x, y] as const,
    );

  test("a subject gets the refiner's color, and the background none of its own", async () => {
    const result = await segmentScene(TWO_OBJECTS, 0.5);
    const [white, black] = [
      [255, 255, 255, 255],
      [0, 0, 0, 255],
    ];
    const { cutout, blur, ...masks } = await readOutputs(result, 100, 100);
    assert.ok(computeDifference(cutout, [125, 100, 0, 255]).max <= 1, `${cutout}`);
    assert.deepEqual(blur, cutout);
    assert.deepEqual(masks, { matte: white, maskImage: white, mask: 255 });
    assert.deepEqual(await readOutputs(result, 205, 100), {
      cutout: [0, 0, 0, 0],
      matte: black,
      blur: [20, 60, 20, 255],
      maskImage: black,
      mask: 0,
    });
  });

  test("a canvas of another size gets the cutout alone, without lines at its boxes", async () => {
    const alphaValues = await (await segmentScene(TWO_OBJECTS)).evaluate((result) => {
      const context = new OffscreenCanvas(173, 87).getContext("2d");
      context?.fillRect(0, 0, 173, 87);
      result.drawCutout(context?.canvas as OffscreenCanvas);
      return [...(context?.getImageData(0, 0, 173, 87).data ?? [])].filter((_, i) => i % 4 === 3);
    });
    const visibleCount = alphaValues.filter((alpha) => alpha > 0).length;
    assert.ok(
      visibleCount >= 54 ** 2 + 33 ** 2 && visibleCount <= 57 ** 2 + 37 ** 2,
      `${visibleCount}`,
    );
  });

  test("subjects have boxes, areas and masks, and each can be selected and cropped", async () => {
    const result = await segmentScene(TWO_OBJECTS);
    const [larger, smaller] = await result.evaluate(({ subjects }) =>
      subjects.map(({ area, confidence, createMask }) => {
        const mask = createMask();
        return [area, Math.round(confidence * 100), mask[150 * 512 + 100], mask[150 * 512 + 400]];
      }),
    );
    assert.deepEqual(larger, [160 * 160, 100, 255, 0]);
    assert.deepEqual(smaller, [100 * 100, 100, 0, 255]);
    const selected = await result.evaluateHandle((all) => all.select({ subject: all.subjects[1] }));
    assert.equal((await readOutputs(selected, 100, 150)).cutout[3], 0);
    const crop = await selected.evaluate((one) => {
      const { width, height, data } = one.createCrop();
      return [width, height, ...new Set(data)];
    });
    assert.deepEqual(crop, [100, 100, 250, 0, 255]);
  });

  test("the input's alpha limits every output, and transparent pixels are no subject", async () => {
    const rectangles: Scene["rectangles"] = [{ box: [40, 40, 200, 200], color: [255, 0, 0, 0.8] }];
    const result = await segmentScene({ ...TWO_OBJECTS, rectangles });
    const { cutout, blur, mask } = await readOutputs(result, 100, 100);
    assert.deepEqual([cutout, blur[3], mask], [[255, 0, 0, 204], 204, 204]);
    // The fake student finds the white that replaces transparency.
    const transparent = await segmentScene({
      size: [8, 8],
      background: [0, 0, 0, 0],
      rectangles: [],
    });
    assert.equal(await transparent.evaluate(({ hasForeground }) => hasForeground), false);
  });

  test("the model's input is antialiased", async () => {
    const values = await app.evaluate(async ({ createFakeSegmenter }) => {
      const stripes = new ImageData(3000, 2000);
      new Uint32Array(stripes.data.buffer).forEach((_, index, pixels) => {
        pixels[index] = index % 2 ? 0xff000000 : 0xff00c800;
      });
      const fake = createFakeSegmenter();
      await fake.segmenter.segment(stripes);
      return [...new Set(fake.studentInputs[0].data.filter((_, index) => index % 4 === 1))];
    });
    assert.ok(
      values.every((value) => Math.abs(value - 100) <= 2),
      `${values}`,
    );
  });

  test("a background of any shape has no box, and its blur keeps its color", async () => {
    for (const size of [
      [1, 1],
      [3000, 1],
      [1, 3000],
    ]) {
      const result = await segmentScene({ size, background: [10, 200, 20], rectangles: [] });
      assert.equal(await result.evaluate((empty) => empty.findBox()), null);
      assert.deepEqual((await readOutputs(result, 0, 0)).blur, [10, 200, 20, 255]);
      assert.equal(await result.evaluate((empty) => empty.createCrop({ aspect: 1 }).width), 1);
    }
  });

  test("each EXIF orientation of a WebP file gives exactly the upright pixels", async () => {
    for (let orientation = 1; orientation <= 8; orientation++) {
      const image = sharp(COFFEE_PATH).resize(5, 4).withMetadata({ orientation });
      const webp = await image.webp({ lossless: true }).toBuffer();
      const pixels = await app.evaluate(
        async ({ createFakeSegmenter }, blob) => {
          const result = await createFakeSegmenter().segmenter.segment(blob);
          return [...result.createCrop({ margin: 2 }).data];
        },
        await createBlob(webp),
      );
      const expected = await readRgba(await sharp(webp).autoOrient().png().toBuffer());
      assert.deepEqual(pixels, [...expected.data], `orientation ${orientation}`);
    }
  });

  test("a browser that adds noise to canvas pixels can segment", async () => {
    const noisyApp = await openApp(context, plainServer.url);
    const subjectCount = await noisyApp.evaluate(
      async ({ createFakeSegmenter, drawScene }, scene) => {
        const { prototype } = OffscreenCanvasRenderingContext2D;
        const { getImageData } = prototype;
        prototype.getImageData = function (...args) {
          const pixels = getImageData.apply(this, args);
          pixels.data.set(pixels.data.map((value) => value - 3));
          return pixels;
        };
        return (await createFakeSegmenter().segmenter.segment(drawScene(scene))).subjects.length;
      },
      TWO_OBJECTS,
    );
    assert.equal(subjectCount, 2);
  });

  test("invalid arguments are rejected with their name and value", async () => {
    const result = await segmentScene(TWO_OBJECTS);
    const selections: [object, RegExp][] = [
      [{ point: { x: 512, y: 0 } }, /point must be .* 512x256 image, got {"x":512,"y":0}/],
      [{ box: { left: 9, top: 0, right: 9, bottom: 9 } }, /box must be a non-empty .* got/],
      [{ subject: {} }, /subject must be an element of this result's subjects/],
      [{ largest: true, point: { x: 0, y: 0 } }, /exactly one of/],
    ];
    for (const [selection, message] of selections) {
      await assert.rejects(
        result.evaluate((all, value) => all.select(value as Selection), selection),
        message,
      );
    }
    await assert.rejects(
      result.evaluate((all) => all.createBlur(5)),
      /radius .* got 5/,
    );
    await assert.rejects(
      result.evaluate((all) => all.createCrop({ aspect: 0 })),
      /aspect .* got 0/,
    );
    await assert.rejects(
      result.evaluate((all) => all.createCrop({ margin: -1 })),
      /margin .* got -1/,
    );
  });
});
