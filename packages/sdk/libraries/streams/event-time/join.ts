import { mergeAll, type Observable } from "rxjs";
import type { Book } from "../../../index.ts";
import { checkDuration } from "./event-time-options.ts";
import { checkOptions, EventTimeEngine, type EventTimeOptions } from "./event-time.ts";
import { joinOperator, type PairHandler } from "./join-operator.ts";

export interface JoinOptions<Data = unknown> extends EventTimeOptions<Data> {
  /** The most by which the event times of a pair differ. */
  withinMs: number;
}

/** A handle on a processor that pairs the records of two books by key and event time. */
export class Join<Left, Right, State> extends EventTimeEngine<Left | Right> {
  private readonly sides: { left: Book<Left, never>; right: Book<Right, never> };
  private readonly withinMs: number;

  constructor(left: Book<Left, never>, right: Book<Right, never>, name: string, options: JoinOptions<Left | Right>) {
    checkOptions(options, "withinMs");
    const { withinMs } = options;
    checkDuration("withinMs", withinMs, 0);
    super([left, right] as Book<Left | Right, never>[], name, options, { kind: "join", withinMs });
    this.sides = { left, right };
    this.withinMs = withinMs;
  }

  /** Each subscription is a worker. It emits a result for each pair, once that is committed. */
  run<Result>(handler: PairHandler<Left, Right, Result, State>): Observable<Result> {
    return this.operate(() => joinOperator(this.sides, this.withinMs, handler)).pipe(mergeAll());
  }
}

// oxlint-disable-next-line typescript/no-explicit-any -- state has no type until it is given one
export function join<Left = unknown, Right = unknown, State = any>(
  left: Book<Left, never>,
  right: Book<Right, never>,
  name: string,
  options: JoinOptions<Left | Right>,
): Join<Left, Right, State> {
  return new Join(left, right, name, options);
}
