import { mkdtempDisposable } from "node:fs/promises";
import { tmpdir } from "node:os";
import path from "node:path";
import sharp from "sharp";
import { launchBrowser } from "./browser.ts";
import { COFFEE_PATH } from "./images.ts";

/** Launches Chromium with a 640 x 480 camera that shows the coffee photo. */
export async function launchBrowserWithCamera(args: string[] = []) {
  const directory = await mkdtempDisposable(path.join(tmpdir(), "lfsal-camera-"));
  const videoPath = path.join(directory.path, "camera.mjpeg");
  await sharp(COFFEE_PATH).resize(640, 480, { fit: "fill" }).jpeg().toFile(videoPath);
  const browser = await launchBrowser([
    "--use-fake-device-for-media-stream",
    `--use-file-for-fake-video-capture=${videoPath}`,
    "--deny-permission-prompts",
    ...args,
  ]);
  browser.on("disconnected", () => directory.remove());
  return browser;
}
