import type { Eventually, LogRecord } from "../../../index.ts";
import type { KeyTimers } from "./key-timers.ts";
import type { QueuedTimer, SeriesOf } from "./timer-queue.ts";

/** What timers, windows and joins each do in event time. Each call is one step, on one key. */
export interface Operator<Data, Result> {
  /** Given if the operator searches a key's timers by time. */
  seriesOf?: SeriesOf;
  /** The calls whose results are emitted. */
  emits: { onRecord: boolean; onTimer: boolean };
  /** Late records never reach `onRecord`. By default, those before the watermark. */
  isLate?(time: number, watermark: number): boolean;
  onRecord(timers: KeyTimers, record: LogRecord<Data>, time: number): Eventually<Result> | void;
  /** The timer is already deleted. `isEnded` says that the input has ended, so that time goes no further. */
  onTimer(timers: KeyTimers, timer: QueuedTimer, value: unknown, isEnded: boolean): Eventually<Result> | void;
}
