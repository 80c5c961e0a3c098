import { invariant } from "../../../../primitives/invariant.ts";
import type { LogRecord } from "../../../index.ts";
import type { GroupAttempts } from "./group-attempts.ts";

/** Some seqs of one key, and so of one partition, in rising order. */
export type KeySeqs = { key: string | undefined; seqs: number[] };

/** Gives a share's records to a group's handler, and knows which are unfinished: `Lanes`, `Batches` or `Deliveries`. */
export interface Runner<Data> {
  /** How many records are done with. */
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

/** When a runner may start a handler. */
export interface RunnerHost {
  mayStart(): boolean;
  ready(): Promise<void>;
  /** Aborted when no more may ever start. `isOver` says the same, and is quicker to ask. */
  readonly over: AbortSignal;
  isOver(): boolean;
  /** Call when the runner has fallen idle, or may want a page. */
  changed(): void;
  /** Gives false if it failed, which ends the share. */
  commit(): Promise<boolean>;
}

/** The base of `Lanes` and `Deliveries`. Both hold one page, and start its records singly. */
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

  /** Only while no page is wanted. */
  protected nextRecord(): LogRecord<Data> {
    return this.records[this.next++]!;
  }
}
