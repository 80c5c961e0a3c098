import { dirname } from "node:path";
import { commit, type Lmdb, makeDirectory, openLmdb } from "../log/adapters/lmdb.ts";
import { bytesOfKey, byteText } from "./index/keys.ts";
import type { IndexStore, Write } from "./index/store.ts";

/** Address space only. The map grows when the file passes it. */
const MAP_BYTES = 2 ** 30;

export class LmdbIndexStore implements IndexStore {
  private readonly path: string;
  private readonly database: Lmdb;
  private readonly fail: (error: Error) => void;
  private writing: Promise<void> = Promise.resolve();
  private stopped: boolean = false;

  constructor(path: string, fail: (error: Error) => void) {
    makeDirectory(dirname(path));
    this.path = path;
    this.database = openLmdb(path, MAP_BYTES);
    this.fail = fail;
  }

  get(key: string): Uint8Array | undefined {
    return this.database.getBinary(bytesOfKey(key));
  }

  scan(from: string, to: string, visit: (key: string, value: Uint8Array) => boolean): void {
    const range = this.database.getRange({ start: bytesOfKey(from), end: bytesOfKey(to), reverse: to < from });
    for (const { key, value } of range) if (!visit(byteText(key), value)) return;
  }

  write(writes: Write[], done: () => void): void {
    this.writing = this.writing.then(() => this.commit(writes, done));
  }

  /** Finishes the write under way and drops the rest, which a restart makes again. */
  async close(): Promise<void> {
    this.stopped = true;
    await this.writing;
    await this.database.close();
  }

  private async commit(writes: Write[], done: () => void): Promise<void> {
    if (this.stopped) return;
    try {
      await commit(this.database, () => {
        for (const [key, value] of writes) {
          if (value === undefined) void this.database.remove(bytesOfKey(key));
          else void this.database.put(bytesOfKey(key), value);
        }
      });
      if (!this.stopped) done();
    } catch (cause) {
      this.stopped = true;
      this.fail(new Error(`a write to ${this.path} failed: ${(cause as Error).message}`, { cause }));
    }
  }
}
