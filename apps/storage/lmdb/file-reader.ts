import { existsSync } from "node:fs";
import { type Inspection, LmdbPages, type LmdbRow } from "../../../packages/log/disk/lmdb-pages.ts";
import type { Lmdb } from "../../../packages/log/disk/lmdb.ts";
import {
  decodeNoteKey,
  decodeValueKey,
  FIRST_NOTE_KEY,
  FIRST_VALUE_KEY,
  type Key,
  MAX_NUMBER,
  REMOVED_KEY,
  valueKey,
} from "./file-keys.ts";

/** Reads one of a log's files. */
export interface FileReader {
  get(key: Key): Uint8Array | undefined;
  /** The size of a value, or 0 if the file does not have it. A large value is not copied. */
  bytesOf(key: Key): number;
  /** The keys from `from` on. */
  keys(from: Key | undefined, limit: number): Key[];
  lastNumber(series: number): number;
  /** The notes as they are stored, each with its checksum before it. */
  notes(): [name: string, stored: Uint8Array][];
}

/** Reads an intact file, through LMDB. */
export class MappedReader implements FileReader {
  private readonly database: Lmdb;

  constructor(database: Lmdb) {
    this.database = database;
  }

  get(key: Key): Uint8Array | undefined {
    // `getBinary` would first zero its copy. This buffer is valid until the next read, and is longer than `length`.
    const found = this.database.getBinaryFast(valueKey(key));
    if (found === undefined) return undefined;
    const value = Buffer.allocUnsafeSlow(found.length);
    value.set(new Uint8Array(found.buffer, found.byteOffset, found.length));
    return value;
  }

  bytesOf(key: Key): number {
    return this.database.getBinaryFast(valueKey(key))?.length ?? 0;
  }

  keys(from: Key | undefined, limit: number): Key[] {
    const range = this.database.getKeys({ start: from ? valueKey(from) : FIRST_VALUE_KEY, end: FIRST_NOTE_KEY, limit });
    return Array.from(range, (key) => decodeValueKey(key)!);
  }

  lastNumber(series: number): number {
    const [key] = this.database.getKeys({ start: valueKey({ series, number: MAX_NUMBER }), reverse: true, limit: 1 });
    return decodeValueKey(key!)!.number;
  }

  notes(): [name: string, stored: Uint8Array][] {
    const range = this.database.getRange({ start: FIRST_NOTE_KEY, end: REMOVED_KEY });
    return Array.from(range, ({ key, value }) => [decodeNoteKey(key)!, value]);
  }
}

/** Reads a file without LMDB, so it is safe on a damaged one. It gives what can still be found there, if anything. */
export class PlainReader implements FileReader {
  readonly inspection: Inspection;
  private readonly pages: LmdbPages | undefined;
  private readonly rows: Map<string, LmdbRow> = new Map();
  private sorted: Key[];

  /** With `scavenges` it also takes rows from pages that the tree no longer leads to. */
  constructor(path: string, scavenges: boolean) {
    const keep = (row: LmdbRow): void => {
      const name = row.key.toString("latin1");
      if (!this.rows.has(name)) this.rows.set(name, { ...row, key: Buffer.from(row.key) });
    };
    this.pages = existsSync(path) ? new LmdbPages(path) : undefined;
    this.inspection = this.pages?.inspect(keep) ?? { fault: "it is missing", hasAllKeys: false };
    if (scavenges && !this.inspection.hasAllKeys) this.pages?.scavenge(keep);
    this.sorted = [...this.rows.values()].flatMap(({ key }) => decodeValueKey(key) ?? []).sort(compare);
  }

  get(key: Key): Uint8Array | undefined {
    const row = this.rowOf(key);
    return row && this.pages!.read(row.offset, row.bytes);
  }

  bytesOf(key: Key): number {
    return this.rowOf(key)?.bytes ?? 0;
  }

  keys(from: Key | undefined, limit: number): Key[] {
    const start = from === undefined ? 0 : this.sorted.findIndex((key) => compare(key, from) >= 0);
    return start < 0 ? [] : this.sorted.slice(start, start + limit);
  }

  lastNumber(series: number): number {
    return this.sorted.findLast((key) => key.series === series)!.number;
  }

  notes(): [name: string, stored: Uint8Array][] {
    return [...this.rows.values()].flatMap(({ key, offset, bytes }): [string, Uint8Array][] => {
      const name = decodeNoteKey(key);
      return name === undefined ? [] : [[name, this.pages!.read(offset, bytes)]];
    });
  }

  /** Hides the values with these keys. The file itself is not changed. */
  forget(isGone: (key: Key) => boolean): void {
    for (const key of this.sorted.filter(isGone)) this.rows.delete(valueKey(key).toString("latin1"));
    this.sorted = this.sorted.filter((key) => !isGone(key));
  }

  close(): void {
    this.pages?.close();
  }

  private rowOf(key: Key): LmdbRow | undefined {
    return this.rows.get(valueKey(key).toString("latin1"));
  }
}

function compare(a: Key, b: Key): number {
  return a.series - b.series || a.number - b.number;
}
