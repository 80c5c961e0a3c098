import type { Observable } from "rxjs";
import type { Eventually, LogRecord } from "../../../index.ts";
import { checkText, invalid } from "../../../internal.ts";
import type { AllTenantsInput, Input, TenantInput } from "../consumer/input.ts";
import { Step, type Untyped } from "../processor/step.ts";
import { checkFunction, millisecondsOf, type Time } from "./event-time-options.ts";
import { checkTimedOptions, EventTimeEngine, type EventTimeOptions } from "./event-time.ts";
import type { KeyTimers } from "./key-timers.ts";
import type { Operator } from "./operator.ts";

export interface Timer {
  key: string;
  name: string;
  /** Milliseconds since 1970. */
  at: number;
  /** Across tenants: the tenant's name. */
  tenant?: string;
}

export interface TimedHandlers<Data, Result, State> {
  onRecord: (record: LogRecord<Data>, step: TimedStep<State>) => Eventually<Result>;
  onTimer: (timer: Timer, step: TimedStep<State>) => Eventually<Result>;
}

type Cause = "record" | "timer" | "end";

export class TimedStep<State = unknown> extends Step<State> {
  /** The record's event time, or the time that the timer was set for, in milliseconds since 1970. */
  readonly time: number;
  readonly #timers: KeyTimers;
  readonly #cause: Cause;

  constructor(timers: KeyTimers, time: number, cause: Cause) {
    super(timers.transaction);
    this.time = time;
    this.#timers = timers;
    this.#cause = cause;
  }

  /** Has `onTimer` called for this key once the watermark reaches `at`. Replaces the key's timer of that name. */
  setTimer(at: Time, name: string = ""): void {
    checkText("name", name);
    const atMs = millisecondsOf("at", at);
    if (this.#cause !== "record" && atMs <= this.time) {
      throw invalid("at", "must be after the timer that is firing, or timers could fire without end");
    }
    // At the end every timer is due, so one that sets itself again would never stop.
    if (this.#cause !== "end") this.#timers.set(name, atMs);
  }

  clearTimer(name: string = ""): void {
    checkText("name", name);
    this.#timers.delete(name);
  }
}

function timerOperator<Data, Result, State>(handlers: TimedHandlers<Data, Result, State>): Operator<Data, Result> {
  checkFunction("onRecord", handlers?.onRecord, "handles a record: run({ onRecord, onTimer })");
  checkFunction("onTimer", handlers.onTimer, "handles a timer: run({ onRecord, onTimer })");
  return {
    emits: { onRecord: true, onTimer: true },
    onRecord: (timers, record, time) => handlers.onRecord(record, new TimedStep(timers, time, "record")),
    onTimer: (timers, { key, name, at }, _value, isEnded) =>
      handlers.onTimer(
        { key, name, at, ...timers.transaction.context.ofTenant },
        new TimedStep(timers, at, isEnded ? "end" : "timer"),
      ),
  };
}

/** A handle on a processor whose steps can set timers in event time. */
export class TimedProcessor<Data, State, Across extends boolean = false> extends EventTimeEngine<Data, Across> {
  constructor(source: Input<Data>, name: string, options: EventTimeOptions<Data>) {
    checkTimedOptions(options);
    super(source, name, options, { kind: "timers" });
  }

  /** Each subscription is a worker. It emits the results of both handlers, once they are committed. */
  run<Result>(handlers: TimedHandlers<Data, Result, State>): Observable<Result> {
    return this.operate(() => timerOperator(handlers));
  }
}

export function timedProcessor<Data = unknown, State = Untyped>(
  source: AllTenantsInput<Data>,
  name: string,
  options: EventTimeOptions<Data>,
): TimedProcessor<Data, State, true>;
export function timedProcessor<Data = unknown, State = Untyped>(
  source: TenantInput<Data>,
  name: string,
  options: EventTimeOptions<Data>,
): TimedProcessor<Data, State>;
export function timedProcessor<Data, State>(
  source: Input<Data>,
  name: string,
  options: EventTimeOptions<Data>,
): TimedProcessor<Data, State, boolean> {
  return new TimedProcessor(source, name, options);
}
