/** The camera through the built page, on Chromium's fake capture device. */

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";
import { startServer } from "./support/browser.ts";
import {
  clickButton,
  collectLatencies,
  downloadOutput,
  openDemo,
  openPhoto,
  waitForError,
  waitForStatus,
} from "./support/demo-page.ts";
import { launchBrowserWithCamera } from "./support/fake-camera.ts";
import {
  ASTRONAUT_PATH,
  computeForegroundFraction,
  extractChannel,
  readRgba,
} from "./support/images.ts";

/** Resolves to the loopback address, but unlike `localhost` it is not a secure context. */
const INSECURE_HOST = "lfsal.test";

const server = await startServer({ preview: { allowedHosts: [INSECURE_HOST] } });
const httpsServer = await startServer({ mode: "https" });
const browser = await launchBrowserWithCamera([
  `--host-resolver-rules=MAP ${INSECURE_HOST} 127.0.0.1`,
]);
after(() => Promise.all([browser.close(), server.close(), httpsServer.close()]));
const context = await browser.newContext({ ignoreHTTPSErrors: true });
const page = await openDemo(context, httpsServer.url);

/** Starts the camera, and returns a handle to its track after two frames have been shown. */
async function startCamera() {
  await clickButton(page, "Start camera");
  await collectLatencies(page, 2);
  return page
    .locator("video")
    .evaluateHandle((video: HTMLVideoElement) => (video.srcObject as MediaStream).getTracks()[0]);
}

test("a denied permission is reported", async () => {
  await clickButton(page, "Start camera");
  await waitForError(page, "Camera permission was denied");
  assert.ok(await page.getByRole("button", { name: "Start camera" }).isVisible());
});

test("frames are segmented until the camera is stopped, and the last one remains", async () => {
  await context.grantPermissions(["camera"]);
  const track = await startCamera();
  await waitForStatus(page, "Showing camera");
  assert.equal(await page.locator("#error").textContent(), "");
  await clickButton(page, "Stop camera");
  assert.equal(await track.evaluate(({ readyState }) => readyState), "ended");

  const { name, buffer } = await downloadOutput(page);
  const cutout = await readRgba(buffer);
  assert.deepEqual([name, cutout.width, cutout.height], ["camera-cutout.png", 640, 480]);
  const foregroundFraction = computeForegroundFraction(extractChannel(cutout, 3));
  assert.ok(foregroundFraction > 0.3 && foregroundFraction < 0.7, `${foregroundFraction}`);
});

test("opening a photo stops the camera", async () => {
  const track = await startCamera();
  await openPhoto(page, "photo.jpg", await readFile(ASTRONAUT_PATH));
  assert.equal(await track.evaluate(({ readyState }) => readyState), "ended");
  assert.equal((await downloadOutput(page)).name, "photo-cutout.png");
});

test("switching cameras releases the previous one", async () => {
  await page.evaluate(async () => {
    const devices = await navigator.mediaDevices.enumerateDevices();
    navigator.mediaDevices.enumerateDevices = async () => [...devices, ...devices];
  });
  const track = await startCamera();
  await clickButton(page, "Switch camera");
  await collectLatencies(page, 3);
  assert.equal(await track.evaluate(({ readyState }) => readyState), "ended");
  await clickButton(page, "Stop camera");
});

test("a disconnected camera is reported", async () => {
  const track = await startCamera();
  await track.evaluate((cameraTrack) => cameraTrack.dispatchEvent(new Event("ended")));
  await waitForError(page, "The camera was disconnected");
});

for (const [errorName, message] of [
  ["NotFoundError", "No camera was found"],
  ["NotReadableError", "Another application may be using it"],
]) {
  test(`${errorName} is reported`, async () => {
    await page.evaluate((name) => {
      navigator.mediaDevices.getUserMedia = () => Promise.reject(new DOMException("", name));
    }, errorName);
    await clickButton(page, "Start camera");
    await waitForError(page, message);
  });
}

test("without a secure context, the camera names the cause and photos work", async () => {
  const insecurePage = await openDemo(context, server.url.replace("127.0.0.1", INSECURE_HOST));
  await clickButton(insecurePage, "Start camera");
  await waitForError(insecurePage, "requires a secure context");
  await openPhoto(insecurePage, "photo.jpg", await readFile(ASTRONAUT_PATH));
});
