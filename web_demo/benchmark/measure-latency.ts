/**
 * Prints the built page's latency on one WASM thread beside the Python runtime's, as JSON.
 *
 * Usage: npm run build && npm run --silent benchmark -- [PHOTO]
 *
 * PHOTO is resized to each of `PHOTO_SIZES`. The browser and Python alternate, so that a change in
 * the machine's load affects both.
 */

import { execFileSync } from "node:child_process";
import { mkdtempDisposable } from "node:fs/promises";
import { tmpdir } from "node:os";
import path from "node:path";
import type { Page } from "playwright-core";
import sharp from "sharp";
import { launchBrowser, startServer } from "../tests/support/browser.ts";
import { collectLatencies, openDemo } from "../tests/support/demo-page.ts";
import { COFFEE_PATH } from "../tests/support/images.ts";
import { REPOSITORY_DIRECTORY } from "../tests/support/paths.ts";

interface Latency {
  modelMs: number;
  totalMs: number;
}

const ROUND_COUNT = 3;
const PHOTO_SIZES = [
  { name: "640x480", width: 640, height: 480, runCount: 15 },
  { name: "12 MP", width: 4000, height: 3000, runCount: 2 },
];
const PYTHON_PATH = path.join(REPOSITORY_DIRECTORY, ".venv/bin/python");
const NATIVE_SCRIPT_PATH = path.join(import.meta.dirname, "measure_native_latency.py");

async function measureBrowser(page: Page, photoPath: string, runCount: number): Promise<Latency[]> {
  const latencies: Latency[] = [];
  for (let runIndex = 0; runIndex < runCount; runIndex++) {
    const [[latency]] = await Promise.all([
      collectLatencies(page, 1),
      page.setInputFiles("input[type=file]", photoPath),
    ]);
    latencies.push(latency);
  }
  return latencies;
}

function measureNative(photoPath: string, runCount: number): Latency[] {
  const args = [NATIVE_SCRIPT_PATH, photoPath, `${runCount}`];
  return JSON.parse(execFileSync(PYTHON_PATH, args, { encoding: "utf8" }));
}

function computeMedian(latencies: Latency[], key: keyof Latency): number {
  const values = latencies.map((latency) => latency[key]).sort((a, b) => a - b);
  return (values[(values.length - 1) >> 1] + values[values.length >> 1]) / 2;
}

function createRow(benchmark: string, key: keyof Latency, browser: Latency[], native: Latency[]) {
  const browserMs = computeMedian(browser, key);
  const nativeMs = computeMedian(native, key);
  return { benchmark, browser_ms: browserMs, native_ms: nativeMs, ratio: browserMs / nativeMs };
}

async function measureAllSizes(page: Page, sourcePath: string) {
  await using directory = await mkdtempDisposable(path.join(tmpdir(), "lfsal-benchmark-"));
  const rows = [];
  for (const { name, width, height, runCount } of PHOTO_SIZES) {
    const photoPath = path.join(directory.path, `${width}.jpg`);
    await sharp(sourcePath)
      .autoOrient()
      .resize(width, height)
      .jpeg({ quality: 90 })
      .toFile(photoPath);
    await measureBrowser(page, photoPath, runCount); // Warm-up for the JIT compilers.
    const browser: Latency[] = [];
    const native: Latency[] = [];
    for (let roundIndex = 0; roundIndex < ROUND_COUNT; roundIndex++) {
      browser.push(...(await measureBrowser(page, photoPath, runCount)));
      native.push(...measureNative(photoPath, runCount));
    }
    if (rows.length === 0) {
      rows.push(createRow("model only", "modelMs", browser, native));
    }
    rows.push(createRow(`${name} JPEG to cutout`, "totalMs", browser, native));
  }
  return rows;
}

const server = await startServer();
try {
  await using browser = await launchBrowser();
  const page = await openDemo(await browser.newContext(), `${server.url}?backend=wasm&threads=1`);
  const rows = await measureAllSizes(page, process.argv.at(2) ?? COFFEE_PATH);
  console.log(
    JSON.stringify(
      rows.map((row) => ({ ...row, chromium: browser.version() })),
      null,
      1,
    ),
  );
} finally {
  await server.close();
}
