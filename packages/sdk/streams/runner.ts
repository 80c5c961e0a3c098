import type { LogRecord } from "../index.ts";

/** Gives a share's records to a group's handler in one of the three ways, and knows which are unfinished. */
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
  /** Runs of rising seqs, each of one key and so of one partition. */
  unfinished(): { key: string | undefined; seqs: number[] }[];
  add(records: LogRecord<Data>[], cursor: number): void;
}

/** When a runner may start a handler. */
export interface Pace {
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
