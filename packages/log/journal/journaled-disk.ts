import type { Disk, DiskFile, FileStore, JournalFile, ReadRange, Space, StoredValue } from "../ports.ts";
import {
  decodeMark,
  encodeEntry,
  encodeMark,
  journalBytes,
  MARK_NOTE,
  maxEntryBytes,
  offsetOf,
  positionAfter,
  recover,
  storedBytes,
  type Write,
  writeBytes,
} from "./format.ts";

/**
 * Handing writes to the files blocks the event loop for a microsecond or two each, so no more than this many gather.
 */
const FLUSH_WRITES = 1024;
/** After a journal could not be made, so many commits go to the files before the next try. */
const COMMITS_BEFORE_RETRY = 1000;

export interface JournalOptions {
  store: FileStore;
  file: JournalFile;
  ringBlocks: number;
  /** Runs a task once the writes that follow from this one, such as a batch's cut, have been made. */
  soon: (task: () => void) => void;
  /** Runs a task after I/O has had a turn. */
  later: (task: () => void) => void;
  /** Called at the start if acknowledged writes may be lost. It may throw, which leaves the journal as it is. */
  damaged: (fault: string) => void;
}

/** Writes that become durable together, then perhaps a change to the files, then callbacks. */
interface Commit {
  writes: Write[];
  bytes: number;
  change: (() => void) | "remove the journal" | undefined;
  waiting: (() => void)[];
}

/**
 * A `Disk` that makes a small commit durable with one write to a journal, and flushes the journal to the files in the
 * background. One commit runs at a time, and all that arrives meanwhile shares the next.
 *
 * Any other commit goes straight to the files, behind all that the journal has and a mark that says so. So a start
 * replays only puts that came after the last drop, roll or unlink, and replaying those twice does no harm.
 */
export class JournaledDisk implements Disk {
  private readonly options: JournalOptions;
  private readonly store: FileStore;
  private readonly queue: Commit[] = [];
  private running: Commit | undefined;
  private isScheduled: boolean = false;
  /** The writes that are durable in the journal, and that the store has not been given. */
  private unflushed: Write[] = [];
  private unflushedBytes: number = 0;
  private queuedBytes: number = 0;
  /** What reads must see, until the store has it durably. */
  private readonly values: Map<number, Map<number, Uint8Array>> = new Map();
  private readonly notes: Map<string, Uint8Array> = new Map();
  /** Memory for the entry that is being written. It exists while the journal does. */
  private sectors: Buffer | undefined;
  /** Where the next entry goes, where the last mark stands, and where the last durable one does. */
  private position: number;
  private flushedPosition: number;
  private freedPosition: number;
  private commitsUntilRetry: number = 0;
  private journalDamages: number = 0;

  constructor(options: JournalOptions) {
    this.options = options;
    this.store = options.store;
    const mark = decodeMark(this.store.getNote(MARK_NOTE));
    const file = options.file.read();
    const { writes, position, fault } = recover(file, mark);
    if (fault !== undefined) {
      this.journalDamages++;
      options.damaged(fault);
    }
    this.position = this.flushedPosition = this.freedPosition = position;
    this.keep(writes);
    // A new journal is made for this run, so that the sectors of a torn write never join a later entry's.
    if (file !== undefined || mark.ringBlocks > 0) this.openCommit().change = "remove the journal";
  }

  get damages(): number {
    return this.store.damages + this.journalDamages;
  }

  put(series: number, number: number, value: Uint8Array): void {
    this.add({ series, number, value });
  }

  get(series: number, number: number): Uint8Array | undefined {
    const value = this.values.get(series)?.get(number);
    if (value === undefined) return this.store.get(series, number);
    // A cache that kept the view would keep its whole entry.
    const copy = Buffer.allocUnsafeSlow(value.length);
    copy.set(value);
    return copy;
  }

  readRanges<Result>(series: number, number: number, use: (read: ReadRange) => Result): Result | undefined {
    const value = this.values.get(series)?.get(number);
    if (value === undefined) return this.store.readRanges(series, number, use);
    return use((from, to) => value.subarray(from, to));
  }

  drop(series: number, from: number): void {
    this.openCommit().change = (): void => this.store.drop(series, from);
  }

  counts(): Map<number, number> {
    const counts = this.store.counts();
    for (const [series, values] of this.values)
      for (const number of values.keys()) counts.set(series, Math.max(counts.get(series) ?? 0, number + 1));
    return counts;
  }

  putNote(name: string, value: Uint8Array): void {
    this.add({ name, value });
  }

  getNote(name: string): Uint8Array | undefined {
    return this.notes.get(name) ?? this.store.getNote(name);
  }

  whenDurable(done: () => void): void {
    (this.queue.at(-1) ?? this.running ?? this.openCommit()).waiting.push(done);
  }

  /** The space as it will be once the files have every write made so far. */
  space(): Space {
    const { freeBytes, roomBytes } = this.store.space();
    const owedBytes = this.queuedBytes + this.unflushedBytes;
    return { freeBytes: freeBytes - owedBytes, roomBytes: roomBytes - owedBytes };
  }

  files(): number[] {
    return this.store.files();
  }

  describe(id: number): DiskFile {
    const file = this.store.describe(id);
    if (file.isNewest) file.bytes += this.unflushedBytes;
    return file;
  }

  list(id: number, after: StoredValue | undefined, maxValues: number, maxBytes: number): StoredValue[] {
    const listed = this.store.list(id, after, maxValues, maxBytes);
    for (const value of listed) value.isSuperseded ||= this.isUnflushed(value);
    return listed;
  }

  roll(): void {
    this.openCommit().change = (): void => this.store.roll();
  }

  unlink(id: number): void {
    this.openCommit().change = (): void => this.store.unlink(id);
  }

  flush(): void {
    this.openCommit().change = (): void => {};
  }

  removeJournal(): void {
    // A commit that is running may be making one.
    if (this.sectors !== undefined || this.running !== undefined || this.queue.length > 0)
      this.openCommit().change = "remove the journal";
  }

  /** A write that is being flushed does not count. The value in the file may be that very write, and its only copy. */
  private isUnflushed({ series, number }: StoredValue): boolean {
    if (!this.values.get(series)?.has(number)) return false;
    return this.unflushed.some((write) => "series" in write && write.series === series && write.number === number);
  }

  private add(write: Write): void {
    const commit = this.openCommit();
    const bytes = writeBytes(write);
    commit.writes.push(write);
    commit.bytes += bytes;
    this.queuedBytes += bytes;
  }

  private openCommit(): Commit {
    const last = this.queue.at(-1);
    if (last !== undefined && last.change === undefined) return last;
    const commit: Commit = { writes: [], bytes: 0, change: undefined, waiting: [] };
    this.queue.push(commit);
    this.schedule();
    return commit;
  }

  private schedule(): void {
    if (this.isScheduled || this.running !== undefined || this.queue.length === 0) return;
    this.isScheduled = true;
    this.options.soon(this.start);
  }

  private readonly start = (): void => {
    const commit = (this.running = this.queue.shift()!);
    this.isScheduled = false;
    if (commit.writes.length === 0 && commit.change === undefined) this.options.later(this.finish);
    else if (!this.suitsJournal(commit)) this.writeToStore(commit);
    else if (this.sectors === undefined) this.makeJournal(commit);
    else this.writeToJournal(commit, this.sectors);
  };

  private readonly finish = (): void => {
    const { waiting } = this.running!;
    this.running = undefined;
    for (const done of waiting) done();
    this.schedule();
  };

  /** A full disk bypasses the journal, so that it never holds more than the files have room for. */
  private suitsJournal({ change, bytes }: Commit): boolean {
    const { ringBlocks } = this.options;
    const stored = storedBytes(bytes);
    if (change !== undefined || stored > maxEntryBytes(ringBlocks)) return false;
    const isOverwriting = positionAfter(this.position, stored, ringBlocks) - this.freedPosition > ringBlocks;
    return !isOverwriting && this.space().roomBytes > (this.sectors === undefined ? journalBytes(ringBlocks) : 0);
  }

  private makeJournal(commit: Commit): void {
    const { file, ringBlocks } = this.options;
    if (this.commitsUntilRetry-- > 0) return this.writeToStore(commit);
    file.create(journalBytes(ringBlocks), (isMade) => {
      if (isMade) {
        this.sectors = Buffer.allocUnsafeSlow(maxEntryBytes(ringBlocks));
        this.flushToStore();
      } else this.commitsUntilRetry = COMMITS_BEFORE_RETRY;
      this.writeToStore(commit);
    });
  }

  private writeToJournal({ writes, bytes }: Commit, memory: Buffer): void {
    const { file, ringBlocks } = this.options;
    const sectors = memory.subarray(0, storedBytes(bytes));
    encodeEntry(this.position, writes, bytes, sectors);
    file.write(offsetOf(this.position, ringBlocks), sectors, () => {
      this.position = positionAfter(this.position, sectors.length, ringBlocks);
      this.queuedBytes -= bytes;
      this.keep(writes);
      if (this.position - this.flushedPosition >= ringBlocks / 2 || this.unflushed.length >= FLUSH_WRITES)
        this.flushToStore();
      this.finish();
    });
  }

  private writeToStore({ writes, bytes, change }: Commit): void {
    const isRemoving = change === "remove the journal";
    if (isRemoving) this.sectors = undefined;
    if (isRemoving || this.unflushed.length > 0) this.flushToStore();
    this.queuedBytes -= bytes;
    this.give(writes);
    if (!isRemoving) change?.();
    this.store.whenDurable(isRemoving ? (): void => this.options.file.remove(this.finish) : this.finish);
  }

  /**
   * Gives the store what only the journal has, and then the mark. Their part of the ring is free once that is durable.
   */
  private flushToStore(): void {
    const { unflushed, position } = this;
    const ringBlocks = this.sectors === undefined ? 0 : this.options.ringBlocks;
    [this.unflushed, this.unflushedBytes, this.flushedPosition] = [[], 0, position];
    this.give(unflushed);
    this.store.putNote(MARK_NOTE, encodeMark({ position, ringBlocks }));
    this.store.whenDurable(() => {
      this.freedPosition = position;
      this.forget(unflushed);
    });
  }

  private give(writes: Write[]): void {
    for (const write of writes) {
      if ("name" in write) this.store.putNote(write.name, write.value);
      else this.store.put(write.series, write.number, write.value);
    }
  }

  private keep(writes: Write[]): void {
    for (const write of writes) {
      this.unflushed.push(write);
      this.unflushedBytes += write.value.length;
      if ("name" in write) this.notes.set(write.name, write.value);
      else if (this.values.has(write.series)) this.values.get(write.series)!.set(write.number, write.value);
      else this.values.set(write.series, new Map([[write.number, write.value]]));
    }
  }

  /** Keeps a value that a later entry has replaced. */
  private forget(writes: Write[]): void {
    for (const write of writes) {
      if (!("name" in write)) {
        const values = this.values.get(write.series)!;
        if (values.get(write.number) === write.value) values.delete(write.number);
        if (values.size === 0) this.values.delete(write.series);
      } else if (this.notes.get(write.name) === write.value) this.notes.delete(write.name);
    }
  }
}
