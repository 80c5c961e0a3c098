import { type BatchHead, type BatchPart, decodeHead, encodeBatch } from "../log/batch.ts";
import { GATEWAYS, type Host } from "../log/ports.ts";
import type { LogState, Segment } from "../log/state.ts";
import type { Timing } from "../log/timing.ts";
import type { Decision } from "./index/log-index.ts";
import type { Petitioner } from "./petitioner.ts";

/** A batch takes frames until it is this large. Larger ones would make a read of one record verify more. */
const BATCH_BYTES = 256 * 1024;
const WINDOW_BYTES = 8 * 1024 * 1024;
/** With this many batches unordered, only full ones leave. That is how load makes batches grow. */
const WINDOW_SMALL_BATCHES = 4;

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
  /** It has records, which a full disk refuses. Commands, no-ops and checkpoints may use the reserve. */
  isData?: boolean | undefined;
  tenant: number;
  /** Frames with the same text here are kept in order. */
  producer?: string | undefined;
  /** Absent for anywhere. */
  shard?: string | undefined;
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
}

export interface LaneOptions {
  host: Host;
  /** This gateway run's id. */
  id: string;
  state: LogState;
  timing: Timing;
  petitioner: Petitioner;
  limits: SegmentLimits;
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
export class Lane {
  readonly shard: string;
  queue: Submission[] = [];
  readonly unordered: OwnBatch[] = [];
  /** Until then the leader is taken at its word that the shard cannot take a segment. */
  blockedUntilMs: number = -Infinity;
  /** The leader's reason. */
  blockedBy: string | undefined;
  /** What records may still take on the shard, and how much of that this gateway may send before it hears again. */
  private roomBytes: number = Infinity;
  private allowanceBytes: number = Infinity;
  private readonly options: LaneOptions;
  private writing: Writing | undefined;
  private opening: { request: number; cancel(): void } | undefined;
  private resends: number = 0;

  constructor(shard: string, options: LaneOptions) {
    this.shard = shard;
    this.options = options;
  }

  get isActive(): boolean {
    return this.options.state.shards.get(this.shard)?.state === "active";
  }

  get isBlocked(): boolean {
    return this.options.host.monotonicMs() < this.blockedUntilMs;
  }

  hearRoom(bytes: number): void {
    this.roomBytes = bytes;
    this.allowanceBytes = bytes > 0 ? bytes * ROOM_SHARE : Infinity;
  }

  hasRoomFor(frame: Frame): boolean {
    return !frame.isData || sizeOf(frame) < this.roomBytes;
  }

  /** Sends what the window has room for. It never waits for a batch to fill. */
  pump(): void {
    const { writing, options } = this;
    if (writing === undefined) return this.open();
    if (!this.isActive || writing.bytes >= options.limits.bytes || writing.batches >= options.limits.batches) {
      return this.sealWhenDrained(writing);
    }
    let windowBytes = this.unordered.reduce((sum, batch) => sum + batch.bytes.length, 0);
    while (this.queue.length > 0 && windowBytes < WINDOW_BYTES && this.allowanceBytes > 0) {
      let [count, bytes] = [0, 0];
      while (count < this.queue.length && bytes < BATCH_BYTES) bytes += sizeOf(this.queue[count++]!);
      if (bytes < BATCH_BYTES && this.unordered.length >= WINDOW_SMALL_BATCHES) return;
      this.send(writing, this.queue.splice(0, count));
      windowBytes += bytes;
      this.allowanceBytes -= bytes;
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
    if (segment.sealed) {
      const excluded = this.unordered.splice(0).flatMap((batch) => batch.submissions);
      if (excluded.length > 0) this.options.host.note("debug", "batches excluded by a seal", { segment: segment.id });
      this.queue = [...excluded, ...this.queue];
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

  private open(): void {
    if (this.opening !== undefined || this.queue.length === 0 || !this.isActive || this.isBlocked) return;
    const { host, petitioner, timing, state } = this.options;
    const request = this.options.nextRequest();
    const cancel = petitioner.ask({ type: "open", shard: this.shard, request }, (ruling) => {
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
    this.options.petitioner.ask({ type: "seal", segment: writing.segment.id }, (ruling) => {
      writing.isSealing = ruling !== undefined;
    });
  }

  private send(writing: Writing, submissions: Submission[]): void {
    const bytes = encodeBatch({ segment: writing.segment.id, number: writing.batches++ }, writing.slots, submissions);
    const batch = { head: decodeHead(bytes)!, bytes, submissions, sentMs: 0 };
    writing.slots += batch.head.slots;
    writing.bytes += bytes.length;
    this.unordered.push(batch);
    this.transmit(batch);
    const head = bytes.subarray(0, batch.head.headBytes);
    this.options.host.send(GATEWAYS, { type: "head", from: this.options.id, head });
  }

  private transmit(batch: OwnBatch): void {
    const { host } = this.options;
    batch.sentMs = host.monotonicMs();
    for (const holder of this.writing!.segment.holders) host.send(holder, { type: "store", batch: batch.bytes });
  }
}
