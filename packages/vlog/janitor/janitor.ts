import type { MessageOf, LiveParts } from "../../log/messages.ts";
import type { Segment } from "../../log/state.ts";
import { type Task, wait } from "../../log/task.ts";
import { takeCheckpoint } from "./checkpoint.ts";
import { askLeader, type JanitorContext } from "./context.ts";
import { ErasureDeadline } from "./deadline.ts";
import { eraseNames } from "./erase-names.ts";
import { findLiveSlots } from "./live-slots.ts";
import { flushed, purge } from "./purge.ts";
import { RetentionSweeper } from "./retention.ts";
import { StreamExpiry } from "./stream-expiry.ts";

/** Roughly the bytes that a checkpoint frees for each record (its part of a header) and for each metalog entry. */
const FREED_A_RECORD = 6;
const FREED_AN_ENTRY = 200;
/** A checkpoint copies the whole index, so a larger index waits for more entries: one for each of this many bytes. */
const MOST_BYTES_AN_ENTRY = 1000;
const SLICE_MS = 10;
/** One tenant's flood fills many files, and other tenants should not wait while storage asks about them. */
const SHARED_SLICE_MS = 0.25;
const SLICE_BATCHES = 64;
const MAX_RETRY_MS = 600_000;

/**
 * A gateway's background cleanup. Every gateway purges its own index. The one that the leader chooses as janitor also
 * enforces retention and the deadline of erasure, takes checkpoints, tells storage which records are live, and has dead segments dropped.
 */
export class Janitor {
  isChosen: boolean = false;
  private readonly context: JanitorContext;
  /** The storage servers whose requests are being answered. Each gets one answer at a time, however often it asks. */
  private readonly answering: Set<string> = new Set();
  private failures: number = 0;
  /** For each segment, how many of its first batches are known to hold nothing live. */
  private readonly deadBatches: Map<number, number> = new Map();

  constructor(context: JanitorContext) {
    this.context = context;
  }

  /** Call this once the index has caught up with the log. */
  start(): void {
    const { tasks } = this.context;
    tasks.run(new RetentionSweeper(this.context, () => this.isChosen).run());
    tasks.run(new StreamExpiry(this.context, () => this.isChosen).run());
    tasks.run(new ErasureDeadline(this.context, () => this.isChosen).run());
    tasks.run(this.maintainIndex());
    tasks.run(this.dropSegments());
  }

  /** Tells a storage server which slots of some batches are live. */
  answer(request: MessageOf<"live-slots-request">): void {
    const { position, state } = this.context.index;
    const hasCaughtUp = position >= request.after.seq && state.position >= request.after.position;
    if (!this.isChosen || !hasCaughtUp || this.answering.has(request.from)) return;
    const { from, id } = request;
    this.answering.add(from);
    this.findLive(request.segment, request.numbers, (liveParts) => {
      this.context.host.send(from, { type: "live-slots-reply", id, position: this.context.index.position, liveParts });
      this.answering.delete(from);
    });
  }

  /** Finds what is live in some batches of a segment, in slices. */
  findLive(segment: number, numbers: number[], done: (parts: (LiveParts | undefined)[]) => void): void {
    this.context.tasks.run(this.findEach(segment, numbers, done));
  }

  private *findEach(...[segment, numbers, done]: Parameters<Janitor["findLive"]>): Task {
    const liveParts: (LiveParts | undefined)[] = [];
    const { host, tasks } = this.context;
    let sliceMs = host.monotonicMs();
    for (const number of numbers) {
      liveParts.push(yield* findLiveSlots(this.context, segment, number));
      if (host.monotonicMs() - sliceMs < (this.context.weights.isShared ? SHARED_SLICE_MS : SLICE_MS)) continue;
      yield* tasks.yieldToIo();
      sliceMs = host.monotonicMs();
    }
    done(liveParts);
  }

  /** Runs erasures, checkpoints and purges one at a time, since each works on the whole store. */
  private *maintainIndex(): Task {
    const { index, store, tasks, timing } = this.context;
    for (;;) {
      yield* tasks.sleep(timing.heartbeatMs);
      const { erasureAskedAt, diedAt } = index.catalog.facts;
      if (erasureAskedAt > index.erasedAt) {
        yield* eraseNames(this.context);
        yield* purge(this.context);
        yield* wait((done) => store.rewrite(done));
        if (this.context.erase) yield* wait<void>(this.context.erase);
        index.erasedAt = erasureAskedAt;
        yield* flushed(this.context);
      } else if (this.isChosen && this.isCheckpointDue()) {
        yield* this.checkpoint();
      } else if (Math.min(diedAt, index.state.checkpoints.at(-1)?.seq ?? 0) > index.purgedAt && !this.isChosen) {
        yield* purge(this.context);
      }
    }
  }

  private *checkpoint(): Task {
    const { host, index, tasks, timing } = this.context;
    // Chunks are reclaimed only after a checkpoint succeeds, so attempts that must fail would fill the disk.
    if (index.state.isTooLargeToCheckpoint()) {
      host.note("error", "the log has too many segments for a checkpoint, so its metalog grows");
      return yield* tasks.sleep(MAX_RETRY_MS);
    }
    yield* index.catalog.facts.diedAt > index.purgedAt ? purge(this.context) : flushed(this.context);
    if (yield* takeCheckpoint(this.context)) this.failures = 0;
    else yield* tasks.sleep(Math.min((timing.giveUpMs / 8) * 2 ** ++this.failures, MAX_RETRY_MS));
  }

  private isCheckpointDue(): boolean {
    const { index, limits } = this.context;
    const { state } = index;
    // Headers are reclaimed only up to the older of two checkpoints, so an erasure needs two that were taken after it.
    if ((state.olderCheckpoint?.erasedAt ?? 0) < index.catalog.facts.erasureAskedAt) return true;
    const last = state.checkpoints.at(-1);
    const entries = state.position - (last?.namedAt ?? 0);
    const freed = FREED_A_RECORD * (state.seq - (last?.namedSeq ?? 0)) + FREED_AN_ENTRY * entries;
    const bytes = last?.bytes ?? 0;
    const mostEntries = Math.max(limits.entries, bytes / MOST_BYTES_AN_ENTRY);
    return entries > mostEntries || freed > Math.max(limits.freedBytes, bytes);
  }

  private *dropSegments(): Task {
    const { index, tasks, timing, host } = this.context;
    for (let version = 0; ;) {
      yield* tasks.sleep(10 * timing.heartbeatMs);
      yield* tasks.until(() => this.isChosen && index.deathsVersion !== version);
      version = index.deathsVersion;
      const startMs = host.monotonicMs();
      for (const id of this.deadBatches.keys()) if (!index.state.segments.has(id)) this.deadBatches.delete(id);
      for (const segment of Array.from(index.state.segments.values())) {
        if (!segment.sealed || !(yield* this.isDead(segment))) continue;
        // With no reply, the next round must try again even if nothing more has died.
        if (!(yield* askLeader(this.context, { type: "drop", segment: segment.id }))) version = 0;
      }
      yield* tasks.sleep(Math.min(10 * (host.monotonicMs() - startMs), 600_000));
    }
  }

  private *isDead({ id, batches }: Segment): Task<boolean> {
    for (let number = this.deadBatches.get(id) ?? 0; number < batches; this.deadBatches.set(id, ++number)) {
      if (number % SLICE_BATCHES === 0) yield* this.context.tasks.yieldToIo();
      const live = yield* findLiveSlots(this.context, id, number);
      if (live === undefined || live.header || live.slots.length > 0) return false;
    }
    return true;
  }
}
