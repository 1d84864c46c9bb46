/**
 * Prints the built package's latency on one WASM thread beside the Python runtime's, as JSON.
 *
 * Usage: npm run build && npm run --silent benchmark -- [PEER_DIRECTORY]
 *
 * The browser and Python alternate, so that a change in the machine's load affects both. With
 * PEER_DIRECTORY, IS-Net is timed too; see `isnet.ts`.
 */

import { spawn } from "node:child_process";
import { mkdtempDisposable, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import sharp from "sharp";
import { PACKAGE_DIRECTORY, REPOSITORY_DIRECTORY } from "../scripts/paths.ts";
import type * as Library from "../src/segmenter/index.ts";
import { launchBrowser, serveDirectory } from "../tests/support/browser.ts";
import { COFFEE_PATH } from "../tests/support/images.ts";
import { loadIsNet } from "./isnet.ts";

interface Latency {
  modelMs: number;
  totalMs: number;
}

const WARMUP_COUNT = 3;
const PEER_RUN_COUNT = 3;
const PHOTO_SIZES = [
  { name: "640x480", width: 640, height: 480, runCount: 25 },
  { name: "12 MP", width: 4000, height: 3000, runCount: 9 },
];

function computeMedian(values: number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1];
}

await using directory = await mkdtempDisposable(path.join(tmpdir(), "lfsal-benchmark-"));
await using server = await serveDirectory(PACKAGE_DIRECTORY);
await using browser = await launchBrowser();
using python = spawn(
  path.join(REPOSITORY_DIRECTORY, ".venv/bin/python"),
  [path.join(import.meta.dirname, "measure_native_latency.py")],
  { stdio: ["pipe", "pipe", "inherit"] },
);
const pythonLines = createInterface(python.stdout)[Symbol.asyncIterator]();
const page = await browser.newPage();
await page.goto(`${server.url}package.json`);
const library = await page.evaluateHandle<typeof Library>('import("/index.js")');
const segmenter = await library.evaluateHandle(({ Segmenter }) =>
  Segmenter.load({ backend: "wasm", threadCount: 1 }),
);

/** Returns functions that time one cutout of the sample photo at the given size. */
async function preparePhoto({ width, height }: { width: number; height: number }) {
  const photoPath = path.join(directory.path, `${width}.jpg`);
  const jpeg = await sharp(COFFEE_PATH).resize(width, height).jpeg({ quality: 90 }).toBuffer();
  await writeFile(photoPath, jpeg);
  const photo = await page.evaluateHandle(
    (base64) => new Blob([Uint8Array.fromBase64(base64)]),
    jpeg.toString("base64"),
  );
  return {
    measureBrowser: (): Promise<Latency> =>
      segmenter.evaluate(async (instance, blob) => {
        const startTime = performance.now();
        const result = await instance.segment(blob);
        result.createCutout();
        return { modelMs: result.modelMs, totalMs: performance.now() - startTime };
      }, photo),
    async measureNative(): Promise<Latency> {
      python.stdin.write(`${photoPath}\n`);
      return JSON.parse(`${(await pythonLines.next()).value}`);
    },
  };
}

const rows = [];
for (const { name, runCount, ...size } of PHOTO_SIZES) {
  const { measureBrowser, measureNative } = await preparePhoto(size);
  const runs: { browser: Latency; native: Latency }[] = [];
  for (let runIndex = 0; runIndex < WARMUP_COUNT + runCount; runIndex++) {
    runs.push({ browser: await measureBrowser(), native: await measureNative() });
  }
  const createRow = (benchmark: string, key: keyof Latency) => {
    const browserMs = computeMedian(runs.slice(WARMUP_COUNT).map((run) => run.browser[key]));
    const nativeMs = computeMedian(runs.slice(WARMUP_COUNT).map((run) => run.native[key]));
    return { benchmark, browser_ms: browserMs, baseline: "Python", baseline_ms: nativeMs };
  };
  if (rows.length === 0) {
    rows.push(createRow("model only", "modelMs"));
  }
  rows.push(createRow(`${name} JPEG to cutout`, "totalMs"));
}

const peerDirectory = process.argv.at(2);
if (peerDirectory) {
  await using peerServer = await serveDirectory(path.resolve(peerDirectory, "node_modules"));
  await using peerPage = await browser.newPage();
  await peerPage.goto(`${peerServer.url}onnxruntime-web/package.json`);
  const isNet = await loadIsNet(peerPage);
  const { measureBrowser } = await preparePhoto(PHOTO_SIZES[0]);
  const peerDurations = [];
  const ownDurations = [];
  for (let runIndex = 0; runIndex < PEER_RUN_COUNT; runIndex++) {
    peerDurations.push(await isNet.evaluate((measureModel) => measureModel()));
    ownDurations.push((await measureBrowser()).totalMs);
  }
  rows.push({
    benchmark: "IS-Net, model only",
    browser_ms: computeMedian(peerDurations),
    baseline: "lfsal 640x480 cutout",
    baseline_ms: computeMedian(ownDurations),
  });
}
const results = rows.map((row) => ({
  ...row,
  ratio: row.browser_ms / row.baseline_ms,
  chromium: browser.version(),
}));
console.log(JSON.stringify(results, null, 1));
