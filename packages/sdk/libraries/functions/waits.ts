/** What an operation waits for, without a slot. With neither field it is a child, whose end sends a message. */
export interface OperationWait {
  untilMs?: number;
  /** Nothing would wake it, so it has to keep looking. */
  polls?: boolean;
}

/** A short wait is cheaper in memory than as a suspension and a replay. */
const LINGER_MS = 1000;

/** When to suspend a run that only waits, and until when. Gives nothing if it is to stay in memory. */
export function planFor(
  waits: OperationWait[],
  nowMs: number,
  hasTooManyRuns: boolean,
): { lingerMs: number; wakeAtMs: number } | undefined {
  const soonMs = nowMs + LINGER_MS;
  let wakeAtMs = Infinity;
  for (const { untilMs = Infinity, polls } of waits) wakeAtMs = Math.min(wakeAtMs, polls ? soonMs : untilMs);
  if (hasTooManyRuns) return { lingerMs: 0, wakeAtMs };
  if (wakeAtMs <= soonMs) return undefined;
  return { lingerMs: waits.some(({ untilMs }) => untilMs === undefined) ? LINGER_MS : 0, wakeAtMs };
}
