/** What the SDK's telemetry and the servers' have in common. It imports nothing, so that a browser can load it. */

/** The name of OpenTelemetry's instrumentation scope, and the value of the attribute `messaging.system`. */
export const SCOPE: string = "weftlog";

/** The upper bounds of the buckets of every duration histogram. */
export const SECONDS_BUCKETS: readonly number[] = [
  0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30,
];

const MAX_DRIFT_MS = 5;
let originMs = performance.timeOrigin;

/** Converts a reading of `performance.now()` to wall time. `Date.now()` is too coarse for spans under a millisecond. */
export function wallMsOf(monotonicMs: number): number {
  const origin = Date.now() - performance.now();
  if (Math.abs(origin - originMs) > MAX_DRIFT_MS) originMs = origin;
  return originMs + monotonicMs;
}
