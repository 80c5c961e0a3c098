import { isDeepStrictEqual } from "node:util";
import { LRUCache } from "lru-cache";
import type { Task } from "../../log/task.ts";
import { lastEventBefore } from "../index/audit.ts";
import { type BookRow, type Leap, type ReviewRow, SYSTEM_TENANT } from "../index/catalog.ts";
import type { Command } from "../index/commands.ts";
import {
  AT_ONCE,
  dueSlices,
  keyOfTime,
  retentionOf,
  setDeadline,
  TIME_BYTES,
  withoutLeaps,
} from "../index/deadlines.ts";
import { commandPart } from "../index/frame-header.ts";
import { TenantTimeline } from "../index/imported-seqs.ts";
import type { Posting } from "../index/postings/posting.ts";
import { idOfKey, keyOfId, nameOfKey, streamKey, WHOLE_TENANT } from "../index/store/keys.ts";
import { AuditExpiry } from "./audit-expiry.ts";
import { askLeader, type JanitorContext } from "./context.ts";
import { endSlice } from "./slices.ts";

const SLICE_ROWS = 64;
const SLICE_POSTINGS = 16_384;
/** When a tenant's default changes, a round reviews this many of its books, and then goes on to other tenants. */
const BOOKS_A_ROUND = 2048;
const MOST_UNANSWERED = 512;
/** After a round the loop rests this many times as long as the reviews took, which bounds their share of the CPU. */
const REST_FACTOR = 4;
const MAX_REST_MS = 10_000;
/** An idle log gets an entry this often, so that a month of quiet is not taken for a leap of the clock. */
const KEEP_TIME_MS = 24 * 3600 * 1000;

/** The newest records of a book that fit its limit of bytes: those after `after`, up to and including `through`. */
interface Measure {
  limit: number;
  after: number;
  through: number;
  bytes: number;
  /** `Postings.rewrites`, and the tenant's `erasedAt`, when this was measured. */
  rewrites: number;
  erasedAt: number | undefined;
}

/**
 * Does the reviews that keep books' deadlines up to date (see `index/deadlines.ts`). On the janitor it also appends
 * the commands that remove the records, tokens and audit events that are due. It is harmless if two gateways both do so.
 */
export class RetentionSweeper {
  private readonly context: JanitorContext;
  private readonly isJanitor: () => boolean;
  private readonly measures: LRUCache<string, Measure> = new LRUCache({ maxSize: 100_000, sizeCalculation: () => 1 });
  /** The latest log time, and the monotonic time at which this gateway first saw it. */
  private seen: { time: number; atMs: number } | undefined;
  private warnedOf: number = 0;
  private unanswered: number = 0;
  private readonly auditExpiry: AuditExpiry;

  constructor(context: JanitorContext, isJanitor: () => boolean) {
    this.context = context;
    this.isJanitor = isJanitor;
    this.auditExpiry = new AuditExpiry(context);
  }

  *run(): Task {
    const { host, tasks, timing } = this.context;
    for (let restMs = 5 * timing.heartbeatMs; ;) {
      yield* tasks.sleep(restMs);
      if (this.isJanitor()) yield* this.keepTime();
      const startMs = host.monotonicMs();
      const isDone = yield* this.doReviews();
      const owedMs = Math.min(REST_FACTOR * (host.monotonicMs() - startMs), MAX_REST_MS);
      restMs = Math.max(owedMs, isDone ? 5 * timing.heartbeatMs : 0);
      if (!this.isJanitor() || this.seen === undefined) continue;
      yield* this.trimDueBooks();
      yield* this.revokeExpiredTokens();
      yield* this.auditExpiry.sweep(this.logTime);
      yield* tasks.until(() => this.unanswered === 0);
    }
  }

  /** Log time, extrapolated by the monotonic clock: an idle log has no entries, and the wall clock may be wrong. */
  private get logTime(): number {
    return this.seen!.time + Math.floor(this.context.host.monotonicMs() - this.seen!.atMs);
  }

  private *keepTime(): Task {
    const { host, index } = this.context;
    if (this.seen === undefined && !this.needsTime()) return;
    // The last entry may be old, so a barrier adds a new one that has the current log time.
    if (this.seen === undefined || host.monotonicMs() - this.seen.atMs > KEEP_TIME_MS)
      yield* askLeader(this.context, { type: "barrier" });
    if (this.seen?.time !== index.state.time) this.seen = { time: index.state.time, atMs: host.monotonicMs() };
  }

  /** The audit trail needs it only once an event may be due, or the log has been idle for a day. */
  private needsTime(): boolean {
    const { host, index, auditRetentionMs } = this.context;
    const { catalog, state } = index;
    if (catalog.facts.usesRetention || catalog.tokensByExpiry.first() !== undefined) return true;
    const isLongIdle = host.wallMs() - state.time > KEEP_TIME_MS;
    return lastEventBefore(catalog, Math.floor(host.wallMs() - (isLongIdle ? 0 : auditRetentionMs))) !== undefined;
  }

  /** Does the pending reviews. Returns false if some of a tenant's books are left for the next round. */
  private *doReviews(): Task<boolean> {
    const { reviews } = this.context.index.catalog;
    let isDone = true;
    for (const rows of reviews.slices(SLICE_ROWS)) {
      for (const [key, row] of rows) {
        const [tenant, book] = [idOfKey(key, 0), idOfKey(key, 4)];
        let rest: ReviewRow | undefined;
        if (book === WHOLE_TENANT) rest = yield* this.reviewSomeBooks(tenant, row);
        else yield* this.review(tenant, book);
        isDone &&= rest === undefined;
        // The row is removed last, so a crash loses no review. It stays if another change came meanwhile.
        if (reviews.get(key)!.seq === row.seq) reviews.set(key, rest);
      }
      if (rows.length === SLICE_ROWS) yield* endSlice(this.context);
    }
    return isDone;
  }

  /** Returns the review of the books that are left, if any. */
  private *reviewSomeBooks(tenant: number, { seq, from = 0 }: ReviewRow): Task<ReviewRow | undefined> {
    const scope = keyOfId(tenant);
    let left = BOOKS_A_ROUND;
    for (const rows of this.context.index.catalog.bookNames.slices(SLICE_ROWS, scope, scope + keyOfId(from))) {
      for (const [key] of rows) {
        if (left-- === 0) return { seq, from: idOfKey(key, 4) };
        yield* this.review(tenant, idOfKey(key, 4));
      }
      yield* endSlice(this.context);
    }
    return undefined;
  }

  /** Sets a book's deadline. If it has one, returns the book, and the seq to trim through for its size (or 0). */
  private *review(tenant: number, id: number): Task<{ book: BookRow; bySize: number } | undefined> {
    const { catalog } = this.context.index;
    const before = catalog.bookById(tenant, id);
    const retention = before && retentionOf(catalog, tenant, before);
    if (before === undefined || retention === undefined) {
      setDeadline(catalog, tenant, id, undefined);
      return undefined;
    }
    const { seconds, bytes } = retention;
    if (bytes !== undefined) catalog.bookIds.forget(tenant, before.name);
    const fitsAfter = bytes === undefined ? 0 : yield* this.measure(streamKey(tenant, id), before.floor, bytes);
    // Measuring yields, so the book may have changed. Such a change has asked for a review of its own.
    const book = catalog.bookById(tenant, id);
    if (book === undefined || !isDeepStrictEqual(retentionOf(catalog, tenant, book), retention)) return undefined;
    const bySize = fitsAfter > book.floor ? fitsAfter : 0;
    const at = bySize > 0 ? AT_ONCE : this.deadlineByAge(tenant, book, seconds);
    setDeadline(catalog, tenant, id, at);
    if (at !== undefined) return { book, bySize };
    catalog.bookIds.forget(tenant, book.name);
    return undefined;
  }

  private deadlineByAge(tenant: number, book: BookRow, seconds: number | undefined): number | undefined {
    const { index } = this.context;
    if (seconds === undefined) return undefined;
    const [oldest] = this.page(streamKey(tenant, book.id), book.floor, Infinity, 1);
    if (oldest === undefined) return undefined;
    const time = new TenantTimeline(index, tenant).timeOf(oldest.seq);
    return withoutLeaps(time, index.catalog.facts.leaps) + 1000 * seconds + 1;
  }

  private *trimDueBooks(): Task {
    const { deadlinesByTime, facts } = this.context.index.catalog;
    const unconfirmed = facts.leaps.find(({ isIgnored }) => !isIgnored);
    if (unconfirmed !== undefined && deadlinesByTime.first("", keyOfTime(AT_ONCE + 1)) !== undefined)
      this.warn(unconfirmed);
    const now = unconfirmed === undefined ? withoutLeaps(this.logTime, facts.leaps) : AT_ONCE;
    for (const keys of dueSlices(deadlinesByTime, now)) {
      for (const key of keys) {
        const tenant = idOfKey(key, TIME_BYTES);
        const due = yield* this.review(tenant, idOfKey(key, TIME_BYTES + 4));
        if (due === undefined) continue;
        const through = Math.max(due.bySize, this.byAge(tenant, due.book));
        if (through > 0) yield* this.submit(tenant, { type: "trim", book: due.book.name, through });
      }
      yield* endSlice(this.context);
    }
  }

  /** The last seq that is too old, or 0. */
  private byAge(tenant: number, book: BookRow): number {
    const { index } = this.context;
    const { leaps } = index.catalog.facts;
    const seconds = retentionOf(index.catalog, tenant, book)?.seconds;
    if (seconds === undefined || leaps.some(({ isIgnored }) => !isIgnored)) return 0;
    const now = this.logTime;
    const cutoff = leaps.reduceRight(
      (time, leap) => (leap.to > time && leap.to <= now ? time - (leap.to - leap.from) : time),
      now - 1000 * seconds,
    );
    const before = new TenantTimeline(index, tenant).lastBefore(cutoff, index.position) + 1;
    return index.postings.last(streamKey(tenant, book.id), book.floor, before);
  }

  /** Gateways expire tokens by their wall clocks. A revocation cannot be undone, so the log's time must agree too. */
  private *revokeExpiredTokens(): Task {
    const { host, index } = this.context;
    const { catalog } = index;
    const unconfirmed = catalog.facts.leaps.filter(({ isIgnored }) => !isIgnored);
    const now = Math.min(host.wallMs(), withoutLeaps(this.logTime, unconfirmed));
    for (const keys of dueSlices(catalog.tokensByExpiry, now)) {
      for (const key of keys) {
        const tenant = idOfKey(key, TIME_BYTES);
        if (tenant !== SYSTEM_TENANT && catalog.tenant(tenant) === undefined)
          catalog.tokensByExpiry.set(key, undefined);
        else yield* this.submit(tenant, { type: "revokeToken", id: nameOfKey(key.slice(TIME_BYTES + 4)) });
      }
      yield* endSlice(this.context);
    }
  }

  /** If the command fails, its book or token stays due, and the next round tries again. */
  private *submit(tenant: number, command: Command): Task {
    this.unanswered++;
    this.context.submit({ tenant, ...commandPart(tenant, command) }, () => this.unanswered--);
    yield* this.context.tasks.until(() => this.unanswered < MOST_UNANSWERED);
  }

  private warn({ from, to }: Leap): void {
    const fields = { from: new Date(from), to: new Date(to) };
    if (this.warnedOf !== to)
      this.context.host.note("warn", "the clock leapt, so retention by age is paused: see `weftlog clock`", fields);
    this.warnedOf = to;
  }

  /** The seq after which the records fit `limit`. Sums are cached, so a posting is added once and subtracted once. */
  private *measure(stream: string, floor: number, limit: number): Task<number> {
    const { index, tasks } = this.context;
    const { rewrites } = index.postings;
    const erasedNow = (): number | undefined => index.catalog.tenant(idOfKey(stream, 0))?.erasedAt;
    const erasedAt = erasedNow();
    const known = this.measures.get(stream);
    // The cached sum is void if a higher limit may fit records that it left out, or if trimmed ones in it were purged.
    const holds =
      known !== undefined &&
      known.erasedAt === erasedAt &&
      (limit <= known.limit || known.after <= floor) &&
      (known.after >= floor || known.rewrites === rewrites);
    const measure = { ...(holds ? known : { after: floor, through: floor, bytes: 0 }), limit, rewrites, erasedAt };
    const end = index.position + 1;
    for (let page: Posting[]; (page = this.page(stream, measure.through, end)).length > 0;) {
      for (const { size } of page) measure.bytes += size;
      measure.through = page.at(-1)!.seq;
      if (page.length === SLICE_POSTINGS) yield* tasks.yieldToIo();
    }
    for (let page: Posting[]; measure.bytes > limit && (page = this.page(stream, measure.after, end)).length > 0;) {
      for (const { seq, size } of page)
        if (measure.bytes > limit) [measure.after, measure.bytes] = [seq, measure.bytes - size];
      if (page.length === SLICE_POSTINGS) yield* tasks.yieldToIo();
    }
    if (index.postings.rewrites !== rewrites || erasedNow() !== erasedAt) {
      // A purge or an erasure may have removed postings that are in the sum.
      this.measures.delete(stream);
      return yield* this.measure(stream, floor, limit);
    }
    this.measures.set(stream, measure);
    return measure.after;
  }

  private page(stream: string, after: number, before: number, limit: number = SLICE_POSTINGS): Posting[] {
    return this.context.index.postings.search({ stream, after, before, backward: false, limit });
  }
}
