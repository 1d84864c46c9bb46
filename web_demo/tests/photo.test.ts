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
  getBoundingBox,
  openDemo,
  openPhoto,
  selectOutput,
  tapPicture,
  waitForError,
  waitForOverlay,
  waitForStatus,
} from "./support/demo-page.ts";
import {
  COFFEE_PATH,
  computeDifference,
  computeIou,
  extractChannel,
  PORTRAIT_PATH,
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

const getDividerValue = () => page.getByRole("slider").inputValue();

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

    for (const key of ["Tab", "Tab", "ArrowLeft", "ArrowLeft", "Tab", "ArrowRight", "Tab", "Tab"]) {
      await page.keyboard.press(key);
    }
    assert.equal(await getDividerValue(), "48");
    const { name } = await downloadOutput(page, () => page.keyboard.press("Enter"));
    assert.equal(name, "coffee-blur.png");
  });
});

describe("input methods", () => {
  test("opens a sample and shows its size, the latency and the backend", async () => {
    await clickButton(page, "Portrait");
    await waitForStatus(page, "Showing portrait.jpg");
    assert.match(
      await page.locator("dl").innerText(),
      /^Model\s[\d.]+ ms\sTotal\s\d+ ms\sSize\s437 × 512\sBackend\sWASM, \d threads?$/,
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

  test("of several photos in quick succession, only the last is processed", async () => {
    const refinerRunCount = await page.evaluateHandle(async (base64) => {
      const counter = { value: 0 };
      const { postMessage } = Worker.prototype;
      Worker.prototype.postMessage = function (message, ...args: []) {
        counter.value += Number(message.path?.[0] === "runRefiner");
        postMessage.call(this, message, ...args);
      };
      for (const name of ["first.jpg", "second.jpg", "third.jpg"]) {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.fromBase64(base64)], name));
        document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
      }
      const isBusy =
        document.querySelector("[aria-busy=true]") && document.querySelector("#download:disabled");
      return isBusy ? counter : { value: Number.NaN };
    }, coffeeJpeg.toString("base64"));
    await waitForStatus(page, "Showing third.jpg");
    assert.equal(await refinerRunCount.evaluate(({ value }) => value), 1);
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
    assert.ok(pixels.includes(0) && pixels.some((pixel) => pixel >>> 24 === 255));
    assert.ok(pixels.every((pixel) => pixel === 0 || pixel >>> 24 > 0));
  });

  test("the 100% view shows each pixel, and a drag pans it without selecting", async () => {
    await clickButton(page, "100% view");
    const canvas = page.locator('#after[width="4000"]');
    const before = await getBoundingBox(canvas);
    assert.deepEqual([before.width, before.height], [4000, 3000]);
    await page.mouse.move(400, 300);
    await page.mouse.down();
    await page.mouse.move(300, 300);
    await page.mouse.up();
    assert.equal((await getBoundingBox(canvas)).x, before.x - 100);
    await waitForStatus(page, "Showing 12 MP.v2.jpg");
  });

  test("the mask is the cutout's alpha, and a double click downloads it once", async () => {
    const cutout = await createOutput("mask.png", coffeePng, "Cutout");
    const names: string[] = [];
    page.on("download", (download) => names.push(download.suggestedFilename()));
    await selectOutput(page, "Mask");
    const button = page.getByRole("button", { name: "Download PNG" });
    const { buffer } = await downloadOutput(page, () => button.dblclick({ delay: 150 }));
    const mask = extractChannel(await readRgba(buffer), 0);
    assert.equal(computeDifference(mask, extractChannel(cutout, 3)).max, 0);
    await selectOutput(page, "Blur");
    await downloadOutput(page);
    assert.deepEqual(names, ["mask-mask.png", "mask-blur.png"]);
  });

  test("a tap selects a subject, and a second tap returns to all", async () => {
    const portrait = await sharp(PORTRAIT_PATH).resize(256, 300).toBuffer();
    const pair = createSolidImage(640, 300).composite(
      [0, 384].map((left) => ({ input: portrait, left, top: 0 })),
    );
    const readCenterAlphas = async () => {
      const alpha = extractChannel(await readRgba((await downloadOutput(page)).buffer), 3);
      return [128, 512].map((x) => alpha[200 * 640 + x] >= 128);
    };
    await selectOutput(page, "Cutout");
    await openPhoto(page, "pair.png", await pair.png().toBuffer());
    const automaticAlphas = await readCenterAlphas();
    await tapPicture(page, 0.2, 0.66);
    await waitForStatus(page, "Selection in pair.png");
    assert.deepEqual(await readCenterAlphas(), [true, false]);
    await tapPicture(page, 0.2, 0.66);
    await waitForStatus(page, "Showing pair.png");
    assert.deepEqual(await readCenterAlphas(), automaticAlphas);
  });

  test("the handle reveals the cutout, also in forced colors, and a new photo resets it", async () => {
    await page.emulateMedia({ forcedColors: "active" });
    await openPhoto(page, "divider.png", coffeePng);
    const box = await getBoundingBox(page.locator("#viewport"));
    const readCornerSaturation = async (position: number) => {
      await page.locator("#handle").hover();
      await page.mouse.down();
      await page.mouse.move(box.x + box.width * position, box.y);
      await page.mouse.up();
      const clip = { x: box.x + box.width * 0.95, y: box.y + 20, width: 1, height: 1 };
      const [red, , blue] = (await readRgba(await page.screenshot({ clip }))).data;
      return Math.abs(red - blue);
    };
    assert.ok((await readCornerSaturation(0)) < 10);
    assert.ok((await readCornerSaturation(1)) > 50);
    await page.emulateMedia({ forcedColors: "none" });
    await openPhoto(page, "next.png", coffeePng);
    await page.waitForFunction(
      () => document.querySelector<HTMLInputElement>("#divider")?.value === "50",
    );
  });
});

describe("file variants", () => {
  const getExpectedAlpha = async (name: string) =>
    extractChannel(await createOutput(name, coffeePng, "Cutout"), 3);
  const createRotatedImage = () => sharp(coffeePng).rotate(-90).withMetadata({ orientation: 6 });
  const variants = {
    "orientation-6.jpg": createRotatedImage().jpeg({ quality: 95 }),
    "orientation-6.png": createRotatedImage().png(),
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

  test("an image without a subject gives a notice, and nothing to download", async () => {
    await chooseFile(page, "blank.png", await createSolidImage(300, 200).png().toBuffer());
    await waitForOverlay(page, "No subject found");
    assert.ok(await page.getByRole("button", { name: "Download PNG" }).isDisabled());
  });
});

describe("invalid files", () => {
  const oversizedJpeg = Buffer.from(coffeeJpeg);
  const frameHeaderOffset = oversizedJpeg.indexOf("ffc00011", 0, "hex");
  oversizedJpeg.writeUInt16BE(12_000, frameHeaderOffset + 5);
  oversizedJpeg.writeUInt16BE(16_000, frameHeaderOffset + 7);
  const cases: [name: string, content: Buffer | string, cause: string][] = [
    ["empty.jpg", "", "the file is empty"],
    ["page.jpg", "<!doctype html><p>Not found", "the file is corrupt, or is not an image"],
    ["truncated.jpg", coffeeJpeg.subarray(0, 9000), "the image is truncated"],
    ["truncated.png", coffeePng.subarray(0, 90_000), "the image is truncated"],
    ["iphone.heic", "\0\0\0\x18ftypheic\0\0\0\0mif1heic", "this browser cannot decode HEIC"],
    ["raw.dng", "II*\0\x08\0\0\0", "this browser cannot decode TIFF or camera raw"],
    ["logo.svg", '<svg xmlns="http://www.w3.org/2000/svg"/>', "SVG is not supported"],
    ["huge.jpg", oversizedJpeg, "image size 16000x12000 is outside the supported range"],
    ["<b>markup.jpg", "", "the file is empty"],
  ];
  for (const [name, content, cause] of cases) {
    test(`${name} is rejected with its name and the cause`, async () => {
      await chooseFile(page, name, Buffer.from(content));
      await waitForError(page, `Cannot open ${name}: ${cause}`);
    });
  }

  test("the next photo clears an error, which leaves the picture visible and can be closed", async () => {
    await selectOutput(page, "Cutout");
    await openPhoto(page, "valid.jpg", coffeeJpeg);
    assert.equal(await page.locator("#error").textContent(), "");
    await chooseFile(page, "invalid.jpg", coffeeJpeg.subarray(0, 9000));
    await waitForError(page, "invalid.jpg");
    assert.equal((await downloadOutput(page)).name, "valid-cutout.png");

    const banner = await getBoundingBox(page.getByRole("alert"));
    assert.ok(banner.y + banner.height <= (await getBoundingBox(page.locator("#stage"))).y);
    await clickButton(page, "Close message");
    assert.equal(await page.locator("#error").textContent(), "");
  });
});

describe("phone", () => {
  test("the first screen has the picture, its status and the buttons, and a swipe scrolls", async () => {
    const session = await context.newCDPSession(page);
    await session.send("Emulation.setTouchEmulationEnabled", { enabled: true });
    await page.setViewportSize({ width: 390, height: 664 });
    await clickButton(page, "Portrait");
    await waitForStatus(page, "Showing portrait.jpg");
    await page.locator('#after[width="437"]').waitFor();
    for (const element of await page.locator("#after, #status, button:visible").all()) {
      const { y, height } = await getBoundingBox(element);
      assert.ok(y >= 0 && y + height <= 664, `${y} + ${height}`);
    }
    for (const [type, y] of [
      ["touchStart", 330],
      ["touchMove", 280],
      ["touchMove", 200],
      ["touchEnd", 200],
    ] as const) {
      await session.send("Input.dispatchTouchEvent", { type, touchPoints: [{ x: 300, y }] });
    }
    await page.waitForFunction(() => scrollY > 0);
    assert.equal(await page.getByRole("slider").inputValue(), "50");
  });

  for (const [width, height] of [
    [1200, 100],
    [100, 1200],
  ]) {
    test(`a ${width}x${height} photo and every control fit in 320 pixels`, async () => {
      await page.setViewportSize({ width: 320, height: 640 });
      const name = `${"long_name".repeat(12)}${width}.jpg`;
      await chooseFile(page, name, await sharp(coffeeJpeg).resize(width, height).toBuffer());
      await page.getByText(`${width} × ${height}`).waitFor();
      await page.locator(`#after[width="${width}"]`).waitFor();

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
