import { hash } from "node:crypto";
import { mkdir, open, readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { lockDirectory } from "../log/disk/directory-lock.ts";
import type { Bucket, StoredObject } from "./bucket.ts";

const PRIVATE_AND_SYNCED = { mode: 0o600, flush: true };
/** What a folder may hold that is no object: its lock, and a replacement that is being written. */
const OWN_FILE = /^(lock|lost\+found)$|\.new$/;

/**
 * A folder as a bucket. Its first write makes the folder and locks it until `close`, so only one process writes there.
 * Its I/O is asynchronous, so that a slow mount does not stop the event loop.
 */
export class FolderBucket implements Bucket {
  readonly location: string;
  private unlock: (() => void) | undefined;
  private isClosed: boolean = false;

  constructor(location: string) {
    this.location = location;
  }

  async get(name: string): Promise<StoredObject | undefined> {
    const bytes = await readFile(join(this.location, name)).catch(unlessMissing);
    if (bytes === undefined) return undefined;
    return {
      bytes,
      get version(): string {
        return hash("sha256", bytes);
      },
    };
  }

  async put(name: string, bytes: Uint8Array): Promise<void> {
    await this.lock();
    await writeFile(join(this.location, name), bytes, PRIVATE_AND_SYNCED);
    await syncFolder(this.location);
  }

  async replace(name: string, bytes: Uint8Array, version: string | undefined): Promise<string | undefined> {
    const path = join(this.location, name);
    await this.lock();
    if ((await this.get(name))?.version !== version) return undefined;
    await writeFile(`${path}.new`, bytes, PRIVATE_AND_SYNCED);
    await rename(`${path}.new`, path);
    await syncFolder(this.location);
    return hash("sha256", bytes);
  }

  delete(name: string): Promise<void> {
    return rm(join(this.location, name), { force: true });
  }

  async list(): Promise<string[]> {
    return ((await readdir(this.location).catch(unlessMissing)) ?? []).filter((name) => !OWN_FILE.test(name));
  }

  close(): void {
    if (!this.isClosed) this.unlock?.();
    this.isClosed = true;
  }

  private async lock(): Promise<void> {
    const made = await mkdir(this.location, { recursive: true, mode: 0o700 });
    if (made !== undefined) await syncFolder(dirname(made));
    if (this.isClosed) throw new Error(`${this.location} is closed.`);
    this.unlock ??= lockDirectory(this.location);
  }
}

/** Makes the names in the folder durable. Windows has no way to, and needs none. */
async function syncFolder(path: string): Promise<void> {
  if (process.platform === "win32") return;
  const folder = await open(path, "r");
  await folder.sync().finally(() => folder.close());
}

function unlessMissing(error: NodeJS.ErrnoException): undefined {
  if (error.code !== "ENOENT") throw error;
}
