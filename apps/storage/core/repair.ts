import { type BatchId, decodeHead } from "../../../packages/log/batch.ts";
import type { Fetcher } from "../../../packages/log/fetcher.ts";
import type { Disk, Host } from "../../../packages/log/ports.ts";
import type { LogState, Segment } from "../../../packages/log/state.ts";
import type { Timing } from "../../../packages/log/timing.ts";
import type { Copies } from "./copies.ts";

const MAX_PULLS = 4;
const MAX_DAMAGED = 1024;

export interface RepairOptions {
  host: Host;
  disk: Disk;
  state: LogState;
  timing: Timing;
  copies: Copies;
  fetcher: Fetcher;
  /** The pace of copying sealed segments while the log takes appends. An idle log is not paced. */
  bytesPerSecond: number;
  keeps: (segment: Segment | undefined) => segment is Segment;
}

/** Pulls from other holders whatever this server should have and has not, up to each segment's ordered count. */
export class Repair {
  private readonly options: RepairOptions;
  /** Sealed segments that are not yet whole here, in the order in which they get their turn. */
  private readonly sealed: Set<number> = new Set();
  /** The ordered counts of open segments a moment ago. What was ordered since may well be on its way. */
  private overdue: Map<number, number> = new Map();
  private sampled: Map<number, number> = new Map();
  private sampledMs: number = -Infinity;
  private readonly pulling: Set<number> = new Set();
  private readonly restingUntilMs: Map<number, number> = new Map();
  private readonly mending: Set<string> = new Set();
  private pacedUntilMs: number = -Infinity;
  private sampledSeq: number = 0;
  private isLogBusy: boolean = false;

  constructor(options: RepairOptions) {
    this.options = options;
  }

  get isBusyMending(): boolean {
    return this.mending.size >= MAX_PULLS;
  }

  /** To be called when holders have changed. */
  survey(): void {
    const { state, keeps } = this.options;
    for (const segment of state.segments.values()) if (segment.sealed && keeps(segment)) this.sealed.add(segment.id);
  }

  /** The segments that are not whole and durable here. */
  lacking(): number[] {
    const { state, copies, keeps } = this.options;
    for (const id of this.sealed) {
      const segment = state.segments.get(id);
      if (!keeps(segment) || copies.progress(id)[1] >= segment.batches) this.sealed.delete(id);
    }
    return [...new Set([...this.sealed, ...this.laggingOpen()])];
  }

  tick(): void {
    const { host, timing } = this.options;
    if (host.monotonicMs() - this.sampledMs >= timing.retryMs) this.sample();
    this.pullMore();
  }

  /** Replaces a batch that was found damaged with another holder's. */
  mend({ segment, number }: BatchId): void {
    const { host, fetcher, disk, state, keeps } = this.options;
    const key = `${segment}.${number}`;
    if (this.mending.has(key) || this.mending.size >= MAX_DAMAGED) return;
    host.note("error", "damaged batch found", { segment, batch: number });
    if (state.segments.get(segment)?.holders.length === 1 && state.segments.get(segment)?.recruit === undefined) return;
    this.mending.add(key);
    fetcher.fetch(segment, { kind: "batches", from: number, to: number + 1 }, (result) => {
      this.mending.delete(key);
      if (typeof result === "string" || !keeps(state.segments.get(segment))) return;
      disk.put(segment, number, result.items[0]!);
      host.note("info", "damaged batch replaced", { segment, batch: number });
    });
  }

  private sample(): void {
    const { host, state, keeps, timing } = this.options;
    const ordered = new Map([...state.open.values()].filter(keeps).map(({ id, batches }) => [id, batches]));
    // After a start or a stall nothing is on its way any more, and the last sample would hide all that was missed.
    const isFresh = host.monotonicMs() - this.sampledMs < 2 * timing.retryMs;
    this.overdue = isFresh ? this.sampled : ordered;
    this.sampled = ordered;
    this.sampledMs = host.monotonicMs();
    this.isLogBusy = state.seq > this.sampledSeq;
    this.sampledSeq = state.seq;
    for (const [id, untilMs] of this.restingUntilMs) if (untilMs <= this.sampledMs) this.restingUntilMs.delete(id);
  }

  private laggingOpen(): number[] {
    const { copies, state, keeps } = this.options;
    const lagging: number[] = [];
    for (const segment of state.open.values()) {
      // A writer sends in order, so an ordered batch that a later one has overtaken is lost, and not on its way.
      const dueBatches = copies.hasGap(segment.id) ? segment.batches : (this.overdue.get(segment.id) ?? 0);
      if (copies.written(segment.id) < dueBatches && keeps(segment)) lagging.push(segment.id);
    }
    return lagging;
  }

  private pullMore(): void {
    // An open segment is not paced: its quorum may need this server at any moment.
    for (const id of this.laggingOpen()) this.pull(id);
    if (this.sealed.size === 0 || this.options.host.monotonicMs() < this.pacedUntilMs) return;
    if (this.options.disk.space().roomBytes <= 0) return;
    for (const id of this.sealed) if (this.pulling.size < MAX_PULLS) this.pull(id);
  }

  private pull(id: number): void {
    const { host, state, copies, fetcher, keeps, timing, disk } = this.options;
    const segment = state.segments.get(id);
    const from = copies.written(id);
    if (!keeps(segment) || from >= segment.batches || this.pulling.has(id) || this.restingUntilMs.has(id)) return;
    this.pulling.add(id);
    fetcher.fetch(id, { kind: "batches", from, to: segment.batches }, (result) => {
      if (typeof result !== "string") {
        this.take(id, result.items);
      } else {
        this.restingUntilMs.set(id, host.monotonicMs() + 5 * timing.retryMs);
        if (this.sealed.delete(id)) this.sealed.add(id);
      }
      disk.whenDurable(() => {
        this.pulling.delete(id);
        this.pullMore();
      });
    });
  }

  private take(id: number, batches: Uint8Array[]): void {
    const { host, state, copies, keeps, bytesPerSecond } = this.options;
    const segment = state.segments.get(id);
    if (!keeps(segment)) return;
    host.note("debug", segment.sealed ? "sealed segment pulled" : "open segment pulled", { segment: id });
    for (const batch of batches) copies.add(decodeHead(batch)!, batch);
    if (!segment.sealed || !this.isLogBusy) return;
    const bytes = batches.reduce((sum, batch) => sum + batch.length, 0);
    this.pacedUntilMs = Math.max(this.pacedUntilMs, host.monotonicMs()) + (1000 * bytes) / bytesPerSecond;
  }
}
