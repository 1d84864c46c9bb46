/** The page on a slow or failing connection. The tests continue on one page. */

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import type { ServerResponse } from "node:http";
import { after, beforeEach, test } from "node:test";
import { launchBrowser, startServer } from "./support/browser.ts";
import {
  chooseFile,
  clickButton,
  downloadOutput,
  openPhoto,
  tapPicture,
  waitForError,
  waitForOverlay,
  waitForStatus,
} from "./support/demo-page.ts";
import { COFFEE_PATH } from "./support/images.ts";

const MODEL_PATTERN = /mobile.*\.tflite/;
const RUNTIME_PATTERN = /litert.*\.wasm/;

/** Handles the requests whose path matches, instead of the static server. */
let fault: { pattern: RegExp; respond: (response: ServerResponse) => void } | undefined;
const server = await startServer({
  plugins: [
    {
      name: "faults",
      configurePreviewServer({ middlewares }) {
        middlewares.use((request, response, next) =>
          fault?.pattern.test(request.url ?? "") ? fault.respond(response) : next(),
        );
      },
    },
  ],
});
const browser = await launchBrowser();
after(() => Promise.all([browser.close(), server.close()]));
const page = await browser.newPage();
page.setDefaultTimeout(90_000);
await page.clock.install();
beforeEach(() => {
  fault = undefined;
});
const coffeeJpeg = await readFile(COFFEE_PATH);

test("a failed download names its cause, and offers a retry", async () => {
  fault = { pattern: /worker.*\.js/, respond: (response) => response.writeHead(404).end() };
  await page.goto(server.url);
  await waitForOverlay(page, /could not download .*worker.*\.js/);

  fault = { pattern: MODEL_PATTERN, respond: (response) => response.writeHead(503).end("Busy") };
  await clickButton(page, "Retry");
  await waitForOverlay(page, /could not download .*\.tflite: HTTP status 503/);

  fault = {
    pattern: RUNTIME_PATTERN,
    respond: (response) => response.write(Buffer.alloc(100_000), () => response.destroy()),
  };
  await clickButton(page, "Retry");
  await waitForOverlay(page, /could not download .*\.wasm: the connection failed/);
});

test("a throttled first visit shows progress and a retry, and then the chosen photo", async () => {
  const { promise: modelResponse, resolve } = Promise.withResolvers<ServerResponse>();
  fault = { pattern: MODEL_PATTERN, respond: resolve };
  await page.reload();
  await chooseFile(page, "early.jpg", coffeeJpeg);
  await waitForStatus(page, "Processing early.jpg");
  await waitForOverlay(page, /(Loading the model:|stalled at) [\d.]+ of [\d.]+ MB/);

  const progress = await page.getByRole("progressbar").elementHandle();
  const readProgress = () => progress?.evaluate(({ value }: HTMLProgressElement) => value);
  const initialProgress = await readProgress();
  (await modelResponse).write(Buffer.alloc(1_000_000));
  while ((await readProgress()) === initialProgress) {
    await page.clock.runFor(100);
  }
  while (await page.getByRole("button", { name: "Retry" }).isHidden()) {
    await page.clock.fastForward(10_000);
  }
  await waitForOverlay(page, "The download has stalled");
  fault = undefined;
  await clickButton(page, "Retry");
  await waitForStatus(page, "Showing early.jpg");
});

test("a delayed sample does not replace a later photo, and a failed one names its cause", async () => {
  // The delayed request ignores its signal, so that its response arrives after the photo's result.
  const delay = await page.evaluateHandle(() => {
    const { promise, resolve } = Promise.withResolvers<void>();
    const { fetch } = window;
    const sample = promise.then(() =>
      fetch(document.querySelector<HTMLImageElement>("#samples img")?.src ?? ""),
    );
    window.fetch = () => {
      window.fetch = fetch;
      return sample;
    };
    return { resolve, sample };
  });
  await clickButton(page, "Portrait");
  await waitForOverlay(page, "Processing portrait.jpg");
  await openPhoto(page, "mine.jpg", coffeeJpeg);
  await delay.evaluate(({ resolve, sample }) => Promise.all([resolve(), sample]));
  await tapPicture(page, 0.5, 0.5); // Its inference would follow that of the sample.
  await waitForStatus(page, "Selection in mine.jpg");
  assert.equal((await downloadOutput(page)).name, "mine-cutout.png");

  fault = { pattern: /portrait/, respond: (response) => response.writeHead(503).end("Busy") };
  await clickButton(page, "Portrait");
  await waitForError(page, "Cannot open portrait.jpg: the server returned HTTP status 503");
});
