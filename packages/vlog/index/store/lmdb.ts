/* Each value is stored after a u32 CRC-32 of its key and itself, since LMDB gives back flipped bits without a word. */
import { renameSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { crc32 } from "node:zlib";
import type { Transaction } from "lmdb";
import type { DiskSpace } from "../../../log/disk/disk-space.ts";
import { withPages } from "../../../log/disk/lmdb-pages.ts";
import {
  commit,
  type Lmdb,
  makeDirectory,
  openLmdb,
  removeLmdb,
  syncDirectory,
  withChecksum,
  withoutChecksum,
} from "../../../log/disk/lmdb.ts";
import { WeftlogError } from "../../../wire/errors.ts";
import { bytesOfKey, byteText, LAST_BYTE } from "./keys.ts";
import type { IndexSnapshot, IndexStore, Visitor, Write } from "./store.ts";

/** Address space only. The map grows when the file passes it. */
const MAP_BYTES = 2 ** 30;
const PAGE_BYTES = 4096;
const COPIED_BYTES_A_COMMIT = 1024 * 1024;

export interface IndexFaults {
  /** A write failed. */
  fail(error: Error): void;
  /** A row failed its checksum. The read that met it throws afterwards. */
  damaged(): void;
}

/** Reads all of it, since a flipped bit in a key would make a row seem absent without any read meeting it. */
export function faultOfIndex(path: string): string | undefined {
  return withPages(path, (pages) => {
    let damagedRow: string | undefined;
    const { fault } = pages.inspect(({ key, offset, bytes }) => {
      if (withoutChecksum(pages.read(offset, bytes), crc32(key)) === undefined) damagedRow = "a row fails its checksum";
    });
    return fault ?? damagedRow;
  });
}

export class LmdbIndexStore implements IndexStore {
  private readonly path: string;
  private readonly faults: IndexFaults;
  private readonly space: DiskSpace;
  private database: Lmdb;
  private readonly snapshots: Set<Transaction> = new Set();
  private writing: Promise<void> = Promise.resolve();
  private seenBytes: number = 0;
  private isChecked: boolean = false;
  private stopped: boolean = false;

  constructor(path: string, faults: IndexFaults, space: DiskSpace) {
    this.space = space;
    makeDirectory(dirname(path));
    removeLmdb(`${path}.new`);
    this.path = path;
    this.faults = faults;
    this.database = openLmdb(path, MAP_BYTES);
  }

  get(key: string, transaction?: Transaction): Uint8Array | undefined {
    this.checkSize();
    const bytes = bytesOfKey(key);
    const stored = transaction ? this.database.get(bytes, { transaction }) : this.database.getBinary(bytes);
    return stored && this.verified(bytes, stored);
  }

  scan(from: string, to: string, visit: Visitor, transaction?: Transaction): void {
    this.checkSize();
    const range = this.database.getRange({
      start: bytesOfKey(from),
      end: bytesOfKey(to),
      reverse: to < from,
      transaction,
    });
    for (const { key, value } of range) if (!visit(byteText(key), this.verified(key, value))) return;
  }

  snapshot(): IndexSnapshot {
    const transaction = this.database.useReadTransaction();
    this.snapshots.add(transaction);
    return {
      get: (key) => this.get(key, transaction),
      scan: (from, to, visit) => this.scan(from, to, visit, transaction),
      close: () => {
        if (this.snapshots.delete(transaction)) transaction.done();
      },
    };
  }

  write(writes: Write[], done: () => void): void {
    this.enqueue(() => this.put(this.database, writes), done);
  }

  /** Row by row into a new file, because even LMDB's compacting copy keeps the unused bytes of its pages. */
  rewrite(done: () => void): void {
    this.enqueue(async () => {
      const fresh = `${this.path}.new`;
      const copy = await this.withRoom(0, () => openLmdb(fresh, MAP_BYTES));
      try {
        for (let from: string | undefined = "\0"; from !== undefined && !this.stopped;)
          from = await this.copySome(copy, from);
      } finally {
        await copy.close();
      }
      if (!this.stopped) await this.replaceWith(fresh);
    }, done);
  }

  /** Finishes the write under way and drops the rest, which a restart makes again. */
  async close(): Promise<void> {
    this.stopped = true;
    await this.writing;
    for (const transaction of this.snapshots) transaction.done();
    this.snapshots.clear();
    await this.database.close();
  }

  /**
   * Windows renames no file that LMDB has open, and reads must not pause. A handle that has written closes only
   * after a wait, so one that merely reads serves meanwhile: that kind closes at once.
   */
  private async replaceWith(fresh: string): Promise<void> {
    const old = this.database;
    this.database = await this.withRoom(0, () => openLmdb(fresh, MAP_BYTES, true));
    await old.close();
    void this.database.close();
    renameSync(fresh, this.path);
    removeLmdb(fresh);
    syncDirectory(dirname(this.path));
    [this.database, this.seenBytes] = [openLmdb(this.path, MAP_BYTES), 0];
  }

  private async copySome(copy: Lmdb, from: string): Promise<string | undefined> {
    const rows: Write[] = [];
    let bytes = 0;
    this.scan(from, LAST_BYTE, (key, value) => {
      rows.push([key, value]);
      return (bytes += key.length + value.length + 64) < COPIED_BYTES_A_COMMIT;
    });
    await this.put(copy, rows);
    return rows.length === 0 ? undefined : `${rows.at(-1)![0]}\0`;
  }

  /** A changed row may cost a page of its own. */
  private async put(database: Lmdb, writes: Write[]): Promise<void> {
    this.checkSize();
    const pageBytes = Math.min(writes.length * PAGE_BYTES, this.seenBytes);
    const bytes = writes.reduce((sum, [, value]) => sum + 2 * (value?.length ?? 0), pageBytes);
    await this.withRoom(bytes, () =>
      commit(database, () => {
        for (const [text, value] of writes) {
          const key = bytesOfKey(text);
          if (value === undefined) void database.remove(key);
          else void database.put(key, withChecksum(value, crc32(key)));
        }
      }),
    );
  }

  private withRoom<Result>(bytes: number, work: () => Result | Promise<Result>): Promise<Result> {
    return this.space.write(bytes + 16 * PAGE_BYTES, () => this.stopped, work);
  }

  private verified(key: Uint8Array, stored: Uint8Array): Uint8Array {
    const value = withoutChecksum(stored, crc32(key));
    return value ?? this.damaged();
  }

  /** Touching a mapped page past the file's end would end the process with SIGBUS. Once a turn keeps it cheap. */
  private checkSize(): void {
    if (this.isChecked) return;
    const size = statSync(this.path, { throwIfNoEntry: false })?.size ?? 0;
    if (size < this.seenBytes) this.damaged();
    [this.seenBytes, this.isChecked] = [size, true];
    queueMicrotask(() => (this.isChecked = false));
  }

  private damaged(): never {
    this.faults.damaged();
    throw new WeftlogError("unavailable", "the gateway's index is damaged and is being rebuilt; try again");
  }

  private enqueue(work: () => Promise<void>, done: () => void): void {
    this.writing = this.writing.then(async () => {
      try {
        if (!this.stopped) await work();
        if (!this.stopped) done();
      } catch (cause) {
        if (this.stopped) return;
        this.stopped = true;
        this.faults.fail(new Error(`a write to ${this.path} failed: ${(cause as Error).message}`, { cause }));
      }
    });
  }
}
