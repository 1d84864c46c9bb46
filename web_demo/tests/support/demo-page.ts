/** The demo's user actions, for the tests. */

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import type { BrowserContext, Locator, Page } from "playwright-core";

export async function openDemo(context: BrowserContext, url: string): Promise<Page> {
  const page = await context.newPage();
  page.setDefaultTimeout(90_000);
  await page.goto(url);
  await waitForStatus(page, "Ready");
  return page;
}

export function waitForStatus(page: Page, text: string): Promise<void> {
  return page.getByRole("status").getByText(text).waitFor();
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
  await waitForStatus(page, `Showing ${name}.`);
}

export async function downloadOutput(
  page: Page,
  startDownload = () => clickButton(page, "Download PNG"),
) {
  const [download] = await Promise.all([page.waitForEvent("download"), startDownload()]);
  return { name: download.suggestedFilename(), buffer: await readFile(await download.path()) };
}

export function waitForOverlay(page: Page, pattern: string | RegExp): Promise<void> {
  return page.locator("#overlay").getByText(pattern).waitFor();
}

/** Clicks the picture at fractions of its width and height. */
export async function tapPicture(page: Page, x: number, y: number): Promise<void> {
  const viewport = page.locator("#viewport");
  const { width, height } = await getBoundingBox(viewport);
  await viewport.click({ position: { x: x * width, y: y * height } });
}

export async function getBoundingBox(locator: Locator) {
  const box = await locator.boundingBox();
  assert.ok(box);
  return box;
}
