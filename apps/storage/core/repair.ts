import { type BatchId, batchKey, decodeHead } from "../../../packages/log/batch.ts";
import type { Fetcher } from "../../../packages/log/fetcher.ts";
import type { Segment } from "../../../packages/log/state.ts";
import type { StorageContext } from "./copies.ts";

const MAX_PULLS = 4;
const MAX_DAMAGED = 1024;

interface RepairOptions extends StorageContext {
  fetcher: Fetcher;
  /** The limit on copying sealed segments while the log takes appends. There is none on an idle log. */
  bytesPerSecond: number;
  shouldHold: (segment: Segment | undefined) => segment is Segment;
  /** Called before fetched batches are written, with the last erasure that their source had finished. */
  willCopy: (erased: number) => void;
}

/** Fetches from other holders the ordered batches that this server should have, and that are missing or damaged. */
export class Repair {
  private readonly options: RepairOptions;
  /** Sealed segments whose copy here is incomplete, in the order in which they are pulled. */
  private readonly sealed: Set<number> = new Set();
  /** Open segments' ordered counts at the sample before last. Batches ordered since may still be on their way. */
  private overdue: Map<number, number> = new Map();
  private sampled: Map<number, number> = new Map();
  private sampledMs: number = -Infinity;
  private readonly pulling: Set<number> = new Set();
  private readonly backOffUntilMs: Map<number, number> = new Map();
  private readonly replacing: Set<string> = new Set();
  private pacedUntilMs: number = -Infinity;
  private sampledSeq: number = 0;
  private isLogBusy: boolean = false;

  constructor(options: RepairOptions) {
    this.options = options;
  }

  get isBusyReplacing(): boolean {
    return this.replacing.size >= MAX_PULLS;
  }

  /** Queues every sealed segment that this server should hold. Call it when holders have changed. */
  queueSealed(): void {
    const { state, shouldHold } = this.options;
    for (const segment of state.segments.values())
      if (segment.sealed && shouldHold(segment)) this.sealed.add(segment.id);
  }

  /** The segments whose durable copy here is incomplete. */
  lacking(): number[] {
    const { state, copies, shouldHold } = this.options;
    for (const id of this.sealed) {
      const segment = state.segments.get(id);
      if (!shouldHold(segment) || copies.progress(id)[1] >= segment.batches) this.sealed.delete(id);
    }
    return [...new Set([...this.sealed, ...this.laggingOpen()])];
  }

  tick(): void {
    const { host, timing } = this.options;
    if (host.monotonicMs() - this.sampledMs >= timing.retryMs) this.sample();
    this.pullMore();
  }

  /** Replaces a batch that was found damaged with another holder's. */
  replaceDamaged({ segment, number }: BatchId): void {
    const { host, fetcher, disk, state, shouldHold } = this.options;
    const key = batchKey({ segment, number });
    if (this.replacing.has(key) || this.replacing.size >= MAX_DAMAGED) return;
    host.note("error", "damaged batch found", { segment, batch: number });
    if (state.segments.get(segment)?.holders.length === 1 && state.segments.get(segment)?.recruit === undefined) return;
    this.replacing.add(key);
    fetcher.fetch(segment, { kind: "batches", from: number, to: number + 1 }, (result) => {
      this.replacing.delete(key);
      if (typeof result === "string" || !shouldHold(state.segments.get(segment))) return;
      this.options.willCopy(result.erased ?? 0);
      disk.put(segment, number, result.items[0]!);
      host.note("info", "damaged batch replaced", { segment, batch: number });
    });
  }

  private sample(): void {
    const { host, state, shouldHold, timing } = this.options;
    const ordered = new Map([...state.open.values()].filter(shouldHold).map(({ id, batches }) => [id, batches]));
    // After a start or a stall no batch is still on its way, and the old sample would hide those that were missed.
    const isFresh = host.monotonicMs() - this.sampledMs < 2 * timing.retryMs;
    this.overdue = isFresh ? this.sampled : ordered;
    this.sampled = ordered;
    this.sampledMs = host.monotonicMs();
    this.isLogBusy = state.seq > this.sampledSeq;
    this.sampledSeq = state.seq;
    for (const [id, untilMs] of this.backOffUntilMs) if (untilMs <= this.sampledMs) this.backOffUntilMs.delete(id);
  }

  private laggingOpen(): number[] {
    const { copies, state, shouldHold } = this.options;
    const lagging: number[] = [];
    for (const segment of state.open.values()) {
      // A writer sends in order, so an ordered batch that a later one has overtaken is lost, and not on its way.
      const dueBatches = copies.hasGap(segment.id) ? segment.batches : (this.overdue.get(segment.id) ?? 0);
      if (copies.written(segment.id) < dueBatches && shouldHold(segment)) lagging.push(segment.id);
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
    const { host, state, copies, fetcher, shouldHold, timing, disk } = this.options;
    const segment = state.segments.get(id);
    const from = copies.written(id);
    if (!shouldHold(segment) || from >= segment.batches || this.pulling.has(id) || this.backOffUntilMs.has(id)) return;
    this.pulling.add(id);
    fetcher.fetch(id, { kind: "batches", from, to: segment.batches }, (result) => {
      if (typeof result !== "string") {
        this.options.willCopy(result.erased ?? 0);
        this.take(id, result.items);
      } else {
        this.backOffUntilMs.set(id, host.monotonicMs() + 5 * timing.retryMs);
        if (this.sealed.delete(id)) this.sealed.add(id);
      }
      disk.whenDurable(() => {
        this.pulling.delete(id);
        this.pullMore();
      });
    });
  }

  private take(id: number, batches: Uint8Array[]): void {
    const { host, state, copies, shouldHold, bytesPerSecond } = this.options;
    const segment = state.segments.get(id);
    if (!shouldHold(segment)) return;
    host.note("debug", segment.sealed ? "sealed segment pulled" : "open segment pulled", { segment: id });
    for (const batch of batches) copies.add(decodeHead(batch)!, batch);
    if (!segment.sealed || !this.isLogBusy) return;
    const bytes = batches.reduce((sum, batch) => sum + batch.length, 0);
    this.pacedUntilMs = Math.max(this.pacedUntilMs, host.monotonicMs()) + (1000 * bytes) / bytesPerSecond;
  }
}
