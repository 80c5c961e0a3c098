import type { Book, Condition, LogRecord, NewRecord, ReadOptions } from "../../index.ts";
import { ChangeNotifier, hasCode } from "../../internal.ts";
import { checkFormat } from "../bookkeeping/books.ts";
import { retryOutages } from "../bookkeeping/retry.ts";
import { SNAPSHOT_TAG } from "../bookkeeping/snapshot.ts";
import { FAULT_TAG } from "../pool/visit.ts";
import { type ControlAddress, type ControlSettings, foreignDataError } from "./control.ts";
import { CONTROL_FORMAT, type ControlEntry, foldControl, type GroupState, initialState, tagOf } from "./group-state.ts";

type Stored = ControlEntry & { format: number; id: string };

type TakeOptions = Pick<ReadOptions, "follow" | "linearizable" | "signal">;

interface NextAppend {
  records?: readonly (NewRecord & { book: string })[] | undefined;
  /** More tags for each entry. */
  tags?: string[];
  signal: AbortSignal;
}

export interface EntryObserver {
  loaded(): void;
  saw(entry: ControlEntry): void;
}

const SNAPSHOT_EVERY_RECORDS = 256;
/** Four for each partition of the largest group. It is bounded because folding a record searches the members. */
const MAX_MEMBERS = 4096;

/** Reads a control book, folds its entries into a `GroupState`, and appends new ones. */
export class ControlBook {
  readonly book: Book;
  readonly settings: ControlSettings;
  /** Notified whenever the state has changed. */
  readonly changes: ChangeNotifier = new ChangeNotifier();
  state: GroupState;
  /** How many entries a reader must fold after the latest snapshot. */
  sinceSnapshot: number = 0;
  private readonly control: ControlAddress;
  /** The position of the state in the latest snapshot. */
  private snapshotAt: number = 0;
  /** Set while `follow` runs. */
  private observer: EntryObserver | undefined;

  private constructor(control: ControlAddress, book: Book, settings: ControlSettings) {
    this.control = control;
    this.book = book;
    this.settings = settings;
    this.state = initialState(settings);
  }

  /** Reads to the present end. A book that was just made is taken as empty, and what it has comes with later reads. */
  static async read(control: ControlAddress, settings: ControlSettings, signal?: AbortSignal): Promise<ControlBook> {
    const read = new ControlBook(control, await control.book(signal), settings);
    if (settings.isNew !== true) await read.load(signal);
    return read;
  }

  get isSnapshotDue(): boolean {
    return this.sinceSnapshot >= SNAPSHOT_EVERY_RECORDS;
  }

  get isFollowing(): boolean {
    return this.observer !== undefined;
  }

  record(entry: ControlEntry, ...tags: string[]): NewRecord & { book: string } {
    const data: Stored = { format: CONTROL_FORMAT, id: this.settings.id, ...entry };
    return { book: this.book.name, tags: [tagOf(entry), ...tags], data };
  }

  /** Appends an entry, unless one of the conditions on this book fails. Gives its seq. */
  async append(entry: ControlEntry, conditions: Condition[], signal?: AbortSignal, ...tags: string[]): Promise<number> {
    const { book } = this;
    const unless = conditions.map((condition) => ({ ...condition, book: book.name }));
    return (await book.tenant.append(this.record(entry, ...tags), { unless, overdraft: "upkeep", signal })).last;
  }

  /**
   * Appends `records` and then the entries, unless the book has any record that the state lacks. So the entries can be
   * folded with no read, which lets a sole member do without a subscription. Gives the last seq.
   */
  async appendNext(entries: ControlEntry[], { records = [], tags = [], signal }: NextAppend): Promise<number> {
    const { book } = this;
    const all = [...records, ...entries.map((entry) => this.record(entry, ...tags))];
    const unless = [{ book: book.name, after: this.state.position }];
    const overdraft = records.length > 0 ? "drain" : "upkeep";
    const { last, time } = await book.tenant.append(all, { unless, overdraft, signal });
    for (const [at, entry] of entries.entries()) this.apply(entry, last - entries.length + 1 + at, time);
    this.changes.notify();
    return last;
  }

  /** Keeps the state current until the signal aborts. */
  async follow(observer: EntryObserver, signal: AbortSignal): Promise<void> {
    this.observer = observer;
    try {
      for (;;) {
        observer.loaded();
        this.changes.notify();
        if (await this.takeUnlessTrimmed({ follow: true, signal })) return;
        await retryOutages(signal, () => this.load(signal));
      }
    } finally {
      this.observer = undefined;
    }
  }

  /** Waits until the state includes the record at `seq`. */
  async reach(seq: number, signal: AbortSignal): Promise<void> {
    if (!this.isFollowing && this.state.position < seq) await this.sync(signal);
    await this.changes.until(() => this.state.position >= seq, signal);
  }

  /** Waits until the state includes all that has been written. */
  async sync(signal: AbortSignal): Promise<void> {
    if (this.isFollowing) {
      const { last } = await retryOutages(signal, () => this.book.tail({ linearizable: true, signal }));
      return this.reach(last, signal);
    }
    await retryOutages(signal, async () => {
      if (!(await this.takeUnlessTrimmed({ linearizable: true, signal }))) await this.load(signal);
    });
    this.changes.notify();
  }

  /** Writes a snapshot. It trims only to the previous one, so the trim seldom overtakes a reader or a condition. */
  async snapshot(signal: AbortSignal): Promise<void> {
    const { state, snapshotAt: through } = this;
    // The condition keeps a snapshot of an older state from following a newer one.
    const unless = [{ tag: SNAPSHOT_TAG, after: state.position }];
    const last = await this.append({ type: "snapshot", roster: state }, unless, signal);
    if (through > 0) await this.book.trim({ through, signal });
    await this.reach(last, signal);
  }

  private async load(signal: AbortSignal | undefined): Promise<void> {
    for (let tried = -1; ; tried = this.snapshotAt) {
      try {
        const latest = await this.book.readPrev({ tag: SNAPSHOT_TAG, signal });
        const entry = latest && (await this.entryOf(latest, signal));
        if (entry?.type === "snapshot") this.restore(entry.roster);
        return await this.take({ signal });
      } catch (error) {
        if (!hasCode(error, "trimmed")) throw this.control.explained(error);
        await this.checkSame(signal);
        if (tried === this.snapshotAt) throw error;
      }
    }
  }

  private restore(state: GroupState): void {
    const isWhole = state?.slots?.length === this.settings.partitions && state.members?.length <= MAX_MEMBERS;
    if (!isWhole) throw foreignDataError(this.book.name);
    this.snapshotAt = state.position;
    if (state.position > this.state.position) this.state = state;
  }

  private async takeUnlessTrimmed(options: TakeOptions): Promise<boolean> {
    try {
      await this.take(options);
      return true;
    } catch (error) {
      if (!hasCode(error, "trimmed")) throw this.control.explained(error);
      return false;
    }
  }

  private async take(options: TakeOptions): Promise<void> {
    for await (const { records, cursor } of this.book.pages({ ...options, after: this.state.position })) {
      for (const record of records) {
        if (record.tags.includes(FAULT_TAG)) continue;
        const entry = this.isOwn(record) ? record.data : await this.entryOf(record, options.signal);
        if (entry !== undefined) this.apply(entry, record.seq, record.time);
      }
      this.state.position = Math.max(this.state.position, cursor);
      if (records.length > 0) this.changes.notify();
    }
  }

  /** An entry may come twice, since a read may be under way while `appendNext` folds it. */
  private apply(entry: ControlEntry, seq: number, time: string): void {
    if (seq <= this.state.position) return;
    try {
      foldControl(this.state, entry, seq, time);
    } catch (error) {
      throw foreignDataError(this.book.name, error);
    }
    if (this.state.members.length > MAX_MEMBERS) throw foreignDataError(this.book.name);
    this.observer?.saw(entry);
    this.sinceSnapshot = entry.type === "snapshot" ? 0 : this.sinceSnapshot + 1;
    if (entry.type === "snapshot") this.snapshotAt = entry.roster.position;
  }

  private isOwn(record: LogRecord): record is LogRecord<Stored> {
    const data = record.data as Partial<Stored> | null;
    checkFormat(this.book.name, data?.format, CONTROL_FORMAT);
    return data?.id === this.settings.id;
  }

  /** Another id means that the book was deleted and made again, and that this reader or the writer is stale. */
  private async entryOf(record: LogRecord, signal: AbortSignal | undefined): Promise<ControlEntry | undefined> {
    if (this.isOwn(record)) return record.data;
    await this.checkSame(signal);
    return undefined;
  }

  private async checkSame(signal: AbortSignal | undefined): Promise<void> {
    const { metadata } = await this.book.get({ signal });
    if (metadata?.id !== this.settings.id) throw this.control.deletedError();
  }
}
