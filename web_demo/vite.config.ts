import basicSsl from "@vitejs/plugin-basic-ssl";
import { defineConfig, type Plugin } from "vite";
import { PACKAGE_DIRECTORY } from "./scripts/paths.ts";

/** Allows the page's own files and nothing else, so no request can reach another origin. */
const CONTENT_SECURITY_POLICY = [
  "default-src 'none'",
  "script-src 'self' 'wasm-unsafe-eval'",
  "connect-src 'self'",
  "style-src 'self'",
  "img-src 'self' blob:",
  "base-uri 'none'",
  "form-action 'none'",
].join("; ");

/** Cross-origin isolation enables `SharedArrayBuffer`, which multithreaded WASM requires. */
export const ISOLATION_HEADERS = {
  "Cross-Origin-Opener-Policy": "same-origin",
  "Cross-Origin-Embedder-Policy": "require-corp",
};

/** Embeds the policy in the page, for static hosts that cannot send response headers. */
const contentSecurityPolicyPlugin: Plugin = {
  name: "content-security-policy",
  apply: "build",
  transformIndexHtml: () => [
    {
      tag: "meta",
      attrs: { "http-equiv": "Content-Security-Policy", content: CONTENT_SECURITY_POLICY },
    },
  ],
};

export default defineConfig(({ mode }) => ({
  base: "./",
  plugins: [contentSecurityPolicyPlugin, mode === "https" && basicSsl()],
  build: { outDir: "../build/web", emptyOutDir: true, assetsInlineLimit: 0 },
  resolve: { alias: { lfsal: `${PACKAGE_DIRECTORY}/index.js` } },
  server: {
    headers: ISOLATION_HEADERS,
    fs: {
      allow: [".", PACKAGE_DIRECTORY, "../export/lfsal_export/images", "../benchmarks/images"],
    },
  },
  preview: {
    // A worker takes its policy from its own response, not from the page's <meta> element.
    headers: { ...ISOLATION_HEADERS, "Content-Security-Policy": CONTENT_SECURITY_POLICY },
  },
}));
