/** A fresh Vite project that installs the tarball. It has the example and the files of `app/`. */

import { execFileSync } from "node:child_process";
import { cp, mkdtempDisposable, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import path from "node:path";
import type { BrowserContext } from "playwright-core";
import { build } from "vite";
import { PROJECT_DIRECTORY, TARBALL_PATH } from "../../scripts/paths.ts";
import type { App } from "../app/main.ts";

/** Returns the project's directory, after a production build without a configuration file. */
export async function buildApp() {
  const directory = await mkdtempDisposable(path.join(tmpdir(), "lfsal-app-"));
  const root = directory.path;
  for (const source of ["example", "tests/app"]) {
    await cp(path.join(PROJECT_DIRECTORY, source), root, { recursive: true });
  }
  await writeFile(path.join(root, "package.json"), '{ "type": "module" }');
  const npmOptions = ["--offline", "--no-audit", "--cache", path.join(root, ".npm")];
  execFileSync("npm", ["install", "--prefix", root, ...npmOptions, TARBALL_PATH], { cwd: root });
  const input = ["index.html", "library.html"].map((name) => path.join(root, name));
  await build({ root, logLevel: "error", build: { rolldownOptions: { input } } });
  return directory;
}

/** Opens the project's `library.html`, and returns a handle to the package's exports. */
export async function openApp(context: BrowserContext, serverUrl: string) {
  const page = await context.newPage();
  await page.goto(`${serverUrl}library.html`);
  return page.evaluateHandle<App>("app");
}
