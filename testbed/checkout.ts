import { join, resolve } from "node:path";

export const ROOT: string = resolve(import.meta.dirname, "..");
export const CLI_MAIN: string = join(ROOT, "dist/apps/cli/main.js");
/** Where a worker that imports "weftlog" runs. In a test run it starts sooner there: see test/support/warm-start.ts. */
export const WORKER_HOME: string = process.env.WARM_PACKAGE ?? ROOT;
