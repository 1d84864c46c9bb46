/** Photos through the built page: input methods, outputs, file variants and accessibility. */

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, describe, test } from "node:test";
import sharp from "sharp";
import { launchBrowser, startServer } from "./support/browser.ts";
import {
  chooseFile,
  clickButton,
  downloadOutput,
  openDemo,
  openPhoto,
  selectOutput,
  waitForError,
  waitForStatus,
} from "./support/demo-page.ts";
import {
  COFFEE_PATH,
  computeDifference,
  computeForegroundFraction,
  computeIou,
  extractChannel,
  readRgba,
} from "./support/images.ts";

const server = await startServer();
const browser = await launchBrowser();
after(() => Promise.all([browser.close(), server.close()]));
const context = await browser.newContext({ permissions: ["clipboard-write"] });
const page = await openDemo(context, server.url);
const coffeeJpeg = await readFile(COFFEE_PATH);
const coffeePng = await sharp(coffeeJpeg).png().toBuffer();

async function createOutput(name: string, buffer: Buffer, output: "Cutout" | "Blur" | "Mask") {
  await selectOutput(page, output);
  await openPhoto(page, name, buffer);
  return readRgba((await downloadOutput(page)).buffer);
}

function createSolidImage(width: number, height: number) {
  return sharp({ create: { width, height, channels: 3, background: "gray" } });
}

describe("keyboard", () => {
  test("chooses a photo, moves the divider, selects an output and downloads it", async () => {
    // Playwright enables the file chooser's interception asynchronously, and a key press can
    // overtake it. The query in between cannot, and returns only once the interception is active.
    const fileChooser = page.waitForEvent("filechooser");
    assert.ok(await page.getByRole("button", { name: "Download PNG" }).isDisabled());
    await page.keyboard.press("Tab");
    await page.keyboard.press("Enter");
    await (await fileChooser).setFiles(COFFEE_PATH);
    await waitForStatus(page, "Showing coffee.jpg");

    for (const key of ["Tab", "Tab", "ArrowLeft", "ArrowLeft", "Tab", "ArrowRight", "Tab"]) {
      await page.keyboard.press(key);
    }
    const clipPath = await page
      .locator(".after")
      .evaluate((layer) => getComputedStyle(layer).clipPath);
    assert.equal(clipPath, "inset(0px 0px 0px 48%)");
    const { name } = await downloadOutput(page, () => page.keyboard.press("Enter"));
    assert.equal(name, "coffee-blur.png");
  });
});

describe("input methods", () => {
  test("opens a sample and shows its size, the latency and the backend", async () => {
    await clickButton(page, "Astronaut");
    await waitForStatus(page, "Showing astronaut.jpg");
    assert.match(
      await page.locator("dl").innerText(),
      /^Model\s[\d.]+ ms\sTotal\s\d+ ms\sSize\s512 × 512\sBackend\sWASM, \d threads?$/,
    );
  });

  test("opens a dropped file", async () => {
    const dataTransfer = await page.evaluateHandle((base64) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([Uint8Array.fromBase64(base64)], "dropped.jpg"));
      return transfer;
    }, coffeeJpeg.toString("base64"));
    await page.dispatchEvent("main", "drop", { dataTransfer });
    await waitForStatus(page, "Showing dropped.jpg");
  });

  test("opens a pasted image, and rejects pasted text", async () => {
    await page.evaluate((base64) => {
      const blob = new Blob([Uint8Array.fromBase64(base64)], { type: "image/png" });
      return navigator.clipboard.write([new ClipboardItem({ "image/png": blob })]);
    }, coffeePng.toString("base64"));
    await page.keyboard.press("ControlOrMeta+V");
    await waitForStatus(page, "Showing image.png");

    await page.evaluate(() => navigator.clipboard.writeText("coffee.jpg"));
    await page.keyboard.press("ControlOrMeta+V");
    await waitForError(page, "That is not a file");
  });

  test("shows the last of several photos chosen in quick succession", async () => {
    await selectOutput(page, "Blur");
    await chooseFile(page, "first.png", await sharp(coffeePng).resize(1024).toBuffer());
    await openPhoto(page, "second.png", coffeePng);
    assert.equal((await downloadOutput(page)).name, "second-blur.png");
  });
});

describe("outputs", () => {
  test("the cutout has the photo's resolution, and no hidden background or metadata", async () => {
    const photo = sharp(coffeeJpeg)
      .resize(4000, 3000, { fit: "fill" })
      .withExif({ IFD3: { GPSLatitudeRef: "N", GPSLatitude: "51/1 30/1 0/1" } });
    await selectOutput(page, "Cutout");
    await openPhoto(page, "12 MP.v2.jpg", await photo.toBuffer());
    const { name, buffer } = await downloadOutput(page);
    const cutout = await readRgba(buffer);

    assert.equal(name, "12 MP.v2-cutout.png");
    assert.deepEqual([cutout.width, cutout.height], [4000, 3000]);
    assert.equal((await sharp(buffer).metadata()).exif, undefined);
    const pixels = new Uint32Array(cutout.data.buffer);
    const transparentPixels = pixels.filter((pixel) => pixel >>> 24 === 0);
    const transparentFraction = transparentPixels.length / pixels.length;
    assert.ok(transparentFraction > 0.3 && transparentFraction < 0.7, `${transparentFraction}`);
    assert.ok(transparentPixels.every((pixel) => pixel === 0));
  });

  test("the mask is opaque gray, and the blur changes only the background", async () => {
    const mask = await createOutput("mask.png", coffeePng, "Mask");
    const maskValues = extractChannel(mask, 0);
    assert.equal(computeDifference(extractChannel(mask, 2), maskValues).max, 0);
    assert.equal(computeForegroundFraction(extractChannel(mask, 3)), 1);

    await selectOutput(page, "Blur");
    const blurred = extractChannel(await readRgba((await downloadOutput(page)).buffer), 0);
    const original = extractChannel(await readRgba(coffeePng), 0);
    const computeMeanChange = (maskValue: number) => {
      const indices = [...maskValues.keys()].filter((index) => maskValues[index] === maskValue);
      const changes = indices.map((index) => Math.abs(blurred[index] - original[index]));
      return changes.reduce((sum, change) => sum + change) / changes.length;
    };
    assert.equal(computeMeanChange(255), 0);
    assert.ok(computeMeanChange(0) > 5);
  });

  test("the divider follows a drag, and reveals the input or the selected output", async () => {
    const slider = page.getByRole("slider");
    const readCornerPixel = async (position: number) => {
      const box = await slider.boundingBox();
      assert.ok(box);
      await slider.dragTo(slider, { targetPosition: { x: box.width * position, y: 100 } });
      const clip = { x: box.x + box.width * 0.9, y: box.y + 20, width: 1, height: 1 };
      return (await readRgba(await page.screenshot({ clip }))).data;
    };
    await selectOutput(page, "Mask");
    await downloadOutput(page); // Completes after the preview has been drawn.
    assert.ok((await readCornerPixel(0.02))[0] < 10);
    assert.ok((await readCornerPixel(0.98))[0] > 100);
  });
});

describe("file variants", () => {
  const getExpectedAlpha = async (name: string) =>
    extractChannel(await createOutput(name, coffeePng, "Cutout"), 3);
  const createRotatedImage = () => sharp(coffeePng).rotate(-90).withMetadata({ orientation: 6 });
  const variants = {
    "orientation-6.jpg": createRotatedImage().jpeg({ quality: 95 }),
    "orientation-6.png": createRotatedImage().png(),
    "orientation-6.webp": createRotatedImage().webp({ lossless: true }),
    "mirrored.jpg": sharp(coffeePng).flop().withMetadata({ orientation: 2 }).jpeg({ quality: 95 }),
    "display-p3.png": sharp(coffeePng).withIccProfile("p3").png(),
    "16-bit.png": sharp(coffeePng).toColorspace("rgb16").png(),
    "webp-named.jpg": sharp(coffeePng).webp({ lossless: true }),
  };
  let expectedAlpha: Uint8ClampedArray;
  for (const [name, image] of Object.entries(variants)) {
    test(`${name} gives the cutout of the plain file`, async () => {
      expectedAlpha ??= await getExpectedAlpha("plain.png");
      const cutout = await createOutput(name, await image.toBuffer(), "Cutout");
      assert.deepEqual([cutout.width, cutout.height], [512, 341]);
      assert.ok(computeIou(extractChannel(cutout, 3), expectedAlpha) >= 0.98);
    });
  }

  test("transparent pixels stay transparent, and are not in the mask", async () => {
    const { width, height, data } = await readRgba(coffeePng);
    const isTransparent = (_: number, index: number) => index % width < width / 2;
    const halfTransparent = data.map((value, index) =>
      index % 4 === 3 && isTransparent(value, index >> 2) ? 0 : value,
    );
    const png = await sharp(halfTransparent, { raw: { width, height, channels: 4 } })
      .png()
      .toBuffer();
    for (const output of ["Cutout", "Blur", "Mask"] as const) {
      const image = await createOutput(`alpha-${output}.png`, png, output);
      const values = extractChannel(image, output === "Mask" ? 0 : 3);
      assert.ok(
        values.filter(isTransparent).every((value) => value === 0),
        output,
      );
      assert.ok(computeForegroundFraction(values) > 0.1, output);
    }
  });

  for (const [width, height] of [
    [300, 200],
    [1, 1],
  ]) {
    test(`a blank ${width}x${height} image has no salient object`, async () => {
      const name = `blank-${width}.png`;
      await selectOutput(page, "Cutout");
      await chooseFile(page, name, await createSolidImage(width, height).png().toBuffer());
      await waitForStatus(page, `No salient object found in ${name}`);
      const cutout = await readRgba((await downloadOutput(page)).buffer);
      assert.equal(computeDifference(cutout.data, new Uint8Array(width * height * 4)).max, 0);
    });
  }
});

describe("invalid files", () => {
  const oversizedJpeg = Buffer.from(coffeeJpeg);
  const frameHeaderOffset = oversizedJpeg.indexOf("ffc00011", 0, "hex");
  oversizedJpeg.writeUInt16BE(8000, frameHeaderOffset + 5);
  oversizedJpeg.writeUInt16BE(9000, frameHeaderOffset + 7);
  const cases: [name: string, content: Buffer | string, cause: string][] = [
    ["empty.jpg", "", "the file is empty"],
    ["page.jpg", "<!doctype html><p>Not found", "the file is corrupt, or is not an image"],
    ["truncated.jpg", coffeeJpeg.subarray(0, 9000), "the image is truncated"],
    ["truncated.png", coffeePng.subarray(0, 90_000), "the image is truncated"],
    ["iphone.heic", "\0\0\0\x18ftypheic\0\0\0\0mif1heic", "this browser cannot decode HEIC"],
    ["raw.dng", "II*\0\x08\0\0\0", "this browser cannot decode TIFF or camera raw"],
    ["logo.svg", '<svg xmlns="http://www.w3.org/2000/svg"/>', "SVG is not supported"],
    ["huge.jpg", oversizedJpeg, "image size 9000x8000 is outside the supported range"],
    ["<b>markup.jpg", "", "the file is empty"],
  ];
  for (const [name, content, cause] of cases) {
    test(`${name} is rejected with its name and the cause`, async () => {
      await chooseFile(page, name, Buffer.from(content));
      await waitForError(page, `Cannot open ${name}: ${cause}`);
    });
  }

  test("the previous result remains, and the next photo clears the error", async () => {
    await selectOutput(page, "Cutout");
    await openPhoto(page, "valid.jpg", coffeeJpeg);
    assert.equal(await page.locator("#error").textContent(), "");
    await chooseFile(page, "invalid.jpg", coffeeJpeg.subarray(0, 9000));
    await waitForError(page, "invalid.jpg");
    assert.equal((await downloadOutput(page)).name, "valid-cutout.png");
  });
});

describe("phone width", () => {
  for (const [width, height] of [
    [1200, 100],
    [100, 1200],
  ]) {
    test(`a ${width}x${height} photo and every control fit in 320 pixels`, async () => {
      await page.setViewportSize({ width: 320, height: 640 });
      const name = `${"long_name".repeat(12)}${width}.jpg`;
      await chooseFile(page, name, await sharp(coffeeJpeg).resize(width, height).toBuffer());
      await page.getByText(`${width} × ${height}`).waitFor();

      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 320);
      const box = await page.getByRole("img", { name: "Result" }).boundingBox();
      assert.ok(box && box.width <= 320 && box.height <= 640);
      assert.ok(Math.abs((box.width / box.height) * (height / width) - 1) < 0.02);
      for (const control of await page.locator("button:visible, [type=radio]").all()) {
        const controlBox = await control.boundingBox();
        assert.ok(controlBox && controlBox.x + controlBox.width <= 320);
        assert.ok(Math.min(controlBox.width, controlBox.height) >= 36);
      }
    });
  }
});
