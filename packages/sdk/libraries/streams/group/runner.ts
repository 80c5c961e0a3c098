import { invariant } from "../../../../primitives/invariant.ts";
import type { LogRecord } from "../../../index.ts";
import type { GroupAttempts } from "./group-attempts.ts";

/** Some seqs of one key, and so of one partition, in rising order. */
export type KeySeqs = { key: string | undefined; seqs: number[] };

/** Gives an assignment's records to a group's handler, and knows which are unfinished. Each `ConsumeMode` has one. */
export interface Runner<Data> {
  /** How many records are finished. */
  readonly finished: number;
  readonly wantsPage: boolean;
  /** Whether no handler runs. */
  readonly isIdle: boolean;
  /** Every record up to here is finished, or among the `unfinished`. */
  readonly through: number;
  /** The seq of the oldest record that is begun and not finished. */
  readonly oldest: number;
  unfinished(): KeySeqs[];
  add(records: LogRecord<Data>[], cursor: number): void;
}

/** What a runner needs from `GroupWork`. `mayStart` and `ready` are those of the `Assignment`. */
export interface RunnerHost {
  mayStart(): boolean;
  ready(): Promise<void>;
  /** Aborted when no more handlers may start. `isOver` says the same, and is faster to check. */
  readonly over: AbortSignal;
  isOver(): boolean;
  /** Call when the runner has fallen idle, or may want a page. */
  changed(): void;
  /** Gives false if the commit failed, which ends the assignment. */
  commit(): Promise<boolean>;
}

/** The base of the runners that hold one page at a time, and start its records one by one. */
export abstract class PagedRunner<Data> {
  finished: number = 0;
  protected readonly host: RunnerHost;
  protected readonly attempts: GroupAttempts<Data>;
  protected running: number = 0;
  private records: LogRecord<Data>[] = [];
  private next: number = 0;
  private cursor: number = 0;

  constructor(host: RunnerHost, attempts: GroupAttempts<Data>) {
    this.host = host;
    this.attempts = attempts;
  }

  get wantsPage(): boolean {
    return this.next === this.records.length;
  }

  get isIdle(): boolean {
    return this.running === 0;
  }

  get through(): number {
    return this.wantsPage ? this.cursor : this.records[this.next]!.seq - 1;
  }

  add(records: LogRecord<Data>[], cursor: number): void {
    invariant(this.wantsPage, "a runner gets a page only once it has taken every record of the last");
    this.records = records;
    this.next = 0;
    this.cursor = cursor;
    this.fill();
  }

  /** Starts as many records as may run. */
  protected abstract fill(): void;

  /** Call only while `wantsPage` is false. */
  protected nextRecord(): LogRecord<Data> {
    return this.records[this.next++]!;
  }
}
