/** Nothing leaves the device: the page requests only its own files, and cannot request others. */

import assert from "node:assert/strict";
import { once } from "node:events";
import { readdir, readFile } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import path from "node:path";
import { after, test } from "node:test";
import { REPOSITORY_DIRECTORY } from "../scripts/paths.ts";
import { startServer } from "./support/browser.ts";
import {
  clickButton,
  downloadOutput,
  openDemo,
  openPhoto,
  waitForError,
  waitForStatus,
} from "./support/demo-page.ts";
import { launchBrowserWithCamera } from "./support/fake-camera.ts";
import { COFFEE_PATH } from "./support/images.ts";

/** Resolves to the loopback address, but unlike `localhost` it is not a secure context. */
const INSECURE_HOST = "lfsal.test";

const server = await startServer();
const browser = await launchBrowserWithCamera([
  `--host-resolver-rules=MAP ${INSECURE_HOST} 127.0.0.1`,
]);
const receivedPaths: (string | undefined)[] = [];
/** A second origin on the loopback interface. It permits and records every request. */
const otherServer = createServer((request, response) => {
  receivedPaths.push(request.url);
  response.writeHead(204, { "Access-Control-Allow-Origin": "*" }).end();
}).listen(0, "127.0.0.1");
await once(otherServer, "listening");
const otherUrl = `http://127.0.0.1:${(otherServer.address() as AddressInfo).port}/`;
after(() => Promise.all([browser.close(), server.close(), otherServer[Symbol.asyncDispose]()]));

const context = await browser.newContext({ permissions: ["camera"] });
const requests: string[] = [];
context.on("request", (request) => {
  if (!request.url().startsWith("blob:")) {
    requests.push(`${request.method()} ${request.url()}`);
  }
});
const page = await openDemo(context, server.url);

/** Runs in the browser. */
function canUpload(url: string): Promise<boolean> {
  return fetch(url, { method: "POST", body: "pixels" }).then(
    () => true,
    () => false,
  );
}

test("loading requests only the built files, and processing requests nothing", async () => {
  const builtPaths = await readdir(path.join(REPOSITORY_DIRECTORY, "build/web"), {
    recursive: true,
  });
  const allowedRequests = ["", ...builtPaths].map((filePath) => `GET ${server.url}${filePath}`);
  assert.deepEqual(new Set(requests).difference(new Set(allowedRequests)), new Set());
  assert.ok(
    requests.some((request) => request.endsWith(".tflite")),
    "the worker is not monitored",
  );

  requests.length = 0;
  await openPhoto(page, "private.jpg", await readFile(COFFEE_PATH));
  await downloadOutput(page);
  await clickButton(page, "Start camera");
  await waitForStatus(page, "Showing camera");
  await clickButton(page, "Stop camera");
  assert.deepEqual(requests, []);
});

test("the policy blocks requests to another origin from the page and from the worker", async () => {
  assert.equal(await page.evaluate(canUpload, `${otherUrl}page`), false);
  assert.equal(await page.workers()[0].evaluate(canUpload, `${otherUrl}worker`), false);
  assert.deepEqual(receivedPaths, []);

  const controlPage = await browser.newPage({ bypassCSP: true });
  await controlPage.route("**/assets/*", (route) => route.abort());
  await controlPage.goto(server.url);
  assert.equal(await controlPage.evaluate(canUpload, `${otherUrl}control`), true);
  await controlPage.close();
});

test("in a subdirectory of a plain HTTP host, photos work and the policy holds", async () => {
  await using plainServer = await startServer({
    configFile: false,
    base: "/demo/",
    build: { outDir: "../build/web" },
    preview: { allowedHosts: [INSECURE_HOST] },
  });
  await using plainPage = await openDemo(
    context,
    plainServer.url.replace("127.0.0.1", INSECURE_HOST),
  );
  await clickButton(plainPage, "Start camera");
  await waitForError(plainPage, "requires a secure context");
  await openPhoto(plainPage, "coffee.jpg", await readFile(COFFEE_PATH));
  assert.equal(await plainPage.evaluate(canUpload, `${otherUrl}plain`), false);
  assert.ok(!receivedPaths.includes("/plain"));
});
