import { join, resolve } from "node:path";

export const ROOT: string = resolve(import.meta.dirname, "..");
export const CLI_MAIN: string = join(ROOT, "dist/apps/cli/main.js");
