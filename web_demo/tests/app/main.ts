/** An app that has installed the tarball. It gives the tests access to the package. */

import * as lfsal from "lfsal";
import * as fakes from "./fakes.ts";

const app = {
  ...lfsal,
  ...fakes,
  createWorker: () => new Worker(new URL("./worker.ts", import.meta.url), { type: "module" }),
  decodeBlob: (base64: string) => new Blob([Uint8Array.fromBase64(base64)]),
  encodeBase64: async (image: lfsal.RgbaImage) =>
    (await (await lfsal.encodePng(image)).bytes()).toBase64(),
};

export type App = typeof app;
Object.assign(globalThis, { app });
