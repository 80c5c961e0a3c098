import type { Disk } from "../../packages/log/ports.ts";
import type { Process } from "./process.ts";
import type { WriteQueue } from "./write-queue.ts";

/** Told of each change as it becomes durable. */
export interface DiskWatcher {
  put(series: number, number: number, value: Uint8Array): void;
  drop(series: number, from: number): void;
}

/** What is durable on one disk. It outlives the processes that open it. */
export class MemoryDisk {
  private readonly series = new Map<number, Map<number, Uint8Array>>();
  private readonly notes = new Map<string, Uint8Array>();
  private readonly watcher: DiskWatcher | undefined;

  constructor(watcher?: DiskWatcher) {
    this.watcher = watcher;
  }

  get(series: number, number: number) {
    return this.series.get(series)?.get(number);
  }

  open(process: Process, queue: WriteQueue): Disk {
    return {
      put: (series, number, value) => queue.add({ write: () => this.put(series, number, value) }),
      get: (series, number) => this.get(series, number),
      drop: (series, from) => queue.add({ write: () => this.drop(series, from) }),
      counts: () => new Map([...this.series.keys()].map((series) => [series, this.count(series)])),
      putNote: (name, value) => queue.add({ write: () => this.notes.set(name, value) }),
      getNote: (name) => this.notes.get(name),
      whenDurable: (done) => queue.add({ done: () => process.run(done) }),
    };
  }

  private count(series: number) {
    let count = 0;
    while (this.get(series, count) !== undefined) count++;
    return count;
  }

  private put(series: number, number: number, value: Uint8Array) {
    this.series.set(series, (this.series.get(series) ?? new Map<number, Uint8Array>()).set(number, value));
    this.watcher?.put(series, number, value);
  }

  private drop(series: number, from: number) {
    const values = this.series.get(series);
    if (values === undefined) return;
    for (const number of values.keys()) if (number >= from) values.delete(number);
    if (values.size === 0) this.series.delete(series);
    this.watcher?.drop(series, from);
  }
}
