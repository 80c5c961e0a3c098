/**
 * A record that waits for partners is a timer that holds it, set for the first time at which none can come. Its name is
 * its side, "l" or "r", and its seq in 11 digits of base 36, so that records of one event time sort by seq.
 */
import type { Book, Eventually, LogRecord } from "../../../index.ts";
import { resultOf } from "../../../internal.ts";
import { Step } from "../processor/step.ts";
import { checkFunction } from "./event-time-options.ts";
import { keep, type KeptRecord, restore } from "./join-record.ts";
import type { KeyTimers } from "./key-timers.ts";
import type { Operator } from "./operator.ts";

export type PairHandler<Left, Right, Result, State> = (
  left: LogRecord<Left>,
  right: LogRecord<Right>,
  step: Step<State>,
) => Eventually<Result>;

/** A step's result is the list of its pairs' results. */
export function joinOperator<Left, Right, Result, State>(
  books: { left: Book<Left, never>; right: Book<Right, never> },
  withinMs: number,
  handler: PairHandler<Left, Right, Result, State>,
): Operator<Left | Right, Result[]> {
  checkFunction("handler", handler, "is given each pair: run((left, right, step) => …)");

  async function pair(timers: KeyTimers, record: LogRecord, partners: string[]): Promise<Result[]> {
    const step = new Step<State>(timers.transaction);
    const results: Result[] = [];
    for (const name of partners) {
      const kept = timers.value(name) as KeptRecord;
      const result = name.startsWith("r")
        ? handler(record as LogRecord<Left>, await restore(kept, books.right, timers.key), step)
        : handler(await restore(kept, books.left, timers.key), record as LogRecord<Right>, step);
      results.push(await resultOf(result, step));
    }
    return results;
  }

  return {
    laneOf: (name) => name[0]!,
    emits: { onRecord: true, onTimer: false },
    onRecord(timers, record, time) {
      const [side, other] = record.book === books.left.name ? ["l", "r"] : ["r", "l"];
      const expiry = time + withinMs + 1;
      const partners = timers.range(other, expiry - withinMs, ({ at }) => at <= expiry + withinMs);
      timers.set(side + record.seq.toString(36).padStart(11, "0"), expiry, keep(record));
      const names = partners.map(({ name }) => name);
      return names.length === 0 ? [] : pair(timers, record, names);
    },
    onTimer: () => {},
  };
}
