import { onAbort } from "../../../../primitives/abort.ts";
import type { Eventually, Handler, LogRecord } from "../../../index.ts";
import { resultOf } from "../../../internal.ts";
import { isUndecodable } from "../consumer/undecodable.ts";
import type { AttemptResult, GroupAttempts } from "./group-attempts.ts";
import type { Runner, RunnerHost } from "./runner.ts";

/** The signal is aborted when the member stops, or has lost its partitions. */
export type BatchHandler<Data, Result, Item = LogRecord<Data>> = (
  records: Item[],
  signal: AbortSignal,
) => Eventually<Result>;

export interface BatchOptions {
  /** The most records in a batch. 100 by default. */
  maxRecords?: number | undefined;
  /** How long a record waits for its batch to fill. 100 by default. */
  maxWaitMs?: number | undefined;
}

export interface BatchPlan<Data, Result> {
  maxRecords: number;
  maxWaitMs: number;
  /** Wraps a batch's call as a handler of its first record, so that `GroupAttempts` can run it. */
  handlerOf(batch: LogRecord<Data>[]): Handler<Data, Result>;
  emit(result: Result): void;
}

/** Runs one batch at a time, in the order of the log, and commits each. */
export class BatchRunner<Data, Result> implements Runner<Data> {
  finished: number = 0;
  isIdle: boolean = true;
  private readonly plan: BatchPlan<Data, Result>;
  private readonly host: RunnerHost;
  private readonly attempts: GroupAttempts<Data>;
  /** The unfinished records. Those of the running batch come first. */
  private records: LogRecord<Data>[] = [];
  private cursor: number = 0;
  /** How many of the first records are in the batch that runs. */
  private running: number = 0;
  /** When the records behind the running batch will have waited for `maxWaitMs`. */
  private dueAtMs: number = 0;
  private timer: ReturnType<typeof setTimeout> | undefined;

  constructor(plan: BatchPlan<Data, Result>, host: RunnerHost, attempts: GroupAttempts<Data>) {
    this.plan = plan;
    this.host = host;
    this.attempts = attempts;
    onAbort(host.over, () => clearTimeout(this.timer));
  }

  get wantsPage(): boolean {
    return this.records.length < 2 * this.plan.maxRecords;
  }

  get through(): number {
    return Math.min(this.oldest - 1, this.cursor);
  }

  get oldest(): number {
    return this.records[0]?.seq ?? Infinity;
  }

  unfinished(): [] {
    return [];
  }

  add(records: LogRecord<Data>[], cursor: number): void {
    if (this.records.length === this.running) this.dueAtMs = performance.now() + this.plan.maxWaitMs;
    this.records = this.records.concat(records);
    this.cursor = cursor;
    void this.run();
  }

  private async run(): Promise<void> {
    if (!this.isIdle) return;
    clearTimeout(this.timer);
    while (this.records.length > 0 && !this.host.isOver()) {
      const waitMs = this.dueAtMs - performance.now();
      if (this.records.length < this.plan.maxRecords && waitMs > 0) {
        this.timer = setTimeout(() => void this.run(), waitMs);
        break;
      }
      this.isIdle = false;
      this.running = this.nextSize();
      const isDone = await this.settle(this.running, false);
      this.isIdle = true;
      this.host.changed();
      if (!isDone) break;
    }
  }

  /** A record that may kill the process, or that cannot be decoded, is a batch of its own. */
  private nextSize(): number {
    const batch = this.records.slice(0, this.attempts.isSearching ? 1 : this.plan.maxRecords);
    const bad = batch.findIndex(isUndecodable);
    return bad < 0 ? batch.length : Math.max(bad, 1);
  }

  /** Handles and commits a batch. With `deadLetter`, one that keeps failing is halved to find the bad records. */
  private async settle(size: number, isHalf: boolean): Promise<boolean> {
    const { attempts, host, plan } = this;
    const batch = this.records.slice(0, size);
    const outcome = await this.attempt(batch, isHalf && size > 1 ? 1 : undefined);
    if (outcome === undefined) return false;
    if ("error" in outcome && size > 1 && attempts.rules.deadLetters !== undefined) {
      const half = Math.ceil(size / 2);
      return (await this.settle(half, true)) && this.settle(size - half, true);
    }
    if ("error" in outcome && !(await attempts.giveUp(batch[0]!, outcome))) return false;
    this.records.splice(0, size);
    this.finished += size;
    this.running -= size;
    if (!(await host.commit())) return false;
    if ("result" in outcome) plan.emit(outcome.result);
    return true;
  }

  private async attempt(batch: LogRecord<Data>[], most: number | undefined): Promise<AttemptResult<Result>> {
    const { attempts, host } = this;
    while (!host.mayStart() && !host.isOver()) await host.ready();
    if (host.isOver()) return undefined;
    const handler = this.plan.handlerOf(batch);
    try {
      return { result: await resultOf(attempts.call(batch[0]!, handler), attempts) };
    } catch (error) {
      return attempts.retry(batch[0]!, handler, error, most);
    }
  }
}
