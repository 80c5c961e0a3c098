import type { Eventually, LogRecord } from "../../../index.ts";
import type { KeyTimers } from "./key-timers.ts";
import type { QueuedTimer, SeriesOf } from "./timer-queue.ts";

/** The logic of timers, windows or a join, which `EventTimeDriver` runs. Each call is one step, on one key. */
export interface Operator<Data, Result> {
  /** Set if the operator searches a key's timers by time, with `KeyTimers.range`. */
  seriesOf?: SeriesOf;
  /** Which of the two calls have their results emitted to the subscriber. */
  emits: { onRecord: boolean; onTimer: boolean };
  /** Late records never reach `onRecord`. By default a record is late if its time is before the watermark. */
  isLate?(time: number, watermark: number): boolean;
  onRecord(timers: KeyTimers, record: LogRecord<Data>, time: number): Eventually<Result> | void;
  /** The timer is already deleted. `isEnded` says that the input has ended, so that time goes no further. */
  onTimer(timers: KeyTimers, timer: QueuedTimer, value: unknown, isEnded: boolean): Eventually<Result> | void;
}
