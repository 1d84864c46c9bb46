/** Headless Chromium and a localhost server, for the tests and the benchmark. */

import { execFileSync } from "node:child_process";
import { type Browser, chromium } from "playwright-core";
import { type InlineConfig, preview } from "vite";
import { PROJECT_DIRECTORY } from "../../scripts/paths.ts";

/** Enables SwiftShader, which implements WebGPU on the CPU. */
export const SOFTWARE_WEBGPU_ARGS = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"];

/** Launches `$CHROMIUM`, or else the `chromium` on `PATH`. */
export function launchBrowser(args: string[] = []): Promise<Browser> {
  const executablePath =
    process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  // Compositing on an emulated GPU is slow.
  return chromium.launch({
    executablePath,
    args: ["--disable-quic", "--disable-gpu-compositing", ...args],
  });
}

/** Serves the built files on a free loopback port, with the headers of `npm run serve`. */
export async function startServer(config: InlineConfig = {}) {
  const server = await preview({
    root: PROJECT_DIRECTORY,
    logLevel: "warn",
    ...config,
    preview: { host: "127.0.0.1", port: 0, ...config.preview },
  });
  const [url] = server.resolvedUrls?.local ?? [];
  const close = () => server.close();
  return { url, close, [Symbol.asyncDispose]: close };
}

/** Serves `directory` as a static host does, without special headers. */
export function serveDirectory(directory: string) {
  return startServer({ configFile: false, build: { outDir: directory } });
}
