import { JsonText, type LogRecord, type NewRecord } from "../../../index.ts";
import { parseTraceparent, textOf, TRACEPARENT, withTrace } from "../../../internal.ts";
import { warnCompactionFailed } from "../../bookkeeping/compaction.ts";
import { isConflict } from "../../bookkeeping/retry.ts";
import { SNAPSHOT_TAG, writeSnapshot } from "../../bookkeeping/snapshot.ts";
import { storedBytesOf, storedMarksOf } from "../core/failures.ts";
import { packState } from "../core/packing.ts";
import {
  BASE_TAG,
  type BaseEntry,
  delayedTag,
  ENTRY_TAG,
  FAILURE_TAG,
  KEPT_TAG,
  PUSH_HEADERS,
  pushTag,
  SCHEDULE_HEADER,
} from "../core/records.ts";
import { dataTagOf, type MessageSlot } from "../core/state.ts";
import type { Backlog } from "./backlog.ts";
import type { EntryLog } from "./entry-log.ts";
import type { MessageBodies } from "./message-bodies.ts";

/** A snapshot is due after this many entries, or this much finished weight, if that is also twice the live weight. */
const EVERY_ENTRIES = 1024;
const EVERY_WEIGHT = 16_384;
const QUIET_MS = 1000;
/** A closing handle compacts if there is this much garbage. With no threshold, every short-lived handle would. */
const CLOSING_WEIGHT = 256;
/** Each visit replays the entries since the snapshot, so one that ends compacts if there are this many. */
const VISIT_ENTRIES = 64;
/** At a full quota, a compaction may copy up to this many times the weight that it frees. */
const MOST_COPIES_WHEN_FULL = 8;
const MAX_MOVE_RECORDS = 1000;
const MAX_MOVE_BYTES = 2 * 1024 * 1024;
/** The originals are trimmed after this many batches of copies, so that the copies fit in a quota's overdraft. */
const MOVES_A_TRIM = 8;

/**
 * Keeps a queue's book small. It writes a snapshot, copies the oldest unfinished messages forward, and trims. Any
 * handle that writes entries may compact, and several at once do no harm.
 */
export class QueueCompactor {
  private readonly log: EntryLog;
  private readonly backlog: Backlog;
  private readonly bodies: MessageBodies;
  /** Scales this handle's thresholds, so that handles seldom compact at the same time. */
  private readonly jitter: number = 1 + Math.random() / 2;
  private running: Promise<void> | undefined;
  private cancelWait: (() => void) | undefined;
  private notBeforeMs: number = 0;
  /** Whether this handle has written an entry since the queue last fell quiet. */
  private hasWritten: boolean = false;

  constructor(log: EntryLog, backlog: Backlog, bodies: MessageBodies) {
    this.log = log;
    this.backlog = backlog;
    this.bodies = bodies;
  }

  /** Compacts if that is due. It is called after each entry that this handle writes. */
  consider(): void {
    const { entries, finishedWeight, liveWeight, slots } = this.log.state;
    const isEnough = Math.max(entries / EVERY_ENTRIES, finishedWeight / EVERY_WEIGHT) >= this.jitter;
    if (isEnough && entries + finishedWeight >= 2 * liveWeight * this.jitter) this.start(() => this.compact(false));
    else if (entries >= Math.max(EVERY_ENTRIES, 2 * slots.size) * this.jitter) this.start(() => this.shortenReplay());
    const { tenant } = this.log.book;
    this.hasWritten = true;
    // A visit compacts as it ends. A quiet compaction for each would cost more than a few jobs do.
    if (this.cancelWait !== undefined || tenant.closing.aborted || this.log.visit) return;
    const timer = setTimeout(() => this.considerQuiet(entries), QUIET_MS);
    const forget = tenant.beforeClose(() => this.finish());
    this.cancelWait = () => {
      clearTimeout(timer);
      forget();
      this.cancelWait = undefined;
    };
  }

  /** Compacts because a quota has refused a push. Gives whether anything was trimmed. */
  async reclaim(): Promise<boolean> {
    const { book, signal } = this.log;
    const before = await book.get({ signal });
    const wasRunning = this.running !== undefined;
    await this.running;
    await this.backlog.refresh();
    const { liveWeight, baseAt } = this.log.state;
    const isWorthIt = this.garbageWeight * MOST_COPIES_WHEN_FULL > liveWeight;
    // With no garbage counted, the last compaction may still have stopped between its snapshot and its trim.
    this.start(() => (isWorthIt ? this.compact(true) : this.clear(baseAt)));
    await this.running;
    return wasRunning || (await book.get({ signal })).floor > before.floor;
  }

  async compactNow(): Promise<void> {
    await this.running;
    await this.backlog.refresh();
    await this.compact(true).catch((error: unknown) => {
      if (!isConflict(error)) throw error;
      // Another handle wrote a snapshot first, so finish its compaction.
      return this.backlog.refresh().then(() => this.clear(this.log.state.baseAt));
    });
  }

  /** Call when the handle or its client closes. Compacts a last time if there is enough garbage. */
  async finish(): Promise<void> {
    await this.stop();
    const { visit, state } = this.log;
    if (this.hasWritten && visit && state.entries >= Math.max(VISIT_ENTRIES, 2 * state.liveWeight))
      this.start(() => this.compact(true));
    else if (this.hasWritten && this.garbageWeight >= CLOSING_WEIGHT) this.start(() => this.compactIfQuiet(undefined));
    await this.stop();
  }

  async stop(): Promise<void> {
    await this.running;
    this.cancelWait?.();
  }

  private get garbageWeight(): number {
    const { finishedWeight, heldWeight } = this.log.state;
    return finishedWeight + heldWeight;
  }

  private get isMostlyGarbage(): boolean {
    return this.garbageWeight > this.log.state.liveWeight;
  }

  /** `entries` is the count of entries `QUIET_MS` ago. If it is unchanged, the queue has fallen quiet. */
  private considerQuiet(entries: number): void {
    this.cancelWait!();
    this.hasWritten = false;
    if (!this.isMostlyGarbage) return;
    if (this.log.state.entries === entries && this.running === undefined)
      this.start(() => this.compactIfQuiet(entries));
    else this.consider();
  }

  /** Compacts a quiet queue once, if that frees more than it copies. The handle that wrote last does it. */
  private async compactIfQuiet(quietAtEntries: number | undefined): Promise<void> {
    // A handle that does not follow the entries may have missed others' work.
    await this.backlog.refresh();
    const isQuiet = quietAtEntries === undefined || quietAtEntries === this.log.state.entries;
    if (isQuiet && this.isMostlyGarbage) await this.compact(true);
  }

  private start(work: () => Promise<void>): void {
    const { book, title, signal } = this.log;
    if (this.running !== undefined || performance.now() < this.notBeforeMs || signal.aborted) return;
    const running = (this.running = work()
      .catch((error: unknown) => {
        this.notBeforeMs = performance.now() + QUIET_MS;
        if (!signal.aborted) warnCompactionFailed(book.tenant, title, error);
      })
      .finally(() => {
        this.running = undefined;
        release();
      }));
    const release = book.tenant.closing.aborted ? (): void => {} : book.tenant.beforeClose(() => running);
  }

  /** Unless `isFull`, it trims only to the previous snapshot, so it seldom overtakes another handle's reading. */
  private async compact(isFull: boolean): Promise<void> {
    const { after, previous } = await this.writeBase({ isFull });
    await this.clear(isFull ? after : previous);
  }

  /**
   * Writes a snapshot, and copies nothing. Large messages or errors make compactions rare, and a new handle would
   * replay all the entries since the last.
   */
  private async shortenReplay(): Promise<void> {
    const { previous } = await this.writeBase({ keepsGarbage: true });
    if (previous > 0) await this.trim(await this.admittedThrough(), previous);
  }

  /** Gives the positions of the new snapshot and of the one before. */
  private async writeBase(
    kind: Pick<BaseEntry, "isFull" | "keepsGarbage">,
  ): Promise<{ after: number; previous: number }> {
    const { log } = this;
    await log.checkSame();
    const { position: after, baseAt: previous } = log.state;
    const snapshot = await writeSnapshot(log.book, packState(log.state), log.signal);
    const unless = [{ tag: BASE_TAG, after }];
    await log.write({ type: "base", after, snapshot, ...kind }, [], { unless, overdraft: "upkeep" });
    return { after, previous };
  }

  /** Copies unfinished messages out of the range that a snapshot has replaced, and trims it. It is idempotent. */
  private async clear(entriesThrough: number): Promise<void> {
    if (entriesThrough === 0) return;
    const admitted = await this.admittedThrough();
    // Moving a message frees nothing if the backlog or the entries would stop the trim short of it anyway.
    const reach = Math.min(entriesThrough, ...admitted.values());
    // A message that was admitted or moved after the snapshot is likely to finish soon, so it is not copied yet.
    const old = [...this.log.state.slots.values()].filter(
      (slot) => Math.min(slot.at, firstErrorAt(slot)) <= reach && slot.since <= entriesThrough,
    );
    let moves = 0;
    for (const batch of batchesOf(old.sort((a, b) => a.at - b.at))) {
      await this.move(batch);
      if (++moves % MOVES_A_TRIM === 0) await this.trim(admitted, entriesThrough);
    }
    await this.trim(admitted, entriesThrough);
  }

  /** For each lane, the seq up to which all pushes are admitted. A concurrent push lands after `position`. */
  private async admittedThrough(): Promise<Map<number, number>> {
    const { backlog, log } = this;
    const position = await backlog.refreshAll();
    const throughOf = async (lane: number): Promise<[number, number]> => {
      if (!backlog.hasUnread(lane)) return [lane, position];
      const { book, state, signal } = log;
      const first = await book.readNext({ tag: pushTag(lane), after: state.cursors[lane], onTrimmed: "skip", signal });
      return [lane, Math.min(position, (first?.seq ?? 1) - 1)];
    };
    return new Map(await Promise.all(backlog.lanes.map(throughOf)));
  }

  private async move(slots: MessageSlot[]): Promise<void> {
    const records = await this.bodies.records(slots, false);
    // A dead letter whose data was erased would otherwise keep the book from being trimmed.
    const erased = slots.filter(({ id }) => !records.has(id) && this.log.state.slots.get(id)?.phase === "dead");
    if (erased.length > 0) await this.log.write({ type: "act", actions: erased.map(({ id }) => ["discard", id]) });
    if (records.size === 0) return;
    const stored = await this.bodies.errors(slots);
    const errors = slots.flatMap(({ id }) =>
      storedMarksOf(this.log.state.slots.get(id)?.failures ?? [])
        .filter(({ at }) => stored.has(at))
        .map(({ at }): [number, number] => [id, at]),
    );
    const copies = errors.map(([, at]): NewRecord => ({ tags: [FAILURE_TAG], data: sourceOf(stored.get(at)!) }));
    for (const record of records.values()) copies.push(copyOf(record));
    await this.log.write({ type: "move", ids: [...records.keys()], errors }, copies);
  }

  private async trim(admitted: Map<number, number>, entriesThrough: number): Promise<void> {
    const { book, state, signal } = this.log;
    const spent = new Map([KEPT_TAG, FAILURE_TAG].map((tag) => [tag, state.position]));
    for (const [lane, through] of admitted) spent.set(pushTag(lane), through);
    for (const slot of state.slots.values()) {
      const tag = dataTagOf(slot);
      spent.set(tag, Math.min(spent.get(tag) ?? Infinity, slot.at - 1));
      spent.set(FAILURE_TAG, Math.min(spent.get(FAILURE_TAG)!, firstErrorAt(slot) - 1));
    }
    for (const lane of admitted.keys()) spent.set(delayedTag(lane), spent.get(pushTag(lane))!);
    for (const tag of [ENTRY_TAG, BASE_TAG, SNAPSHOT_TAG]) spent.set(tag, entriesThrough);
    const all = Math.min(...spent.values());
    const { tags } = await book.tail({ tag: [...spent.keys()], signal });
    const ahead = tags.filter(({ tag, last }) => last > all && spent.get(tag)! > all);
    await Promise.all(ahead.map(({ tag }) => book.trim({ tag, through: spent.get(tag)!, signal })));
    if (all > 0) await book.trim({ through: all, signal });
  }
}

function firstErrorAt({ failures }: MessageSlot): number {
  return failures.length === 0 ? Infinity : Math.min(...storedMarksOf(failures).map(({ at }) => at));
}

function sourceOf({ raw, binary }: LogRecord): Uint8Array | JsonText {
  return binary ? raw : new JsonText(textOf(raw));
}

/** It keeps the key, by which `erase` finds it. */
function copyOf(record: LogRecord): NewRecord {
  const firing = record.headers?.[SCHEDULE_HEADER];
  const headers = firing === undefined ? PUSH_HEADERS : { ...PUSH_HEADERS, [SCHEDULE_HEADER]: firing };
  const copy = { tags: [KEPT_TAG], key: record.key, headers, data: sourceOf(record) };
  return withTrace(copy, parseTraceparent(record.headers?.[TRACEPARENT]));
}

/** Splits messages into batches whose data and errors are small enough to hold in memory at once. */
export function* batchesOf(slots: readonly MessageSlot[]): Generator<MessageSlot[], void> {
  let batch: MessageSlot[] = [];
  let [records, bytes] = [0, 0];
  for (const slot of slots) {
    batch.push(slot);
    records += 1 + storedMarksOf(slot.failures).length;
    bytes += slot.bytes + storedBytesOf(slot.failures);
    if (records < MAX_MOVE_RECORDS && bytes < MAX_MOVE_BYTES) continue;
    yield batch;
    [batch, records, bytes] = [[], 0, 0];
  }
  if (batch.length > 0) yield batch;
}
