/**
 * A join stores each record as the value of a timer, set for the first time at which no partner can come. The timer's
 * name is the side, "l" or "r", and the seq in 11 digits of base 36, so that records of one event time sort by seq.
 */
import { mergeAll, type Observable } from "rxjs";
import type { AllTenantsBook, Book, Eventually, LogRecord } from "../../../index.ts";
import { resultOf } from "../../../internal.ts";
import type { Input } from "../consumer/input.ts";
import { Step, type Untyped } from "../processor/step.ts";
import { checkFunction, checkTimeSpan } from "./event-time-options.ts";
import { checkTimedOptions, EventTimeEngine, type EventTimeOptions } from "./event-time.ts";
import { type JoinedBook, keepRecord, type KeptRecord, restoreRecord } from "./join-record.ts";
import type { KeyTimers } from "./key-timers.ts";
import type { Operator } from "./operator.ts";

export interface JoinOptions<Data = unknown> extends EventTimeOptions<Data> {
  /** The most by which the event times of a pair differ. */
  withinMs: number;
}

/** A handle on a processor that pairs the records of two books by key and event time. */
export class Join<Left, Right, State, Across extends boolean = false> extends EventTimeEngine<Left | Right, Across> {
  private readonly sides: { left: JoinedBook<Left>; right: JoinedBook<Right> };
  private readonly withinMs: number;

  constructor(left: JoinedBook<Left>, right: JoinedBook<Right>, name: string, options: JoinOptions<Left | Right>) {
    checkTimedOptions(options, "withinMs");
    const { withinMs } = options;
    checkTimeSpan("withinMs", withinMs, 0);
    super([left, right] as Input<Left | Right>, name, options, { kind: "join", withinMs });
    this.sides = { left, right };
    this.withinMs = withinMs;
  }

  /** Each subscription is a worker. It emits a result for each pair, once that is committed. */
  run<Result>(handler: PairHandler<Left, Right, Result, State>): Observable<Result> {
    return this.operate(() => joinOperator(this.sides, this.withinMs, handler)).pipe(mergeAll());
  }
}

export function join<Left = unknown, Right = unknown, State = Untyped>(
  left: AllTenantsBook<Left>,
  right: AllTenantsBook<Right>,
  name: string,
  options: JoinOptions<Left | Right>,
): Join<Left, Right, State, true>;
export function join<Left = unknown, Right = unknown, State = Untyped>(
  left: Book<Left, never>,
  right: Book<Right, never>,
  name: string,
  options: JoinOptions<Left | Right>,
): Join<Left, Right, State>;
export function join<Left, Right, State>(
  left: JoinedBook<Left>,
  right: JoinedBook<Right>,
  name: string,
  options: JoinOptions<Left | Right>,
): Join<Left, Right, State, boolean> {
  return new Join(left, right, name, options);
}

export type PairHandler<Left, Right, Result, State> = (
  left: LogRecord<Left>,
  right: LogRecord<Right>,
  step: Step<State>,
) => Eventually<Result>;

/** A step's result is the list of its pairs' results. */
function joinOperator<Left, Right, Result, State>(
  books: { left: JoinedBook<Left>; right: JoinedBook<Right> },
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
        ? handler(record as LogRecord<Left>, await restoreRecord(kept, books.right, timers.transaction), step)
        : handler(await restoreRecord(kept, books.left, timers.transaction), record as LogRecord<Right>, step);
      results.push(await resultOf(result, step));
    }
    return results;
  }

  return {
    seriesOf: (name) => name[0]!,
    emits: { onRecord: true, onTimer: false },
    onRecord(timers, record, time) {
      const [side, other] = record.book === books.left.name ? ["l", "r"] : ["r", "l"];
      const expiry = time + withinMs + 1;
      const partners = timers.range(other, expiry - withinMs, ({ at }) => at <= expiry + withinMs);
      timers.set(side + record.seq.toString(36).padStart(11, "0"), expiry, keepRecord(record));
      const names = partners.map(({ name }) => name);
      return names.length === 0 ? [] : pair(timers, record, names);
    },
    onTimer: () => {},
  };
}
