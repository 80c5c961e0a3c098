import { isDeepStrictEqual } from "node:util";
import { LRUCache } from "lru-cache";
import { type Task, wait } from "../../log/task.ts";
import type { Retention } from "../../wire/calls.ts";
import { HIDDEN_MARK } from "../../wire/names.ts";
import { commandPart } from "../frame-header.ts";
import type { BookRow, Leap } from "../index/catalog.ts";
import { idOfKey, streamKey } from "../index/keys.ts";
import { Timeline } from "../index/origins.ts";
import type { Posting } from "../index/posting.ts";
import type { JanitorScene } from "./scene.ts";

const SLICE_BOOKS = 500;
const SLICE_POSTINGS = 16_384;
/** A sweep rests this many times as long as it took, so that a million books cost little. */
const REST_FACTOR = 4;
/** An idle log gets an entry this often, so that a month of quiet is not taken for a leap of the clock. */
const KEEP_TIME_MS = 24 * 3600 * 1000;

/** The bytes of a book's records between two seqs. */
interface Measure {
  after: number;
  through: number;
  bytes: number;
}

/** Enforces retention by appending ordinary trims. Two gateways that both do so do no harm. */
export class RetentionSweep {
  private readonly scene: JanitorScene;
  private readonly measures: LRUCache<string, Measure> = new LRUCache({ max: 100_000 });
  /** A log time, and when it was first seen here. */
  private seen: { time: number; atMs: number } | undefined;
  private warnedOf: number = 0;

  constructor(scene: JanitorScene) {
    this.scene = scene;
  }

  *run(isJanitor: () => boolean): Task {
    const { host, tasks, timing, index } = this.scene;
    for (let restMs = 0; ;) {
      yield* tasks.sleep(Math.max(restMs, 5 * timing.heartbeatMs));
      yield* tasks.until(isJanitor);
      const startMs = host.monotonicMs();
      const usesRetention = index.catalog.facts.usesRetention;
      // The last entry may be old, and only a new one tells what time it is.
      if (this.seen === undefined ? usesRetention : startMs - this.seen.atMs > KEEP_TIME_MS) yield* this.askTime();
      if (this.seen?.time !== index.state.time && (usesRetention || this.seen))
        this.seen = { time: index.state.time, atMs: host.monotonicMs() };
      if (usesRetention) yield* this.sweep();
      restMs = Math.min(REST_FACTOR * (host.monotonicMs() - startMs), 600_000);
    }
  }

  private *askTime(): Task {
    yield* wait((done) => this.scene.petitioner.ask({ type: "barrier" }, () => done()));
  }

  private *sweep(): Task {
    const { index, tasks, submit } = this.scene;
    for (const books of index.catalog.books.slices(SLICE_BOOKS)) {
      let unanswered = 0;
      for (const [key, book] of books) {
        const tenant = idOfKey(key, 0);
        const through = yield* this.dueThrough(tenant, book);
        if (through === 0) continue;
        unanswered++;
        submit({ tenant, ...commandPart(tenant, { type: "trim", book: book.name, through }) }, () => unanswered--);
      }
      yield* tasks.until(() => unanswered === 0);
      yield* tasks.breathe();
    }
  }

  /** The last seq that retention no longer keeps, or 0. */
  private *dueThrough(tenant: number, book: BookRow): Task<number> {
    const retention = this.retentionOf(tenant, book);
    const { seconds, bytes } = retention ?? {};
    const stream = streamKey(tenant, book.id);
    const bySize = bytes === undefined ? 0 : yield* this.bySize(stream, book.floor, bytes);
    const byAge =
      seconds === undefined ? 0 : this.byAge(new Timeline(this.scene.index, tenant), stream, book.floor, seconds);
    if (bySize === 0 && byAge === 0) return 0;
    // Measuring gives way to other work. Retention may have changed since, or a trim taken what was counted.
    const now = this.scene.index.catalog.bookById(tenant, book.id);
    if (now?.floor === book.floor && isDeepStrictEqual(this.retentionOf(tenant, now), retention))
      return Math.max(bySize, byAge);
    this.measures.delete(stream);
    return 0;
  }

  /** A library needs all its bookkeeping, so its books never inherit. */
  private retentionOf(id: number, book: BookRow): Retention | undefined {
    const tenant = book.deleted ? undefined : this.scene.index.catalog.tenant(id);
    if (tenant === undefined || tenant.importingAt !== undefined) return undefined;
    return book.settings.retention ?? (book.name.includes(HIDDEN_MARK) ? undefined : tenant.settings.retention);
  }

  private byAge(timeline: Timeline, stream: string, floor: number, seconds: number): number {
    const { host, index } = this.scene;
    const { leaps } = index.catalog.facts;
    const doubted = leaps.find(({ isIgnored }) => !isIgnored);
    if (doubted !== undefined) return this.warn(doubted);
    // The monotonic clock carries log time on, since the wall clock here may be wrong and an idle log has no entries.
    const now = this.seen!.time + Math.floor(host.monotonicMs() - this.seen!.atMs);
    const cutoff = leaps.reduceRight(
      (time, leap) => (leap.to > time && leap.to <= now ? time - (leap.to - leap.from) : time),
      now - 1000 * seconds,
    );
    const [oldest] = this.page(stream, floor, Infinity, 1);
    if (oldest === undefined || timeline.timeOf(oldest.seq) >= cutoff) return 0;
    return index.postings.last(stream, floor, timeline.lastBefore(cutoff, index.position) + 1);
  }

  private warn({ from, to }: Leap): 0 {
    const fields = { from: new Date(from), to: new Date(to) };
    if (this.warnedOf !== to)
      this.scene.host.note("warn", "the clock leapt, so retention by age is paused: see `weftlog clock`", fields);
    this.warnedOf = to;
    return 0;
  }

  /** Each posting is looked at twice in its life: when it comes, and when it goes. */
  private *bySize(stream: string, floor: number, limit: number): Task<number> {
    const known = this.measures.get(stream);
    const measure = known?.after === floor ? { ...known } : { after: floor, through: floor, bytes: 0 };
    const end = this.scene.index.position + 1;
    for (let page: Posting[]; (page = this.page(stream, measure.through, end)).length > 0;) {
      for (const { size } of page) measure.bytes += size;
      measure.through = page.at(-1)!.seq;
      if (page.length === SLICE_POSTINGS) yield* this.scene.tasks.breathe();
    }
    for (let page: Posting[]; measure.bytes > limit && (page = this.page(stream, measure.after, end)).length > 0;) {
      for (const { seq, size } of page)
        if (measure.bytes > limit) [measure.after, measure.bytes] = [seq, measure.bytes - size];
      if (page.length === SLICE_POSTINGS) yield* this.scene.tasks.breathe();
    }
    // If the trim does not come about, the floor will not match, and the book is measured afresh.
    this.measures.set(stream, measure);
    return measure.after > floor ? measure.after : 0;
  }

  private page(stream: string, after: number, before: number, limit: number = SLICE_POSTINGS): Posting[] {
    return this.scene.index.postings.search({ stream, after, before, backward: false, limit });
  }
}
