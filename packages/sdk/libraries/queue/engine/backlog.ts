import { listAt } from "../../../../primitives/list-at.ts";
import type { LogRecord, RecordPage } from "../../../index.ts";
import { MAX_COUNTED_RECORDS } from "../../../internal.ts";
import { memoryOf } from "../../pool/visit.ts";
import {
  type Admission,
  ALL_LANES,
  arrivalOf,
  type ClaimEntry,
  DELAYED_LANE,
  ENTRY_TAG,
  laneOf,
  pushTag,
} from "../core/records.ts";
import type { EntryLog } from "./entry-log.ts";
import type { MessageBodies } from "./message-bodies.ts";

export type ClaimPlan = Pick<ClaimEntry, "admissions" | "prefer">;

/** This many arrivals fit in a record, even with the longest keys, along with as many again that have no key. */
const MAX_ARRIVALS = 1536;
const LEAST_READ = 96;
/** While a sub-queue has a message in flight, reading stops once this many are waiting behind their keys. */
const MAX_WAITING = 10_000;
/** For this long after another handle's claim, this handle reads the sub-queues in random order. */
const CONTENTION_MS = 200;
const WATCH_MS = 30_000;
/**
 * An idle handle takes this many new records from the wait itself. With more, it reads only the lanes that it picks.
 */
const WATCH_RECORDS = 8;
/** The same for a visit, which has no subscription, and so learns of other handles' entries in this way too. */
export const VISIT_PAGE_RECORDS: number = 512;
/** How often a busy visit looks for new pushes. */
const VISIT_REFRESH_MS = 100;
/** How often a busy handle checks all lanes, and not only those that it knows to be in use. */
const REFRESH_ALL_MS = 1000;

/** The pushes that no claim has admitted to the state yet. A handle keeps the last seq of each lane. */
export class Backlog {
  /** The seq of each lane's last known push, and the log's position when those were read. */
  private readonly lasts: number[] = ALL_LANES.map(() => 0);
  position: number = 0;
  /** Whether `lasts` is right for every lane as of `position`, and not only for those known to be in use. */
  knowsAllLanes: boolean = true;
  /** By lane, pushes that a wait has brought. No push before them is unread, and they have no gaps. */
  private readonly watched: Map<number, LogRecord[]> = new Map();
  /** What last brought `lasts` up to date. It is `none` if a wait has shown that they are behind. */
  private source: "none" | "refresh" | "watch" = "none";
  private readonly log: EntryLog;
  private readonly bodies: MessageBodies;
  /**
   * The lanes in use that belong to no sub-queue: the delayed lane, and any that a stale handle still pushes to,
   * because an earlier queue of this name had more sub-queues.
   */
  private readonly sideLanes: number[] = [DELAYED_LANE];
  private refreshedAllAtMs: number = -Infinity;
  private readAtMs: number = 0;
  /** How many deliverable messages the last read of a sub-queue gave. It is the estimate for the next read. */
  private lastYield: number = LEAST_READ;
  /** Set if the last read gave only delayed pushes. The next then reads the most that it can, to get past them. */
  private isAmongDelayed: boolean = false;

  constructor(log: EntryLog, bodies: MessageBodies) {
    this.log = log;
    this.bodies = bodies;
  }

  get lanes(): number[] {
    return [...this.log.state.subQueues.keys(), ...this.sideLanes];
  }

  /** Whether a claim is likely to be given something. */
  get mayHaveReady(): boolean {
    const { state, nextTimerInMs } = this.log;
    if (nextTimerInMs <= 0 || this.sideLanes.some((lane) => this.hasUnread(lane))) return true;
    return state.subQueues.some(({ ready }, each) => ready.size > 0 || this.mayRead(each));
  }

  /** Whether a handle must refresh before it waits. Otherwise `watch` tells it of every further push. */
  get needsRefresh(): boolean {
    return this.source === "none" || this.isRefreshAllDue;
  }

  hasUnread(lane: number): boolean {
    return this.lasts[lane]! > this.log.state.cursors[lane]!;
  }

  /** Catches up with every acknowledged entry, and with the last push of each known lane. */
  async refresh(): Promise<void> {
    if (this.isRefreshAllDue || !(await this.readTails(this.lanes)).isComplete) await this.refreshAll();
  }

  /** Each claim needs newer tails than the one before, or a busy sub-queue would starve one that was empty. */
  async refreshForClaim(): Promise<void> {
    const { visit, signal } = this.log;
    if (this.source === "watch") this.source = "refresh";
    else if (visit === undefined) await this.refresh();
    else if (performance.now() - this.readAtMs > VISIT_REFRESH_MS) {
      await this.readOn(signal);
      if (this.needsRefresh) await this.refresh();
    }
  }

  /** Catches up with this handle's own appends. In a visit, one page mostly has the entries and the pushes too. */
  async refreshAfterAppend(): Promise<void> {
    const { visit, signal } = this.log;
    if (visit !== undefined && !this.needsRefresh) await this.readOn(signal);
    if (visit === undefined || this.needsRefresh) await this.refresh();
  }

  /** As `refresh`, for every lane. Gives the position as of which all are known. */
  async refreshAll(): Promise<number> {
    this.refreshedAllAtMs = performance.now();
    const { position } = await this.readTails(ALL_LANES);
    if (this.log.visit) await this.log.failIfDeleted();
    const known = new Set(this.lanes);
    this.sideLanes.unshift(...ALL_LANES.filter((lane) => this.lasts[lane]! > 0 && !known.has(lane)));
    return position;
  }

  /**
   * Waits until the book has grown, or for a while. The reply has the new records, so if they are few, a claim can
   * follow with no request in between.
   */
  async watch(signal: AbortSignal): Promise<void> {
    await this.log.visit?.nextWake(this.position, signal);
    await this.readOn(signal);
  }

  /** Takes in a page of all the book's records that follow `position`. The state must have its entries. */
  takeIn({ records, cursor, more }: RecordPage): void {
    const known = new Set(this.lanes);
    if (more || records.some((record) => !known.has(laneOf(record) ?? 0))) {
      this.source = "none";
      return;
    }
    const wasRead = new Set(this.lanes.filter((lane) => !this.hasUnread(lane)));
    for (const lane of wasRead) this.watched.delete(lane);
    const { visit } = this.log;
    if (visit) visit.pageBytes = Math.max(this.watched.size > 0 ? visit.pageBytes : 0, memoryOf(records));
    for (const record of records) {
      const lane = laneOf(record);
      if (lane === undefined || record.seq <= this.lasts[lane]!) continue;
      this.lasts[lane] = record.seq;
      if (wasRead.has(lane) && this.hasUnread(lane)) listAt(this.watched, lane).push(record);
    }
    this.position = Math.max(this.position, cursor);
    this.readAtMs = performance.now();
    this.source = "watch";
  }

  /** Picks the sub-queues for a claim of `count` messages, and reads more pushes for those with too few ready. */
  async plan(count: number): Promise<ClaimPlan> {
    const { subQueues } = this.log.state;
    const prefer: number[] = [];
    const toRead: number[] = [];
    const leastRead = this.isAmongDelayed ? MAX_ARRIVALS : LEAST_READ;
    let short = count;
    for (const partition of this.ranked()) {
      if (short <= 0 || toRead.length * leastRead >= MAX_ARRIVALS) break;
      prefer.push(partition);
      short -= subQueues[partition]!.ready.size;
      if (short <= 0 || !this.mayRead(partition)) continue;
      toRead.push(partition);
      short -= this.lastYield;
    }
    const limit = Math.min(Math.max(count, leastRead), Math.floor(MAX_ARRIVALS / toRead.length));
    const readyCount = subQueues.reduce((sum, { ready }) => sum + ready.size, 0);
    const side = readyCount < count ? this.sideLanes.find((lane) => this.hasUnread(lane)) : undefined;
    const reads = toRead.map((partition) => this.read(partition, limit));
    if (side !== undefined) reads.push(this.read(side, side === DELAYED_LANE ? MAX_ARRIVALS : LEAST_READ));
    const admissions = await Promise.all(reads);
    const own = admissions.slice(0, toRead.length);
    if (own.length > 0) this.lastYield = Math.max(1, Math.min(...own.map(usableOf)));
    this.isAmongDelayed = own.length > 0 && own.every(({ arrivals }) => arrivals.every(([, , , dueMs]) => dueMs > 0));
    return { admissions, prefer };
  }

  /** How many messages a claim with these admissions is likely to find, and at least one. */
  expected({ admissions }: ClaimPlan): number {
    const { state, nextTimerInMs } = this.log;
    if (nextTimerInMs <= 0) return Infinity;
    const ready = state.subQueues.reduce((sum, each) => sum + each.ready.size, 0);
    return Math.max(
      1,
      admissions.reduce((sum, admission) => sum + usableOf(admission), ready),
    );
  }

  async count(lane: number, after: number): Promise<number> {
    const { book, signal } = this.log;
    if (this.lasts[lane]! <= after) return 0;
    return (await book.count({ tag: pushTag(lane), after, limit: MAX_COUNTED_RECORDS, signal })).count;
  }

  private get isRefreshAllDue(): boolean {
    if (this.log.visit && this.knowsAllLanes && this.position > 0) return false;
    return performance.now() - this.refreshedAllAtMs > REFRESH_ALL_MS;
  }

  /** Reads the book's next records. Outside a visit it waits for them. */
  private async readOn(signal: AbortSignal): Promise<void> {
    const { log, position: after } = this;
    const { book, visit } = log;
    const how = visit
      ? { limit: VISIT_PAGE_RECORDS, position: visit.wokenAt }
      : { limit: WATCH_RECORDS, waitMs: WATCH_MS };
    try {
      const page = await book.page({ after, onTrimmed: "skip", signal, ...how });
      if (visit && page.records.some((record) => laneOf(record) !== undefined)) await log.failIfDeleted();
      // Another handle may have claimed these pushes already.
      await log.reachWith(page, after);
      this.takeIn(page);
    } catch (error) {
      if (!signal.aborted) this.source = "none";
      throw error;
    }
  }

  /** Reads the lanes' tails. `isComplete` is false if the book's last record may be in a lane that was not asked. */
  private async readTails(lanes: readonly number[]): Promise<{ position: number; isComplete: boolean }> {
    const { book, signal } = this.log;
    const tag = [...lanes.map(pushTag), ENTRY_TAG];
    const { position, last, tags } = await book.tail({ tag, linearizable: true, signal });
    for (const [at, lane] of lanes.entries()) this.lasts[lane] = Math.max(this.lasts[lane]!, tags[at]!.last);
    if (position >= this.position) this.knowsAllLanes = lanes === ALL_LANES;
    this.position = Math.max(this.position, position);
    this.readAtMs = performance.now();
    this.source = "refresh";
    await this.log.reach(tags.at(-1)!.last);
    return { position, isComplete: tags.some((each) => each.last === last) };
  }

  private mayRead(partition: number): boolean {
    const { counts } = this.log.state.subQueues[partition]!;
    return this.hasUnread(partition) && (counts.waiting < MAX_WAITING || counts.inFlight === 0);
  }

  /** The sub-queues to try, oldest first. Competing handles shuffle them, so they seldom read the same pushes. */
  private ranked(): number[] {
    const { state, otherClaimAtMs: rivalAtMs } = this.log;
    const isContended = performance.now() - rivalAtMs < CONTENTION_MS;
    const ranks = state.subQueues.map(({ ready }, each) =>
      isContended ? Math.random() : (ready.first?.id ?? state.cursors[each]!),
    );
    return [...ranks.keys()]
      .filter((partition) => state.subQueues[partition]!.ready.size > 0 || this.mayRead(partition))
      .sort((a, b) => ranks[a]! - ranks[b]! || this.lasts[a]! - this.lasts[b]!);
  }

  /** Reads a lane's next pushes. Only admitted pushes are ever trimmed, so it is safe to skip a trim. */
  private async read(lane: number, limit: number): Promise<Admission> {
    const { book, state, signal } = this.log;
    const after = state.cursors[lane]!;
    // They stay in `watched` until they are admitted, since this claim may never be written.
    const watched = (this.watched.get(lane) ?? []).filter(({ seq }) => seq > after).slice(0, limit);
    if (watched.length === 0) this.watched.delete(lane);
    const { records, cursor } =
      watched.length > 0
        ? { records: watched, cursor: watched.at(-1)!.seq }
        : await book.page({ tag: pushTag(lane), after, limit, onTrimmed: "skip", signal });
    const arrivals = records.map((record) => {
      const arrival = arrivalOf(record);
      // The data of delayed pushes would crowd that of the ready ones out of the cache.
      if (arrival[3] === 0) this.bodies.keep(record);
      return arrival;
    });
    return { partition: lane, through: cursor, arrivals };
  }
}

/** How many of the arrivals could be in flight at once, which is one for each key. */
function usableOf({ arrivals }: Admission): number {
  return new Set(arrivals.map(([id, , key]) => key ?? id)).size;
}
