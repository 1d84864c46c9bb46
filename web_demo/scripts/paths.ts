import { readFileSync } from "node:fs";
import path from "node:path";

export const PROJECT_DIRECTORY = path.dirname(import.meta.dirname);
export const REPOSITORY_DIRECTORY = path.dirname(PROJECT_DIRECTORY);
export const VERSION = readFileSync(path.join(REPOSITORY_DIRECTORY, "VERSION"), "utf8").trim();
export const PACKAGE_DIRECTORY = path.join(REPOSITORY_DIRECTORY, "build/npm/lfsal");
export const TARBALL_PATH = `${PACKAGE_DIRECTORY}-${VERSION}.tgz`;
