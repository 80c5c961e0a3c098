import { spawnSync } from "node:child_process";
import { closeSync, openSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";

/** Whether it got the lock, or `undefined` if this machine has no such kind of lock. */
type Attempt = (descriptor: number) => boolean | undefined;

/** The addon has no build for musl, as on Alpine. */
const byAddon: Attempt = (descriptor) => {
  let addon: { tryLock: (descriptor: number) => boolean };
  try {
    addon = createRequire(import.meta.url)("fs-native-extensions") as typeof addon;
  } catch {
    return undefined;
  }
  return addon.tryLock(descriptor);
};

/** The lock belongs to the open file, so this process still holds it after the `flock` command has exited. */
const byCommand: Attempt = (descriptor) => {
  if (process.platform !== "linux") return undefined;
  const { status, stderr } = spawnSync("flock", ["-n", "3"], { stdio: ["ignore", "ignore", "pipe", descriptor] });
  if (status === 0) return true;
  return status === 1 && stderr.length === 0 ? false : undefined;
};

/**
 * Returns a function that unlocks it. The system frees the lock if the process dies. On Linux the two kinds of lock do
 * not see each other, and containers with different C libraries may share a volume, so it takes every kind that it can.
 */
export function lockDirectory(path: string): () => void {
  const lock = openSync(join(path, "lock"), "a+", 0o600);
  const results = [byAddon(lock), byCommand(lock)];
  if (results.includes(true) && !results.includes(false)) return () => closeSync(lock);
  closeSync(lock);
  if (results.includes(false)) throw new Error(`${path} is locked by a running Weftlog. Stop that first.`);
  throw new Error(`${path} cannot be locked: fs-native-extensions does not load here. Install the flock command.`);
}
