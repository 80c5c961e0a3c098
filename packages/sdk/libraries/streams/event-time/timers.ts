import type { Observable } from "rxjs";
import { checkOptions, EventTimeEngine, type EventTimeOptions } from "./event-time.ts";
import type { Input } from "./several-books.ts";
import { type TimedHandlers, timerOperator } from "./timer-operator.ts";

/** A handle on a processor whose steps can set timers in event time. */
export class TimedProcessor<Data, State> extends EventTimeEngine<Data> {
  constructor(source: Input<Data>, name: string, options: EventTimeOptions<Data>) {
    checkOptions(options);
    super(source, name, options, { kind: "timers" });
  }

  /** Each subscription is a worker. It emits the results of both handlers, once they are committed. */
  run<Result>(handlers: TimedHandlers<Data, Result, State>): Observable<Result> {
    return this.operate(() => timerOperator(handlers));
  }
}

// oxlint-disable-next-line typescript/no-explicit-any -- state has no type until it is given one
export function timedProcessor<Data = unknown, State = any>(
  source: Input<Data>,
  name: string,
  options: EventTimeOptions<Data>,
): TimedProcessor<Data, State> {
  return new TimedProcessor(source, name, options);
}
