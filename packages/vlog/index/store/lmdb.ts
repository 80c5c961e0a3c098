/*
 * Each value is stored behind a u32 CRC-32 of its key and itself, since LMDB does not detect flipped bits.
 */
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
import type { IndexSnapshot, IndexStore, RowVisitor, RowWrite } from "./store.ts";

/** The size of the memory map, which takes only address space. It grows when the file outgrows it. */
const MAP_BYTES = 2 ** 30;
const PAGE_BYTES = 4096;
const COPIED_BYTES_A_COMMIT = 1024 * 1024;

export interface IndexFaults {
  fail(error: Error): void;
  /** A row failed its checksum, or the file shrank. The read that found it then throws. */
  damaged(): void;
}

/** Describes any damage in an index file. It reads all rows, since a damaged key would only make a row seem absent. */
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

  scan(from: string, to: string, visit: RowVisitor, transaction?: Transaction): void {
    this.checkSize();
    const [start, end] = [bytesOfKey(from), bytesOfKey(to)];
    const range = this.database.getRange({ start, end, reverse: to < from, transaction });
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

  write(writes: RowWrite[], done: () => void): void {
    this.enqueue(() => this.put(this.database, writes), done);
  }

  /** Copies row by row into a new file, because even LMDB's compacting copy keeps the unused bytes of its pages. */
  rewrite(done: () => void): void {
    this.enqueue(async () => {
      const fresh = `${this.path}.new`;
      const copy = await this.withSpace(0, () => openLmdb(fresh, MAP_BYTES));
      try {
        for (let from: string | undefined = "\0"; from !== undefined && !this.stopped;)
          from = await this.copySome(copy, from);
      } finally {
        await copy.close();
      }
      if (!this.stopped) await this.replaceWith(fresh);
    }, done);
  }

  /** Finishes the running write and drops the queued ones. The next start replays the log and makes them again. */
  async close(): Promise<void> {
    this.stopped = true;
    await this.writing;
    for (const transaction of this.snapshots) transaction.done();
    this.snapshots.clear();
    await this.database.close();
  }

  /**
   * Swaps in the rewritten file without pausing reads. Windows cannot rename a file that LMDB has open, and a handle
   * that has written closes asynchronously. So a read-only handle, which closes at once, serves until the rename.
   */
  private async replaceWith(fresh: string): Promise<void> {
    const old = this.database;
    this.database = await this.withSpace(0, () => openLmdb(fresh, MAP_BYTES, true));
    await old.close();
    void this.database.close();
    renameSync(fresh, this.path);
    removeLmdb(fresh);
    syncDirectory(dirname(this.path));
    [this.database, this.seenBytes] = [openLmdb(this.path, MAP_BYTES), 0];
  }

  private async copySome(copy: Lmdb, from: string): Promise<string | undefined> {
    const rows: RowWrite[] = [];
    let bytes = 0;
    this.scan(from, LAST_BYTE, (key, value) => {
      rows.push([key, value]);
      return (bytes += key.length + value.length + 64) < COPIED_BYTES_A_COMMIT;
    });
    await this.put(copy, rows);
    return rows.length === 0 ? undefined : `${rows.at(-1)![0]}\0`;
  }

  /** Reserves disk space first. Each changed row may need a new page, up to the size of the whole file. */
  private async put(database: Lmdb, writes: RowWrite[]): Promise<void> {
    this.checkSize();
    const pageBytes = Math.min(writes.length * PAGE_BYTES, this.seenBytes);
    const bytes = writes.reduce((sum, [, value]) => sum + 2 * (value?.length ?? 0), pageBytes);
    await this.withSpace(bytes, () =>
      commit(database, () => {
        for (const [text, value] of writes) {
          const key = bytesOfKey(text);
          if (value === undefined) void database.remove(key);
          else void database.put(key, withChecksum(value, crc32(key)));
        }
      }),
    );
  }

  private withSpace<Result>(bytes: number, work: () => Result | Promise<Result>): Promise<Result> {
    return this.space.write(bytes + 16 * PAGE_BYTES, () => this.stopped, work);
  }

  private verified(key: Uint8Array, stored: Uint8Array): Uint8Array {
    return withoutChecksum(stored, crc32(key)) ?? this.damaged();
  }

  /** Detects a truncated file, whose mapped pages would raise SIGBUS. Synchronous reads in a row share one check. */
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
