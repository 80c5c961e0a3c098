import { existsSync, statSync } from "node:fs";
import { decodeHead } from "../../../packages/log/batch.ts";
import { withPages } from "../../../packages/log/disk/lmdb-pages.ts";
import {
  commit,
  type Lmdb,
  openLmdb,
  removeLmdb,
  withChecksum,
  withoutChecksum,
} from "../../../packages/log/disk/lmdb.ts";
import type { Write } from "../../../packages/log/journal/format.ts";
import { ENTRY_SERIES, type ReadRange } from "../../../packages/log/ports.ts";
import { decodeNoteKey, decodeValueKey, type Key, MAX_NUMBER, noteKey, REMOVED_KEY, valueKey } from "./file-keys.ts";
import { type FileReader, MappedReader, PlainReader } from "./file-reader.ts";

/** The lowest and highest number that a file has of one series. It need not have all between. */
export interface SeriesExtent {
  series: number;
  first: number;
  last: number;
}

export interface Damage {
  path: string;
  fault: string;
  /** It is the newest file or the journal, and the last writes may be among those lost. */
  mayHaveLostEnd: boolean;
}

export interface FileEvents {
  damaged(file: SegmentFile, fault: string): void;
  mapped(file: SegmentFile): void;
}

/**
 * One LMDB file of a log. It is checked and opened on first use, so a start takes no longer with many files. A damaged
 * file is never mapped: a `PlainReader` serves what is left of it, until compaction moves that to an intact file.
 */
export class SegmentFile {
  readonly id: number;
  readonly path: string;
  /** From `files.json`, and kept up to date by later writes. */
  extents: SeriesExtent[];
  /** While the file is open for writing, a write may be under way, so it must not be released. */
  isOpenForWriting: boolean = false;
  private readonly capBytes: number;
  private readonly events: FileEvents;
  private database: Lmdb | undefined;
  private closing: Promise<unknown> | undefined;
  private opened: FileReader | undefined;
  /** The largest size seen. Reading a mapped file that has shrunk would kill the process with SIGBUS. */
  private seenBytes: number = 0;
  private isChecked: boolean = false;
  private isInspected: boolean = false;

  constructor(id: number, path: string, extents: SeriesExtent[], capBytes: number, events: FileEvents) {
    this.id = id;
    this.path = path;
    this.extents = extents;
    this.capBytes = capBytes;
    this.events = events;
  }

  get reader(): FileReader {
    if (this.opened instanceof PlainReader) return this.opened;
    const fault = this.isInspected ? (this.hasShrunk() ? "it has shrunk" : undefined) : faultOf(this.path);
    if (fault === undefined) return this.opened ?? this.map(false);
    this.opened = new PlainReader(this.path, true);
    this.events.damaged(this, fault);
    return this.opened;
  }

  get isSound(): boolean {
    return !(this.reader instanceof PlainReader);
  }

  /** Whether it is intact and below its cap. `isSound` refreshes `seenBytes`, so one `stat` answers both. */
  get hasRoom(): boolean {
    this.isChecked = false;
    return this.isSound && this.seenBytes < this.capBytes;
  }

  get hasAllKeys(): boolean {
    const { reader } = this;
    return !(reader instanceof PlainReader) || reader.inspection.hasAllKeys;
  }

  /** Whether it may still hold the bytes of values that were dropped. */
  get hasRemoved(): boolean {
    return !this.isSound || this.database!.doesExist(REMOVED_KEY);
  }

  create(): void {
    this.map(true);
  }

  /** Closes it until its next use, which frees descriptors and LMDB's write buffers. Never call it during a write. */
  release(): void {
    if (this.opened instanceof PlainReader) return;
    this.closing = Promise.all([this.closing, this.database?.close()]);
    [this.database, this.opened, this.isOpenForWriting] = [undefined, undefined, false];
  }

  /** Releases it, and waits until it is closed. Windows could not open it again before that. */
  async retire(): Promise<void> {
    this.release();
    await this.closing;
  }

  sizeBytes(): number {
    const size = statSync(this.path, { throwIfNoEntry: false })?.size ?? 0;
    this.seenBytes = Math.max(this.seenBytes, size);
    return size;
  }

  /** A note that fails its checksum is left out. Its owner falls back on an older note, or on the metalog. */
  notes(): [name: string, value: Uint8Array][] {
    return this.reader.notes().flatMap(([name, stored]): [string, Uint8Array][] => {
      const value = withoutChecksum(stored);
      if (value === undefined) this.events.damaged(this, `its note ${JSON.stringify(name)} fails its checksum`);
      return value === undefined ? [] : [[name, value]];
    });
  }

  /** Uses plain reads, since LMDB would copy the whole value. So it needs the file neither checked nor mapped. */
  readRanges<Result>(key: Key, use: (read: ReadRange) => Result): Result | undefined {
    if (this.opened instanceof PlainReader || !existsSync(this.path)) return undefined;
    return withPages(this.path, (pages) => {
      const row = pages.find(valueKey(key));
      return row && use((from, to) => pages.read(row.offset + from, Math.min(to, row.bytes) - from));
    });
  }

  /** Reads the extents from the file itself. It takes two seeks for each series, however many values there are. */
  findExtents(): void {
    const { reader } = this;
    this.extents = [];
    let [key] = reader.keys(undefined, 1);
    while (key !== undefined) {
      this.extents.push({ series: key.series, first: key.number, last: this.lastOf(key) });
      [key] = reader.keys({ series: key.series, number: MAX_NUMBER }, 1);
    }
  }

  write(puts: readonly Write[]): Promise<void> {
    const database = this.forWriting();
    return commit(database, () => {
      for (const put of puts) {
        if ("name" in put) void database.put(noteKey(put.name), withChecksum(put.value));
        else void database.put(valueKey(put), put.value);
      }
    });
  }

  async remove(series: number, from: number): Promise<void> {
    const { reader } = this;
    if (reader instanceof PlainReader) return reader.forget((key) => key.series === series && key.number >= from);
    const database = this.forWriting();
    const [start, end] = [from, MAX_NUMBER].map((number) => valueKey({ series, number }));
    const keys = [...database.getKeys({ start, end })];
    await commit(database, () => {
      void database.put(REMOVED_KEY, REMOVED_KEY);
      for (const key of keys) void database.remove(key);
    });
  }

  async close(): Promise<void> {
    if (this.opened instanceof PlainReader) this.opened.close();
    await Promise.all([this.closing, this.database?.close()]);
  }

  async unlink(): Promise<void> {
    await this.close();
    removeLmdb(this.path);
  }

  /** Checks the size once for each synchronous run of reads, such as one fetch. */
  private hasShrunk(): boolean {
    if (this.isChecked) return false;
    this.isChecked = true;
    queueMicrotask(() => (this.isChecked = false));
    return this.sizeBytes() < this.seenBytes;
  }

  private forWriting(): Lmdb {
    if (!this.isOpenForWriting) this.map(true);
    return this.database!;
  }

  private map(isWritable: boolean): FileReader {
    this.release();
    this.database = openLmdb(this.path, 2 * this.capBytes, !isWritable);
    [this.isOpenForWriting, this.isInspected] = [isWritable, true];
    this.sizeBytes();
    this.events.mapped(this);
    return (this.opened = new MappedReader(this.database));
  }

  /** Checks the last key against its batch: a flipped bit there leaves the keys in order, but inflates the count. */
  private lastOf({ series, number: first }: Key): number {
    const number = this.reader.lastNumber(series);
    const head = series === ENTRY_SERIES ? undefined : decodeHead(this.reader.get({ series, number })!);
    return head === undefined || head.number === number ? number : Math.max(first, head.number);
  }
}

function faultOf(path: string): string | undefined {
  if (!existsSync(path)) return "it is missing";
  let strayKey: string | undefined;
  const { fault } = withPages(path, (pages) =>
    pages.inspect(({ key }) => {
      if (!decodeValueKey(key) && decodeNoteKey(key) === undefined && !key.equals(REMOVED_KEY))
        strayKey = "it has a damaged key";
    }),
  );
  return fault ?? strayKey;
}
