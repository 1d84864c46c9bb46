/** The demo's user actions, for the tests and the benchmark. */

import { readFile } from "node:fs/promises";
import type { BrowserContext, Page } from "playwright-core";

export async function openDemo(context: BrowserContext, url: string): Promise<Page> {
  const page = await context.newPage();
  page.setDefaultTimeout(90_000);
  await page.goto(url);
  await waitForStatus(page, "Ready");
  return page;
}

export function waitForStatus(page: Page, text: string): Promise<void> {
  return page.getByRole("status").getByText(text, { exact: true }).waitFor();
}

export function waitForError(page: Page, pattern: string | RegExp): Promise<void> {
  return page.getByRole("alert").getByText(pattern).waitFor();
}

export function clickButton(page: Page, name: string): Promise<void> {
  return page.getByRole("button", { name, exact: true }).click();
}

export function selectOutput(page: Page, name: "Cutout" | "Blur" | "Mask"): Promise<void> {
  return page.getByRole("radio", { name }).check();
}

export function chooseFile(page: Page, name: string, buffer: Buffer): Promise<void> {
  return page.setInputFiles("input[type=file]", { name, buffer, mimeType: "" });
}

/** Chooses a file and waits for its result. `name` must differ from that of the previous file. */
export async function openPhoto(page: Page, name: string, buffer: Buffer): Promise<void> {
  await chooseFile(page, name, buffer);
  await waitForStatus(page, `Showing ${name}`);
}

export async function downloadOutput(
  page: Page,
  startDownload = () => clickButton(page, "Download PNG"),
) {
  const [download] = await Promise.all([page.waitForEvent("download"), startDownload()]);
  return { name: download.suggestedFilename(), buffer: await readFile(await download.path()) };
}

/** Resolves with the latencies of the next `count` photos or camera frames. */
export function collectLatencies(page: Page, count: number) {
  return page.evaluate((expectedCount) => {
    const latencies: { modelMs: number; totalMs: number }[] = [];
    return new Promise<typeof latencies>((resolve) => {
      new PerformanceObserver((list, observer) => {
        for (const entry of list.getEntries() as PerformanceMeasure[]) {
          latencies.push({ modelMs: entry.detail.modelMs, totalMs: entry.duration });
        }
        if (latencies.length >= expectedCount) {
          observer.disconnect();
          resolve(latencies);
        }
      }).observe({ type: "measure" });
    });
  }, count);
}
