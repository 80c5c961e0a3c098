import type { Disk, StoredValue } from "../../../packages/log/ports.ts";
import type { Process } from "./process.ts";
import type { WriteQueue } from "./write-queue.ts";

const AMPLE = { freeBytes: 1e12, roomBytes: 1e12 };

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
  writtenBytes: number;
  hasRemoved: boolean;
}

const keyOf = (series: number, number: number) => series * 2 ** 32 + number;

/** The first values, up to the one that reaches `maxBytes`. */
function within(values: StoredValue[], maxBytes: number) {
  let total = 0;
  return values.filter(({ bytes }) => (total += bytes) - bytes < maxBytes);
}

/** What is durable on one disk. It outlives the processes that open it. */
export class MemoryDisk {
  private files: File[] = [];
  private readonly notes = new Map<string, Uint8Array>();
  private readonly fileBytes: number;
  private readonly watcher: DiskWatcher | undefined;

  constructor(fileBytes: number, watcher?: DiskWatcher) {
    this.fileBytes = fileBytes;
    this.watcher = watcher;
  }

  get(series: number, number: number) {
    const key = keyOf(series, number);
    return this.files.findLast(({ values }) => values.has(key))?.values.get(key)!.bytes;
  }

  /** Superseded ones too. */
  values() {
    return this.files.flatMap(({ values }) => [...values.values()]);
  }

  open(process: Process, queue: WriteQueue): Disk {
    return {
      put: (series, number, bytes) => queue.add({ write: () => this.put({ series, number, bytes }) }),
      get: (series, number) => this.get(series, number),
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
    for (const { series, number } of this.values()) counts.set(series, Math.max(counts.get(series) ?? 0, number + 1));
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
    this.files.push({ id: (this.files.at(-1)?.id ?? 0) + 1, values: new Map(), writtenBytes: 0, hasRemoved: false });
  }

  private writableFile() {
    if ((this.files.at(-1)?.writtenBytes ?? Infinity) >= this.fileBytes) this.roll();
    return this.files.at(-1)!;
  }

  private putNote(name: string, value: Uint8Array) {
    this.writableFile();
    this.notes.set(name, value);
  }

  private put(value: Value) {
    const file = this.writableFile();
    file.values.set(keyOf(value.series, value.number), value);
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
