import { type BatchHead, type BatchPart, decodeHead, encodeBatch } from "../../log/batch.ts";
import { GATEWAYS, type Host } from "../../log/ports.ts";
import type { LogState, Segment } from "../../log/state.ts";
import type { Timing } from "../../log/timing.ts";
import { FairQueue } from "../../primitives/fair-queue.ts";
import { Holdings, type TenantWeights } from "../fairness/tenant-weights.ts";
import type { Decision } from "../index/log-index.ts";
import type { LeaderClient } from "../leader/leader-client.ts";
import { BatchTrace } from "./batch-trace.ts";

/** A batch takes frames until it is this large. Larger ones would make a read of one record verify more. */
const BATCH_BYTES = 256 * 1024;
/** Or until its headers are this large, since the index folds a batch in one go. */
const BATCH_HEADER_BYTES = 64 * 1024;
const WINDOW_BYTES = 8 * 1024 * 1024;
/** With this many batches unordered, only full ones leave. That is how load makes batches grow. */
const WINDOW_SMALL_BATCHES = 4;
/** The window while several tenants are active. Every frame waits for the commits of what is in it. */
export const SHARED_WINDOW_BYTES: number = 512 * 1024;
/** A tenant may have this much unordered whatever the others have. */
const LIGHT_BYTES = 32 * 1024;

/** A report of room is some heartbeats old, and other gateways heard it too. */
const ROOM_SHARE = 1 / 8;

/** Segments are sealed at this size, so that repair and reclaim work in pieces. */
export interface SegmentLimits {
  bytes: number;
  batches: number;
}

export const SEGMENT_LIMITS: SegmentLimits = { bytes: 256 * 1024 * 1024, batches: 100_000 };

/** One frame on its way into the log. */
export interface Frame extends BatchPart {
  /** It has records. */
  isData?: boolean | undefined;
  /** A full disk refuses it. Only what frees room, and the system's own bookkeeping, may use the reserve. */
  needsRoom?: boolean | undefined;
  tenant: number;
  /** Frames with the same text here are kept in order. */
  producer?: string | undefined;
  /** Absent for anywhere. */
  shard?: string | undefined;
  /** The `traceparent`s under which its stages are recorded. */
  traces?: string[] | undefined;
}

export interface Submission extends Frame {
  arrivedMs: number;
  /** Cleared once it has been called. */
  answer: ((decision: Decision) => void) | undefined;
}

export interface OwnBatch {
  head: BatchHead;
  bytes: Uint8Array;
  submissions: Submission[];
  sentMs: number;
  trace: BatchTrace | undefined;
}

export interface ShardWriterOptions {
  host: Host;
  /** This gateway run's id. */
  id: string;
  state: LogState;
  timing: Timing;
  leaderClient: LeaderClient;
  limits: SegmentLimits;
  shares: TenantWeights;
  nextRequest(): number;
}

interface Writing {
  segment: Segment;
  batches: number;
  slots: number;
  bytes: number;
  isSealing: boolean;
}

export function sizeOf(part: BatchPart): number {
  return part.header.length + part.body.length;
}

/** A gateway's way to one shard: a queue of frames, the segment that it writes, and that segment's unordered batches. */
export class ShardWriter {
  readonly shard: string;
  readonly queue: FairQueue<number, Submission> = new FairQueue();
  readonly unordered: OwnBatch[] = [];
  /** Until then the leader is taken at its word that the shard cannot take a segment. */
  blockedUntilMs: number = -Infinity;
  /** The leader's reason. */
  blockedBy: string | undefined;
  /** What records may still take on the shard, and how much of that this gateway may send before it hears again. */
  private roomBytes: number = Infinity;
  private allowanceBytes: number = Infinity;
  private readonly options: ShardWriterOptions;
  private readonly window: Holdings = new Holdings();
  private writing: Writing | undefined;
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

  get isShortOfRoom(): boolean {
    return this.roomBytes < Infinity;
  }

  add(submission: Submission): void {
    const { shares } = this.options;
    const { tenant } = submission;
    this.queue.push(shares.accountOf(tenant), submission, sizeOf(submission), shares.weightOf(tenant));
  }

  hearRoom(bytes: number): void {
    this.roomBytes = bytes;
    this.allowanceBytes = bytes > 0 ? bytes * ROOM_SHARE : Infinity;
  }

  hasRoomFor(frame: Frame): boolean {
    return !frame.needsRoom || sizeOf(frame) < this.roomBytes;
  }

  /** Sends what the window has room for. It never waits for a batch to fill. */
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

  /** To be told of each segment of this gateway as it opens. One that nobody waits for any more is left to idle out. */
  opened(segment: Segment): void {
    if (segment.request !== this.opening?.request) return;
    this.opening.cancel();
    this.opening = this.blockedBy = undefined;
    this.writing = { segment, batches: 0, slots: 0, bytes: 0, isSealing: false };
  }

  /** To be called after each entry. Returns the batches that it ordered; those that a seal left out go back in line. */
  settle(): OwnBatch[] {
    if (this.writing === undefined) return [];
    const { segment } = this.writing;
    const ordered = this.unordered.splice(0, this.unordered.length - (this.writing.batches - segment.batches));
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

  /** Among tenants, one's large batches must not hold back another's small one. */
  private waitsToGrow(): boolean {
    if (this.queue.cost >= BATCH_BYTES || this.unordered.length < WINDOW_SMALL_BATCHES) return false;
    if (!this.options.shares.isShared) return true;
    return this.unordered.filter(({ bytes }) => bytes.length <= LIGHT_BYTES).length >= WINDOW_SMALL_BATCHES;
  }

  /** Among tenants a large frame travels alone, so that nobody else's records are read or evicted with it. */
  private takeBatch(): Submission[] {
    const { window } = this;
    const { isShared } = this.options.shares;
    const hasRoom = window.total < (isShared ? SHARED_WINDOW_BYTES : WINDOW_BYTES);
    const submissions: Submission[] = [];
    const mayGo = (frame: Submission): boolean => {
      if (!isShared) return hasRoom;
      if (sizeOf(frame) > LIGHT_BYTES) return hasRoom && submissions.length === 0;
      return hasRoom || (window.of(frame.tenant) + sizeOf(frame) <= LIGHT_BYTES && window.total < 2 * WINDOW_BYTES);
    };
    for (let bytes = 0, headerBytes = 0; bytes < BATCH_BYTES && headerBytes < BATCH_HEADER_BYTES;) {
      const frame = this.queue.take(mayGo);
      if (frame === undefined) break;
      const size = sizeOf(frame);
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
    for (const frame of submissions) this.window.add(frame.tenant, -sizeOf(frame));
  }

  private open(): void {
    if (this.opening !== undefined || this.queue.size === 0 || !this.isActive || this.isBlocked) return;
    const { host, leaderClient, timing, state } = this.options;
    const request = this.options.nextRequest();
    const cancel = leaderClient.ask({ type: "open", shard: this.shard, request }, (ruling) => {
      // A granted request ends in `opened`, when its entry arrives.
      if (ruling !== undefined && ruling.problem === undefined && ruling.position > state.position) return;
      this.opening = undefined;
      this.blockedBy = ruling?.problem?.message;
      this.blockedUntilMs = host.monotonicMs() + timing.retryMs;
    });
    this.opening = { request, cancel };
  }

  private sealWhenDrained(writing: Writing): void {
    if (this.unordered.length > 0 || writing.isSealing) return;
    writing.isSealing = true;
    this.options.leaderClient.ask({ type: "seal", segment: writing.segment.id }, (ruling) => {
      writing.isSealing = ruling !== undefined;
    });
  }

  private send(writing: Writing, submissions: Submission[]): void {
    const bytes = encodeBatch({ segment: writing.segment.id, number: writing.batches++ }, writing.slots, submissions);
    const head = decodeHead(bytes)!;
    const trace = BatchTrace.begin(this.options.host, this.shard, head, submissions);
    const batch = { head, bytes, submissions, sentMs: 0, trace };
    writing.slots += batch.head.slots;
    writing.bytes += bytes.length;
    this.unordered.push(batch);
    this.transmit(batch);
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
