import { invalid } from "../../wire/errors.ts";
import { checkDuration } from "./event-time-options.ts";

export type WindowShape = { readonly sizeMs: number; readonly everyMs: number } | { readonly gapMs: number };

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

export function checkShape(shape: WindowShape): WindowShape {
  if (typeof shape !== "object" || shape === null) {
    throw invalid("window", "must be tumbling(sizeMs), sliding(sizeMs, everyMs) or session(gapMs)");
  }
  if ("gapMs" in shape) {
    checkDuration("gapMs", shape.gapMs, 1);
    return { gapMs: shape.gapMs };
  }
  const { sizeMs, everyMs } = shape;
  checkDuration("sizeMs", sizeMs, 1);
  checkDuration("everyMs", everyMs, 1);
  if (everyMs > sizeMs) throw invalid("everyMs", "must be at most sizeMs, or some records would be in no window");
  if (sizeMs > everyMs * MAX_OVERLAP) throw invalid("everyMs", `must be at least sizeMs / ${MAX_OVERLAP}`);
  return { sizeMs, everyMs };
}

/** The start of the earliest window that holds `time`. */
export function firstStart(time: number, sizeMs: number, everyMs: number): number {
  return (Math.floor((time - sizeMs) / everyMs) + 1) * everyMs;
}
