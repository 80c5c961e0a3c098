import type { BatchId } from "../../log/batch.ts";
import type { Entry } from "../../log/entry.ts";
import type { Problem } from "../../wire/errors.ts";
import { PRODUCER_WINDOW } from "../../wire/limits.ts";
import { Holdings } from "../fairness/tenant-weights.ts";
import type { Decision } from "../index/log-index.ts";
import { ShardWriter, type ShardWriterOptions, type OwnBatch, sizeOf, type Submission } from "./shard-writer.ts";

const MAX_WAITING_BYTES = 128 * 1024 * 1024;
/** What a waiting frame costs beside its bytes. */
const SUBMISSION_OVERHEAD_BYTES = 512;
const MAX_PRODUCER_FRAMES = 4 * PRODUCER_WINDOW;
/** The lane of frames that have no shard to go to yet. */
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

export function batchKey({ segment, number }: BatchId): string {
  return `${segment}.${number}`;
}

/** Takes frames, picks a shard for each, and holds them until the index has judged them. */
export class Writer {
  private readonly options: ShardWriterOptions;
  private readonly lanes: Map<string, ShardWriter> = new Map();
  /** A producer stays in one lane while it has unordered frames, or they could overtake each other. */
  private readonly bound: Map<string, { lane: ShardWriter; frames: number }> = new Map();
  /** Ordered, and not yet folded. */
  private readonly ordered: Map<string, OwnBatch> = new Map();
  private readonly waiting: Holdings = new Holdings();
  private isScheduled: boolean = false;
  private requests: number = 0;
  private turn: number = 0;

  constructor(options: Omit<ShardWriterOptions, "nextRequest">) {
    this.options = { ...options, nextRequest: () => ++this.requests };
  }

  get isIdle(): boolean {
    return this.waiting.total === 0;
  }

  /** Whether a batch has waited so long for its place in the log that its senders were told that the outcome is unknown. */
  get isStuck(): boolean {
    return [...this.lanes.values()].some(({ unordered }) => unordered[0]?.submissions.some(({ answer }) => !answer));
  }

  submit(submission: Submission): void {
    const { host } = this.options;
    if (this.isFullFor(submission)) return host.soon(() => answer(submission, { problem: BUSY }));
    this.options.shares.saw(submission.tenant);
    this.hold(submission, 1);
    this.enqueue(submission);
    if (this.isScheduled) return;
    this.isScheduled = true;
    // Frames that arrive in this same turn share the batch.
    host.later(() => {
      this.isScheduled = false;
      this.pump();
    });
  }

  hearRooms(rooms: readonly [shard: string, roomBytes: number][]): void {
    const short = new Map(rooms);
    for (const shard of short.keys()) this.laneOf(shard);
    for (const lane of this.lanes.values()) lane.hearRoom(short.get(lane.shard) ?? Infinity);
    this.pump();
  }

  /** To be told of each entry once the state includes it. */
  applied(entry: Entry): void {
    const { state, id } = this.options;
    if (entry.changes.some((change) => change.type === "open" && change.writer === id)) {
      for (const segment of state.open.values()) if (segment.writer === id) this.laneOf(segment.shard).opened(segment);
    }
    for (const lane of this.lanes.values()) {
      for (const batch of lane.settle()) {
        this.ordered.set(batchKey(batch.head), batch);
        batch.trace?.ordered();
        for (const submission of batch.submissions) this.unbind(submission);
      }
    }
    this.pump();
  }

  /** The ordered batch with this id, if it is ours. The caller then owes `finish`. */
  orderedBatch(id: BatchId): OwnBatch | undefined {
    return this.ordered.get(batchKey(id));
  }

  finish(batch: OwnBatch, decisions: Decision[]): void {
    this.ordered.delete(batchKey(batch.head));
    batch.trace?.folded();
    batch.submissions.forEach((submission, index) => {
      this.hold(submission, -1);
      answer(submission, decisions[index]!);
    });
  }

  tick(): void {
    const { host, timing } = this.options;
    this.giveUpOn(host.monotonicMs() - timing.giveUpMs);
    for (const lane of this.lanes.values()) lane.resend();
    this.pump();
  }

  /** Answers all that arrived by `arrivedMs`. Only what is in no batch can be promised never to be written. */
  giveUpOn(arrivedMs: number): void {
    const isOverdue = (submission: Submission): boolean => submission.arrivedMs <= arrivedMs;
    const sent = [...this.ordered.values()];
    for (const lane of this.lanes.values()) {
      sent.push(...lane.unordered);
      const message = `${lane.blockedBy ?? "no shard took the append in time"}; nothing was written`;
      this.refuse(lane, isOverdue, { code: "unavailable", message });
    }
    for (const { submissions } of sent)
      for (const late of submissions.filter(isOverdue)) answer(late, { problem: UNKNOWN });
  }

  /** A full queue refuses those who filled it. The others have as much again. */
  private isFullFor({ tenant, producer }: Submission): boolean {
    const { waiting } = this;
    // Only repeats get this far, and each costs the index as much as the verdict that it repeats.
    if (producer !== undefined && (this.bound.get(producer)?.frames ?? 0) >= MAX_PRODUCER_FRAMES) return true;
    if (waiting.total <= MAX_WAITING_BYTES) return false;
    const ownBytes = waiting.of(this.options.shares.accountOf(tenant));
    return ownBytes >= MAX_WAITING_BYTES / waiting.tenants || waiting.total > 2 * MAX_WAITING_BYTES;
  }

  private hold(submission: Submission, sign: 1 | -1): void {
    this.waiting.add(this.options.shares.accountOf(submission.tenant), sign * costOf(submission));
  }

  private refuse(lane: ShardWriter, isRefused: (submission: Submission) => boolean, problem: Problem): void {
    for (const submission of lane.queue.remove(isRefused)) {
      this.unbind(submission);
      this.hold(submission, -1);
      answer(submission, { problem });
    }
  }

  private pump(): void {
    for (const lane of this.lanes.values()) {
      if (lane.queue.size > 0 && lane.unordered.length === 0 && (!lane.isActive || lane.isBlocked)) this.reroute(lane);
    }
    for (const lane of this.lanes.values()) {
      if (lane.isShortOfRoom) this.refuse(lane, (frame) => !lane.hasRoomFor(frame), DISK_FULL);
      lane.pump();
    }
  }

  /** Nothing of the lane is in flight, so its frames can move without overtaking any. */
  private reroute(lane: ShardWriter): void {
    const submissions = lane.queue.remove(() => true);
    for (const submission of submissions) this.unbind(submission);
    for (const submission of submissions) this.enqueue(submission);
  }

  private enqueue(submission: Submission): void {
    const { producer } = submission;
    const binding = producer === undefined ? undefined : this.bound.get(producer);
    const lane = binding?.lane ?? this.choose(submission);
    if (producer !== undefined) this.bound.set(producer, { lane, frames: (binding?.frames ?? 0) + 1 });
    lane.add(submission);
  }

  private unbind({ producer }: Submission): void {
    if (producer !== undefined && --this.bound.get(producer)!.frames === 0) this.bound.delete(producer);
  }

  private choose(frame: Submission): ShardWriter {
    const { shard } = frame;
    const { state } = this.options;
    const heir = shard === undefined ? undefined : state.heirOf(shard);
    if (heir !== undefined) return this.laneOf(heir.name);
    const active = state.activeShards();
    if (active.length === 1) return this.laneOf(active[0]!.name);
    const lanes = active.map(({ name }) => this.laneOf(name));
    // Prefer shards that keep up, and among those take turns.
    const backlog = (lane: ShardWriter): number =>
      lane.isBlocked || !lane.hasRoomFor(frame) ? Infinity : lane.unordered.length;
    const least = Math.min(...lanes.map(backlog));
    const best = lanes.filter((lane) => backlog(lane) === least);
    return best[this.turn++ % best.length] ?? this.laneOf(NOWHERE);
  }

  private laneOf(shard: string): ShardWriter {
    let lane = this.lanes.get(shard);
    if (lane === undefined) this.lanes.set(shard, (lane = new ShardWriter(shard, this.options)));
    return lane;
  }
}

function costOf(submission: Submission): number {
  return sizeOf(submission) + SUBMISSION_OVERHEAD_BYTES;
}

function answer(submission: Submission, decision: Decision): void {
  const callback = submission.answer;
  submission.answer = undefined;
  callback?.(decision);
}
