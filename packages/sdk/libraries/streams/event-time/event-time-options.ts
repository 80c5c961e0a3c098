import type { LogRecord } from "../../../index.ts";
import { checkFields, checkInteger, checkName, invalid } from "../../../internal.ts";
import { DEAD_LETTER_ADVICE, whereIs } from "../consumer/dead-letters.ts";

/** Milliseconds since 1970, a `Date`, or RFC 3339 text. A date alone means its midnight in UTC. */
export type Time = number | Date | string;

export interface EventTime<Data = unknown> {
  /** When a record's event happened. It must depend on the record alone. */
  of: (record: LogRecord<Data>) => Time;
  /** Where a record goes that comes too late to count. */
  late: { book: string } | "drop";
  /** How far the watermark stays behind the highest event time. 0 by default. */
  latenessMs?: number;
  /** Whose records move the watermark: those of the whole source, by default, or a partition's own. */
  watermark?: "source" | "partition";
  /** After this long without a record, event time advances with log time. It may be set or changed on any run. */
  idleMs?: number;
  /** An event time further than this ahead of its record's log time is a failure. An hour by default. */
  maxAheadMs?: number;
  /** The last seq of a finite input. Once it is read, every timer fires, and any later record is late. */
  endsAt?: number;
}

const DEFAULT_MAX_AHEAD_MS = 3_600_000;

const FIELDS = ["of", "late", "latenessMs", "watermark", "idleMs", "maxAheadMs", "endsAt"];
const EARLIEST = Date.parse("0000-01-01T00:00:00Z");
const LATEST = Date.parse("9999-12-31T23:59:59.999Z");
/** Text without a zone is left out, since workers in different zones would read it differently. */
const RFC_3339 = /^(\d{4}-\d\d-(\d\d))(?:[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d))?$/i;

export function checkEventTime<Data>(eventTime: EventTime<Data>): void {
  checkFields("eventTime", eventTime, FIELDS);
  const { of, late, watermark } = eventTime;
  checkFunction("eventTime.of", of, "gives a record's event time");
  if (late !== "drop") {
    if (typeof late !== "object") throw invalid("eventTime.late", 'must be { book } to keep late records, or "drop"');
    checkFields("eventTime.late", late, ["book"]);
    checkName("book", "eventTime.late.book", late.book);
  }
  if (watermark !== undefined && watermark !== "source" && watermark !== "partition") {
    throw invalid("eventTime.watermark", 'must be "source" or "partition"');
  }
  checkTimeSpan("eventTime.latenessMs", eventTime.latenessMs ?? 0, 0);
  checkTimeSpan("eventTime.idleMs", eventTime.idleMs ?? 1, 1);
  if (eventTime.maxAheadMs !== Infinity) checkInteger("eventTime.maxAheadMs", eventTime.maxAheadMs, 0);
  checkInteger("eventTime.endsAt", eventTime.endsAt, 0);
}

/** The upper bound keeps every sum of a time and a duration exact. */
export function checkTimeSpan(field: string, ms: number, least: number): void {
  if (Number.isInteger(ms) && ms >= least && ms <= LATEST - EARLIEST) return;
  throw invalid(field, `must be a whole number of milliseconds, from ${least} up to 10,000 years`);
}

export function checkFunction(field: string, value: unknown, purpose: string): void {
  if (typeof value !== "function") throw invalid(field, `must be a function that ${purpose}`);
}

/** Converts a `Time` to whole milliseconds since 1970. `record` is named in the error, if the time is from one. */
export function millisecondsOf(field: string, time: unknown, record?: LogRecord): number {
  const ms = typeof time === "string" ? parseTime(time) : time instanceof Date ? time.getTime() : time;
  if (typeof ms === "number" && ms >= EARLIEST && ms <= LATEST) return Math.floor(ms);
  const shown = typeof time === "string" ? JSON.stringify(time.slice(0, 64)) : typeof ms === "number" ? ms : typeof ms;
  const forms = "milliseconds since 1970, a Date, or RFC 3339 text with a zone";
  const source = record === undefined ? "" : ` in ${whereIs(record)}; ${DEAD_LETTER_ADVICE}`;
  throw invalid(field, `must be ${forms}, in the years 0 to 9999, but is ${shown}${source}`);
}

export function eventTimeOf<Data>(eventTime: EventTime<Data>, record: LogRecord<Data>, logTime: number): number {
  const { maxAheadMs = DEFAULT_MAX_AHEAD_MS } = eventTime;
  const time = millisecondsOf("the event time", eventTime.of(record), record);
  if (time - logTime <= maxAheadMs) return time;
  const reason = `is more than ${maxAheadMs} ms after ${whereIs(record)} was appended; raise maxAheadMs, or ${DEAD_LETTER_ADVICE}`;
  throw invalid("the event time", `${new Date(time).toISOString()} ${reason}`);
}

function parseTime(text: string): number {
  const match = RFC_3339.exec(text);
  if (match === null) return Number.NaN;
  // `Date.parse` would take 30 February for a day in March.
  const day = Number(match[2]);
  return day > 28 && new Date(match[1]!).getUTCDate() !== day ? Number.NaN : Date.parse(text);
}
