import { blankJournal, decodeEntry, SECTOR_BYTES, type Write } from "../../../packages/log/journal/format.ts";
import type { JournalFile } from "../../../packages/log/ports.ts";
import type { Random } from "../../../testbed/random.ts";
import type { Process } from "./process.ts";
import type { WriteQueue } from "./write-queue.ts";

/** The bytes of a journal's file. It outlives the processes that open it. */
export class MemoryJournal {
  /** Called when a write begins. */
  onWrite: ((sectors: number) => void) | undefined;
  private bytes: Buffer | undefined;
  /** By offset, the entries that were written whole, flushed ones too. */
  private readonly entries = new Map<number, Write[]>();
  private readonly landed: (position: number, writes: Write[]) => void;
  private unsynced: { offset: number; sectors: Uint8Array } | undefined;

  /** `landed` is told of each entry as it becomes durable. */
  constructor(landed: (position: number, writes: Write[]) => void) {
    this.landed = landed;
  }

  writes() {
    return [...this.entries.values()].flat();
  }

  /** The file has torn writes too. The entries are added because a sector's stamp may split a text. */
  contents() {
    return [this.bytes ?? Buffer.of(), ...this.writes().map(({ value }) => value)];
  }

  open(process: Process, queue: WriteQueue): JournalFile {
    const add = (write: () => void, done: () => void) => queue.add({ write, done: () => process.run(done) });
    return {
      read: () => this.bytes,
      create: (bytes, done) =>
        add(
          () => this.replace(blankJournal(bytes)),
          () => done(true),
        ),
      write: (offset, sectors, done) => {
        this.unsynced = { offset, sectors };
        this.onWrite?.(sectors.length / SECTOR_BYTES);
        add(() => this.land(() => true), done);
      },
      remove: (done) => add(() => this.replace(undefined), done),
    };
  }

  /** After a crash, any sectors of a write that was lost may be there after all. Returns whether it was torn. */
  tear(random: Random) {
    return this.unsynced !== undefined && this.land(() => random.chance(0.5));
  }

  private replace(bytes: Buffer | undefined) {
    this.bytes = bytes;
    this.entries.clear();
  }

  private land(isKept: () => boolean) {
    const { offset, sectors } = this.unsynced!;
    this.unsynced = undefined;
    let keptBytes = 0;
    for (let at = 0; at < sectors.length; at += SECTOR_BYTES) {
      if (!isKept()) continue;
      this.bytes!.set(sectors.subarray(at, at + SECTOR_BYTES), offset + at);
      keptBytes += SECTOR_BYTES;
    }
    if (keptBytes < sectors.length) return keptBytes > 0;
    const position = this.bytes!.readUIntLE(offset, 6);
    const { writes } = decodeEntry(this.bytes!.subarray(offset), position) as { writes: Write[] };
    this.entries.set(offset, writes);
    this.landed(position, writes);
    return false;
  }
}
