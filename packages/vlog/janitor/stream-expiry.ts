import { type Task, wait } from "../../log/task.ts";
import { WeftlogError } from "../../wire/errors.ts";
import { EXPIRING_TAG, STREAM_STATE_SUFFIX } from "../../wire/names.ts";
import type { Page } from "../../wire/page.ts";
import { expiryOf, marksIn, type StreamSettings } from "../../wire/stream-marks.ts";
import type { BookRow } from "../index/catalog.ts";
import { dueSlices, setExpiryCheck, TIME_BYTES } from "../index/deadlines.ts";
import { commandPart } from "../index/frame-header.ts";
import { LEAP_MS } from "../index/log-index.ts";
import { refusalOfWrites } from "../index/refusals.ts";
import { idOfKey, keyOfName, streamKey } from "../index/store/keys.ts";
import { readLatest } from "../read/latest.ts";
import type { PageOutcome } from "../read/page-read.ts";
import { askLeader, type JanitorContext } from "./context.ts";
import { endSlice } from "./slices.ts";

/** How long after its expiry a stream is deleted. It allows for a renewal in flight, and for clocks that differ. */
const GRACE_MS = 10_000;
const RETRY_MS = 60_000;

interface Expired {
  tenant: number;
  path: string;
  dueMs: number;
  /** The position of the read that found it expired. The deletion is refused if the stream was written after it. */
  position: number;
}

/**
 * Deletes expired Durable Streams. The fold schedules a check for each new stream. The janitor reads the stream's
 * state, and schedules the next check for when it would expire. A renewal moves no check: that check finds it.
 */
export class StreamExpiry {
  private readonly context: JanitorContext;
  private readonly isJanitor: () => boolean;
  private readonly clockOriginMs: number;

  constructor(context: JanitorContext, isJanitor: () => boolean) {
    this.context = context;
    this.isJanitor = isJanitor;
    this.clockOriginMs = context.host.wallMs() - context.host.monotonicMs();
  }

  *run(): Task {
    const { host, index, tasks, timing } = this.context;
    for (;;) {
      yield* tasks.sleep(5 * timing.heartbeatMs);
      if (!this.mayDelete) continue;
      for (const keys of dueSlices(index.catalog.expiryChecksByTime, host.wallMs())) {
        const expired: Expired[] = [];
        for (const key of keys) {
          const found = yield* this.check(idOfKey(key, TIME_BYTES), idOfKey(key, TIME_BYTES + 4));
          if (found !== undefined) expired.push(found);
          yield* endSlice(this.context);
        }
        if (expired.length > 0) yield* this.delete(expired);
      }
    }
  }

  /** As with retention, nothing is deleted after a leap of the clock until the admin has confirmed or ignored it. */
  private get mayDelete(): boolean {
    const { host, index } = this.context;
    const hasLeapt = host.wallMs() - host.monotonicMs() - this.clockOriginMs > LEAP_MS;
    return this.isJanitor() && !hasLeapt && index.catalog.facts.leaps.every(({ isIgnored }) => isIgnored);
  }

  /** Checks one stream and schedules its next check. An expired one gets a next check too, in case deletion fails. */
  private *check(tenant: number, id: number): Task<Expired | undefined> {
    const { host, index } = this.context;
    const { catalog, postings } = index;
    const bookNow = (): BookRow | undefined => catalog.tenant(tenant) && catalog.bookById(tenant, id);
    const checkAt = (at: number | undefined): undefined => {
      setExpiryCheck(catalog, tenant, id, bookNow() === undefined ? undefined : at);
    };
    const book = bookNow();
    const expiring = streamKey(tenant, id, keyOfName(EXPIRING_TAG));
    // If its first append was refused, the next must schedule a check again, and a cached id would prevent that.
    if (book !== undefined && postings.last(streamKey(tenant, id), 0) === 0) catalog.bookIds.forget(tenant, book.name);
    if (book === undefined || postings.last(expiring, book.floor) === 0) return checkAt(undefined);
    const query = { tenant, book: book.name, tags: ["stream", "used"], latest: true };
    const page = yield* wait<PageOutcome>((done) => readLatest(this.context, query, done));
    const nowMs = host.wallMs();
    const row = catalog.tenant(tenant);
    if (!("records" in page) || row?.importingAt !== undefined || (row && refusalOfWrites(row)))
      return checkAt(nowMs + RETRY_MS);
    const dueMs = expiryIn(page) + GRACE_MS;
    const path = book.name.slice(0, -STREAM_STATE_SUFFIX.length);
    if (dueMs > nowMs) return checkAt(dueMs);
    if (catalog.book(tenant, path) === undefined) return checkAt(Infinity);
    checkAt(nowMs + RETRY_MS);
    return { tenant, path, dueMs, position: page.position };
  }

  /** The log's time must agree too. The barrier adds an entry, which reveals a leap from before this process began. */
  private *delete(expired: Expired[]): Task {
    const { index, submit, tasks } = this.context;
    yield* askLeader(this.context, { type: "barrier" });
    let unanswered = 0;
    for (const { tenant, path, dueMs, position } of expired) {
      if (!this.mayDelete || dueMs - GRACE_MS > index.state.time) continue;
      const command = commandPart(tenant, { type: "deleteBook", book: path, unlessAfter: position });
      unanswered++;
      submit({ tenant, ...command }, () => unanswered--);
    }
    yield* tasks.until(() => unanswered === 0);
  }
}

/** A stream whose state cannot be read never expires. */
function expiryIn(page: Page): number {
  try {
    const marks = new Map(marksIn(page));
    const [first, used] = page.latest!.seqs.map((seq) => marks.get(seq));
    if (first === undefined) return Infinity;
    return expiryOf({ settings: first.value as StreamSettings, usedAtMs: (used ?? first).atMs });
  } catch (error) {
    if (error instanceof WeftlogError) return Infinity;
    throw error;
  }
}
