/** An open window is stored as a timer that is set for its end, is named by its start, and holds its aggregate. */
import { isObservable } from "rxjs";
import type { Eventually, LogRecord } from "../../../index.ts";
import { invalid } from "../../../internal.ts";
import { Step } from "../processor/step.ts";
import { Calendar } from "./calendar.ts";
import { checkFunction } from "./event-time-options.ts";
import type { KeyTimers } from "./key-timers.ts";
import type { Operator } from "./operator.ts";
import { firstStart, type WindowShape } from "./window-shapes.ts";

/** Folds a window's records into one value as they come, so that only the value is stored. It must be JSON. */
export interface Aggregate<Data, Value> {
  initial: () => Value;
  /** Gives the new value. It may change the old one, which is a copy. */
  add: (value: Value, record: LogRecord<Data>) => Value;
  /** Needed for sessions, two of which become one when a record arrives between them. */
  merge?: (earlier: Value, later: Value) => Value;
}

export interface Window<Value> {
  key: string;
  /** Milliseconds since 1970. The window holds its start, and not its end. */
  start: number;
  end: number;
  value: Value;
  /** Across tenants: the tenant's name. */
  tenant?: string;
}

export type WindowHandler<Value, Result, State> = (window: Window<Value>, step: Step<State>) => Eventually<Result>;

type WindowAssigner<Data> = Pick<Operator<Data, never>, "seriesOf" | "isLate" | "onRecord">;

export function windowOperator<Data, Value, Result, State>(
  shape: WindowShape,
  aggregate: Aggregate<Data, Value>,
  handler: WindowHandler<Value, Result, State>,
): Operator<Data, Result> {
  checkFunction("aggregate.initial", aggregate?.initial, "gives the value of an empty window");
  checkFunction("aggregate.add", aggregate.add, "gives a window's value with one more record");
  checkFunction("handler", handler, "is given each window when it closes");
  return {
    ...assignerOf(shape, aggregate),
    emits: { onRecord: false, onTimer: true },
    onTimer: ({ transaction }, { key, name, at }, value) =>
      handler(
        { key, start: Number(name), end: at, value: value as Value, ...transaction.context.ofTenant },
        new Step(transaction),
      ),
  };
}

function assignerOf<Data, Value>(shape: WindowShape, aggregate: Aggregate<Data, Value>): WindowAssigner<Data> {
  if ("unit" in shape) return periods(new Calendar(shape.unit, shape.timeZone), aggregate);
  return "gapMs" in shape ? sessions(shape.gapMs, aggregate) : fixed(shape.sizeMs, shape.everyMs, aggregate);
}

function periods<Data, Value>(calendar: Calendar, aggregate: Aggregate<Data, Value>): WindowAssigner<Data> {
  return {
    isLate: (time, watermark) => calendar.periodAt(time).end <= watermark,
    onRecord(timers, record, time) {
      const { start, end } = calendar.periodAt(time);
      timers.set(String(start), end, added(aggregate, timers.value(String(start)) as Value | undefined, record));
    },
  };
}

function fixed<Data, Value>(sizeMs: number, everyMs: number, aggregate: Aggregate<Data, Value>): WindowAssigner<Data> {
  return {
    // A record counts in all of its windows or in none, so the late book has exactly the records that are missing.
    isLate: (time, watermark) => firstStart(time, sizeMs, everyMs) + sizeMs <= watermark,
    onRecord(timers, record, time) {
      for (let start = firstStart(time, sizeMs, everyMs); start <= time; start += everyMs) {
        const name = String(start);
        timers.set(name, start + sizeMs, added(aggregate, timers.value(name) as Value | undefined, record));
      }
    },
  };
}

function sessions<Data, Value>(gapMs: number, aggregate: Aggregate<Data, Value>): WindowAssigner<Data> {
  checkFunction("aggregate.merge", aggregate.merge, "gives the value of two sessions that become one");
  function onRecord(timers: KeyTimers, record: LogRecord<Data>, time: number): void {
    let [start, end] = [time, time + gapMs];
    let value: Value | undefined;
    // A key's sessions never overlap, so in the order of their ends they are also in the order of their starts.
    for (const { name, at } of timers.range("", time + 1, (open) => Number(open.name) < time + gapMs)) {
      const held = timers.value(name) as Value;
      value = value === undefined ? held : checked("merge", aggregate.merge!(value, held));
      start = Math.min(start, Number(name));
      end = Math.max(end, at);
      if (Number(name) !== start) timers.delete(name);
    }
    timers.set(String(start), end, added(aggregate, value, record));
  }
  return { seriesOf: () => "", onRecord };
}

function added<Data, Value>(aggregate: Aggregate<Data, Value>, old: Value | undefined, record: LogRecord<Data>): Value {
  return checked("add", aggregate.add(old === undefined ? aggregate.initial() : old, record));
}

function checked<Value>(method: string, value: Value): Value {
  if (value !== undefined && !(value instanceof Promise) && !isObservable(value)) return value;
  throw invalid(`aggregate.${method}`, "must return the window's new value, and not by a promise or an Observable");
}
