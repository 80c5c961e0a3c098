import assert from "node:assert";
import { decodeMark, MARK_NOTE, type Write } from "../../../packages/log/journal/format.ts";
import { JournaledDisk } from "../../../packages/log/journal/journaled-disk.ts";
import type { Disk, FileStore, StoredValue } from "../../../packages/log/ports.ts";
import { MemoryJournal } from "./memory-journal.ts";
import type { Process } from "./process.ts";
import type { WriteQueue } from "./write-queue.ts";

const AMPLE = { freeBytes: 1e12, roomBytes: 1e12 };
/** Small files get a small ring, which is often full. */
const BYTES_PER_RING_BLOCK = 128;
const MAX_RING_BLOCKS = 32;

/** Told of each change as it becomes durable. */
export interface DiskWatcher {
  put(series: number, number: number, value: Uint8Array): void;
  drop(series: number, from: number): void;
}

interface Value {
  series: number;
  number: number;
  bytes: Uint8Array;
}

interface File {
  id: number;
  values: Map<number, Value>;
  /** As in the free pages of a real file, a value that was replaced or dropped stays until the file goes. */
  written: Uint8Array[];
  writtenBytes: number;
  hasRemoved: boolean;
}

const keyOf = (series: number, number: number) => series * 2 ** 32 + number;

const valuesIn = (writes: Write[]): Value[] =>
  writes.flatMap((write) =>
    "name" in write ? [] : { series: write.series, number: write.number, bytes: write.value },
  );

/** The first values, up to the one that reaches `maxBytes`. */
function within(values: StoredValue[], maxBytes: number) {
  let total = 0;
  return values.filter(({ bytes }) => (total += bytes) - bytes < maxBytes);
}

/** What is durable on one disk. It outlives the processes that open it. */
export class MemoryDisk {
  readonly journal = new MemoryJournal((position, writes) => this.noteJournaled(position, writes));
  private files: File[] = [];
  /** The values that are durable in the journal, and that the files' mark does not cover. */
  private readonly journaled = new Map<number, Value & { position: number }>();
  private readonly notes = new Map<string, Uint8Array>();
  private readonly fileBytes: number;
  private readonly watcher: DiskWatcher | undefined;

  constructor(fileBytes: number, watcher?: DiskWatcher) {
    this.fileBytes = fileBytes;
    this.watcher = watcher;
  }

  get(series: number, number: number) {
    const key = keyOf(series, number);
    return this.journaled.get(key)?.bytes ?? this.inFiles(key);
  }

  /** Superseded ones too, and those whose bytes linger in the journal. */
  values() {
    return [...this.filed(), ...valuesIn(this.journal.writes())];
  }

  /** All the bytes that a search of the files would meet. */
  fileContents() {
    return [...this.files.flatMap(({ written }) => written), ...this.notes.values()];
  }

  /** The real journal, in front of these files. Each has its own queue, so either may be ahead at a crash. */
  open(process: Process, filesQueue: WriteQueue, journalQueue: WriteQueue): Disk {
    const disk = new JournaledDisk({
      store: this.openFiles(process, filesQueue),
      file: this.journal.open(process, journalQueue),
      ringBlocks: Math.min(Math.ceil(this.fileBytes / BYTES_PER_RING_BLOCK), MAX_RING_BLOCKS),
      soon: (task) => process.after(0, task),
      later: (task) => process.after(0, task),
      damaged: (fault) => assert.fail(`durability: a crash has damaged a journal: ${fault}`),
    });
    for (const { series, number, bytes } of this.journaled.values()) {
      const isKept = Buffer.compare(disk.get(series, number) ?? Buffer.of(), bytes) === 0;
      assert(isKept, `durability: value ${series}.${number} was synced to a journal, and is not replayed`);
    }
    return disk;
  }

  private noteJournaled(position: number, writes: Write[]) {
    for (const { series, number, bytes } of valuesIn(writes)) {
      this.journaled.set(keyOf(series, number), { series, number, bytes, position });
      this.watcher?.put(series, number, bytes);
    }
  }

  private inFiles(key: number) {
    return this.files.findLast(({ values }) => values.has(key))?.values.get(key)!.bytes;
  }

  private filed() {
    return this.files.flatMap(({ values }) => [...values.values()]);
  }

  private openFiles(process: Process, queue: WriteQueue): FileStore {
    return {
      put: (series, number, bytes) => queue.add({ write: () => this.put({ series, number, bytes }) }),
      get: (series, number) => this.inFiles(keyOf(series, number)),
      readRanges: (series, number, use) => {
        const value = this.inFiles(keyOf(series, number));
        return value && use((from, to) => value.subarray(from, to));
      },
      drop: (series, from) => queue.add({ write: () => this.drop(series, from) }),
      counts: () => this.counts(),
      putNote: (name, value) => queue.add({ write: () => this.putNote(name, value) }),
      getNote: (name) => this.notes.get(name),
      whenDurable: (done) => queue.add({ done: () => process.run(done) }),
      space: () => AMPLE,
      damages: 0,
      files: () => this.files.map(({ id }) => id),
      describe: (id) => {
        const { writtenBytes: bytes, hasRemoved } = this.files.find((file) => file.id === id)!;
        return { id, bytes, hasRemoved, isNewest: id === this.files.at(-1)!.id, isDamaged: false };
      },
      list: (id, after, maxValues, maxBytes) => within(this.list(id, after).slice(0, Math.min(maxValues, 5)), maxBytes),
      roll: () => queue.add({ write: () => this.roll() }),
      unlink: (id) => queue.add({ write: () => void (this.files = this.files.filter((file) => file.id !== id)) }),
    };
  }

  private counts() {
    const counts = new Map<number, number>();
    for (const { series, number } of this.filed()) counts.set(series, Math.max(counts.get(series) ?? 0, number + 1));
    return counts;
  }

  private list(id: number, after: StoredValue | undefined): StoredValue[] {
    const start = after === undefined ? -1 : keyOf(after.series, Math.min(after.number, 2 ** 32 - 1));
    const later = [...this.files.find((file) => file.id === id)!.values].filter(([key]) => key > start);
    later.sort(([a], [b]) => a - b);
    return later
      .filter(([, { series }]) => series === later[0]![1].series)
      .map(([key, { series, number, bytes }]) => {
        const isSuperseded = this.files.some((file) => file.id > id && file.values.has(key));
        return { series, number, bytes: bytes.length, isSuperseded };
      });
  }

  private roll() {
    this.files.push({
      id: (this.files.at(-1)?.id ?? 0) + 1,
      values: new Map(),
      written: [],
      writtenBytes: 0,
      hasRemoved: false,
    });
  }

  private writableFile() {
    if ((this.files.at(-1)?.writtenBytes ?? Infinity) >= this.fileBytes) this.roll();
    return this.files.at(-1)!;
  }

  private putNote(name: string, value: Uint8Array) {
    this.writableFile();
    this.notes.set(name, value);
    if (name !== MARK_NOTE) return;
    const mark = decodeMark(value);
    for (const [key, { position }] of this.journaled) if (position < mark.position) this.journaled.delete(key);
  }

  private put(value: Value) {
    const file = this.writableFile();
    file.values.set(keyOf(value.series, value.number), value);
    file.written.push(value.bytes);
    file.writtenBytes += value.bytes.length;
    this.watcher?.put(value.series, value.number, value.bytes);
  }

  private drop(series: number, from: number) {
    let hasDropped = false;
    for (const file of this.files) {
      for (const [key, value] of file.values) {
        if (value.series === series && value.number >= from) hasDropped = file.hasRemoved = file.values.delete(key);
      }
    }
    if (hasDropped) this.watcher?.drop(series, from);
  }
}
