/** What an idle operation waits for. With neither field it waits for a child, whose end sends a wake-up message. */
export interface OperationWait {
  untilMs?: number;
  /** Set for a lock. No message announces a release, so the operation has to poll. */
  polls?: boolean;
}

/** A short wait is cheaper in memory than as a suspension and a replay. */
const LINGER_MS = 1000;

/** When to suspend a run whose operations all wait, and when to wake it. `undefined` keeps it in memory. */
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
