/** Writes the npm package to `build/npm/lfsal/`, from where the demo imports it. */

import { execFileSync } from "node:child_process";
import { copyFile, mkdir, rm, stat, writeFile } from "node:fs/promises";
import path from "node:path";
import { build, type Plugin } from "rolldown";
import { PACKAGE_DIRECTORY, PROJECT_DIRECTORY, REPOSITORY_DIRECTORY, VERSION } from "./paths.ts";

const RUNTIME_FILE_NAMES = ["", "_compat", "_threaded"].flatMap((variant) => [
  `litert_wasm${variant}_internal.js`,
  `litert_wasm${variant}_internal.wasm`,
]);

/** The files that the library loads at run time, by their names in the package. */
const ASSET_PATHS = {
  "mobile.tflite": "weights/mobile-fp16-float-input.tflite",
  "refiner-photo.tflite": "weights/refiner-photo-float-input.tflite",
  "refiner-frame.tflite": "weights/refiner-frame-float-input.tflite",
  ...Object.fromEntries(
    RUNTIME_FILE_NAMES.map((name) => [name, `web_demo/node_modules/@litertjs/core/wasm/${name}`]),
  ),
};

const DOCUMENT_PATHS = {
  LICENSE: "LICENSE",
  "TERMS.md": "weights/TERMS.md",
  "README.md": "web_demo/src/segmenter/README.md",
};

const MANIFEST = {
  name: "lfsal",
  version: VERSION,
  description: "Cuts out the subject of a photo or a camera stream in the browser",
  license: "SEE LICENSE IN README.md",
  type: "module",
  exports: { types: "./types/index.d.ts", default: "./index.js" },
  sideEffects: false,
};

/** Generates `lfsal:assets`. A bundler copies each file that a literal `new URL` refers to. */
const assetsPlugin: Plugin = {
  name: "assets",
  resolveId: (id) => (id === "lfsal:assets" ? id : null),
  async load(id) {
    if (id !== "lfsal:assets") {
      return null;
    }
    const entries = ["worker.js", ...Object.keys(ASSET_PATHS)].map(async (name) => {
      const { size } = await stat(path.join(PACKAGE_DIRECTORY, name));
      return `"${name}": { url: new URL("./${name}", import.meta.url).href, byteCount: ${size} }`;
    });
    return `export const ASSETS = { ${(await Promise.all(entries)).join(",\n")} };`;
  },
};

await rm(PACKAGE_DIRECTORY, { recursive: true, force: true });
await mkdir(PACKAGE_DIRECTORY, { recursive: true });
for (const [name, sourcePath] of Object.entries({ ...ASSET_PATHS, ...DOCUMENT_PATHS })) {
  await copyFile(path.join(REPOSITORY_DIRECTORY, sourcePath), path.join(PACKAGE_DIRECTORY, name));
}
await writeFile(path.join(PACKAGE_DIRECTORY, "package.json"), JSON.stringify(MANIFEST, null, 2));
await build({
  cwd: PROJECT_DIRECTORY,
  input: "src/segmenter/worker.ts",
  output: { dir: PACKAGE_DIRECTORY, format: "iife", name: "lfsalWorker", minify: true },
});
await build({
  cwd: PROJECT_DIRECTORY,
  input: "src/segmenter/index.ts",
  plugins: [assetsPlugin],
  output: { dir: PACKAGE_DIRECTORY },
});
execFileSync("node_modules/.bin/tsc", ["--project", "src/segmenter"], {
  cwd: PROJECT_DIRECTORY,
  stdio: "inherit",
});
