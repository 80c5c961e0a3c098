import type { MessageOf, LeaderReply, Survival } from "../../log/messages.ts";
import type { Segment } from "../../log/state.ts";
import { type Task, wait } from "../../log/task.ts";
import { takeCheckpoint } from "./checkpoint.ts";
import type { JanitorContext } from "./context.ts";
import { survey } from "./live-slots.ts";
import { flushed, purge } from "./purge.ts";
import { Retention } from "./retention.ts";
import { StreamExpiry } from "./stream-expiry.ts";

/** About what a checkpoint frees for each record and each entry: a share of a header, and the entry itself. */
const FREED_A_RECORD = 6;
const FREED_AN_ENTRY = 200;
/** A checkpoint copies every tenant's rows, so the larger the index is, the more entries must pay for it. */
const MOST_BYTES_AN_ENTRY = 1000;
const SLICE_MS = 10;
/** A flood fills files, and other tenants should not wait while those are surveyed. */
const SHARED_SLICE_MS = 0.25;
const SLICE_BATCHES = 64;
const MAX_RETRY_MS = 600_000;

/**
 * A gateway's work of forgetting. Every gateway keeps its own index clean. The one that the leader names as janitor
 * also enforces retention, takes checkpoints, tells storage what is dead, and has empty segments dropped.
 */
export class Janitor {
  isChosen: boolean = false;
  private readonly scene: JanitorContext;
  /** The storage servers that are being answered. Each gets one answer at a time, however often it asks. */
  private readonly surveying: Set<string> = new Set();
  private failures: number = 0;
  /** By segment: how many of its first batches are known to hold nothing that lives. */
  private readonly deadBatches: Map<number, number> = new Map();

  constructor(scene: JanitorContext) {
    this.scene = scene;
  }

  /** Once the index has caught up. */
  start(): void {
    const { tasks } = this.scene;
    tasks.run(new Retention(this.scene, () => this.isChosen).run());
    tasks.run(new StreamExpiry(this.scene, () => this.isChosen).run());
    tasks.run(this.keepIndex());
    tasks.run(this.dropSegments());
  }

  answer(request: MessageOf<"survey">): void {
    const { position, state } = this.scene.index;
    if (
      this.isChosen &&
      !this.surveying.has(request.from) &&
      position >= request.after.seq &&
      state.position >= request.after.position
    ) {
      this.surveying.add(request.from);
      this.scene.tasks.run(this.surveyFor(request));
    }
  }

  private *surveyFor({ from, id, segment, numbers }: MessageOf<"survey">): Task {
    const survivals: (Survival | undefined)[] = [];
    const { host, tasks } = this.scene;
    let sliceMs = host.monotonicMs();
    for (const number of numbers) {
      survivals.push(yield* survey(this.scene, segment, number));
      if (host.monotonicMs() - sliceMs < (this.scene.shares.isShared ? SHARED_SLICE_MS : SLICE_MS)) continue;
      yield* tasks.breathe();
      sliceMs = host.monotonicMs();
    }
    host.send(from, { type: "surveyed", id, position: this.scene.index.position, survivals });
    this.surveying.delete(from);
  }

  /** One thing at a time, since each of these works on the whole store. */
  private *keepIndex(): Task {
    const { index, store, tasks, timing } = this.scene;
    for (;;) {
      yield* tasks.sleep(timing.heartbeatMs);
      const { erasureAskedAt, diedAt } = index.catalog.facts;
      if (erasureAskedAt > index.erasedAt) {
        yield* purge(this.scene);
        yield* wait((done) => store.rewrite(done));
        if (this.scene.erase) yield* wait<void>(this.scene.erase);
        index.erasedAt = erasureAskedAt;
        yield* flushed(this.scene);
      } else if (this.isChosen && this.isCheckpointDue()) {
        yield* this.checkpoint();
      } else if (Math.min(diedAt, index.state.checkpoints.at(-1)?.seq ?? 0) > index.purgedAt && !this.isChosen) {
        yield* purge(this.scene);
      }
    }
  }

  private *checkpoint(): Task {
    const { host, index, tasks, timing } = this.scene;
    // Chunks stay until some checkpoint is named, so tries that are bound to fail would fill the disk.
    if (index.state.isTooLargeToCheckpoint()) {
      host.note("error", "the log has too many segments for a checkpoint, so its metalog grows");
      return yield* tasks.sleep(MAX_RETRY_MS);
    }
    yield* index.catalog.facts.diedAt > index.purgedAt ? purge(this.scene) : flushed(this.scene);
    if (yield* takeCheckpoint(this.scene)) this.failures = 0;
    else yield* tasks.sleep(Math.min((timing.giveUpMs / 8) * 2 ** ++this.failures, MAX_RETRY_MS));
  }

  private isCheckpointDue(): boolean {
    const { index, limits } = this.scene;
    const { state } = index;
    // Headers go only behind the older of two, so an erasure needs two that have none of what it erases.
    if ((state.olderCheckpoint?.erasedAt ?? 0) < index.catalog.facts.erasureAskedAt) return true;
    const last = state.checkpoints.at(-1);
    const entries = state.position - (last?.namedAt ?? 0);
    const freed = FREED_A_RECORD * (state.seq - (last?.namedSeq ?? 0)) + FREED_AN_ENTRY * entries;
    const bytes = last?.bytes ?? 0;
    return (
      entries > Math.max(limits.entries, bytes / MOST_BYTES_AN_ENTRY) || freed > Math.max(limits.freedBytes, bytes)
    );
  }

  private *dropSegments(): Task {
    const { index, tasks, timing, leaderClient, host } = this.scene;
    for (let version = 0; ;) {
      yield* tasks.sleep(10 * timing.heartbeatMs);
      yield* tasks.until(() => this.isChosen && index.deathsVersion !== version);
      version = index.deathsVersion;
      const startMs = host.monotonicMs();
      for (const id of this.deadBatches.keys()) if (!index.state.segments.has(id)) this.deadBatches.delete(id);
      for (const segment of Array.from(index.state.segments.values())) {
        if (!segment.sealed || !(yield* this.isDead(segment))) continue;
        if (
          !(yield* wait<LeaderReply | undefined>((done) =>
            leaderClient.ask({ type: "drop", segment: segment.id }, done),
          ))
        )
          version = 0;
      }
      yield* tasks.sleep(Math.min(10 * (host.monotonicMs() - startMs), 600_000));
    }
  }

  private *isDead({ id, batches }: Segment): Task<boolean> {
    for (let number = this.deadBatches.get(id) ?? 0; number < batches; this.deadBatches.set(id, ++number)) {
      if (number % SLICE_BATCHES === 0) yield* this.scene.tasks.breathe();
      const survival = yield* survey(this.scene, id, number);
      if (survival === undefined || survival.header || survival.slots.length > 0) return false;
    }
    return true;
  }
}
