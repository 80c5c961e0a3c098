import { type BatchHead, headOf } from "../../../packages/log/batch.ts";
import type { Progress } from "../../../packages/log/entry.ts";
import { type Disk, ENTRY_SERIES, type Host } from "../../../packages/log/ports.ts";
import type { LogState } from "../../../packages/log/state.ts";
import type { Timing } from "../../../packages/log/timing.ts";
import { invariant } from "../../../packages/primitives/invariant.ts";

/** Beyond these limits batches are dropped, as if the bus had lost them, and their writers send them again. */
const MAX_UNSYNCED_BYTES = 64 * 1024 * 1024;
const MAX_EARLY_BYTES = 32 * 1024 * 1024;
/** How far back from a copy's end a start looks for an intact batch. */
const MAX_DAMAGED_AT_END = 100_000;

/** What repair, reclaim and the scrub all work with. */
export interface StorageContext {
  host: Host;
  disk: Disk;
  state: LogState;
  timing: Timing;
  copies: Copies;
}

interface Copy {
  /** How many batches have been passed to the disk, durable or not. */
  written: number;
  /** How many batches, and their records, are durable, with no gap from the segment's start. */
  batches: number;
  records: number;
  /** Batches that arrived out of order. They wait in memory for those before them. */
  early: Map<number, { head: BatchHead; bytes: Uint8Array }>;
}

/** This server's copies of segments. Each is written in order, so a count of batches describes it fully. */
export class Copies {
  private readonly disk: Disk;
  private readonly sharesCommit: boolean;
  private readonly grew: (segment: number) => void;
  private readonly copies: Map<number, Copy> = new Map();
  private unsyncedBytes: number = 0;
  private earlyBytes: number = 0;

  /**
   * With `sharesCommit` the metalog is on this same disk. A cut is then written after the batches that it orders and
   * cannot be durable without them, so they count as durable at once. `grew` is called when a durable count rises.
   */
  constructor(disk: Disk, sharesCommit: boolean, grew: (segment: number) => void) {
    this.disk = disk;
    this.sharesCommit = sharesCommit;
    this.grew = grew;
    for (const [segment, count] of disk.counts()) if (segment !== ENTRY_SERIES) this.recover(segment, count);
  }

  segments(): number[] {
    return [...this.copies.keys()];
  }

  written(segment: number): number {
    return this.copies.get(segment)?.written ?? 0;
  }

  /** Whether later batches wait in memory for one that has not come. */
  hasGap(segment: number): boolean {
    return (this.copies.get(segment)?.early.size ?? 0) > 0;
  }

  progress(segment: number): Progress {
    const copy = this.copies.get(segment);
    return [segment, copy?.batches ?? 0, copy?.records ?? 0];
  }

  /** Takes a verified batch, in any order and any number of times. */
  add(head: BatchHead, bytes: Uint8Array): void {
    const copy = this.copyOf(head.segment);
    if (head.number < copy.written || copy.early.has(head.number)) return;
    if (head.number > copy.written) {
      if (this.earlyBytes > MAX_EARLY_BYTES) return;
      copy.early.set(head.number, { head, bytes });
      this.earlyBytes += bytes.length;
    } else if (this.sharesCommit || this.unsyncedBytes <= MAX_UNSYNCED_BYTES) {
      this.write(copy, head, bytes);
      for (let next = copy.early.get(copy.written); next !== undefined; next = copy.early.get(copy.written)) {
        this.takeEarly(copy, next.head.number);
        this.write(copy, next.head, next.bytes);
      }
    }
  }

  /** Truncates a copy to a sealed segment's length, which drops the batches that no cut ordered. */
  endAt([segment, batches, records]: Progress): void {
    const copy = this.copies.get(segment);
    if (copy === undefined) return;
    for (const number of copy.early.keys()) if (number >= batches) this.takeEarly(copy, number);
    if (copy.written <= batches) return;
    copy.written = batches;
    if (copy.batches >= batches) Object.assign(copy, { batches, records });
    this.disk.drop(segment, batches);
  }

  /** For an erasure, which would miss the batches that wait in memory. They are sent again, or fetched. */
  dropEarly(): void {
    for (const copy of this.copies.values()) for (const number of copy.early.keys()) this.takeEarly(copy, number);
  }

  drop(segment: number): void {
    this.endAt([segment, 0, 0]);
    this.copies.delete(segment);
  }

  private recover(segment: number, count: number): void {
    const copy = this.copyOf(segment);
    // A last batch that is damaged does not count, and so is fetched again like any that is missing.
    for (let number = count - 1; number >= Math.max(0, count - MAX_DAMAGED_AT_END); number--) {
      const head = headOf({ segment, number }, this.disk.get(segment, number));
      if (head === undefined) continue;
      copy.written = copy.batches = number + 1;
      copy.records = head.firstSlot + head.slots;
      return;
    }
  }

  private copyOf(segment: number): Copy {
    const copy = this.copies.get(segment) ?? { written: 0, batches: 0, records: 0, early: new Map() };
    this.copies.set(segment, copy);
    return copy;
  }

  private takeEarly(copy: Copy, number: number): void {
    this.earlyBytes -= copy.early.get(number)!.bytes.length;
    copy.early.delete(number);
  }

  private write(copy: Copy, head: BatchHead, bytes: Uint8Array): void {
    invariant(head.number === copy.written, "a copy is written in order, with no gap");
    copy.written++;
    this.disk.put(head.segment, head.number, bytes);
    if (this.sharesCommit) return this.count(copy, head);
    this.unsyncedBytes += bytes.length;
    this.disk.whenDurable(() => {
      this.unsyncedBytes -= bytes.length;
      this.count(copy, head);
    });
  }

  private count(copy: Copy, head: BatchHead): void {
    if (head.number >= copy.written) return;
    copy.batches = head.number + 1;
    copy.records = head.firstSlot + head.slots;
    this.grew(head.segment);
  }
}
