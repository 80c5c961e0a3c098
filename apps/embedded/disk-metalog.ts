import { firstEntry, keepEntriesFrom } from "../../packages/log/kept-entries.ts";
import { type AppendOutcome, type Disk, ENTRY_SERIES, type Metalog, type Trimmed } from "../../packages/log/ports.ts";
import { invariant } from "../../packages/primitives/invariant.ts";

const READ_ENTRIES = 1024;

/**
 * The metalog of a single process, kept in the same files as its batches. A disk keeps the order of writes, so a cut is
 * never durable before the batches that it orders, and it usually shares their commit.
 */
export class DiskMetalog implements Metalog {
  private readonly disk: Disk;
  private readonly later: (task: () => void) => void;
  private written: number;
  private durable: number;

  constructor(disk: Disk, later: (task: () => void) => void = (task) => void setImmediate(task)) {
    this.disk = disk;
    this.later = later;
    this.written = this.durable = disk.counts().get(ENTRY_SERIES) ?? 0;
  }

  append(after: number, entry: Uint8Array, done: (outcome: AppendOutcome) => void): void {
    if (after !== this.written) return this.disk.whenDurable(() => done("conflict"));
    this.disk.put(ENTRY_SERIES, this.written++, entry);
    this.disk.whenDurable(() => {
      invariant(this.durable === after, "the metalog's position rises by one");
      this.durable++;
      done("appended");
    });
  }

  trim(before: number): void {
    keepEntriesFrom(this.disk, before);
  }

  read(from: number, done: (entries: Uint8Array[] | Trimmed) => void): void {
    const first = firstEntry(this.disk);
    if (from < first) return this.later(() => done({ first }));
    const entries: Uint8Array[] = [];
    for (let position = from; position <= this.durable && entries.length < READ_ENTRIES; position++) {
      // A lost entry is given as an empty one. Followers find that unreadable, and report it.
      entries.push(this.disk.get(ENTRY_SERIES, position - 1) ?? new Uint8Array(0));
    }
    this.later(() => done(entries));
  }
}
