/**
 * A timer is an entry of a partition's state, so it is set and fired exactly once, like any change of state. It can
 * hold a value: a window is a timer that holds its aggregate, and a record that waits in a join is one that holds it.
 *
 *   space "timer", key: the record key, U+0000, the timer's name      value: [at] or [at, value]
 */
import type { PartitionState } from "../../membership/partition-state.ts";
import type { StepTransaction } from "../processor/transaction.ts";
import { type QueuedTimer, splitTimerId, timerId, type TimerQueue } from "./timer-queue.ts";

export const TIMER_SPACE: string = "timer";

export type StoredTimer = [at: number, value?: unknown];

export function* storedTimers(state: PartitionState): Generator<QueuedTimer> {
  for (const [id, text] of state.entries(TIMER_SPACE)) {
    yield { partition: state.index, ...splitTimerId(id), at: (JSON.parse(text) as StoredTimer)[0] };
  }
}

/** One key's timers, as one try of a step sees them. The queue gets the changes only if the step succeeds. */
export class KeyTimers {
  readonly key: string;
  readonly transaction: StepTransaction;
  private readonly queue: TimerQueue;
  private readonly changes: [name: string, at: number | undefined][] = [];

  constructor(transaction: StepTransaction, key: string, queue: TimerQueue) {
    this.transaction = transaction;
    this.key = key;
    this.queue = queue;
  }

  /** A copy of the value that a timer holds. */
  value(name: string): unknown {
    return (this.transaction.get(TIMER_SPACE, timerId(this.key, name)) as StoredTimer | undefined)?.[1];
  }

  set(name: string, at: number, value?: unknown): void {
    this.transaction.set(TIMER_SPACE, timerId(this.key, name), value === undefined ? [at] : [at, value]);
    this.changes.push([name, at]);
  }

  delete(name: string): void {
    this.transaction.delete(TIMER_SPACE, timerId(this.key, name));
    this.changes.push([name, undefined]);
  }

  /** Searches the timers as they were when the step began. See `TimerQueue.range`. */
  range(series: string, at: number, test: (timer: QueuedTimer) => boolean): QueuedTimer[] {
    return this.queue.range(this.key, series, at, test);
  }

  applyToQueue(): void {
    const { key, queue } = this;
    for (const [name, at] of this.changes) {
      if (at === undefined) queue.delete(key, name);
      else queue.set({ partition: this.transaction.partition.index, key, name, at });
    }
  }
}
