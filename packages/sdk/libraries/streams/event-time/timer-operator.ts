import type { Eventually, LogRecord } from "../../../index.ts";
import { checkText, invalid } from "../../../internal.ts";
import { Step } from "../processor/step.ts";
import { checkFunction, millisecondsOf, type Time } from "./event-time-options.ts";
import type { KeyTimers } from "./key-timers.ts";
import type { Operator } from "./operator.ts";

export interface Timer {
  key: string;
  name: string;
  /** Milliseconds since 1970. */
  at: number;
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

export function timerOperator<Data, Result, State>(
  handlers: TimedHandlers<Data, Result, State>,
): Operator<Data, Result> {
  checkFunction("onRecord", handlers?.onRecord, "handles a record: run({ onRecord, onTimer })");
  checkFunction("onTimer", handlers.onTimer, "handles a timer: run({ onRecord, onTimer })");
  return {
    emits: { onRecord: true, onTimer: true },
    onRecord: (timers, record, time) => handlers.onRecord(record, new TimedStep(timers, time, "record")),
    onTimer: (timers, { key, name, at }, _value, isEnded) =>
      handlers.onTimer({ key, name, at }, new TimedStep(timers, at, isEnded ? "end" : "timer")),
  };
}
