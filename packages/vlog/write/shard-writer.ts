import { type BatchHead, type BatchPart, decodeHead, encodeBatch } from "../../log/batch.ts";
import { GATEWAYS, type RoleSetup } from "../../log/ports.ts";
import type { LogState, Segment } from "../../log/state.ts";
import { FairQueue } from "../../primitives/fair-queue.ts";
import { invariant } from "../../primitives/invariant.ts";
import { Totals } from "../../primitives/totals.ts";
import type { TenantWeights } from "../fairness/tenant-weights.ts";
import type { Decision } from "../index/log-index.ts";
import type { LeaderClient } from "../leader/leader-client.ts";
import { BatchTrace } from "./batch-trace.ts";

/** A batch takes frames until it is this large. Storage verifies a whole batch to read one record of it. */
const BATCH_BYTES = 256 * 1024;
/** A batch also ends when its headers are this large, since the index folds a batch without yielding. */
const BATCH_HEADER_BYTES = 64 * 1024;
/** The window limits the bytes that have been sent to a shard and are not ordered yet. */
const WINDOW_BYTES = 8 * 1024 * 1024;
/** With this many batches unordered, only full ones are sent. So batches grow under load. */
const WINDOW_SMALL_BATCHES = 4;
/** The window while several tenants are active. It is small, since a new frame waits for all that is in it. */
export const SHARED_WINDOW_BYTES: number = 512 * 1024;
/** While several tenants are active, each may have this much unordered even if the window is full. */
export const LIGHT_BYTES = 32 * 1024;
/** The part of a shard's reported free space that one gateway may use. The report is old, and others use it too. */
const FREE_SPACE_SHARE = 1 / 8;

/** Segments are sealed at this size, so that repair and reclaim work in pieces. */
export interface SegmentLimits {
  bytes: number;
  batches: number;
}

export const SEGMENT_LIMITS: SegmentLimits = { bytes: 256 * 1024 * 1024, batches: 100_000 };

/** One frame on its way into the log. */
export interface Frame extends BatchPart {
  /** Whether it has a client's records. Only such frames count in the tenant's activity. */
  isData?: boolean | undefined;
  /** How many of its slots are for records that the gateway refused. */
  holes?: number | undefined;
  /** It is small, and its tenant had little in flight. Its time is not counted towards its tenant's load. */
  isLight?: boolean | undefined;
  /** Whether a full disk refuses it. Only what frees space, and the system's bookkeeping, may use the reserve. */
  needsSpace?: boolean | undefined;
  tenant: number;
  /** Frames with the same value here are written in the order of their submission. */
  producer?: string | undefined;
  /** The shard to write it to. If absent, the writer chooses. */
  shard?: string | undefined;
  /** The `traceparent`s under which its stages are recorded. */
  traces?: string[] | undefined;
}

export interface Submission extends Frame {
  arrivedMs: number;
  /** Cleared once it has been called. */
  answer: ((decision: Decision) => void) | undefined;
}

/** A batch that this gateway wrote, with the frames that wait for their verdicts. */
export interface OwnBatch {
  head: BatchHead;
  bytes: Uint8Array;
  submissions: Submission[];
  sentMs: number;
  trace: BatchTrace | undefined;
}

export interface ShardWriterOptions extends Pick<RoleSetup, "host" | "id" | "timing"> {
  state: LogState;
  leaderClient: LeaderClient;
  limits: SegmentLimits;
  weights: TenantWeights;
  /** Whether another gateway follows the log. One that has yet to be heard fetches its heads from storage. */
  hasPeers(): boolean;
  nextRequest(): number;
}

/** The segment being written, and how much has been sent to it. */
interface OpenSegment {
  segment: Segment;
  batches: number;
  slots: number;
  bytes: number;
  isSealing: boolean;
}

export function frameBytes(part: BatchPart): number {
  return part.header.length + part.body.length;
}

/** Writes to one shard. It queues frames, packs them into batches, and keeps each batch until a cut orders it. */
export class ShardWriter {
  readonly shard: string;
  readonly queue: FairQueue<number, Submission> = new FairQueue();
  readonly unordered: OwnBatch[] = [];
  /** The leader would not open a segment on the shard, or did not answer. It is not asked again before this time. */
  blockedUntilMs: number = -Infinity;
  /** The reason that the leader gave. */
  blockedBy: string | undefined;
  /** The shard's free space for records, and how much this gateway may still send before the next report. */
  private freeBytes: number = Infinity;
  private allowanceBytes: number = Infinity;
  private readonly options: ShardWriterOptions;
  private readonly window: Totals<number> = new Totals();
  private writing: OpenSegment | undefined;
  private opening: { request: number; cancel(): void } | undefined;
  private resends: number = 0;

  constructor(shard: string, options: ShardWriterOptions) {
    this.shard = shard;
    this.options = options;
  }

  get isActive(): boolean {
    return this.options.state.shards.get(this.shard)?.state === "active";
  }

  get isBlocked(): boolean {
    return this.options.host.monotonicMs() < this.blockedUntilMs;
  }

  get isShortOfSpace(): boolean {
    return this.freeBytes < Infinity;
  }

  add(submission: Submission): void {
    const { weights } = this.options;
    const { tenant } = submission;
    this.queue.push(weights.accountOf(tenant), submission, frameBytes(submission), weights.weightOf(tenant));
  }

  setFreeBytes(bytes: number): void {
    this.freeBytes = bytes;
    this.allowanceBytes = bytes > 0 ? bytes * FREE_SPACE_SHARE : Infinity;
  }

  hasSpaceFor(frame: Frame): boolean {
    return !frame.needsSpace || frameBytes(frame) < this.freeBytes;
  }

  /** Sends as much as the window allows. It never delays a batch on a timer. */
  pump(): void {
    const { writing, options } = this;
    if (writing === undefined) return this.open();
    if (!this.isActive || writing.bytes >= options.limits.bytes || writing.batches >= options.limits.batches) {
      return this.sealWhenDrained(writing);
    }
    while (this.queue.size > 0 && this.allowanceBytes > 0 && !this.waitsToGrow()) {
      const submissions = this.takeBatch();
      if (submissions.length === 0) return;
      this.send(writing, submissions);
    }
  }

  /** Call this for each segment that opens for this gateway. One that is no longer wanted is sealed once idle. */
  opened(segment: Segment): void {
    if (segment.request !== this.opening?.request) return;
    this.opening.cancel();
    this.opening = this.blockedBy = undefined;
    this.writing = { segment, batches: 0, slots: 0, bytes: 0, isSealing: false };
  }

  /** Call this after each entry. Returns the batches that it ordered. Those that a seal excluded are queued again. */
  settle(): OwnBatch[] {
    if (this.writing === undefined) return [];
    const { segment } = this.writing;
    const pending = this.writing.batches - segment.batches;
    invariant(pending >= 0 && pending <= this.unordered.length, "a cut only advances, over batches that were sent");
    const ordered = this.unordered.splice(0, this.unordered.length - pending);
    if (ordered.length > 0) this.resends = 0;
    for (const { submissions } of ordered) this.leaveWindow(submissions);
    if (segment.sealed) {
      const excluded = this.unordered.splice(0).flatMap((batch) => batch.submissions);
      if (excluded.length > 0) this.options.host.note("debug", "batches excluded by a seal", { segment: segment.id });
      this.leaveWindow(excluded);
      for (const submission of [...excluded, ...this.queue.remove(() => true)]) this.add(submission);
      this.writing = undefined;
    }
    return ordered;
  }

  /** Sends the unordered batches again if the oldest is overdue. */
  resend(): void {
    const { host, timing } = this.options;
    const oldest = this.unordered[0];
    if (oldest === undefined || host.monotonicMs() - oldest.sentMs < timing.retryMs * 2 ** this.resends) return;
    this.resends = Math.min(this.resends + 1, 2);
    host.note("debug", "batches sent again", { segment: oldest.head.segment });
    for (const batch of this.unordered) this.transmit(batch);
  }

  /** Whether to let the next batch grow. With several tenants only small batches count, so large ones delay nobody. */
  private waitsToGrow(): boolean {
    if (this.queue.cost >= BATCH_BYTES || this.unordered.length < WINDOW_SMALL_BATCHES) return false;
    if (!this.options.weights.isShared) return true;
    return this.unordered.filter(({ bytes }) => bytes.length <= LIGHT_BYTES).length >= WINDOW_SMALL_BATCHES;
  }

  /** With several tenants a large frame gets its own batch, so that no other records are read or evicted with it. */
  private takeBatch(): Submission[] {
    const { window } = this;
    const { isShared } = this.options.weights;
    const isWindowOpen = window.total < (isShared ? SHARED_WINDOW_BYTES : WINDOW_BYTES);
    const submissions: Submission[] = [];
    const isLight = (frame: Submission): boolean =>
      isShared && window.of(frame.tenant) + frameBytes(frame) <= LIGHT_BYTES && window.total < 2 * WINDOW_BYTES;
    const mayGo = (frame: Submission): boolean => {
      if (!isShared) return isWindowOpen;
      if (frameBytes(frame) > LIGHT_BYTES) return isWindowOpen && submissions.length === 0;
      return isWindowOpen || isLight(frame);
    };
    for (let bytes = 0, headerBytes = 0; bytes < BATCH_BYTES && headerBytes < BATCH_HEADER_BYTES;) {
      const frame = this.queue.takeUncontended(isLight) ?? this.queue.take(mayGo);
      if (frame === undefined) break;
      const size = frameBytes(frame);
      submissions.push(frame);
      window.add(frame.tenant, size);
      this.allowanceBytes -= size;
      bytes += size;
      headerBytes += frame.header.length;
      if (isShared && size > LIGHT_BYTES) break;
    }
    return submissions;
  }

  private leaveWindow(submissions: Submission[]): void {
    for (const frame of submissions) this.window.add(frame.tenant, -frameBytes(frame));
  }

  private open(): void {
    if (this.opening !== undefined || this.queue.size === 0 || !this.isActive || this.isBlocked) return;
    const { host, leaderClient, timing, state } = this.options;
    const request = this.options.nextRequest();
    const cancel = leaderClient.ask({ type: "open", shard: this.shard, request }, (reply) => {
      // If the request was granted, `opened` is called when its entry arrives.
      if (reply !== undefined && reply.problem === undefined && reply.position > state.position) return;
      this.opening = undefined;
      this.blockedBy = reply?.problem?.message;
      this.blockedUntilMs = host.monotonicMs() + timing.retryMs;
    });
    this.opening = { request, cancel };
  }

  private sealWhenDrained(writing: OpenSegment): void {
    if (this.unordered.length > 0 || writing.isSealing) return;
    writing.isSealing = true;
    this.options.leaderClient.ask({ type: "seal", segment: writing.segment.id }, (reply) => {
      writing.isSealing = reply !== undefined;
    });
  }

  private send(writing: OpenSegment, submissions: Submission[]): void {
    const bytes = encodeBatch({ segment: writing.segment.id, number: writing.batches++ }, writing.slots, submissions);
    const head = decodeHead(bytes)!;
    const trace = BatchTrace.begin(this.options.host, this.shard, head, submissions);
    const batch = { head, bytes, submissions, sentMs: 0, trace };
    writing.slots += batch.head.slots;
    writing.bytes += bytes.length;
    this.unordered.push(batch);
    this.transmit(batch);
    if (!this.options.hasPeers()) return;
    this.options.host.send(GATEWAYS, { type: "head", from: this.options.id, head: bytes.subarray(0, head.headBytes) });
  }

  private transmit(batch: OwnBatch): void {
    const { host } = this.options;
    batch.sentMs = host.monotonicMs();
    const message = { type: "store", batch: batch.bytes, traces: batch.trace?.parents } as const;
    const { holders } = this.writing!.segment;
    if (host.sendToEach) host.sendToEach(holders, message);
    else for (const holder of holders) host.send(holder, message);
  }
}
