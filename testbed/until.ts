import { setTimeout as sleep } from "node:timers/promises";

const SHORTEST_PAUSE_MS = 10;
const LONGEST_PAUSE_MS = 100;

/**
 * Polls until `probe` gives something truthy, and returns that. The deadline only ends a hang.
 *
 * By default each pause is a tenth of the time waited so far, within the limits above. A short wait then ends promptly,
 * and a long one, as for a lease to run out, costs little CPU time. Give `pauseMs` where the rate of the probes matters.
 */
export async function until<T>(
  what: string,
  probe: () => T | Promise<T>,
  timeoutMs: number = 60_000,
  pauseMs?: number,
): Promise<NonNullable<T>> {
  const startMs = performance.now();
  for (;;) {
    const value = await probe();
    if (value) return value;
    const waitedMs = performance.now() - startMs;
    if (waitedMs > timeoutMs) throw new Error(`gave up waiting for ${what}`);
    await sleep(pauseMs ?? Math.min(Math.max(waitedMs / 10, SHORTEST_PAUSE_MS), LONGEST_PAUSE_MS));
  }
}
