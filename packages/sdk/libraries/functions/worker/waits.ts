/** What an idle operation waits for. A child's end and a signal each come with a wake-up message. */
export interface OperationWait {
  untilMs?: number | undefined;
  /** Aborted if a signal ends the wait early. */
  timer?: AbortController;
  /** Set for a child, which often ends soon. */
  lingers?: boolean;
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
  return { lingerMs: waits.some(({ lingers }) => lingers) ? LINGER_MS : 0, wakeAtMs };
}
