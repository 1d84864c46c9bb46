/** The camera through the built page, on Chromium's fake capture device. */

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";
import sharp from "sharp";
import { startServer } from "./support/browser.ts";
import {
  clickButton,
  downloadOutput,
  openDemo,
  openPhoto,
  tapPicture,
  waitForError,
  waitForStatus,
} from "./support/demo-page.ts";
import { launchBrowserWithCamera } from "./support/fake-camera.ts";
import {
  COFFEE_PATH,
  computeDifference,
  computeIou,
  extractChannel,
  readRgba,
} from "./support/images.ts";

const server = await startServer({ mode: "https" });
const browser = await launchBrowserWithCamera();
after(() => Promise.all([browser.close(), server.close()]));
const context = await browser.newContext({ ignoreHTTPSErrors: true });
const page = await openDemo(context, server.url);
// At a low frame rate, the page leaves the processor to the tests.
await page.evaluate(() => {
  const { getUserMedia } = MediaDevices.prototype;
  MediaDevices.prototype.getUserMedia = function (constraints) {
    return getUserMedia.call(this, { video: { ...(constraints?.video as object), frameRate: 2 } });
  };
});

/** Starts the camera, and returns a handle to its track when a frame is shown. */
async function startCamera() {
  await clickButton(page, "Start camera");
  await waitForStatus(page, "Showing camera");
  return page
    .locator("video")
    .evaluateHandle((video: HTMLVideoElement) => (video.srcObject as MediaStream).getTracks()[0]);
}

test("a denied permission is reported", async () => {
  await clickButton(page, "Start camera");
  await waitForError(page, "Camera permission was denied");
  assert.ok(await page.getByRole("button", { name: "Start camera" }).isVisible());
});

test("a tap selects, and the last frame remains and is downloaded as it was previewed", async () => {
  await context.grantPermissions(["camera"]);
  const track = await startCamera();
  assert.equal(await page.locator("#error").textContent(), "");
  await tapPicture(page, 0.5, 0.5);
  await waitForStatus(page, "Selection in camera");
  await tapPicture(page, 0.5, 0.5);
  await waitForStatus(page, "Showing camera");
  await clickButton(page, "Stop camera");
  await waitForStatus(page, "Showing the last camera frame");
  assert.equal(await track.evaluate(({ readyState }) => readyState), "ended");

  const { name, buffer } = await downloadOutput(page);
  assert.equal(name, "camera-cutout.png");
  const readCanvas = async (selector: string) => {
    const url = await page
      .locator(selector)
      .evaluate((canvas: HTMLCanvasElement) => canvas.toDataURL());
    return readRgba(Buffer.from(url.split(",")[1], "base64"));
  };
  const previewAlpha = extractChannel(await readCanvas("#after"), 3);
  assert.ok(computeIou(extractChannel(await readRgba(buffer), 3), previewAlpha) > 0.999);
  const mirroredPhoto = await sharp(COFFEE_PATH)
    .resize(640, 480, { fit: "fill" })
    .flop()
    .toBuffer();
  const { mean } = computeDifference(
    (await readCanvas("#before")).data,
    (await readRgba(mirroredPhoto)).data,
  );
  assert.ok(mean < 8, `${mean}`);
});

test("opening a photo stops the camera", async () => {
  const track = await startCamera();
  await openPhoto(page, "photo.jpg", await readFile(COFFEE_PATH));
  assert.equal(await track.evaluate(({ readyState }) => readyState), "ended");
  assert.equal((await downloadOutput(page)).name, "photo-cutout.png");
});

test("after a switch to a camera that fails, the working one starts again", async () => {
  await page.evaluate(async () => {
    const { mediaDevices } = navigator;
    const devices = await mediaDevices.enumerateDevices();
    const getUserMedia = mediaDevices.getUserMedia.bind(mediaDevices);
    mediaDevices.enumerateDevices = async () => [...devices, ...devices];
    mediaDevices.getUserMedia = (constraints) =>
      JSON.stringify(constraints).includes("environment")
        ? Promise.reject(new DOMException("", "NotReadableError"))
        : getUserMedia(constraints);
  });
  const track = await startCamera();
  await clickButton(page, "Switch camera");
  await waitForError(page, "Another application may be using it");
  assert.equal(await track.evaluate(({ readyState }) => readyState), "ended");
  await startCamera();
  await clickButton(page, "Stop camera");
});

test("a disconnected camera is reported", async () => {
  const track = await startCamera();
  await track.evaluate((cameraTrack) => cameraTrack.dispatchEvent(new Event("ended")));
  await waitForError(page, "The camera was disconnected");
});

test("a missing camera is reported", async () => {
  await page.evaluate(() => {
    navigator.mediaDevices.getUserMedia = () =>
      Promise.reject(new DOMException("", "NotFoundError"));
  });
  await clickButton(page, "Start camera");
  await waitForError(page, "No camera was found");
});
