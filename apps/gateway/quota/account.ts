import { overQuota } from "../../../packages/vlog/contract.ts";
import type { Quota } from "../../../packages/wire/calls.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import type { FramesInFlight } from "./frames-in-flight.ts";
import { TokenBucket, shareOf } from "./token-bucket.ts";
import { WaitQueue, RECHECK_MS, type Waiter } from "./wait-queue.ts";

/** Bursts too small for other tenants to feel: see `TokenBucket`. */
const HARMLESS_BYTES = 64 * 1024;
const HARMLESS_RECORDS = 100;
/** A throttled tenant's pages and frames are this fraction of a bucket. Small ones spread its traffic evenly. */
const PIECES_PER_BUCKET = 16;
const MIN_FRAME_BYTES = 16 * 1024;
/** In the order of `TenantUse.rates`. */
const RATES = ["appendBytesPerSecond", "appendRecordsPerSecond", "readBytesPerSecond"] as const;
/** The wait for a quota that time does not free, such as `waitingBytes`. */
const UNKNOWN_WAIT_MS = 1000;

/** What one tenant uses on one gateway, as gateways tell each other. */
export interface TenantUse {
  tenant: number;
  /** The use of each of `RATES`, per second. It is 0 for a rate that has no quota. */
  rates: number[];
  subscriptions: number;
  waitingBytes: number;
}

/** What a frame takes of its tenant's rates. A command or a no-op counts as one record. */
export interface Cost {
  bytes: number;
  records: number;
}

export interface AccountContext {
  nowMs(): number;
  /** The tenant's current quota. */
  quota(): Quota;
  throttled(ms: number): void;
  inFlight: FramesInFlight;
}

/** Holds one tenant to its rates on this gateway, given what other gateways report that it uses on them. */
export class Account {
  /** The number of subscriptions that clients have on this gateway directly. */
  localSubscriptions: number = 0;
  /** Subscriptions that other gateways forward: by id, when each lease expires unless it is renewed. */
  readonly leases: Map<string, number> = new Map();
  readonly peers: Map<string, { use: TenantUse; atMs: number }> = new Map();
  /** Read here, and not yet counted in the log. */
  readBytes: number = 0;
  /** Whether it had a frame since the last measurement. Such an account is kept, since it will soon be needed again. */
  isUsed: boolean = false;
  /** It was idle, and `Accounts` has let go of it. */
  isDropped: boolean = false;
  private heldBytes: number = 0;
  /** The last quota seen, if it limits no rate. While it stays the same, the buckets need no refill. */
  private unlimited: Quota | undefined;
  private writingBytes: number = 0;
  private readonly context: AccountContext;
  private readonly inFlight: FramesInFlight;
  private readonly bytes: TokenBucket = new TokenBucket(HARMLESS_BYTES);
  private readonly records: TokenBucket = new TokenBucket(HARMLESS_RECORDS);
  private readonly reads: TokenBucket = new TokenBucket(HARMLESS_BYTES);
  private readonly buckets: TokenBucket[] = [this.bytes, this.records, this.reads];
  private readonly frames: WaitQueue<Waiter & Cost> = new WaitQueue();
  private readonly readers: WaitQueue<Waiter> = new WaitQueue(1);

  constructor(context: AccountContext) {
    this.context = context;
    this.inFlight = context.inFlight;
  }

  get waitingBytes(): number {
    return this.heldBytes + this.writingBytes;
  }

  get subscriptions(): number {
    return this.localSubscriptions + this.leases.size;
  }

  /** As of the last `measure`. */
  get isIdle(): boolean {
    const amounts = this.waitingBytes + this.readBytes + this.subscriptions + this.peers.size;
    return amounts === 0 && this.frames.isEmpty && this.readers.isEmpty && this.buckets.every((each) => each.isFull);
  }

  /** Over all gateways. */
  total(field: "subscriptions" | "waitingBytes"): number {
    let sum = this[field];
    for (const { use } of this.peers.values()) sum += use[field];
    return sum;
  }

  /** The use of each limited rate, per second, since the last call. */
  measure(elapsedMs: number): number[] {
    if (!this.buckets.every((bucket) => bucket.isFull)) this.refill();
    return this.buckets.map((bucket) => Math.ceil((1000 * bucket.takeRefilled()) / elapsedMs));
  }

  /**
   * Admits a frame at once if the quota allows. Otherwise it returns a promise of the frame's turn, which `waitSignal`
   * can abort, or with no signal it throws. Each admitted frame must be followed by `endFrame`. A caller who has the
   * `current` quota saves its lookup.
   */
  beginFrame(
    cost: Cost,
    waitSignal: AbortSignal | undefined,
    current: Quota = this.context.quota(),
  ): Promise<void> | undefined {
    this.isUsed = true;
    if (current === this.unlimited && current.waitingBytes === undefined && this.heldBytes === 0) {
      this.startWriting(cost);
      return undefined;
    }
    return this.beginLimitedFrame(cost, waitSignal);
  }

  private beginLimitedFrame(cost: Cost, waitSignal: AbortSignal | undefined): Promise<void> | undefined {
    const quota = this.refill();
    const refusal = this.refusalOf(quota, cost, waitSignal !== undefined);
    if (refusal === undefined && this.frames.isEmpty) {
      this.take(cost, 1);
      this.startWriting(cost);
      return undefined;
    }
    if (waitSignal !== undefined) return this.hold(cost, waitSignal);
    const [field, waitMs] = refusal ?? [RATES.find((rate) => rate in quota) ?? "waitingBytes", 1];
    throw this.refuse(field, quota, waitMs);
  }

  endFrame({ bytes }: Cost): void {
    this.writingBytes -= bytes;
    this.inFlight.leave();
    if (this.heldBytes > 0) this.frames.advance();
  }

  /** The frame size to advise a throttled client, for records of this frame's size. */
  frameBytes({ bytes, records }: Cost): number | undefined {
    const capacity = Math.min(this.bytes.capacity, (this.records.capacity * bytes) / records);
    return capacity < Infinity ? Math.ceil(Math.max(capacity / PIECES_PER_BUCKET, MIN_FRAME_BYTES)) : undefined;
  }

  /** The largest page that may be read now. Throws while the bucket is still overdrawn by earlier pages. */
  pageBytes(): number {
    const quota = this.refill();
    const waitMs = this.readWaitMs(quota);
    if (waitMs > 0) throw this.refuse("readBytesPerSecond", quota, waitMs);
    const { capacity } = this.reads;
    return Math.ceil(Math.max(capacity / PIECES_PER_BUCKET, Math.min(capacity, HARMLESS_BYTES)));
  }

  countRead(bytes: number): void {
    // The account may have been dropped as idle during the read, and a new one knows no rate yet.
    this.refill();
    this.reads.take(bytes);
    this.readBytes += bytes;
  }

  awaitReadTurn(signal: AbortSignal): Promise<void> {
    return this.readers.join({ waitMs: () => this.readWaitMs(this.refill()) }, signal);
  }

  fail(error: () => WeftlogError): void {
    this.frames.fail(error);
    this.readers.fail(error);
  }

  /** A frame that can wait pays in full first. One that cannot may overdraw a full bucket, so that any size can go. */
  private refusalOf(quota: Quota, cost: Cost, paysFirst: boolean): [field: keyof Quota, waitMs: number] | undefined {
    requireAboveZero(quota, "appendBytesPerSecond", "appendRecordsPerSecond");
    const bytesMs = this.bytes.waitMs(cost.bytes);
    const recordsMs = this.records.waitMs(cost.records);
    if (bytesMs > recordsMs) return ["appendBytesPerSecond", bytesMs];
    if (recordsMs > 0) return ["appendRecordsPerSecond", recordsMs];
    if (paysFirst && cost.bytes > this.bytes.capacity) return ["appendBytesPerSecond", 1];
    if (paysFirst && cost.records > this.records.capacity) return ["appendRecordsPerSecond", 1];
    return fits(quota, this.waitingBytes, cost) ? undefined : ["waitingBytes", UNKNOWN_WAIT_MS];
  }

  private hold(cost: Cost, waitSignal: AbortSignal): Promise<void> {
    let isPaid = false;
    const waitMs = (): number => {
      const quota = this.refill();
      requireAboveZero(quota, "appendBytesPerSecond", "appendRecordsPerSecond");
      if (!isPaid) this.take(cost, 1);
      isPaid = true;
      const leftMs = Math.max(this.bytes.waitMs(0), this.records.waitMs(0)) || this.yieldMs(cost);
      if (leftMs > 0) this.context.throttled(Math.min(leftMs, RECHECK_MS));
      if (leftMs > 0 || !fits(quota, this.writingBytes, cost)) return leftMs || UNKNOWN_WAIT_MS;
      this.heldBytes -= cost.bytes;
      this.startWriting(cost);
      return 0;
    };
    const withdraw = (): void => {
      this.heldBytes -= cost.bytes;
      if (!isPaid) return;
      this.take(cost, -1);
      this.inFlight.forget(this.frames);
    };
    this.heldBytes += cost.bytes;
    return this.frames.join({ ...cost, waitMs, withdraw }, waitSignal);
  }

  /** How much longer a frame that is paid for should wait for a moment with no other frame in flight. */
  private yieldMs({ bytes, records }: Cost): number {
    const { inFlight } = this;
    // The frames behind it are assumed to have the same size.
    const behind = inFlight.isBusy ? this.heldBytes / bytes - 1 : 0;
    const slackMs = Math.max(this.bytes.slackMs(behind * bytes), this.records.slackMs(behind * records));
    if (slackMs > 0) inFlight.awaitGap(this.frames);
    else inFlight.forget(this.frames);
    return slackMs;
  }

  private startWriting({ bytes }: Cost): void {
    this.writingBytes += bytes;
    this.inFlight.enter();
  }

  private take({ bytes, records }: Cost, sign: 1 | -1): void {
    this.bytes.take(sign * bytes);
    this.records.take(sign * records);
  }

  private readWaitMs(quota: Quota): number {
    requireAboveZero(quota, "readBytesPerSecond");
    return this.reads.waitMs(0);
  }

  private refill(): Quota {
    const quota = this.context.quota();
    if (quota === this.unlimited) return quota;
    this.unlimited = RATES.some((field) => quota[field] !== undefined) ? undefined : quota;
    const nowMs = this.context.nowMs();
    // A rate of 0 refuses everything before any bucket is asked.
    RATES.forEach((field, at) => this.buckets[at]!.refill(nowMs, this.shareOf(quota[field] || Infinity, at)));
    return quota;
  }

  private shareOf(rate: number, at: number): number {
    if (rate === Infinity || this.peers.size === 0) return rate;
    const others = Array.from(this.peers.values(), ({ use }) => use.rates[at] ?? 0);
    return shareOf(rate, others);
  }

  private refuse(field: keyof Quota, quota: Quota, waitMs: number): WeftlogError {
    if (field !== "waitingBytes") this.context.throttled(Math.min(waitMs, UNKNOWN_WAIT_MS));
    return WeftlogError.from({ ...overQuota(field, quota[field] ?? 0), retryAfterMs: Math.ceil(waitMs) });
  }
}

/** Whether a frame fits the quota of waiting bytes. One that is larger than the whole quota goes alone. */
function fits({ waitingBytes = Infinity }: Quota, aheadBytes: number, { bytes }: Cost): boolean {
  return aheadBytes === 0 || aheadBytes + bytes <= waitingBytes;
}

/** Throws for a quota of 0, even if the request could wait, since the wait would never end. */
function requireAboveZero(quota: Quota, ...fields: (keyof Quota)[]): void {
  for (const field of fields) if (quota[field] === 0) throw WeftlogError.from(overQuota(field, 0));
}
