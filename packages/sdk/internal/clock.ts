/** The longest delay that `setTimeout` accepts. A timer that is set for longer fires at once. */
export const MAX_TIMER_MS: number = 2 ** 31 - 1;
/** If the wall clock gains this much on the monotonic clock at once, the machine is taken to have been asleep. */
const SLEEP_MS = 3_600_000;

let sleptMs = 0;
let offsetMs = Date.now() - performance.now();

/** Monotonic milliseconds. They include a long sleep of the machine, during which the log may forget a producer. */
export function now(): number {
  const monotonic = performance.now();
  const offset = Date.now() - monotonic;
  if (offset - offsetMs > SLEEP_MS) sleptMs += offset - offsetMs;
  offsetMs = offset;
  return monotonic + sleptMs;
}

let recentMs: number | undefined;

/**
 * As `now`, but read only once until the next microtask. A thousand tenants' frames would each read it several times.
 */
export function recentNow(): number {
  if (recentMs === undefined) void Promise.resolve().then(() => (recentMs = undefined));
  return (recentMs ??= now());
}
