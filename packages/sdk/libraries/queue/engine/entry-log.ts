import { linkedAbort } from "../../../../primitives/abort.ts";
import {
  type Appended,
  type AppendOptions,
  type Book,
  type LogRecord,
  type NewRecord,
  type RecordPage,
  WeftlogError,
} from "../../../index.ts";
import { ChangeNotifier, hasCode } from "../../../internal.ts";
import { checkFormat, foreignContent } from "../../bookkeeping/books.ts";
import { randomId } from "../../bookkeeping/ids.ts";
import { replay, type ReplayBase } from "../../bookkeeping/replay.ts";
import { isConflict, isOutage, retryOutages } from "../../bookkeeping/retry.ts";
import { SNAPSHOT_TAG } from "../../bookkeeping/snapshot.ts";
import { nextSlice } from "../../handlers/next-task.ts";
import type { Visit } from "../../pool/visit.ts";
import { foldEntry, type FoldOutcome } from "../core/fold.ts";
import { packState, unpackPart } from "../core/packing.ts";
import type { QueueBook } from "../core/queue-book.ts";
import {
  BASE_TAG,
  ENTRY_TAG,
  isWellFormed,
  QUEUE_FORMAT,
  type QueueEntry,
  type QueueSettings,
  type StoredEntry,
} from "../core/records.ts";
import { type MessageSlot, QueueState } from "../core/state.ts";

export interface WrittenEntry {
  seq: number;
  /** Absent if a trim overtook this handle, so that it learned the entry's effect only from a snapshot. */
  outcome: FoldOutcome | undefined;
}

type WriteTerms = Pick<AppendOptions, "unless" | "overdraft">;

const UPKEEP: WriteTerms = { overdraft: "upkeep" };
/**
 * The name of a view: the state, cached as an entry's auxiliary data so that a new handle replays less. Format 1 used
 * another name. Its views lack the counts of crashes, which a replay of the same entries finds.
 */
const VIEW = "queue-2";
const VIEW_EVERY_ENTRIES = 128;
/** A larger state costs more to pack than its view saves. */
const MAX_VIEW_SLOTS = 1024;
/** The subscription stays open for this long after the last pop, so that successive pops share it. */
const LINGER_MS = 100;
/** A claim of a few bytes can give out a thousand messages, so a fold yields whenever it has given out this many. */
const SLICE_MESSAGES = 4096;

/**
 * Folds a queue's entries into one handle's state, and appends new ones. It subscribes only while pops wait, and
 * never in a visit, which reads after its own writes and when it is woken.
 */
export class EntryLog {
  readonly book: Book;
  readonly title: string;
  readonly settings: QueueSettings;
  readonly signal: AbortSignal;
  readonly visit: Visit | undefined;
  /** Whether messages' JSON is given as `JsonText`, and not parsed. */
  readonly keepsText: boolean;
  /** Notified whenever the state has changed. */
  readonly changes: ChangeNotifier = new ChangeNotifier();
  state: QueueState;
  /** When another handle last claimed, by the monotonic clock. */
  otherClaimAtMs: number = -Infinity;
  /** Called with the messages of a claim that was written although its append failed, so that no pop gets them. */
  onOrphans: (claimed: MessageSlot[]) => void = () => {};
  onWritten: () => void = () => {};
  /** Called when the entries can no longer be read, as when the queue is deleted. */
  onFailure: (error: unknown) => void = () => {};
  private readonly queueBook: QueueBook;
  private readonly id: string = randomId();
  private readonly awaited: Map<number, FoldOutcome | undefined> = new Map();
  private written: number = 0;
  /** The state that a replay is building. */
  private loading: QueueState | undefined;
  /** Log time minus monotonic time, as of this handle's last entry. It is too high by that request's travel time. */
  private offsetMs: number | undefined;
  /** The same against the wall clock, since the monotonic one stands still while a machine sleeps. */
  private wallOffsetMs: number = -Infinity;
  private following: AbortController | undefined;
  private linger: ReturnType<typeof setTimeout> | undefined;
  private catchingUp: Promise<void> | undefined;
  /** In a visit, until another handle writes an entry: the last write, after which the next one goes. */
  private soleWrites: Promise<unknown> | undefined;

  constructor(queueBook: QueueBook, settings: QueueSettings, signal: AbortSignal) {
    this.queueBook = queueBook;
    this.book = queueBook.book;
    this.title = queueBook.title;
    this.settings = settings;
    this.signal = signal;
    this.visit = queueBook.visit;
    this.keepsText = queueBook.keepsText;
    this.soleWrites = this.visit && Promise.resolve();
    this.offsetMs = this.visit && this.visit.lease.logTimeMs - performance.now();
    this.state = new QueueState(settings.partitions);
  }

  get isFollowing(): boolean {
    return this.following !== undefined;
  }

  get isLoading(): boolean {
    return this.loading !== undefined;
  }

  get memoryBytes(): number {
    return this.state.memoryBytes + (this.loading?.memoryBytes ?? 0);
  }

  /** An estimate of the log's time, which goes by this machine's clock until the handle has written an entry. */
  get nowMs(): number {
    return Math.max(Date.now() + (Number.isFinite(this.wallOffsetMs) ? this.wallOffsetMs : 0), this.state.timeMs);
  }

  /** A log time that has surely passed. A visit has one from its lease, which saves a claim to learn it. */
  get passedMs(): number {
    return Math.max(this.state.timeMs, this.visit?.lease.logTimeMs ?? 0);
  }

  /** An estimate of the time until the next delay, visibility or alarm is due. Only an entry's log time makes it so. */
  get nextTimerInMs(): number {
    const { dueAtMs } = this.state;
    // A forged entry can make it NaN, for which a timer would fire every millisecond.
    if (!Number.isFinite(dueAtMs)) return Infinity;
    if (this.offsetMs === undefined) return 0;
    return dueAtMs - Math.max(this.offsetMs + performance.now(), this.wallOffsetMs + Date.now());
  }

  /** Appends an entry, after the other records given, and waits until the state shows it. */
  async write(entry: QueueEntry, before: NewRecord[] = [], terms: WriteTerms = UPKEEP): Promise<WrittenEntry> {
    const { signal } = this;
    const n = ++this.written;
    const data: StoredEntry = { format: QUEUE_FORMAT, queue: this.settings.id, by: this.id, n, ...entry };
    const tags = entry.type === "base" ? [ENTRY_TAG, BASE_TAG] : [ENTRY_TAG];
    const sentAtMs = performance.now();
    this.awaited.set(n, undefined);
    try {
      const records = [...before, { tags, data }];
      const alone = terms === UPKEEP && this.soleWrites !== undefined ? await this.appendNext(records) : undefined;
      const { last: seq, time } = alone ?? (await this.book.append(records, { signal, ...terms }));
      this.offsetMs = Date.parse(time) - sentAtMs;
      this.wallOffsetMs = Date.parse(time) - Date.now();
      await this.reach(seq);
      this.onWritten();
      return { seq, outcome: this.awaited.get(n) };
    } catch (error) {
      this.onOrphans(this.awaited.get(n)?.claimed ?? []);
      throw error;
    } finally {
      this.awaited.delete(n);
    }
  }

  async reach(seq: number): Promise<void> {
    const { signal } = this;
    await this.changes.until(() => this.state.position >= seq || !this.isFollowing, signal);
    while (this.state.position < seq) {
      await (this.catchingUp ??= this.retried(signal, () => this.read(false, signal))
        .catch(this.onFailure)
        .finally(() => (this.catchingUp = undefined)));
      signal.throwIfAborted();
    }
  }

  /** Brings the state up to every entry that has been acknowledged, and writes nothing. */
  async catchUp(): Promise<void> {
    const { tags } = await this.book.tail({ tag: ENTRY_TAG, linearizable: true, signal: this.signal });
    await this.reach(tags[0]!.last);
  }

  /** Writes an empty entry, which brings the state up to the log's present end and time. */
  async tick(): Promise<void> {
    await this.write({ type: "act", actions: [] });
  }

  /** Keeps the state current, until a moment after `stopFollowing`. */
  follow(): void {
    clearTimeout(this.linger);
    if (this.following !== undefined || this.visit !== undefined) return;
    const { controller, release } = linkedAbort(this.signal);
    this.following = controller;
    this.read(true, controller.signal)
      .then(() => Promise.reject(new WeftlogError("invalid", `${this.title} is closed, since its client is`)))
      .catch((error: unknown) => controller.signal.aborted || this.onFailure(error))
      .finally(release);
  }

  stopFollowing(): void {
    if (this.following === undefined) return;
    this.linger = setTimeout(() => {
      this.following!.abort();
      this.following = undefined;
      this.changes.notify();
    }, LINGER_MS);
  }

  /** Reads to the present end, from a view if one is cached, or else from the latest snapshot. */
  async load(): Promise<void> {
    let base = await this.latestBase();
    for (let mayUseView = true; ; mayUseView = false) {
      const state = await this.replayed(base, mayUseView)
        .catch((error: unknown) => {
          if (hasCode(error, "trimmed")) return error;
          throw error;
        })
        .finally(() => (this.loading = undefined));
      await this.checkSame();
      const tried = base;
      base = await this.latestBase();
      // A replay from 0 does not fail at a trim. It is sound if there is still no base, since no trim precedes one.
      if (state instanceof QueueState && (tried.after > 0 || base.after === 0)) {
        if (state.position > this.state.position) this.state = state;
        return this.changes.notify();
      }
      if (state instanceof WeftlogError && base.after === tried.after && !mayUseView) throw state;
    }
  }

  /** As `load`, from a page that has the whole book. Gives false if that does not suffice. */
  loadFrom({ records, cursor }: RecordPage): boolean {
    const entries = records.filter(({ tags }) => tags.includes(ENTRY_TAG));
    if (entries.some((record) => !this.entryOf(record))) return false;
    const base = entries.map((record) => this.entryOf(record)!).findLast((entry) => entry.type === "base");
    const parts = base
      ? records.filter(({ key, tags }) => key === base.snapshot.id && tags.includes(SNAPSHOT_TAG))
      : [];
    if (parts.length !== (base?.snapshot.parts ?? 0)) return false;
    for (const { raw } of parts) unpackPart(this.book.name, this.state, raw);
    for (const record of entries) if (record.seq > (base?.after ?? 0)) this.apply(this.state, record);
    this.state.position = cursor;
    return true;
  }

  /** Catches up with a page of all the book's records after `after`. In a visit the page itself usually suffices. */
  async reachWith({ records, cursor, more }: RecordPage, after: number): Promise<void> {
    const entries = records.filter(({ seq, tags }) => seq > this.state.position && tags.includes(ENTRY_TAG));
    // After a snapshot, a trim may have taken entries that the page skipped.
    const isPlain = (record: LogRecord): boolean => (this.entryOf(record)?.type ?? "base") !== "base";
    if (!this.visit || more || this.state.position < after || !entries.every(isPlain))
      return this.reach(entries.at(-1)?.seq ?? 0);
    for (const record of entries) this.apply(this.state, record);
    this.state.position = Math.max(this.state.position, cursor);
    this.changes.notify();
  }

  /** Fails if the queue was deleted, even if another has been made under its name. */
  checkSame(): Promise<void> {
    return this.queueBook.checkSame(this.settings, this.signal);
  }

  /** For a handle with no subscription, which would have ended at a deletion. A visit calls it for all new pushes. */
  async failIfDeleted(): Promise<void> {
    await this.checkSame().catch((error: unknown) => {
      if (hasCode(error, "not_found")) this.onFailure(error);
      throw error;
    });
  }

  /**
   * Appends unless the book has an entry that the state lacks, so that the new one can be folded with no read. It gives
   * `undefined` if there was one. From then on this handle has company, and reads after its writes.
   */
  private appendNext(records: NewRecord[]): Promise<Appended | undefined> {
    const append = async (): Promise<Appended | undefined> => {
      if (this.soleWrites === undefined || this.visit!.isShared) return (this.soleWrites = undefined);
      const unless = [{ tag: ENTRY_TAG, after: this.state.position }];
      try {
        const appended = await this.book.append(records, { unless, overdraft: "upkeep", signal: this.signal });
        const { last: seq, time } = appended;
        if (seq > this.state.position) this.apply(this.state, { seq, time, data: records.at(-1)!.data });
        this.changes.notify();
        return appended;
      } catch (error) {
        if (!isConflict(error)) throw error;
        return (this.soleWrites = undefined);
      }
    };
    const appended = this.soleWrites!.then(append);
    this.soleWrites = appended.catch(() => {});
    return appended;
  }

  /** A subscription may begin while a plain read is under way, so each skips the entries that the other has folded. */
  private async read(follow: boolean, signal: AbortSignal): Promise<void> {
    for (;;) {
      try {
        for await (const page of this.book.pages({ tag: ENTRY_TAG, after: this.state.position, follow, signal })) {
          // Either this handle or the entry's writer has missed a deletion of the queue.
          if (page.records.some((record) => !this.entryOf(record))) await this.retried(signal, () => this.checkSame());
          let claimed = 0;
          for (const record of page.records) {
            if (record.seq > this.state.position) claimed += this.apply(this.state, record);
            if (claimed >= SLICE_MESSAGES) claimed = await nextSlice(signal).then(() => 0);
          }
          this.state.position = Math.max(this.state.position, page.cursor);
          this.changes.notify();
        }
        return;
      } catch (error) {
        if (!hasCode(error, "trimmed")) throw error;
      }
      await this.retried(signal, () => this.load());
    }
  }

  /** Retries through an outage. A closing client gives the same errors, and those are not retried. */
  private retried(signal: AbortSignal, attempt: () => Promise<void>): Promise<void> {
    return retryOutages(signal, attempt, (error) => isOutage(error) && !this.book.tenant.closing.aborted);
  }

  private async latestBase(): Promise<ReplayBase> {
    const record = await this.book.readPrev({ tag: BASE_TAG, linearizable: true, signal: this.signal });
    const entry = record && this.entryOf(record);
    return entry?.type === "base" ? entry : { after: 0 };
  }

  private async replayed(base: ReplayBase, mayUseView: boolean): Promise<QueueState> {
    const { book, signal } = this;
    const state = (this.loading = new QueueState(this.settings.partitions));
    const part = (bytes: Uint8Array): void => unpackPart(book.name, state, bytes);
    const viewed = mayUseView ? await book.readPrev({ tag: ENTRY_TAG, aux: VIEW, onlyAux: true, signal }) : undefined;
    if (viewed?.aux instanceof Uint8Array && viewed.seq > base.after) {
      part(viewed.aux);
      base = { after: viewed.seq };
    }
    let claimed = 0;
    const change = (record: LogRecord): Promise<void> | undefined => {
      claimed += this.apply(state, record);
      if (claimed < SLICE_MESSAGES) return undefined;
      claimed = 0;
      return nextSlice(signal);
    };
    state.position = await replay(book, ENTRY_TAG, base, { part, change }, signal);
    return state;
  }

  /** Gives how many messages the entry claimed. */
  private apply(state: QueueState, record: Pick<LogRecord, "seq" | "time" | "data">): number {
    const entry = this.entryOf(record);
    if (entry === undefined) return 0;
    if (!isWellFormed(entry, this.settings.partitions)) throw foreignContent(this.book.name);
    const outcome = foldEntry(state, entry, record.seq, Date.parse(record.time));
    const isLive = state === this.state;
    if (entry.by !== this.id) {
      if (isLive && outcome.claimed.length > 0) this.otherClaimAtMs = performance.now();
      return outcome.claimed.length;
    }
    if (this.awaited.has(entry.n)) this.awaited.set(entry.n, outcome);
    else if (isLive) this.onOrphans(outcome.claimed);
    if (isLive && state.entries % VIEW_EVERY_ENTRIES === VIEW_EVERY_ENTRIES - 1) this.cacheView();
    return outcome.claimed.length;
  }

  private cacheView(): void {
    if (this.state.slots.size > MAX_VIEW_SLOTS) return;
    const [view, more] = packState(this.state);
    if (more === undefined) this.book.setAux(this.state.position, VIEW, view).catch(() => {});
  }

  /** Gives `undefined` for an entry that a stale handle wrote for an earlier queue of this name. */
  private entryOf(record: Pick<LogRecord, "data">): StoredEntry | undefined {
    const entry = record.data as StoredEntry | null;
    checkFormat(this.book.name, entry?.format, QUEUE_FORMAT);
    return entry?.queue === this.settings.id ? entry : undefined;
  }
}
