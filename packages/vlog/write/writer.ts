import { type BatchId, batchKey } from "../../log/batch.ts";
import type { Entry } from "../../log/entry.ts";
import { invariant } from "../../primitives/invariant.ts";
import { Totals } from "../../primitives/totals.ts";
import type { Problem } from "../../wire/errors.ts";
import { PRODUCER_WINDOW } from "../../wire/limits.ts";
import type { Decision } from "../index/log-index.ts";
import {
  frameBytes,
  LIGHT_BYTES,
  type OwnBatch,
  ShardWriter,
  type ShardWriterOptions,
  type Submission,
} from "./shard-writer.ts";

const MAX_WAITING_BYTES = 128 * 1024 * 1024;
/** What a waiting frame costs beside its bytes. */
const SUBMISSION_OVERHEAD_BYTES = 512;
const MAX_PRODUCER_FRAMES = 4 * PRODUCER_WINDOW;
/** The name under which frames queue while the log has no active shard. */
const NOWHERE = "";

const BUSY: Problem = {
  code: "unavailable",
  message: "the gateway's queue is full; nothing was written, so try again",
};
const UNKNOWN: Problem = {
  code: "outcome_unknown",
  message: "the append was sent to storage, and it is not known whether it will be ordered; retry with the same key",
};

export const DISK_FULL: Problem = {
  code: "disk_full",
  message: "the disk is full, so nothing was written; trim or delete some books, or add space",
};

interface Binding {
  shardWriter: ShardWriter;
  frames: number;
}

/**
 * The start of a log's write path. It picks a shard for each frame and queues it in that shard's `ShardWriter`. Once a
 * cut has ordered the frame's batch and the index has folded it, `finish` answers the frame with its verdict.
 */
export class Writer {
  private readonly options: ShardWriterOptions;
  private readonly shardWriters: Map<string, ShardWriter> = new Map();
  /** A producer is bound to one shard while it has unordered frames, or they could overtake each other. */
  private readonly bound: Map<string, Binding> = new Map();
  /** The batches that are ordered and not yet folded. */
  private readonly ordered: Map<string, OwnBatch> = new Map();
  private readonly waiting: Totals<number> = new Totals();
  /** The writers of the active shards, until an entry may have changed those. */
  private active: ShardWriter[] | undefined;
  private isScheduled: boolean = false;
  private requests: number = 0;
  private turn: number = 0;

  constructor(options: Omit<ShardWriterOptions, "nextRequest">) {
    this.options = { ...options, nextRequest: () => ++this.requests };
  }

  get isIdle(): boolean {
    return this.waiting.total === 0;
  }

  /** Whether a batch has stayed unordered for so long that its senders were told that the outcome is unknown. */
  get isStuck(): boolean {
    const oldest = [...this.shardWriters.values()].flatMap(({ unordered }) => unordered[0]?.submissions ?? []);
    return oldest.some(({ answer }) => answer === undefined);
  }

  isLight(tenant: number): boolean {
    return this.waiting.of(this.options.weights.accountOf(tenant)) < LIGHT_BYTES;
  }

  submit(submission: Submission): void {
    const { host } = this.options;
    // With one shard, a producer need not be bound to it. If a shard is added before this frame is ordered, the
    // producer's next frame may overtake it. The index then judges that one `early`, and the producer sends it again.
    if (submission.isLight && this.active?.length === 1 && this.shardWriters.size === 1)
      submission.producer = undefined;
    const binding = this.bindingOf(submission);
    if (this.isFullFor(submission, binding)) return host.soon(() => answer(submission, { problem: BUSY }));
    this.options.weights.saw(submission.tenant, submission.arrivedMs);
    this.countWaitingBytes(submission, 1);
    this.enqueue(submission, binding);
    if (this.isScheduled) return;
    this.isScheduled = true;
    // Sending waits for the end of this turn of the event loop, so that the frames of one turn share a batch.
    host.later(() => {
      this.isScheduled = false;
      this.pump();
    });
  }

  /** Takes the leader's report of the shards that are short of disk space. */
  setFreeSpace(shortShards: readonly [shard: string, freeBytes: number][]): void {
    const short = new Map(shortShards);
    for (const shard of short.keys()) this.writerFor(shard);
    for (const shardWriter of this.shardWriters.values())
      shardWriter.setFreeBytes(short.get(shardWriter.shard) ?? Infinity);
    this.pump();
  }

  /** Call this for each metalog entry, once the state includes it. `entry` is `undefined` if it is void. */
  applied(entry: Entry | undefined): void {
    const { state, id } = this.options;
    if (entry?.changes.length !== 0) this.active = undefined;
    if (entry === undefined) return;
    if (entry.changes.some((change) => change.type === "open" && change.writer === id)) {
      for (const segment of state.open.values())
        if (segment.writer === id) this.writerFor(segment.shard).opened(segment);
    }
    for (const shardWriter of this.shardWriters.values()) {
      for (const batch of shardWriter.settle()) {
        this.ordered.set(batchKey(batch.head), batch);
        batch.trace?.ordered();
        for (const submission of batch.submissions) this.unbind(submission);
      }
    }
    this.pump();
  }

  /** The ordered batch with this id, if this gateway wrote it. The caller must then call `finish`. */
  orderedBatch(id: BatchId): OwnBatch | undefined {
    return this.ordered.get(batchKey(id));
  }

  finish(batch: OwnBatch, decisions: Decision[]): void {
    const wasWaiting = this.ordered.delete(batchKey(batch.head));
    invariant(wasWaiting, "a batch is answered once, after it is ordered");
    invariant(decisions.length === batch.submissions.length, "the index decides each frame of a batch");
    batch.trace?.folded();
    batch.submissions.forEach((submission, index) => {
      this.countWaitingBytes(submission, -1);
      answer(submission, decisions[index]!);
    });
    // An outgrown table of `ordered` may keep the batch until a full collection. It must not keep the frames too.
    batch.submissions = [];
  }

  tick(): void {
    const { host, timing } = this.options;
    this.giveUpOn(host.monotonicMs() - timing.giveUpMs);
    for (const shardWriter of this.shardWriters.values()) shardWriter.resend();
    this.pump();
  }

  /** Fails the frames that arrived by `arrivedMs`. One that was sent may yet be ordered, so its outcome is unknown. */
  giveUpOn(arrivedMs: number): void {
    const isOverdue = (submission: Submission): boolean => submission.arrivedMs <= arrivedMs;
    const sent = [...this.ordered.values()];
    for (const shardWriter of this.shardWriters.values()) {
      sent.push(...shardWriter.unordered);
      const message = `${shardWriter.blockedBy ?? "no shard took the append in time"}; nothing was written`;
      this.refuse(shardWriter, isOverdue, { code: "unavailable", message });
    }
    for (const { submissions } of sent)
      for (const late of submissions.filter(isOverdue)) answer(late, { problem: UNKNOWN });
  }

  /** A full queue refuses the tenants that hold more than an equal share. Others may fill it to twice its size. */
  private isFullFor({ tenant }: Submission, binding: Binding | undefined): boolean {
    const { waiting } = this;
    // Only retries can pass this limit, and each costs the index as much as the verdict that it repeats.
    if (binding !== undefined && binding.frames >= MAX_PRODUCER_FRAMES) return true;
    if (waiting.total <= MAX_WAITING_BYTES) return false;
    const ownBytes = waiting.of(this.options.weights.accountOf(tenant));
    return ownBytes >= MAX_WAITING_BYTES / waiting.keys || waiting.total > 2 * MAX_WAITING_BYTES;
  }

  private countWaitingBytes(submission: Submission, sign: 1 | -1): void {
    const bytes = frameBytes(submission) + SUBMISSION_OVERHEAD_BYTES;
    this.waiting.add(this.options.weights.accountOf(submission.tenant), sign * bytes);
  }

  private refuse(shardWriter: ShardWriter, isRefused: (submission: Submission) => boolean, problem: Problem): void {
    for (const submission of shardWriter.queue.remove(isRefused)) {
      this.unbind(submission);
      this.countWaitingBytes(submission, -1);
      answer(submission, { problem });
    }
  }

  private pump(): void {
    for (const shardWriter of this.shardWriters.values()) {
      const hasOnlyQueued = shardWriter.queue.size > 0 && shardWriter.unordered.length === 0;
      if (hasOnlyQueued && (!shardWriter.isActive || shardWriter.isBlocked)) this.reroute(shardWriter);
    }
    for (const shardWriter of this.shardWriters.values()) {
      if (shardWriter.isShortOfSpace) this.refuse(shardWriter, (frame) => !shardWriter.hasSpaceFor(frame), DISK_FULL);
      shardWriter.pump();
    }
  }

  /** Moves a shard's queue to other shards. It has nothing in flight, so no frame can overtake another. */
  private reroute(shardWriter: ShardWriter): void {
    const submissions = shardWriter.queue.remove(() => true);
    for (const submission of submissions) this.unbind(submission);
    for (const submission of submissions) this.enqueue(submission, this.bindingOf(submission));
  }

  private bindingOf({ producer }: Submission): Binding | undefined {
    return producer === undefined ? undefined : this.bound.get(producer);
  }

  private enqueue(submission: Submission, binding: Binding | undefined): void {
    const shardWriter = binding?.shardWriter ?? this.choose(submission);
    if (binding !== undefined) binding.frames++;
    else if (submission.producer !== undefined) this.bound.set(submission.producer, { shardWriter, frames: 1 });
    shardWriter.add(submission);
  }

  private unbind({ producer }: Submission): void {
    if (producer !== undefined && --this.bound.get(producer)!.frames === 0) this.bound.delete(producer);
  }

  private choose(frame: Submission): ShardWriter {
    const { shard } = frame;
    const { state } = this.options;
    const heir = shard === undefined ? undefined : state.successorOf(shard);
    if (heir !== undefined) return this.writerFor(heir.name);
    const shardWriters = (this.active ??= this.activeWriters());
    return shardWriters.length === 1 ? shardWriters[0]! : this.leastBusy(shardWriters, frame);
  }

  /** Prefers the shards with the fewest unordered batches, and takes those in rotation. */
  private leastBusy(shardWriters: ShardWriter[], frame: Submission): ShardWriter {
    const backlog = (shardWriter: ShardWriter): number =>
      shardWriter.isBlocked || !shardWriter.hasSpaceFor(frame) ? Infinity : shardWriter.unordered.length;
    const least = Math.min(...shardWriters.map(backlog));
    const best = shardWriters.filter((shardWriter) => backlog(shardWriter) === least);
    return best[this.turn++ % best.length] ?? this.writerFor(NOWHERE);
  }

  private activeWriters(): ShardWriter[] {
    return this.options.state.activeShards().map(({ name }) => this.writerFor(name));
  }

  private writerFor(shard: string): ShardWriter {
    let shardWriter = this.shardWriters.get(shard);
    if (shardWriter === undefined) this.shardWriters.set(shard, (shardWriter = new ShardWriter(shard, this.options)));
    return shardWriter;
  }
}

function answer(submission: Submission, decision: Decision): void {
  const callback = submission.answer;
  submission.answer = undefined;
  callback?.(decision);
}
