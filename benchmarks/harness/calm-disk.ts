import { closeSync, fdatasyncSync, openSync, rmSync, writeSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { progress } from "./scenario.ts";

const STALL_MS = 50;
const CALM_MS = 6000;
const PATIENCE_MS = 120_000;
const PAUSE_MS = 4;

/**
 * Waits until syncs have been quick for a while. A file system that discards freed blocks stalls every sync for up to
 * half a minute after gigabytes were deleted, and that would be charged to whichever side is measured next.
 */
export async function awaitCalmDisk(folder: string): Promise<void> {
  const path = join(folder, `sync-probe-${process.pid}`);
  const file = openSync(path, "w");
  const startMs = performance.now();
  try {
    for (let stalledMs = startMs; performance.now() - stalledMs < CALM_MS; await sleep(PAUSE_MS)) {
      const syncMs = performance.now();
      if (syncMs - startMs > PATIENCE_MS) return progress("the disk's syncs keep stalling, so expect long tails");
      writeSync(file, "x");
      fdatasyncSync(file);
      if (performance.now() - syncMs > STALL_MS) stalledMs = performance.now();
    }
  } finally {
    closeSync(file);
    rmSync(path);
  }
}
