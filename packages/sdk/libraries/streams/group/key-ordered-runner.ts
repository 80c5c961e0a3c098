import { isObservable } from "rxjs";
import type { Handler, LogRecord } from "../../../index.ts";
import { lastOf } from "../../../internal.ts";
import type { GroupAttempts } from "./group-attempts.ts";
import { type KeySeqs, PagedRunner, type Runner, type RunnerHost } from "./runner.ts";

/** The most records that may wait behind an earlier one of their key. */
const MAX_WAITING = 1000;

export interface KeyOrderedPlan<Data, Result> {
  concurrency: number;
  handler: Handler<Data, Result>;
  emit: (result: Result) => void;
}

/** A loop that handles one record, and then the records of the same key that were read meanwhile. */
interface KeyLoop<Data> {
  seq: number;
  waiting: LogRecord<Data>[];
}

/**
 * Runs the records of one key in order, and different keys concurrently. Each `KeyLoop` is one async function, so a
 * record costs no promise but its handler's. The unfinished records are computed on demand, rather than tracked.
 */
export class KeyOrderedRunner<Data, Result> extends PagedRunner<Data> implements Runner<Data> {
  private readonly plan: KeyOrderedPlan<Data, Result>;
  /** The running loops, and those that stopped with their record unfinished. */
  private readonly loops: Set<KeyLoop<Data>> = new Set();
  private readonly byKey: Map<string, KeyLoop<Data>> = new Map();
  private waiting: number = 0;
  private isHalted: boolean = false;

  constructor(plan: KeyOrderedPlan<Data, Result>, host: RunnerHost, attempts: GroupAttempts<Data>) {
    super(host, attempts);
    this.plan = plan;
  }

  get oldest(): number {
    let oldest = Infinity;
    for (const { seq } of this.loops) oldest = Math.min(oldest, seq);
    return oldest;
  }

  unfinished(): KeySeqs[] {
    const keys = new Map([...this.byKey].map(([key, loop]) => [loop, key]));
    return [...this.loops].map((loop) => ({
      key: keys.get(loop),
      seqs: [loop.seq, ...loop.waiting.map(({ seq }) => seq)],
    }));
  }

  protected fill(): void {
    while (this.running < this.plan.concurrency && !this.isHalted) {
      const loop = { seq: 0, waiting: [] };
      const record = this.take(loop);
      if (record === undefined) return;
      void this.run(loop, record);
    }
  }

  /** Gives the next record whose key is free. Records that it passes on the way are queued on their keys' loops. */
  private take(loop: KeyLoop<Data>): LogRecord<Data> | undefined {
    while (!this.wantsPage && this.waiting < MAX_WAITING) {
      const record = this.nextRecord();
      if (this.wantsPage) queueMicrotask(() => this.host.changed());
      if (record.key === undefined) return record;
      const busy = this.byKey.get(record.key);
      if (busy === undefined) {
        this.byKey.set(record.key, loop);
        return record;
      }
      busy.waiting.push(record);
      this.waiting++;
    }
    return undefined;
  }

  private async run(loop: KeyLoop<Data>, first: LogRecord<Data>): Promise<void> {
    const { host, attempts } = this;
    const { handler, emit } = this.plan;
    this.running++;
    this.loops.add(loop);
    let record: LogRecord<Data> | undefined = first;
    while (record !== undefined) {
      const { key } = record;
      loop.seq = record.seq;
      while (!host.mayStart() && !host.isOver()) await host.ready();
      if (host.isOver()) break;
      try {
        const result = await attempts.call(record, handler);
        emit((isObservable(result) ? await lastOf(result, attempts.signal) : result) as Result);
      } catch (error) {
        if (!(await attempts.recover(record, handler, error, emit))) break;
      }
      this.finished++;
      record = loop.waiting.length === 0 ? undefined : loop.waiting.shift();
      if (record === undefined) {
        if (key !== undefined) this.byKey.delete(key);
        record = this.take(loop);
      } else if (this.waiting-- === MAX_WAITING) {
        loop.seq = record.seq;
        this.fill();
      }
    }
    if (record === undefined) this.loops.delete(loop);
    else this.isHalted = true;
    this.running--;
    host.changed();
  }
}
