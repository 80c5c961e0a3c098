import { mkdtempSync, realpathSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { defer } from "./cleanup.ts";

/** A new empty folder, removed when the test ends. */
export function scratchDir(parent: string = tmpdir()): string {
  const path = realpathSync(mkdtempSync(join(parent, "weftlog-")));
  defer(() => rm(path, { recursive: true, force: true, maxRetries: 3 }));
  return path;
}
