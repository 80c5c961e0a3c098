import { checkFields, invalid } from "../../../internal.ts";
import { Calendar, type CalendarUnit } from "./calendar.ts";
import { checkTimeSpan } from "./event-time-options.ts";

export type WindowShape =
  | { readonly sizeMs: number; readonly everyMs: number }
  | { readonly gapMs: number }
  | { readonly unit: CalendarUnit; readonly timeZone: string };

/** A record is added to each of its windows in one step, which must fit an append. */
const MAX_OVERLAP = 1000;

/** Windows of one size that follow each other, counted from 1970 in UTC. */
export function tumbling(sizeMs: number): WindowShape {
  return checkShape({ sizeMs, everyMs: sizeMs });
}

/** Windows of one size, of which one starts every `everyMs`. */
export function sliding(sizeMs: number, everyMs: number): WindowShape {
  return checkShape({ sizeMs, everyMs });
}

/** A window for each run of a key's records that are less than `gapMs` apart. It ends `gapMs` after the last. */
export function session(gapMs: number): WindowShape {
  return checkShape({ gapMs });
}

/** The days, weeks or months of a time zone, such as `"America/New_York"`. UTC by default. Weeks start on Monday. */
export function calendar(unit: CalendarUnit, options: { timeZone?: string | undefined } = {}): WindowShape {
  checkFields("options", options, ["timeZone"]);
  return checkShape({ unit, timeZone: options.timeZone ?? "UTC" });
}

export function checkShape(shape: WindowShape): WindowShape {
  if (typeof shape !== "object" || shape === null) {
    throw invalid("window", "must be tumbling(sizeMs), sliding(sizeMs, everyMs), session(gapMs) or calendar(unit)");
  }
  if ("unit" in shape) return checkCalendar(shape.unit, shape.timeZone);
  if ("gapMs" in shape) {
    checkTimeSpan("gapMs", shape.gapMs, 1);
    return { gapMs: shape.gapMs };
  }
  const { sizeMs, everyMs } = shape;
  checkTimeSpan("sizeMs", sizeMs, 1);
  checkTimeSpan("everyMs", everyMs, 1);
  if (everyMs > sizeMs) throw invalid("everyMs", "must be at most sizeMs, or some records would be in no window");
  if (sizeMs > everyMs * MAX_OVERLAP) throw invalid("everyMs", `must be at least sizeMs / ${MAX_OVERLAP}`);
  return { sizeMs, everyMs };
}

function checkCalendar(unit: CalendarUnit, timeZone: string): WindowShape {
  if (!["day", "week", "month"].includes(unit)) throw invalid("unit", 'must be "day", "week" or "month"');
  try {
    // Without a name the zone would be the machine's, and workers would disagree.
    new Calendar(unit, typeof timeZone === "string" ? timeZone : "");
  } catch {
    throw invalid("timeZone", `must name a time zone, such as "Europe/Paris", and not ${JSON.stringify(timeZone)}`);
  }
  return { unit, timeZone };
}

/** The start of the earliest window that holds `time`. */
export function firstStart(time: number, sizeMs: number, everyMs: number): number {
  return (Math.floor((time - sizeMs) / everyMs) + 1) * everyMs;
}
