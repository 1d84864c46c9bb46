/** The package's files by name. `scripts/build-package.ts` generates this module. */
declare module "lfsal:assets" {
  export const ASSETS: Record<string, { url: string; byteCount: number }>;
}
