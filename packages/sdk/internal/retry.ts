import type { Problem } from "../../wire/errors.ts";

const FIRST_PAUSE_MS = 10;
const LONGEST_PAUSE_MS = 1000;

/** Exponential back-off: the pause after this many failures in a row, counted from 1. */
export function backoffMs(failures: number): number {
  return Math.min(FIRST_PAUSE_MS * 2 ** (failures - 1), LONGEST_PAUSE_MS);
}

/** Whether the error is transient, so that a retry of the same request may succeed. */
export function isPassing({ code }: Pick<Problem, "code">): boolean {
  return code === "unavailable" || code === "outcome_unknown";
}
