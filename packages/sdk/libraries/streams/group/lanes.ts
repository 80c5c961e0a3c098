import { isObservable } from "rxjs";
import type { Handler, LogRecord } from "../../../index.ts";
import { lastOf } from "../../../internal.ts";
import type { Attempts } from "./group-attempts.ts";
import { type KeySeqs, type Pace, PagedRunner, type Runner } from "./runner.ts";

/** The most records that may wait behind an earlier one of their key. */
const MAX_WAITING = 1000;

export interface LanePlan<Data, Result> {
  concurrency: number;
  handler: Handler<Data, Result>;
  emit: (result: Result) => void;
}

/** Runs one record at a time, and then those of the same key that came up meanwhile. */
interface Lane<Data> {
  seq: number;
  waiting: LogRecord<Data>[];
}

/**
 * Runs records in order within a key, and different keys side by side. A lane is one loop, so a record costs no promise
 * but its handler's. What is unfinished is worked out when it is asked for, rather than tracked.
 */
export class Lanes<Data, Result> extends PagedRunner<Data> implements Runner<Data> {
  private readonly plan: LanePlan<Data, Result>;
  /** Those that run, and those that stopped short of their record. */
  private readonly lanes: Set<Lane<Data>> = new Set();
  private readonly byKey: Map<string, Lane<Data>> = new Map();
  private waiting: number = 0;
  private isHalted: boolean = false;

  constructor(plan: LanePlan<Data, Result>, pace: Pace, attempts: Attempts<Data>) {
    super(pace, attempts);
    this.plan = plan;
  }

  get oldest(): number {
    let oldest = Infinity;
    for (const { seq } of this.lanes) oldest = Math.min(oldest, seq);
    return oldest;
  }

  unfinished(): KeySeqs[] {
    const keys = new Map([...this.byKey].map(([key, lane]) => [lane, key]));
    return [...this.lanes].map((lane) => ({
      key: keys.get(lane),
      seqs: [lane.seq, ...lane.waiting.map(({ seq }) => seq)],
    }));
  }

  protected fill(): void {
    while (this.running < this.plan.concurrency && !this.isHalted) {
      const lane = { seq: 0, waiting: [] };
      const record = this.take(lane);
      if (record === undefined) return;
      void this.run(lane, record);
    }
  }

  /** The next record whose key is free. Those that it passes join their key's lane. */
  private take(lane: Lane<Data>): LogRecord<Data> | undefined {
    while (!this.wantsPage && this.waiting < MAX_WAITING) {
      const record = this.nextRecord();
      if (this.wantsPage) queueMicrotask(() => this.pace.changed());
      if (record.key === undefined) return record;
      const busy = this.byKey.get(record.key);
      if (busy === undefined) {
        this.byKey.set(record.key, lane);
        return record;
      }
      busy.waiting.push(record);
      this.waiting++;
    }
    return undefined;
  }

  private async run(lane: Lane<Data>, first: LogRecord<Data>): Promise<void> {
    const { pace, attempts } = this;
    const { handler, emit } = this.plan;
    this.running++;
    this.lanes.add(lane);
    let record: LogRecord<Data> | undefined = first;
    while (record !== undefined) {
      const { key } = record;
      lane.seq = record.seq;
      while (!pace.mayStart() && !pace.isOver()) await pace.ready();
      if (pace.isOver()) break;
      try {
        const result = await attempts.call(record, handler);
        emit((isObservable(result) ? await lastOf(result, attempts.signal) : result) as Result);
      } catch (error) {
        if (!(await attempts.recover(record, handler, error, emit))) break;
      }
      this.finished++;
      record = lane.waiting.length === 0 ? undefined : lane.waiting.shift();
      if (record === undefined) {
        if (key !== undefined) this.byKey.delete(key);
        record = this.take(lane);
      } else if (this.waiting-- === MAX_WAITING) {
        lane.seq = record.seq;
        this.fill();
      }
    }
    if (record === undefined) this.lanes.delete(lane);
    else this.isHalted = true;
    this.running--;
    pace.changed();
  }
}
