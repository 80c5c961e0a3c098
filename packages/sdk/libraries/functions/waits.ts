/** What an operation waits for, without a slot. With neither field it is a child, whose end sends a message. */
export interface Wait {
  untilMs?: number;
  /** Nothing would wake it, so it has to keep looking. */
  polls?: boolean;
}

/** A longer sleep wakes this often, to be suspended again. */
export const MAX_DELAY_MS: number = 2 ** 31 - 1;
/** A short wait is cheaper in memory than as a suspension and a replay. */
const LINGER_MS = 1000;

/** When to suspend a run that only waits, and until when. Gives nothing if it is to stay in memory. */
export function planFor(
  waits: Wait[],
  nowMs: number,
  isCrowded: boolean,
): { lingerMs: number; wakeAtMs: number } | undefined {
  const soonMs = nowMs + LINGER_MS;
  const wakeAtMs = waits.reduce(
    (ms, { untilMs = Infinity, polls }) => Math.min(ms, polls ? soonMs : untilMs),
    Infinity,
  );
  if (isCrowded) return { lingerMs: 0, wakeAtMs };
  if (wakeAtMs <= soonMs) return undefined;
  return { lingerMs: waits.some(({ untilMs }) => untilMs === undefined) ? LINGER_MS : 0, wakeAtMs };
}
